"""The default basis follows what a curve needs, and not its noise."""

import io

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from scipy.special import expit

import fastsmooth as fs
from fastsmooth.terms import spline, tensor
from tests.internals import selection


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def compute_rmse(fitted, truth):
    return np.sqrt(np.mean((fitted - truth) ** 2))


def simulate_peak(rng, row_count=2000, width=0.003):
    x = rng.random(row_count)
    return x, np.sin(4 * x) + 3 * np.exp(-0.5 * ((x - 0.4) / width) ** 2)


def simulate_skewed_x(rng):
    z = rng.normal(size=1000)
    return np.exp(4 * z), z


def simulate_cycle(rng):
    x = rng.random(500)
    return x, 0.25 * np.sin(32 * np.pi * x)


@pytest.mark.parametrize(("row_count", "width"), [(500, 0.01), (2000, 0.003), (20_000, 0.0005)])
def test_narrow_peak_costs_few_degrees_of_freedom(row_count, width, rng):
    x, truth = simulate_peak(rng, row_count, width)
    fit = fs.additive_model(x, rng.normal(truth, 0.3))
    assert compute_rmse(fit.fitted, truth) < 0.3 * np.sqrt(50 / row_count)
    assert fit.df < 50


@pytest.mark.parametrize("bin_count", [100, 200, 400])
def test_histogram_with_narrow_peak(bin_count, rng):
    values = np.r_[rng.normal(0, 1, 50_000), rng.normal(40, 8, 10_000), rng.normal(70, 4, 10_000)]
    counts, edges = np.histogram(values, bin_count, (-4, 110))
    fit = fs.additive_model(edges[1:], counts, family="poisson")
    assert abs(fit.residuals).sum() < 0.04 * counts.sum()


@pytest.mark.parametrize(("cluster_count", "distance"), [(3, 3000), (8, 100)])
def test_follows_curve_within_distant_clusters(cluster_count, distance, rng):
    u = rng.random(100 * cluster_count)
    x, truth = u + distance * np.arange(cluster_count).repeat(100), np.sin(6 * u)
    assert compute_rmse(fs.additive_model(x, rng.normal(truth, 0.1)).fitted, truth) < 0.05


def test_clusters_beyond_the_resolution_of_x_are_fitted_by_rank(rng):
    """A line has an error of 0.7. By rank the curve is flat at each edge, which costs accuracy."""
    u = rng.random(300)
    x, truth = u + 1e9 * np.arange(3).repeat(100), np.sin(6 * u)
    assert compute_rmse(fs.additive_model(x, rng.normal(truth, 0.1)).fitted, truth) < 0.07


@pytest.mark.parametrize(("slope", "shift"), [(10, 0), (30, 1), (30, 2)])
def test_calibrates_saturated_scores(slope, shift, rng):
    z = rng.normal(size=2000)
    scores, truth = expit(slope * (z - shift)), expit(2 * z - 1)
    terms = [spline(0, monotone="increasing")]
    fit = fs.additive_model(scores, rng.random(2000) < truth, family="binomial", terms=terms)
    assert compute_rmse(fit.fitted, truth) < 0.045
    assert np.diff(fit.predict(np.sort(scores))).min() > -1e-12


def test_finds_weak_fast_cycle():
    for rng in map(np.random.default_rng, range(4)):
        x = rng.random(500)
        mean = np.exp(0.5 + 0.7 * np.sin(32 * np.pi * x))
        fit = fs.additive_model(x, rng.poisson(mean), family="poisson")
        assert compute_rmse(fit.fitted, mean) < 0.65 * mean.std()


def test_keeps_season_of_overdispersed_counts(rng):
    months = np.arange(240.0)
    season = np.sin(months * np.pi / 6)
    counts = rng.poisson(np.exp(3 + rng.normal(season, 0.3)))
    assert (
        np.corrcoef(fs.additive_model(months, counts, family="poisson").fitted, season)[0, 1] > 0.85
    )


def test_finds_cycle_that_cancels_between_levels(rng):
    x = np.c_[rng.random(1000), np.arange(1000) % 2]
    truth = np.sin(60 * x[:, 0]) * (2 * x[:, 1] - 1)
    fit = fs.additive_model(x, rng.normal(truth, 0.3), terms=[spline(0, by=1)])
    assert compute_rmse(fit.fitted, truth) < 0.12


@pytest.mark.parametrize("cycles", [3, 8])
def test_tensor_gains_knots_along_one_column(cycles, rng):
    x = rng.uniform(-1, 1, (3000, 2))
    truth = np.sin(cycles * np.pi * x[:, 0]) * x[:, 1]
    fit = fs.additive_model(x, rng.normal(truth, 0.1), terms=[tensor(0, 1)])
    assert compute_rmse(fit.fitted, truth) < 0.02


