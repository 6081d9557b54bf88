"""Uneven, skewed and clustered noise in additive models."""

import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastsmooth as fs
from fastsmooth.terms import linear, random, spline
from tests.storage.kinds import pack_file, round_trip, save_to_bytes, unpack_file

POINTS = np.array([0.1, 0.5, 0.9])


def simulate_uneven(row_count, seed=0):
    """Return x and a positive y, whose exponential noise grows twelvefold."""
    rng = np.random.default_rng(seed)
    x = rng.random(row_count)
    return x, x + rng.exponential(0.1 * np.exp(2.5 * x))


def compute_sandwich(design, residuals, groups):
    bread = np.linalg.inv(design.T @ design)
    scores = pd.DataFrame(design * residuals[:, None]).groupby(groups).sum().to_numpy()
    return bread @ scores.T @ scores @ bread


def test_even_gaussian_noise_mostly_gets_the_classical_result():
    is_classical = []
    for rng in map(np.random.default_rng, range(10)):
        x = rng.random((150, 2))
        y = rng.normal(np.sin(6 * x[:, 0]), 0.3)
        auto, constant = (fs.additive_model(x, y, variance=v) for v in ("auto", "constant"))
        assert_array_equal(auto.fitted, constant.fitted)
        widths = [np.ptp(fit.interval(kind="prediction"), axis=0) for fit in (auto, constant)]
        assert widths[0].mean() == pytest.approx(widths[1].mean(), rel=0.06)
        is_classical.append(np.allclose(*widths, rtol=1e-9))
    assert sum(is_classical) >= 6


@pytest.mark.parametrize("family", ["gaussian", "gamma"])
def test_prediction_limits_match_the_true_quantiles(family):
    fit = fs.additive_model(*simulate_uneven(4000), family=family)
    limits = np.array(fit.interval(POINTS, 0.9, "prediction"))
    probabilities = stats.expon.cdf(limits - POINTS, scale=0.1 * np.exp(2.5 * POINTS))
    assert_allclose(probabilities, [[0.05] * 3, [0.95] * 3], atol=0.055)


def test_prediction_intervals_widen_with_the_level():
    fit = fs.additive_model(*simulate_uneven(200))
    lower, upper = np.transpose([fit.interval(0.5, p, "prediction") for p in (0.5, 0.99, 0.99999)])
    assert (np.diff(lower) <= 0).all()
    assert (np.diff(upper) > 0).all()


def test_prediction_intervals_stay_in_the_range_of_y():
    rng = np.random.default_rng(0)
    x = rng.random(300)
    proportions, ratings = rng.beta(0.3 + x, 1.3 - x), rng.normal(1 + 4 * x).round().clip(1, 5)
    for y, expected in (proportions, (0, 1)), (ratings, (1, 5)):
        lower, upper = fs.additive_model(x, y).interval(level=0.99, kind="prediction")
        assert_allclose((lower.min(), upper.max()), expected, atol=1e-12)


def test_trend_may_cross_a_bound_that_the_rows_never_approach():
    x = np.linspace(0, 1, 100)
    fit = fs.additive_model(x, np.random.default_rng(0).normal(5 + x, 0.01), terms=[linear(0)])
    lower, upper = fit.interval(-10, kind="prediction")
    assert lower < -5 < upper < 0


def test_errors_match_whites_sandwich_where_the_variance_is_not_additive():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (20_000, 2))
    y = rng.normal(0, 0.3 + 2 * (x[:, 0] * x[:, 1] > 0.3))
    fit = fs.additive_model(x, y, terms=[linear(0), linear(1)])
    covariance = compute_sandwich(np.c_[np.ones(len(x)), x], fit.residuals, np.arange(len(x)))
    points = np.array([[1, 1, 1], [1, 1, -1], [1, 0, 0]])
    expected = np.sqrt((points @ covariance * points).sum(axis=1))
    assert_allclose(fit.standard_error(points[:, 1:]), expected, rtol=0.08)


def test_errors_with_eliminated_levels_match_the_dense_sandwich():
    rng = np.random.default_rng(0)
    x, levels = rng.random(3000), rng.integers(0, 300, 3000)
    sd = 0.2 * np.exp(2 * x)
    y = rng.normal(x + rng.normal(size=300)[levels], sd)
    fit = fs.additive_model(np.c_[x, levels], y, terms=[linear(0), random(1)])
    design = np.c_[np.ones(3000), x, np.eye(300)[levels]]
    penalty = np.diag([0, 0, *[fit._model.lam[1]] * 300])
    bread = np.linalg.inv(design.T @ design + penalty)
    ratio = fit._uncertainty.noise.variance_ratio
    variances = ratio.compute_mean(
        [x, levels, fit.predict(np.c_[x, levels * 0 - 1]) - fit._sample.y_offset, 0 * x]
    )
    assert np.corrcoef(variances, sd**2)[0, 1] > 0.95
    covariance = fit.sigma**2 * bread @ (design.T * variances @ design + penalty) @ bread
    assert_allclose(fit.standard_error() ** 2, (design @ covariance * design).sum(axis=1), 1e-6)


