"""
A curve and its bands
=====================

The acceleration of a head in a simulated motorcycle crash (Silverman, 1985). The noise is small
before the impact and large after it, and the bands follow it.
"""

import numpy as np
import pandas as pd

import fastsmooth as fs

crash = pd.read_csv("../../tests/data/mcycle.csv")
fit = fs.smoothing_spline(crash["times"], crash["accel"])

ax = fit.plot()
times = np.linspace(crash["times"].min(), crash["times"].max(), 200)
for limit in fit.interval(times, kind="prediction"):
    ax.plot(times, limit, ":", color="grey")
ax.set(xlabel="time (ms)", ylabel="acceleration (g)", title="95% confidence and prediction bands")
