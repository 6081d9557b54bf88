"""
Probabilities and odds ratios
=============================

The intention to vote for Dole in 1996, from the American National Election Study, which is in the
public domain. ``selfLR`` runs from very liberal, 1, to very conservative, 7.
"""

import matplotlib.pyplot as plt
from statsmodels.datasets import anes96

import fastsmooth as fs

voters = anes96.load_pandas().data[["selfLR", "income", "age", "vote"]]
fit = fs.additive_model(voters, "vote", family="binomial")

_, (left, right) = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
fit.plot(left, term="selfLR", scale="response")
fit.plot(right, term="income", scale="ratio", data=False)

# %%
# One step to the right changes the average voter's probability by this much.
moderates = voters.query("selfLR < 7")
fit.compute_contrast(moderates.eval("selfLR = selfLR + 1"), moderates, average=True)
