"""A shared smoothing for a given df uses x as it is."""

import numpy as np
from numpy.testing import assert_allclose

import fastsmooth as fs


def test_shared_smoothing_meets_df_on_near_ties():
    rng = np.random.default_rng(0)
    x, y = np.arange(4.0).repeat(50) + 1e-3 * rng.random(200), rng.normal(size=(200, 3))
    result = fs.smooth(x, y, df=20, shared=True, full_output=True)
    assert_allclose(result.df, 20, rtol=1e-6)
    assert_allclose(result.values[:, 0], fs.smoothing_spline(x, y[:, 0], df=20).fitted, atol=1e-6)
