"""Fits to clean samples, and to samples with one planted fault. The benchmark shares them."""

from functools import partial

import numpy as np
from scipy.special import expit

import fastsmooth as fs
from fastsmooth.terms import linear, random, spline

from ..simulations import SMOOTHERS, fit_robust_spline, simulate_arma_noise


def evaluate_plane(x):
    return x[:, 0] - 0.5 * x[:, 1]


def evaluate_sum(x):
    return np.sin(5 * x[:, 0]) + x[:, 1] ** 2


def fit_curve(method, rng, n, *, noise=None, **options):
    """Fit a sine. `noise` maps the generator and x to noise of about unit size."""
    x = np.linspace(0, 1, n) if noise else rng.random(n)
    errors = noise(rng, x) if noise else rng.standard_normal(n)
    return method(x, np.sin(6 * x) + 0.3 * errors, **options)


def fit_table(method, mean, rng, n, *, noise=None, **options):
    x = rng.random((n, 2))
    errors = noise(rng, x[:, 0]) if noise else rng.standard_normal(n)
    return method(x, mean(x) + 0.3 * errors, **options)


def fit_family(family, draw, rng, n, mean=evaluate_sum, **options):
    x = rng.random((n, 2))
    return fs.additive_model(x, draw(rng, mean(x)), family=family, **options)


def fit_trials(rng, n):
    return fit_family(
        "binomial", lambda rng, eta: rng.binomial(8, expit(eta)) / 8, rng, n, weights=np.full(n, 8)
    )


