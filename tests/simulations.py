"""Seeded samples with a known curve, and the regret and coverage of fits to them.

The tests and the benchmarks share this module, and the docs quote its results. A change in the
order of the random draws changes all of their numbers.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit

import fastsmooth as fs
from fastsmooth.terms import random, spline

SMOOTHERS = (fs.nadaraya_watson, fs.local_polynomial, fs.loess, fs.smoothing_spline)
fit_robust_spline = partial(fs.smoothing_spline, robust=True)
fit_adaptive_spline = partial(fs.smoothing_spline, adaptive=True)


class Sample(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    truth: np.ndarray


def sine(u):
    return np.sin(2 * np.pi * u)


def study_curve(u):
    """The reference study's curve, sin³(2πu³)."""
    return sine(u**3) ** 3


SMOOTH_CURVES = (sine, study_curve, lambda u: np.exp(2 * u) / 3 + np.sin(9 * u) / 2)
_LOCATIONS = (0.1, 0.13, 0.15, 0.23, 0.25, 0.4, 0.44, 0.65, 0.76, 0.78, 0.81)
SHARP_CURVES = {
    "narrow peaks": lambda u: sum(1 / (1 + ((u - peak) / 0.005) ** 2) for peak in _LOCATIONS[::2]),
    "steps": lambda u: sum((u > step) * (-1.0) ** k for k, step in enumerate(_LOCATIONS)),
    "chirp": lambda u: np.sin(100 * u**2),
    "Doppler": lambda u: 2 * np.sqrt(u * (1 - u)) * np.sin(2.1 * np.pi / (u + 0.05)),
}


def compute_mse(fit, truth):
    return np.mean((fit.fitted - truth) ** 2)


def compute_coverage(interval, truth):
    lower, upper = interval
    return np.mean((lower <= truth) & (truth <= upper))


# Automatic selection of the smoothing parameter


def simulate_arma_noise(rng, n, rho=0.0, window=1):
    """Return noise of unit variance: AR(1) with coefficient `rho`, or a moving average."""
    noise = lfilter(np.ones(window), [1, -rho], rng.standard_normal(n + 100))[100:]
    return noise * np.sqrt((1 - rho**2) / window)


