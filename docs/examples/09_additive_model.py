"""
An additive model
=================

The progression of diabetes in 442 patients (Efron, Hastie, Johnstone and Tibshirani, 2004), as
scikit-learn ships it. Each panel is one term's effect, over its partial residuals.
"""

from sklearn.datasets import load_diabetes

import fastsmooth as fs

patients = load_diabetes(as_frame=True, scaled=False).frame
fit = fs.additive_model(patients[["age", "bmi", "bp", "s5", "target"]], "target")
fit.plot()
fit.term_table()

# %%
report = fit.run_diagnostics()
report.plot()
print(report)