@pytest.mark.parametrize("family", ["gamma", "negative_binomial"])
def test_skewed_noise_adds_no_knots(family, rng):
    x = rng.random((3000, 4))
    y = rng.gamma(0.3, 1 / 0.3, 3000) * np.exp(np.sin(6 * x[:, 0]))
    y = y if family == "gamma" else rng.poisson(3 * y)
    fixed = fs.additive_model(x, y, family=family, terms=[spline(j, k=19) for j in range(4)])
    assert_allclose(fs.additive_model(x, y, family=family).fitted, fixed.fitted, rtol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("simulate", [simulate_peak, simulate_skewed_x, simulate_cycle])
def test_selected_basis_is_an_ordinary_spline(simulate, rng):
    """Its derivative, its file, its units and its partitions behave as for any other knots."""
    x, truth = simulate(rng)
    table = pd.DataFrame({"x": x, "y": rng.normal(truth, 0.3)})
    fit = fs.additive_model(x, table.y.to_numpy())
    assert compute_rmse(fit.fitted, truth) < 0.12

    points = np.quantile(x, np.linspace(0.1, 0.9, 41))
    slopes = (fit.predict(points * (1 + 1e-7)) - fit.predict(points * (1 - 1e-7))) / (2e-7 * points)
    assert_allclose(fit.predict(points, deriv=1), slopes, rtol=1e-3, atol=1e-4)

    file = io.BytesIO()
    fit.save(file)
    file.seek(0)
    points = np.r_[points, x.min() - 1, 2 * x.max()]
    assert_allclose(fs.load(file).interval(points), fit.interval(points), rtol=1e-6)

    assert_allclose(fs.additive_model(7 * x, table.y / 3).fitted * 3, fit.fitted, atol=1e-3)
    partitioned = dd.from_pandas(table, npartitions=3)
    on_dask = fs.additive_model(partitioned[["x"]], partitioned.y)
    assert_allclose(on_dask.predict(table[["x"]]), fit.fitted, atol=1e-3)


def count_fits(monkeypatch, x, y, **options):
    """Return the number of designs that selection fits."""
    fit_design, calls = selection.fit_design, []
    monkeypatch.setattr(
        selection, "fit_design", lambda *a, **k: calls.append(None) or fit_design(*a, **k)
    )
    fs.additive_model(x, y, **options)
    return len(calls)


def test_serial_correlation_starts_no_trial(monkeypatch, rng):
    times = np.arange(1500.0)
    y = np.sin(times / 300) + lfilter([0.4], [1, -0.6], rng.normal(size=len(times)))
    assert count_fits(monkeypatch, times, y) == 2  # One fit precedes the estimate of r.


def test_bins_of_few_rows_start_no_trial(monkeypatch, rng):
    times, subjects = rng.uniform(0, 10, 3000), np.arange(3000) % 50
    level, wave, ripple = rng.normal(size=(3, 50))[:, subjects]
    y = rng.normal(level + (2 + wave) * np.sin(times / 2) + ripple * np.cos(times) / 2, 0.5)
    terms = [spline(0), spline(0, by=1, random=True)]
    assert count_fits(monkeypatch, np.column_stack([times, subjects]), y, terms=terms) == 1


def test_smooth_isotropic_surface_starts_no_trial(monkeypatch, rng):
    x = rng.random((1000, 2))
    y = rng.normal(np.sin(5 * x[:, 0]) * np.cos(4 * x[:, 1]), 0.3)
    terms = [tensor(0, 1, isotropic=True)]
    assert fs.additive_model(x, y, terms=terms).df > 0.3 * 81
    assert count_fits(monkeypatch, x, y, terms=terms) == 1


def test_isotropic_surface_that_absorbs_its_pattern_starts_trial(monkeypatch, rng):
    x = rng.random((200, 2))
    y = rng.normal(np.sin(13 * x[:, 0]) * np.cos(13 * x[:, 1]), 0.05)
    assert count_fits(monkeypatch, x, y, terms=[tensor(0, 1, isotropic=True)]) > 1


def test_rough_isotropic_surface_gains_knots(rng):
    x = rng.random((1000, 2))
    truth = np.sin(20 * x[:, 0]) * np.cos(20 * x[:, 1])
    y = rng.normal(truth, 0.05)
    grown, fixed = (
        fs.additive_model(x, y, terms=[tensor(0, 1, isotropic=True, k=k)]) for k in (None, 9)
    )
    assert compute_rmse(grown.fitted, truth) < compute_rmse(fixed.fitted, truth)


def test_follows_weak_cycle_under_serial_correlation():
    times, rng = np.arange(1500.0), np.random.default_rng(1)
    truth = np.sin(2 * np.pi * times / 40) / 2
    y = truth + lfilter([0.3], [1, -0.8], rng.normal(size=len(times)))
    assert compute_rmse(fs.additive_model(times, y).fitted, truth) < 0.85 * truth.std()