@pytest.mark.parametrize("extra_terms", [[], [random(1)]])
def test_errors_with_groups_match_the_cluster_sandwich(extra_terms):
    rng = np.random.default_rng(0)
    groups, x = np.arange(60).repeat(20), np.tile(rng.normal(size=20), 60)
    y = (x - x.mean()) * rng.normal(size=60)[groups] + rng.normal(size=60)[groups]
    y += rng.normal(0, 0.5, 1200)
    options = {"terms": [linear(0), *extra_terms], "groups": groups, "correlation": 0}
    fit = fs.additive_model(np.c_[x, groups], y, **options)
    design = np.c_[np.ones(1200), x]
    residuals = y - design @ np.linalg.lstsq(design, y)[0]
    expected = np.sqrt(compute_sandwich(design, residuals, groups)[1, 1] * 60 / 59)
    slope = fit.effect(0, at=[0.0], deriv=1)
    assert slope.standard_error == pytest.approx(expected, rel=0.02)
    assert (slope.upper - slope.estimate) / slope.standard_error == pytest.approx(
        stats.t.ppf(0.975, 59), rel=0.01
    )
    classical = fs.additive_model(np.c_[x, groups], y, **options, variance="constant")
    assert classical.effect(0, at=[0.0], deriv=1).standard_error < expected / 2


def test_uneven_noise_survives_copies_order_units_and_storage():
    x, y = simulate_uneven(300)
    fit = fs.additive_model(x, y)
    repeated = fs.additive_model(np.tile(x, 3)[::-1], np.tile(y, 3)[::-1])
    rescaled = fs.additive_model(1e6 * x, 1e-6 * y)
    unpickled = pickle.loads(pickle.dumps(fit))
    for kind in "confidence", "prediction":
        expected = fit.interval(POINTS, kind=kind)
        assert_allclose(repeated.interval(POINTS, kind=kind), expected, rtol=1e-4)
        assert_allclose(rescaled.interval(1e6 * POINTS, kind=kind), 1e-6 * np.array(expected), 1e-4)
        assert_array_equal(unpickled.interval(POINTS, kind=kind), expected)
        assert_array_equal(round_trip(fit).interval(POINTS, kind=kind), expected)
    assert round_trip(fit).variance == "auto"


@pytest.mark.slow
def test_large_dask_table_matches_memory():
    x, y = simulate_uneven(60_000)
    options = {"terms": [spline(0, k=8)], "correlation": 0}
    expected = fs.additive_model(x, y, **options)
    fit = fs.additive_model(da.from_array(x, 25_000), da.from_array(y, 25_000), **options)
    for kind in "confidence", "prediction":
        assert_allclose(fit.interval(POINTS, kind=kind), expected.interval(POINTS, kind=kind), 1e-5)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("residual_quantiles", np.negative, "residual_quantiles do not ascend"),
        ("variance_knots_0", np.zeros_like, "variance_knots"),
        ("variance_values_0", lambda values: values + 1e4, "variance_values"),
    ],
)
def test_rejects_impossible_noise_in_a_file(name, change, message):
    header, arrays = unpack_file(save_to_bytes(fs.additive_model(*simulate_uneven(300))))
    with pytest.raises(ValueError, match=message):
        fs.load(pack_file(header, arrays | {name: change(arrays[name])}))


def test_rejects_unknown_variance():
    with pytest.raises(ValueError, match=r"variance.*'robust'"):
        fs.additive_model(*simulate_uneven(20), variance="robust")


@pytest.mark.parametrize(
    "convert", [pd.DataFrame, dict, lambda columns: dd.from_pandas(pd.DataFrame(columns), 2)]
)
def test_column_name_stands_for_y(convert):
    x, y = simulate_uneven(100)
    fit = fs.additive_model(convert({"wage": y, "age": x}), "wage")
    assert fit.terms == ("spline(age)",)
    assert_allclose(fit.predict({"age": x, "wage": y}), fs.additive_model(x, y).fitted, 1e-6)
    with pytest.raises(ValueError, match=r"y='pay'.*'wage', 'age'"):
        fs.additive_model(convert({"wage": y, "age": x}), "pay")
    with pytest.raises(ValueError, match="y='wage' is the only column"):
        fs.additive_model(convert({"wage": y}), "wage")
    with pytest.raises(TypeError, match=r"y='wage'.*ndarray"):
        fs.additive_model(x, "wage")


@pytest.mark.slow
def test_simultaneous_band_covers_where_the_noise_is_least():
    def compute_truth(x):
        return 13.5 * x**2 * np.exp(2 - 6 * x)

    grid, is_covered = np.linspace(0.02, 0.98, 200), []
    for rng in map(np.random.default_rng, range(30)):
        x = rng.random(300)
        fit = fs.additive_model(x, rng.normal(compute_truth(x), 0.04 + 0.36 * x**2))
        lower, upper = fit.interval(grid, simultaneous=True)
        is_covered.append(((lower < compute_truth(grid)) & (compute_truth(grid) < upper)).all())
    assert np.mean(is_covered) >= 0.85
