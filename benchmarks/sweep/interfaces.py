"""`compare`, `smooth`, files, the estimators and `fastsmooth.r`."""

import io

import numpy as np
import pandas as pd
import polars as pl

import fastsmooth as fs
from fastsmooth import r, sklearn

from ..peers import create_python_timer
from ..races import require_max_error
from .cases import SAME_ESTIMATOR, Job, register_case
from .smoothers import create_scipy_spline_timer, create_spline_job, fit_spline


@register_case("`compare`")
def build_compare(data):
    return Job(lambda: fs.compare(data.x, data.y).best)


@register_case("`smooth`, 20 splines, given lam, pandas")
def build_spline_batch(data):
    x, y = data.x[data.order], data.y[data.order, None] + np.arange(20)
    frame, lam = pd.DataFrame(y), data.lam
    peers = {
        "csaps": create_python_timer(
            "csaps", lambda module: module.csaps(x, y.T, x, smooth=1 / (1 + lam)).T
        ),
        "SciPy": create_python_timer(
            "scipy.interpolate", lambda module: module.make_smoothing_spline(x, y, lam=lam)(x)
        ),
    }
    return create_spline_job(data, lambda: fs.smooth(x, frame, lam=lam), peers)


@register_case("`smooth`, LOESS in groups of 15 or 100, polars")
def build_grouped_loess(data):
    labels = np.arange(data.n) % max(2, data.n // 100)
    x, y, groups = pl.Series(data.x), pl.Series(data.y), pl.Series(labels)

    def smooth_groups(module):
        model = module.Lowess(0.6, iterations=0, delta=0.0, boundary_policy="noboundary")
        fitted = np.empty(data.n)
        for rows in pd.Series(labels).groupby(labels).indices.values():
            fitted[rows] = model.fit(data.x[rows], data.y[rows]).y
        return fitted

    return Job(
        lambda: fs.smooth(x, y, method="loess", groups=groups, span=0.6, degree=1),
        {"fastlowess": create_python_timer("fastlowess", smooth_groups)},
        require_max_error(1e-7),
    )


@register_case("`sklearn.SmoothingSpline`, given lam")
def build_spline_estimator(data):
    column, model = data.x[:, None], sklearn.SmoothingSpline(data.lam)
    return create_spline_job(
        data,
        lambda: model.fit(column, data.y, data.weights).predict(column),
        {"SciPy": create_scipy_spline_timer(data, lambda _, spline: spline(data.x))},
    )


@register_case("`sklearn.LinearRegression`, pandas")
def build_linear_estimator(data):
    frame = pd.DataFrame(data.table, columns=list("abc"))

    def fit_and_predict(module):
        return module.LinearRegression().fit(frame, data.y).predict(frame)

    peers = {"scikit-learn": create_python_timer("sklearn.linear_model", fit_and_predict)}
    return Job(lambda: fit_and_predict(sklearn), peers, SAME_ESTIMATOR)


@register_case("`smooth`, robust periodic splines in groups")
def build_grouped_robust_splines(data):
    groups = np.arange(data.n) % max(1, data.n // 300)
    return Job(lambda: fs.smooth(data.x, data.y, groups=groups, period=50, robust=True))


@register_case("`smooth`, adaptive splines in groups")
def build_grouped_adaptive_splines(data):
    groups = np.arange(data.n) % max(1, data.n // 2000)
    return Job(lambda: fs.smooth(data.x, data.y, groups=groups, adaptive=True))


@register_case("`smooth`, splines with bands in groups")
def build_grouped_bands(data):
    groups = np.arange(data.n) % max(1, data.n // 100)
    return Job(lambda: fs.smooth(data.x, data.y, groups=groups, level=0.95))


@register_case("`smooth`, a pandas series with gaps")
def build_series_with_gaps(data):
    series = pd.Series(data.y[data.order], index=data.days).mask(data.subject == 0)
    return Job(lambda: fs.smooth(series, max_gap=np.timedelta64(2, "D")))


@register_case("`smooth`, counts in groups")
def build_grouped_counts(data):
    y = np.random.default_rng(0).poisson(np.exp(1 + data.eta))
    groups = np.arange(data.n) % max(1, data.n // 2000)
    return Job(lambda: fs.smooth(data.x, y, groups=groups, family="poisson"))


@register_case("`save`, `load` and `predict`")
def build_round_trip(data):
    fit = fit_spline(data)

    def save_and_load():
        fit.save(file := io.BytesIO())
        return fs.load(file).predict(45.0)

    return Job(save_and_load)


@register_case("`r.ksmooth`")
def build_ksmooth(data):
    peers = {"R": data.create_r_timer("ksmooth(x, y, 'normal', 4)$y")}
    return Job(lambda: r.ksmooth(data.x, data.y, "normal", 4).y, peers, SAME_ESTIMATOR)


@register_case("`r.ksmooth_loocv`, 5 bandwidths")
def build_ksmooth_loocv(data):
    residual = "y[i] - ksmooth(x[-i], y[-i], 'normal', h, x.points = x[i])$y"
    loocv = f"mean(sapply(1:{data.sample_size}, function(i) ({residual})^2))"
    return Job(
        lambda: r.ksmooth_loocv(data.x, data.y, [6, 12, 18, 24, 30]),
        {"R": data.create_r_timer(f"sapply(1:5 * 6, function(h) {loocv})", sampled=True)},
        # At n = 1e5, R's mean over 31 rows has a sampling error of 9%.
        SAME_ESTIMATOR if data.sample_size == data.n else require_max_error(0.15),
    )


@register_case("`r.locpoly`, slope")
def build_locpoly(data):
    peers = {"R": data.create_r_timer("locpoly(x, y, drv = 1, bandwidth = 4)$y", "KernSmooth")}
    return Job(lambda: r.locpoly(data.x, data.y, drv=1, bandwidth=4).y, peers, SAME_ESTIMATOR)


@register_case("`r.dpill`")
def build_dpill(data):
    peers = {"R": data.create_r_timer("dpill(x, y)", "KernSmooth")}
    return Job(lambda: r.dpill(data.x, data.y), peers, require_max_error(1e-8))


@register_case("`r.smooth_spline`, ties and weights, then `predict`")
def build_smooth_spline(data):
    return Job(
        lambda: r.smooth_spline(data.tied_x, data.y, data.weights).predict(data.x_new),
        {"R": data.create_r_timer("predict(smooth.spline(tied_x, y, weights), x_new)$y")},
        SAME_ESTIMATOR,
    )


@register_case("`r.smooth_spline_loocv`, 2 spars", max_size=1000)
def build_smooth_spline_loocv(data):
    residual = "y[i] - predict(smooth.spline(x[-i], y[-i], spar = spar), x[i])$y"
    loocv = f"mean(sapply(seq_along(x), function(i) ({residual})^2))"
    return Job(
        lambda: r.smooth_spline_loocv(data.x, data.y, [0.5, 0.8]),
        {"R": data.create_r_timer(f"sapply(c(0.5, 0.8), function(spar) {loocv})")},
        SAME_ESTIMATOR,
    )
