"""
A map
=====

600 points of the relief around Vancouver Island, drawn from the sample grid that Matplotlib ships.
An isotropic surface has no preferred direction, and its plot is blank far from the rows.
"""

import numpy as np
import pandas as pd
from matplotlib.cbook import get_sample_data

import fastsmooth as fs
from fastsmooth.terms import tensor

grid = get_sample_data("topobathy.npz")
longitude, latitude = np.meshgrid(grid["longitude"], grid["latitude"])
relief = pd.DataFrame(
    {
        "km east": 73 * (longitude - longitude.min()).ravel(),
        "km north": 111 * (latitude - latitude.min()).ravel(),
        "metres": grid["topo"].ravel(),
    }
).sample(600, random_state=0)

fit = fs.additive_model(relief, "metres", terms=[tensor("km east", "km north", isotropic=True)])
fit.plot(scale="response")
