"""Bands of weak curves in discrete outcomes, whose smoothing parameter is uncertain."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from scipy.special import ndtr

import fastsmooth as fs
from fastsmooth.terms import linear, spline
from tests.simulations import compute_coverage
from tests.storage.kinds import round_trip


def simulate_series(rng, family, row_count, correlation):
    """Return x, y and the mean of y, for a sine under latent AR(1) noise."""
    x = np.arange(row_count)
    sine = np.sin(7.5 * x / row_count)
    innovations = np.sqrt(1 - correlation**2) * rng.normal(size=row_count + 100)
    noise = lfilter([1], [1, -correlation], innovations)[100:]
    if family == "binomial":
        return x, sine / 2 + noise > 0, ndtr(sine / 2)
    mean = 50 * np.exp(0.3 * sine)
    return x, rng.poisson(mean * np.exp(0.15 * noise - 0.15**2 / 2)), mean


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "row_count", "correlation"),
    [("binomial", 90, 0.0), ("binomial", 750, 0.85), ("poisson", 750, 0.7)],
)
def test_band_covers_a_weak_curve(family, row_count, correlation):
    coverages = []
    for rng in map(np.random.default_rng, range(40)):
        x, y, mean = simulate_series(rng, family, row_count, correlation)
        coverages.append(compute_coverage(fs.additive_model(x, y, family=family).interval(), mean))
    assert 0.9 < np.mean(coverages) < 0.99


def test_smoothing_error_enters_bands_and_files_but_not_tests():
    rng = np.random.default_rng(0)
    x = rng.random((300, 2))
    y = rng.random(300) < ndtr(x[:, 0] - x[:, 1])
    options = {"family": "binomial", "terms": [linear(0), spline(1)]}
    fit = fs.additive_model(x, y, **options)
    classical = fs.additive_model(x, y, variance="constant", **options)
    assert_allclose(fit.term_table().p, classical.term_table().p)
    ratios = fit.standard_error(x) / classical.standard_error(x)
    assert ratios.min() > 1
    assert 1.05 < ratios.mean() < 1.4
    assert_allclose(round_trip(fit).standard_error(x), fit.standard_error(x))
    draws = fit.sample_curves(x[:20], 4000, rng=0, scale="link")
    assert_allclose(draws.std(axis=0), fit.standard_error(x[:20], scale="link"), rtol=0.05)
