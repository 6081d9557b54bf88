"""
One line of pandas
==================

Daily ozone in New York in 1973 (New York State Department of Conservation). ``smooth`` takes the
dates from the index and fills short gaps. ``max_gap`` leaves the long gap in June missing.
"""

import pandas as pd

import fastsmooth as fs

air = pd.read_csv("../../tests/data/airquality.csv")
ozone = air["Ozone"].set_axis(pd.date_range("1973-05-01", periods=len(air)))
band = ozone.pipe(fs.smooth, family="gamma", level=0.95, max_gap=pd.Timedelta("5D"))

ax = ozone.plot(style=".", color="grey", ylabel="ozone (ppb)")
band.values.plot(ax=ax)
ax.fill_between(ozone.index, band.lower, band.upper, alpha=0.3)