def simulate_correlated(rng, n, *, rho=0.0, window=1, weekdays=False):
    """Sample a smooth curve with ARMA noise on `n` days, or on `n` weekdays."""
    days = np.arange(n * 7 // 5 if weekdays else n)
    observed = days % 7 < (5 if weekdays else 7)
    x = days[observed] / len(days)
    truth = SMOOTH_CURVES[rng.integers(len(SMOOTH_CURVES))](x)
    noise = simulate_arma_noise(rng, len(days), rho, window)[observed]
    return Sample(x, truth + 0.3 * noise, truth)


def simulate_sharp_curve(rng, n, curve):
    """Sample `SHARP_CURVES[curve]` with independent noise, at evenly spaced or random x."""
    x = np.linspace(0, 1, n) if rng.random() < 0.5 else rng.random(n)
    truth = SHARP_CURVES[curve](x)
    return Sample(x, truth + 0.1 * rng.standard_normal(n), truth)


def simulate_duplicate_rows(rng, n, *, bootstrap):
    """Draw rows with replacement if `bootstrap` is set, and otherwise repeat each row twice."""
    x = rng.random(n)
    truth = SMOOTH_CURVES[rng.integers(len(SMOOTH_CURVES))](x)
    rows = rng.integers(0, n, n) if bootstrap else np.arange(n).repeat(2)
    return Sample(x[rows], (truth + 0.2 * rng.standard_normal(n))[rows], truth[rows])


def simulate_rare_events(rng, n, *, counts):
    """Sample a Bernoulli or Poisson response whose mean increases along a skewed x."""
    x = rng.beta(1, 4, n) if rng.random() < 0.5 else rng.lognormal(size=n) / 20
    truth = np.minimum(x, 0.9)
    return Sample(x, 1.0 * (rng.poisson(truth) if counts else rng.random(n) < truth), truth)


def simulate_sine(rng, n, design, noise_sd):
    """Sample one period of a sine over the bulk of x. The curve is constant beyond it."""
    if design == "lognormal":
        x = rng.lognormal(size=n)
        truth = sine(x / (1 + x))
    else:
        x = np.linspace(0, 1, n) if design == "even" else rng.random(n)
        x[0] = 5.0 if design == "one outlier" else x[0]
        truth = sine(np.minimum(x, 1))
    return Sample(x, truth + noise_sd * rng.standard_normal(n), truth)


def compute_regret(method, sample, **options):
    """Return the automatic fit's MSE over the minimum MSE of any smoothing parameter."""
    x, y, truth = sample
    fit = method(x, y, **options)
    parameter = fit.selection.parameter

    def compute_mse_at(log_bandwidth):
        value = np.exp(4 * log_bandwidth) if parameter == "lam" else np.exp(log_bandwidth)
        if parameter == "span" and value * len(x) < 3:
            return np.inf
        return compute_mse(method(x, y, **options, **{parameter: value}), truth)

    fine_grid = min(np.arange(-10.0, 4.0, 0.5), key=compute_mse_at) + np.linspace(-0.4, 0.4, 9)
    automatic_mse = compute_mse(fit, truth)
    return automatic_mse / min(automatic_mse, *map(compute_mse_at, fine_grid))


# Adaptive and robust splines


class AdaptiveCase(NamedTuple):
    curve: Callable
    noise_sd: Callable  # This is a function of x.
    min_gain: float  # This is the target for `estimate_adaptive_gain`.


ADAPTIVE_CASES = {
    "Narrow peaks": AdaptiveCase(SHARP_CURVES["narrow peaks"], lambda x: 0.1, 2.5),
    "Steps": AdaptiveCase(SHARP_CURVES["steps"], lambda x: 0.1, 2.5),
    "Doppler": AdaptiveCase(SHARP_CURVES["Doppler"], lambda x: 0.1, 2.5),
    "The reference study's": AdaptiveCase(study_curve, lambda x: 0.1, 1.4),
    "A sine": AdaptiveCase(sine, lambda x: 0.2, 0.85),
    "A sine, with growing noise": AdaptiveCase(sine, lambda x: 0.03 + 0.5 * x**2, 0.85),
}
# Each value holds the fraction of outliers and the number of consecutive ones.
OUTLIER_CASES = {"None": (0, 1), "10%, all above": (0.1, 1), "10%, in runs of 3": (0.1, 3)}


def simulate_adaptive_case(rng, case, n, *, even):
    curve, noise_sd, _ = ADAPTIVE_CASES[case]
    x = np.linspace(0, 1, n) if even else np.sort(rng.random(n))
    return Sample(x, curve(x) + noise_sd(x) * rng.standard_normal(n), curve(x))


def estimate_adaptive_gain(case, n, sample_count, *, even):
    """Return the median of the default spline's MSE over the adaptive one's, and its coverage."""
    rng, gains, coverages = np.random.default_rng(0), [], []
    for _ in range(sample_count):
        x, y, truth = simulate_adaptive_case(rng, case, n, even=even)
        fit = fit_adaptive_spline(x, y)
        coverages.append(compute_coverage(fit.interval(), truth))
        gains.append(compute_mse(fs.smoothing_spline(x, y), truth) / compute_mse(fit, truth))
    return np.median(gains), np.mean(coverages)


def estimate_robust_mse_ratio(case, n, sample_count):
    """Return the median of the robust spline's MSE over the default one's without outliers."""
    (fraction, run_length), rng, ratios = OUTLIER_CASES[case], np.random.default_rng(0), []
    stride, run_count = run_length + 1, int(fraction * n / run_length)
    for index in range(sample_count):
        x = np.sort(rng.random(n))
        truth = SMOOTH_CURVES[index % 3](x)
        y = truth + 0.1 * rng.standard_normal(n)
        contaminated = y.copy()
        for start in stride * rng.choice(n // stride, run_count, replace=False):
            contaminated[start : start + run_length] += rng.uniform(1, 5)
        robust_mse = compute_mse(fit_robust_spline(x, contaminated), truth)
        ratios.append(robust_mse / compute_mse(fs.smoothing_spline(x, y), truth))
    return np.median(ratios)


def estimate_slope_error(method, sample_count):
    """Return the slope's median relative error in the sparsest of three intervals of t."""
    t = np.r_[0:60:0.1, 60:1200:2, 1200:30_001:50]
    late_t, rng, errors = t[t >= 1200], np.random.default_rng(0), []
    for _ in range(sample_count):
        fit = method(t, np.log1p(t / 5) + 0.02 * rng.standard_normal(len(t)))
        errors.append(np.abs(fit.predict(late_t, 1) * (5 + late_t) - 1))
    return np.median(errors)


# Coverage of the smoothers' intervals

NOISE_SD_PAIRS = ((0.1, 0.1), (0.05, 0.5), (0.5, 0.05))  # They apply to x < 0.5 and x ≥ 0.5.
_COVERAGE_CURVES = (
    sine,
    SMOOTH_CURVES[2],
    lambda u: 2 * np.exp(-30 * (u - 0.4) ** 2),
    lambda u: np.log(0.1 + u),
)
_INTERIOR = np.linspace(0.02, 0.98, 49)


def estimate_coverage_by_half(method, n, noise_sds, sample_count, curve=study_curve):
    """Return means indexed by (curve, new y, slope), (coverage, width) and the half of x."""
    x_new = (np.arange(100) + 0.5) / 100
    slope = (curve(x_new + 1e-6) - curve(x_new - 1e-6)) / 2e-6
    results = np.full((sample_count, 3, 2, len(x_new)), np.nan)
    for seed, result in enumerate(results):
        rng = np.random.default_rng([seed, n])
        x = rng.random(n)
        y, y_new = (
            curve(u) + np.where(u < 0.5, *noise_sds) * rng.standard_normal(len(u))
            for u in (x, x_new)
        )
        fit = method(x, y)
        estimands = [(curve(x_new), {}), (y_new, {"kind": "prediction"})]
        if method is not fs.nadaraya_watson:
            estimands.append((slope, {"deriv": 1}))
        for index, (truth, options) in enumerate(estimands):
            lower, upper = fit.interval(x_new, **options)
            result[index] = (lower <= truth) & (truth <= upper), upper - lower
    return results.reshape(sample_count, 3, 2, 2, -1).mean(axis=(0, 4))


class CoverageSample(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    x_new: np.ndarray
    truth: np.ndarray  # This is the true curve at `x_new`.


def _simulate_curve(rng, x, x_new=_INTERIOR, noise=None):
    curve = _COVERAGE_CURVES[rng.integers(len(_COVERAGE_CURVES))]
    noise = rng.standard_normal(len(x)) if noise is None else noise
    return CoverageSample(x, curve(x) + 0.15 * noise, x_new, curve(x_new))


def _simulate_levels(rng, level_count):
    levels = np.linspace(0, 1, level_count)
    x_new = levels[:-1] + np.array([[0.25], [0.5], [0.75]]) * levels[1]
    return _simulate_curve(rng, levels.repeat(300 // level_count), x_new.ravel())


def _simulate_gap(rng, width):
    x, start = rng.uniform(0, 1 - width, 300), rng.uniform(0.15, 0.85 - width)
    return _simulate_curve(rng, x + width * (x > start), start + width * _INTERIOR)


def _simulate_bootstrap(rng):
    x, y, x_new, truth = _simulate_curve(rng, rng.random(300))
    rows = rng.integers(0, 300, 300)
    return CoverageSample(x[rows], y[rows], x_new, truth)


def _simulate_series(rng, n, rho):
    return _simulate_curve(rng, np.linspace(0, 1, n), noise=simulate_arma_noise(rng, n, rho))


def _simulate_tied_series(rng):
    noise = simulate_arma_noise(rng, 200, 0.6).repeat(4) + rng.normal(0, 0.2, 800)
    return _simulate_curve(rng, np.linspace(0, 1, 200).repeat(4), noise=noise)


def _simulate_high_frequency(rng):
    x = np.arange(100.0)
    y, x_new = np.sin(x / 2) + 0.1 * rng.standard_normal(100), x[1:] - 0.3
    return CoverageSample(x, y, x_new, np.sin(x_new / 2))


def _simulate_surface(rng):
    x = rng.random((500, 3))
    curve = _COVERAGE_CURVES[rng.integers(len(_COVERAGE_CURVES))]
    truth = curve(x[:, 0]) + x[:, 1] ** 2 + x[:, 1] * x[:, 2]
    y = truth[:400] + 0.15 * rng.standard_normal(400)
    return CoverageSample(x[:400], y, x[400:], truth[400:])


COVERAGE_CASES = {
    "30 rows": lambda rng: _simulate_curve(rng, rng.random(30)),
    "Skewed x": lambda rng: _simulate_curve(rng, rng.beta(1, 4, 300), 0.7 * _INTERIOR),
    "Heavy tails": lambda rng: _simulate_curve(rng, rng.random(300), noise=rng.standard_t(3, 300)),
    "A bootstrap sample": _simulate_bootstrap,
    "A quick curve": _simulate_high_frequency,
    **{
        f"AR(1) of {rho}, {n:,} rows": partial(_simulate_series, n=n, rho=rho)
        for rho, n in ((0.6, 200), (0.6, 2000), (0.6, 80), (0.9, 500))
    },
    "AR(1) of 0.6, shared by tied rows": _simulate_tied_series,
    **{f"Between {k} levels": partial(_simulate_levels, level_count=k) for k in (3, 5, 12)},
    **{f"In a gap of {width:.0%}": partial(_simulate_gap, width=width) for width in (0.1, 0.3)},
    "Up to 15% beyond the ends": lambda rng: _simulate_curve(
        rng, rng.uniform(0.12, 0.88, 300), np.r_[0:0.12:10j, 0.88:1:10j]
    ),
    "Three predictors": _simulate_surface,
}


def estimate_coverage(method, case, sample_count, **options):
    """Return the mean coverage of the true curve, and the median width of the intervals."""
    rng, coverages, widths = np.random.default_rng(0), [], []
    for _ in range(sample_count):
        x, y, x_new, truth = COVERAGE_CASES[case](rng)
        lower, upper = method(x, y, **options).interval(x_new)
        coverages.append(compute_coverage((lower, upper), truth))
        widths.append(np.median(upper - lower))
    return np.mean(coverages), np.median(widths)


# Additive models

_ADDITIVE_ROW_COUNT = 400


def compute_linear_predictor(x):
    """Return the true linear predictor, on which the last of x's three columns has no effect."""
    return sine(x[:, 0]) + 4 * (x[:, 1] - 0.5) ** 2


def _sample_overdispersed(rng, mean, size):
    return rng.negative_binomial(size, size / (size + mean))


# Each value holds the family, its inverse link, and a sampler of the response given its mean.
FAMILY_CASES = {
    "Gaussian": ("gaussian", lambda eta: eta, lambda rng, mu: rng.normal(mu, 0.7)),
    "Binomial, 0/1": ("binomial", expit, lambda rng, mu: rng.binomial(1, mu)),
    "Poisson": ("poisson", np.exp, lambda rng, mu: rng.poisson(mu)),
    "Poisson, variance 4μ": (
        "poisson",
        np.exp,
        lambda rng, mu: _sample_overdispersed(rng, mu, mu / 3),
    ),
    "Negative binomial": ("negative_binomial", np.exp, partial(_sample_overdispersed, size=2)),
    "Gamma": ("gamma", np.exp, lambda rng, mu: rng.gamma(2, mu / 2)),
}


def _fit_family_sample(rng, case):
    family, inverse_link, sample_response = FAMILY_CASES[case]
    x = rng.random((_ADDITIVE_ROW_COUNT, 3))
    truth = inverse_link(compute_linear_predictor(x))
    return fs.additive_model(x, sample_response(rng, truth), family=family), truth


def _fit_random_intercept_sample(rng, n=_ADDITIVE_ROW_COUNT):
    x = np.c_[rng.random((n, 3)), np.arange(n) // 5]
    truth = compute_linear_predictor(x) + rng.normal(0, 1, n // 5).repeat(5)
    terms = [spline(0), spline(1), spline(2), random(3)]
    return fs.additive_model(x, rng.normal(truth, 0.7), terms=terms), truth


def _fit_correlated_sample(rng, n=_ADDITIVE_ROW_COUNT):
    x = np.c_[np.arange(n) / n, rng.random((n, 2))]
    truth = compute_linear_predictor(x)
    noise = lfilter([0.8], [1, -0.6], rng.normal(0, 0.7, n + 50))[50:]
    return fs.additive_model(x, truth + noise), truth


def estimate_additive_coverage(sample_count):
    """Map each case to its 95% band's coverage, and its null term's type I error rate at 5%."""
    cases = {case: partial(_fit_family_sample, case=case) for case in FAMILY_CASES}
    cases["Random intercepts"] = _fit_random_intercept_sample
    cases["AR(1) noise of 0.6"] = _fit_correlated_sample
    rates = {}
    for case, fit_sample in cases.items():
        coverages, rejections = [], []
        for seed in range(sample_count):
            fit, truth = fit_sample(np.random.default_rng(seed))
            coverages.append(compute_coverage(fit.interval(), truth))
            rejections.append(fit.term_table().p[2] < 0.05)
        rates[case] = np.mean(coverages), np.mean(rejections)
    return rates


class QuantileCalibration(NamedTuple):
    """The fraction of new rows below a fitted quantile."""

    mean: float
    sd: float  # This is the standard deviation between samples.
    by_third: list[float]  # This holds the mean in each third of x.


def estimate_quantile_calibration(sample_count, n=1000):
    """Map each level to its calibration under lognormal noise that grows sixfold along x."""

    def simulate_rows(seed, row_count):
        rng = np.random.default_rng(seed)
        x = rng.random(row_count)
        return x, sine(x) + (0.1 + 0.5 * x) * rng.lognormal(0, 0.8, row_count)

    x_new, y_new = simulate_rows(10**6, 100_000)
    thirds, results = (3 * x_new).astype(int), {}
    for level in (0.02, 0.1, 0.5, 0.9, 0.98):
        samples = (simulate_rows(seed, n) for seed in range(sample_count))
        fits = (fs.additive_model(x, y, quantile=level) for x, y in samples)
        below = np.array([y_new < fit.predict(x_new) for fit in fits])
        by_third = [below[:, thirds == third].mean() for third in range(3)]
        results[level] = QuantileCalibration(below.mean(), below.mean(axis=1).std(), by_third)
    return results


class QuantileCoverage(NamedTuple):
    """Means over the samples of a quantile fit with one curve and one useless column."""

    level: float  # This is the probability that a new row lies below the fit.
    coverage: float  # of the true quantile, by the 95% band
    null_rate: float  # of p < 0.05 for the useless column


def estimate_quantile_coverage(row_count, quantile, noise, sample_count, *, is_even=True):
    """Simulate samples whose `noise` is a SciPy distribution. Uneven noise grows elevenfold."""
    results = []
    for rng in map(np.random.default_rng, range(sample_count)):
        x = rng.random((row_count, 2))
        curve, scale = np.sin(6 * x[:, 0]), 0.5 if is_even else 0.1 + x[:, 0]
        y = curve + scale * noise.rvs(size=row_count, random_state=rng)
        fit = fs.additive_model(x, y, quantile=quantile)
        level = noise.cdf((fit.fitted - curve) / scale).mean()
        coverage = compute_coverage(fit.interval(), curve + scale * noise.ppf(quantile))
        results.append([level, coverage, fit.term_table().p[1] < 0.05])
    return QuantileCoverage(*np.mean(results, axis=0))
