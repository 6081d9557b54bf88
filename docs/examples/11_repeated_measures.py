"""
Repeated measures
=================

The growth of 50 chicks on four diets (Crowder and Hand, 1990). Each diet has a curve, and each
chick a random intercept and slope.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import fastsmooth as fs
from fastsmooth.terms import random, spline

chicks = pd.read_csv("../../tests/data/chicks.csv")
terms = [spline("day", by="diet"), random("chick", slope="day")]
fit = fs.additive_model(chicks, "grams", terms=terms)

_, (left, right) = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
fit.plot(left, term=terms[0], scale="response", data=False)

days = np.arange(22)
third, first = ({"day": days, "diet": np.full(22, diet), "chick": [0] * 22} for diet in (3, 1))
gain = fit.compute_contrast(third, first, simultaneous=True)
right.plot(days, gain.estimate)
right.fill_between(days, gain.lower, gain.upper, alpha=0.3)
right.set(xlabel="day", ylabel="grams", title="Diet 3 less diet 1, with a simultaneous band")
fit.variance_components
