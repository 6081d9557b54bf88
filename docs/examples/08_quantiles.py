"""
Quantiles
=========

Food expenditure against income in 235 Belgian households (Engel, 1857; public domain). The spread
grows with income, so the quantiles fan out.
"""

from statsmodels.datasets import engel

import fastsmooth as fs

households = engel.load_pandas().data.query("income < 3000")
fits = {
    f"{quantile:.0%}": fs.additive_model(households, "foodexp", quantile=quantile)
    for quantile in (0.9, 0.5, 0.1)
}
fs.plot_fits(fits, bands=True)
