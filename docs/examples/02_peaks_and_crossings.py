"""
Peaks and crossings
===================

When did sunspot activity peak, and when did it pass 100? The yearly numbers are from the National
Geophysical Data Center, and are in the public domain.
"""

from statsmodels.datasets import sunspots

import fastsmooth as fs

years = sunspots.load_pandas().data.query("YEAR >= 1930")
fit = fs.smoothing_spline(years["YEAR"], years["SUNACTIVITY"])
peaks = fit.find_peaks()

ax = fit.plot()
ax.hlines(peaks.height, peaks.lower, peaks.upper, color="C3", linewidth=4)
ax.set(xlabel="year", ylabel="sunspot number", title="Peaks, with 95% intervals for their dates")
peaks

# %%
fit.find_crossings(100)