def fit_subjects(method, rng, n, **options):
    x = np.c_[rng.random(n), np.arange(n) // 5]
    y = x[:, 0] + rng.normal(0, 0.3, n).repeat(5)[:n] + rng.normal(0, 0.3, n)
    return method(x, y, **options)


def fit_twins(method, rng, n):
    x = rng.random(n)
    return method(np.c_[x, x + rng.normal(0, 0.03, n)], 3 * x + rng.normal(0, 0.3, n))


def draw_poisson(rng, eta):
    return rng.poisson(np.exp(eta))


def draw_binary(rng, eta):
    return rng.random(len(eta)) < expit(2 * eta - 1)


def draw_correlated(rng, x):
    return simulate_arma_noise(rng, len(x), 0.6)


def draw_uneven(rng, x):
    return (0.3 + 1.5 * x) * rng.standard_normal(len(x))


def draw_heavy(rng, x):
    return rng.standard_t(2.5, len(x))


def draw_skewed(rng, x):
    return rng.exponential(size=len(x)) - 1


def draw_outlier(rng, x):
    return rng.standard_normal(len(x)) + 10 * (np.arange(len(x)) == 7)


def draw_weekly(rng, x):
    return rng.standard_normal(len(x)) + np.sin(2 * np.pi * np.arange(len(x)) / 7)


fit_plane = partial(fit_table, fs.linear_regression, evaluate_plane)
fit_sum = partial(fit_table, fs.additive_model, evaluate_sum)
fit_spline = partial(fit_curve, fs.smoothing_spline)
LINES = [linear(0), linear(1)]

# Each maps a generator and a number of rows to a fit whose model is right.
CLEAN_FITS = {
    **{method.__name__: partial(fit_curve, method) for method in SMOOTHERS},
    "robust spline": partial(fit_curve, fit_robust_spline),
    "spline, AR(1) noise": partial(fit_spline, noise=draw_correlated),
    "spline, uneven noise": partial(fit_spline, noise=draw_uneven),
    "surface": partial(fit_table, fs.local_polynomial, evaluate_sum),
    "linear": fit_plane,
    "linear, HC3, uneven noise": partial(fit_plane, noise=draw_uneven, covariance="hc3"),
    "linear, groups": partial(fit_subjects, fs.linear_regression, groups=1),
    "additive": fit_sum,
    "additive, uneven noise": partial(fit_sum, noise=draw_uneven),
    "additive, AR(1) noise": partial(fit_curve, fs.additive_model, noise=draw_correlated),
    "random intercepts": partial(fit_subjects, fs.additive_model, terms=[spline(0), random(1)]),
    "quantile": partial(fit_sum, quantile=0.8),
    "poisson": partial(fit_family, "poisson", draw_poisson),
    "0/1": partial(fit_family, "binomial", draw_binary),
    "proportions": fit_trials,
    "negative binomial": partial(
        fit_family, "negative_binomial", lambda rng, eta: rng.negative_binomial(2, expit(-eta))
    ),
    "gamma": partial(fit_family, "gamma", lambda rng, eta: rng.gamma(3, np.exp(eta))),
    "tweedie": partial(
        fit_family,
        "tweedie",
        lambda rng, eta: rng.gamma(rng.poisson(np.exp(eta / 2)), np.exp(eta / 2)),
    ),
    "beta": partial(fit_family, "beta", lambda rng, eta: rng.beta(9 * expit(eta), 9 * expit(-eta))),
    "student_t": partial(
        fit_family, "student_t", lambda rng, eta: eta + 0.3 * rng.standard_t(3, len(eta))
    ),
}

# Each has such a function, and words that the warning must contain.
FAULTY_FITS = {
    "linear, missed bend": (
        partial(fit_table, fs.linear_regression, evaluate_sum),
        "pattern along x0",
    ),
    "linear, interaction": (
        partial(fit_table, fs.linear_regression, lambda x: 3 * x.prod(axis=1)),
        "tensor('x0', 'x1')",
    ),
    "linear, AR(1) noise": (partial(fit_plane, noise=draw_correlated), "time_column="),
    "linear, uneven noise": (partial(fit_plane, noise=draw_uneven), "covariance='hc3'"),
    "linear, heavy tails": (partial(fit_plane, noise=draw_heavy), "heavy tails"),
    "linear, outlier": (partial(fit_plane, noise=draw_outlier), "position 7 "),
    "linear, collinearity": (partial(fit_twins, fs.linear_regression), "Collinearity"),
    "spline, too smooth": (partial(fit_spline, df=3), "omit lam= and df="),
    "spline, ignored AR(1) noise": (
        partial(fit_spline, noise=draw_correlated, correlation=0),
        "correlation=",
    ),
    "spline, skewed noise": (partial(fit_spline, noise=draw_skewed), "skewed to the right"),
    "spline, outlier": (partial(fit_spline, noise=draw_outlier), "position 7 "),
    "additive, small basis": (
        partial(
            fit_table, fs.additive_model, lambda x: np.sin(15 * x[:, 0]), terms=[spline(0, k=4)]
        ),
        "k=4",
    ),
    "additive, interaction": (
        partial(fit_table, fs.additive_model, lambda x: 3 * x.prod(axis=1)),
        "tensor('x0', 'x1')",
    ),
    "additive, cycle": (partial(fit_curve, fs.additive_model, noise=draw_weekly), "period="),
    "additive, constant variance": (
        partial(fit_sum, noise=draw_uneven, variance="constant"),
        "variance=",
    ),
    "additive, concurvity": (partial(fit_twins, fs.additive_model), "Concurvity"),
    "poisson, missed bend": (
        partial(fit_family, "poisson", draw_poisson, terms=LINES),
        "spline('x0')",
    ),
    "0/1, missed bend": (
        partial(
            fit_family,
            "binomial",
            draw_binary,
            mean=lambda x: 1.5 * np.cos(6 * x[:, 0]),
            terms=LINES,
        ),
        "spline('x0')",
    ),
    "poisson, extra zeros": (
        partial(
            fit_family,
            "poisson",
            lambda rng, eta: draw_poisson(rng, eta + 1.5) * (rng.random(len(eta)) > 0.25),
        ),
        "zeros",
    ),
}
