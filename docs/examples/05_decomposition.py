"""
Trend and season
================

Monthly airline passengers (Box and Jenkins, 1976). ``decompose_series`` finds the period, and that
the season multiplies the trend.
"""

import pandas as pd

import fastsmooth as fs

airline = pd.read_csv("../../tests/data/airpassengers.csv", parse_dates=["month"])
fit = fs.decompose_series(airline["month"], airline["passengers"])
fit.plot()
print(fit.summary())
