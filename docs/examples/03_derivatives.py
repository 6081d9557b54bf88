"""
Velocity and acceleration from positions
========================================

The latitude of Hurricane Irma every six hours, from the National Hurricane Center's best track,
which is in the public domain. A spline of degree 5 has a smooth second derivative.
"""

import matplotlib.pyplot as plt
import pandas as pd

import fastsmooth as fs

track = pd.read_csv("../../tests/data/irma.csv", parse_dates=["time"])
distance = 111.2 * (track["latitude"] - track["latitude"][0])
fit = fs.smoothing_spline(track["time"], distance, degree=5)

_, axes = plt.subplots(3, sharex=True, figsize=(7, 7), layout="constrained")
fit.plot(axes[0]).set(ylabel="km north", xlabel="")
for deriv, unit in (1, "km/h"), (2, "km/h²"):
    fit.plot(axes[deriv], deriv=deriv, per=pd.Timedelta("1h")).set(ylabel=unit, xlabel="", title="")
