"""
Comparing smoothers
===================

The wait for Old Faithful's next eruption, against the length of the last one (Härdle, 1991), as
plotnine ships it. ``compare`` ranks the methods by their leave-one-out error.
"""

from plotnine.data import faithful

import fastsmooth as fs

fits = fs.compare(faithful["eruptions"], faithful["waiting"])
fits.plot()
print(fits)

# %%
# Is the bend real?
fs.compute_anova(fits["linear_regression"], fits["smoothing_spline"])
