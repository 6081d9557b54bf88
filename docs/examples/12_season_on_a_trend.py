"""
A season on a trend
===================

Weekly carbon dioxide at Mauna Loa (Keeling and Whorf; public domain). One column of dates has two
terms, and the slope of the first is the growth rate.
"""

import matplotlib.pyplot as plt
import pandas as pd
from statsmodels.datasets import co2

import fastsmooth as fs
from fastsmooth.terms import spline

ppm = co2.load_pandas().data["co2"].dropna().rename_axis("date")
year = pd.Timedelta(days=365.25)
trend, season = spline(0), spline(0, period=year)
fit = fs.additive_model(ppm.index, ppm, terms=[trend, season])

_, (top, bottom) = plt.subplots(2, figsize=(7, 6), layout="constrained")
fit.plot(top, term=trend, deriv=1, per=year).set(ylabel="ppm a year")
fit.plot(bottom, term=season)
