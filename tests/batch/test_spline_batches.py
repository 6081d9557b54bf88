"""The driver and the spline smoother give each curve of a batch its single fit."""

from functools import partial

import numpy as np
import pytest

import fastsmooth as fs
from tests.internals import Curves, Points, Spline, Units, driver

UNITS = Units(1.0, 1.0)


def make_problem(curves, **options):
    """Return the spline method with `options`, and its problem for `curves`."""
    method = Spline.from_options(
        "smoothing_spline", None, **fs.smoothing_spline.__kwdefaults__ | options
    )
    return method, driver.Problem.from_curves(method, curves)


def select_lams(curves, **options):
    return driver.select_smoothing(*make_problem(curves, **options), UNITS).values


def select_shared_lam(curves, **options):
    method, problem = make_problem(curves, **options)
    choice = driver.select_shared_smoothing(method, lambda: [problem], UNITS)
    return choice.values.repeat(len(curves.bounds) - 1)


def fit_curves(curves, lams):
    return make_problem(curves)[1].smoother.compute_fitted(curves.y, lams)


def apply_linear_map(x, y, w, lam, points, deriv):
    smoother = make_problem(Curves(x, x, w, np.array([0, len(x)])))[1].smoother
    return smoother.make_linear_map(np.array([lam]), Points.for_one_curve(points), deriv)(y)


@pytest.fixture(scope="module")
def batch():
    """Curves of many lengths and scales, enough for threads: as a list, and concatenated."""
    rng, samples = np.random.default_rng(0), []
    for n in [5, 6, 700, 512, 30, *rng.integers(10, 1500, 35)]:
        u = np.sort(rng.random(n))
        y = np.sin(rng.uniform(2, 20) * u) + 0.1 * rng.standard_normal(n)
        samples.append((u * 10 ** rng.uniform(-4, 0), y, rng.uniform(0.5, 2, n)))
    bounds = np.cumsum([0, *(len(x) for x, _, _ in samples)])
    return samples, Curves(*map(np.concatenate, zip(*samples, strict=True)), bounds)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [{}, {"criterion": "loocv"}, {"lam": 1e-6}, {"df": 4}, {"candidates": np.logspace(-15, 0, 11)}],
)
def test_each_curve_equals_its_single_fit(batch, options):
    samples, curves = batch
    lams = select_lams(curves, **options)
    fit_spline = partial(fs.smoothing_spline, extrapolation="model", **options)
    fits = [fit_spline(x, y, weights=w) for x, y, w in samples]
    fitted, df = fit_curves(curves, lams)
    np.testing.assert_allclose(lams, [fit.lam for fit in fits], rtol=1e-7)
    np.testing.assert_allclose(df, [fit.df for fit in fits], rtol=1e-7)
    np.testing.assert_allclose(fitted, np.concatenate([fit.fitted for fit in fits]), atol=1e-8)

    points = [np.linspace(-0.1, 1.1, c % 7) * x[-1] for c, (x, _, _) in enumerate(samples)]
    point_bounds = np.cumsum([0, *map(len, points)])
    slopes = make_problem(curves)[1].smoother.make_curve(curves.y, lams)(
        Points(np.concatenate(points), point_bounds), 1
    )
    expected = [fit.predict(z, 1) for fit, z in zip(fits, points, strict=True)]
    np.testing.assert_allclose(slopes, np.concatenate(expected), rtol=1e-6)


def test_shared_lam_has_the_lowest_pooled_score(batch):
    _, curves = batch

    def compute_pooled_gcv(lams):
        fitted, df = fit_curves(curves, lams)
        return curves.w @ (curves.y - fitted) ** 2 / (len(fitted) - df.sum()) ** 2

    lams = select_shared_lam(curves, criterion="gcv")
    assert all(
        compute_pooled_gcv(lams) < compute_pooled_gcv(lams * factor)
        for factor in (0.01, 0.9, 1.1, 100)
    )


def test_shared_df_is_the_mean(batch):
    _, curves = batch
    lams = select_shared_lam(curves, df=6)
    assert fit_curves(curves, lams)[1].mean() == pytest.approx(6)


def test_curve_too_short_for_target_df_interpolates(batch):
    _, curves = batch
    _, df = fit_curves(curves, select_lams(curves, df=8))
    np.testing.assert_allclose(df, np.minimum(np.diff(curves.bounds), 8))


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("count", [1, 13, 2003])
def test_linear_map_equals_single_fits(order, count):
    rng = np.random.default_rng(0)
    x, w = np.sort(rng.random(150).round(2)), rng.uniform(0.5, 2, 150)
    y = np.asarray(rng.standard_normal((150, count)) + 1e6, order=order)
    y.flags.writeable = count == 1
    points = np.sort([-1, *x[::5], *rng.random(40), x[-1], 3])
    for deriv in range(4):
        values = apply_linear_map(x, y, w, 1e-4, points, deriv)
        assert values.flags[order]
        for c in {0, count // 2, count - 1}:
            fit = fs.smoothing_spline(x, y[:, c], lam=1e-4, weights=w)
            np.testing.assert_allclose(values[:, c], fit.predict(points, deriv), 1e-11, 1e-9)


def test_linear_map_confines_nan_to_its_curve():
    x, y = np.linspace(0, 1, 20), np.ones((40, 20))[::2, ::2]
    y[3, 4] = np.nan
    values = apply_linear_map(x, y, np.ones(20), 1.0, x, 0)
    assert np.isnan(values[:, 4]).all() and (np.delete(values, 4, axis=1) == 1).all()
