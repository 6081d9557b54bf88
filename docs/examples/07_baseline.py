"""
The baseline of a spectrum
==========================

The X-ray fluorescence of steel, from PyMca (European Synchrotron Radiation Facility; MIT licence).
With ``outlier_side="above"``, the curve passes under the peaks, and its residuals are the peaks.
"""

import matplotlib.pyplot as plt
import pandas as pd

import fastsmooth as fs

steel = pd.read_csv("../../tests/data/steel.csv")
fit = fs.smoothing_spline(steel["channel"], steel["counts"], robust=True, outlier_side="above")

_, (top, bottom) = plt.subplots(2, sharex=True, figsize=(7, 6), layout="constrained")
top.plot(steel["channel"], steel["counts"], color="grey", linewidth=0.6, label="spectrum")
top.plot(steel["channel"], fit.fitted, label="baseline")
top.set(yscale="log", ylim=(1, None), ylabel="counts")
top.legend()
bottom.plot(steel["channel"], fit.residuals, linewidth=0.8)
bottom.set(xlabel="channel", ylabel="counts above the baseline", ylim=(-50, 700))
