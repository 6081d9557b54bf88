"""Draw the README's picture. Run ``python docs/readme_figure.py`` from the repository's root."""

import matplotlib.pyplot as plt
import numpy as np

import fastsmooth as fs

time, acceleration = np.loadtxt("tests/data/mcycle.csv", delimiter=",", skiprows=1).T
figure, ax = plt.subplots(figsize=(8, 2.8), layout="constrained")
fs.smoothing_spline(time, acceleration).plot(ax)
ax.set(xlabel="time (ms)", ylabel="acceleration (g)", title="")
figure.savefig("docs/readme.png", dpi=100)
