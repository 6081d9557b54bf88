"""The coverage of joint 95% intervals, and the size and power of `compute_anova`.

python -m benchmarks.inference_coverage [sample_count [pattern]]

`pattern` is a regular expression that selects rows by their first two columns.
"""

import re
import sys
from functools import partial

import numpy as np
from scipy.special import expit, ndtri

import fastsmooth as fs
from fastsmooth.terms import factor, linear, random, spline
from tests.simulations import SMOOTHERS, simulate_arma_noise

from .tables import format_table

MIN_COVERAGE, MAX_SIZE = 0.90, 0.08
ROW_COUNT, NOISE_SD = 300, 0.2
GRID = np.linspace(0.02, 0.98, 200)
NOISE_MODELS = {
    "even": lambda rng, x: rng.standard_normal(len(x)),
    "uneven": lambda rng, x: (0.2 + 1.8 * x**2) * rng.standard_normal(len(x)),
    "AR(1) of 0.6": lambda rng, x: simulate_arma_noise(rng, len(x), 0.6),
}
CURVE_METHODS = {method.__name__: method for method in (*SMOOTHERS, fs.additive_model)} | {
    "periodic spline": partial(fs.smoothing_spline, period=1.0),
    "periodic local_polynomial": partial(fs.local_polynomial, period=1.0),
    "periodic additive_model": partial(fs.additive_model, terms=[spline(0, period=1.0)]),
    "robust spline": partial(fs.smoothing_spline, robust=True),
    "robust loess": partial(fs.loess, robust_iterations=3),
    "adaptive spline": partial(fs.smoothing_spline, adaptive=True),
}
SURFACE_METHODS = {
    "local_polynomial surface": fs.local_polynomial,
    "nadaraya_watson surface": fs.nadaraya_watson,
}
CONTRASTS = "band", "contrast", "all contrasts", "average"
QUANTITIES = (*CONTRASTS, "integral", "peak", "crossing")


def evaluate_curve(x):
    """A skewed peak, which is at 1/3 and has the height 1.5."""
    return 1.5 * (3 * x) ** 2 * np.exp(2 - 6 * x)


def evaluate_cycle(x):
    """A peak of the same position and height, with a period of 1."""
    return 1.5 * np.exp(np.cos(2 * np.pi * (x - 1 / 3)) - 1)


def evaluate_surface(x):
    return np.sin(3 * x[..., 0]) * (1 + x[..., 1] ** 2)


def simulate_noise(rng, noise_name):
    x = np.arange(ROW_COUNT) / ROW_COUNT if "AR" in noise_name else np.sort(rng.random(ROW_COUNT))
    return x, NOISE_SD * NOISE_MODELS[noise_name](rng, x)


def contains_all(lower, upper, truth):
    return bool(np.all((lower <= truth) & (truth <= upper)))


def check_contrasts(fit, truth, points, others):
    """Return whether `fit` covers each of `CONTRASTS`, on 200 `points` paired with `others`."""
    effects = [
        (fit.compute_contrast(points[57], others[57]), truth(points[57]) - truth(others[57])),
        (
            fit.compute_contrast(points[10::20], points[183], simultaneous=True),
            truth(points[10::20]) - truth(points[183]),
        ),
        (
            fit.compute_contrast(points[40:100], others[40:100], average=True),
            np.mean(truth(points[40:100]) - truth(others[40:100])),
        ),
    ]
    return [
        contains_all(*fit.interval(points, simultaneous=True), truth(points)),
        *(contains_all(effect.lower, effect.upper, expected) for effect, expected in effects),
    ]


def check_coverage(fit, truth=evaluate_curve):
    """Return whether the fit covers each of `QUANTITIES`. A peak that is not found is a miss."""
    fine = np.linspace(0.1, 0.6, 2001)
    area, peaks = fit.compute_integral(0.1, 0.6), fit.find_peaks()
    crossings = fit.find_crossings(truth(0.65))
    return [
        *check_contrasts(fit, truth, GRID, np.roll(GRID, 100)),
        contains_all(area.lower, area.upper, np.trapezoid(truth(fine), fine)),
        len(peaks.x) == 1 and contains_all(peaks.lower, peaks.upper, 1 / 3),
        bool(np.any((crossings.lower <= 0.65) & (crossings.upper >= 0.65))),
    ]


def estimate_coverages(method, noise_name, sample_count, truth=evaluate_curve):
    rng = np.random.default_rng(0)
    samples = (simulate_noise(rng, noise_name) for _ in range(sample_count))
    return np.mean([check_coverage(method(x, truth(x) + e), truth) for x, e in samples], axis=0)


def estimate_rejection_rate(method, noise_name, sample_count, *, curvature):
    """Return how often a line is rejected at 5% in favour of the automatic smoother."""
    rng, p_values = np.random.default_rng(0), []
    for _ in range(sample_count):
        x, noise = simulate_noise(rng, noise_name)
        y = x + curvature * (x - 0.5) ** 2 + noise
        p_values.append(fs.compute_anova(fs.linear_regression(x, y), method(x, y)).p[1])
    return np.mean(np.array(p_values) < 0.05)


def measure_curve(method_name, noise_name, sample_count):
    """A periodic fit does not contain a line, so it has no test."""
    method = CURVE_METHODS[method_name]
    if "periodic" in method_name:
        return estimate_coverages(method, noise_name, sample_count, evaluate_cycle), []
    rates = [
        estimate_rejection_rate(method, noise_name, sample_count, curvature=curvature)
        for curvature in (0.0, 0.7)
    ]
    return estimate_coverages(method, noise_name, sample_count), rates


def measure_surface(method_name, noise_name, sample_count):
    rng, results = np.random.default_rng(0), []
    points = np.column_stack([GRID, rng.permutation(GRID)])
    for _ in range(sample_count):
        first, noise = simulate_noise(rng, noise_name)
        x = np.column_stack([first, rng.random(ROW_COUNT)])
        fit = SURFACE_METHODS[method_name](x, evaluate_surface(x) + noise)
        results.append(check_contrasts(fit, evaluate_surface, points, np.roll(points, 100, axis=0)))
    return np.mean(results, axis=0), []


# Additive models of a dose, a treatment and a covariate. Each design has a function that draws y
# from η, the one that gives the true curve from η, and its options.
_CLUSTERS = np.arange(ROW_COUNT) // 10


def _add_noise(rng, eta, x, noise_name):
    return eta + 0.5 * NOISE_MODELS[noise_name](rng, x)


def _add_cluster_noise(rng, eta, _):
    return eta + rng.normal(0, 0.3, ROW_COUNT)[_CLUSTERS] + rng.normal(0, 0.4, ROW_COUNT)


ADDITIVE_DESIGNS = {
    **{name: (partial(_add_noise, noise_name=name), np.asarray, {}) for name in NOISE_MODELS},
    "groups": (_add_cluster_noise, np.asarray, {"groups": _CLUSTERS}),
    "random intercepts": (_add_cluster_noise, np.asarray, {}),
    "counts": (lambda rng, eta, _: rng.poisson(np.exp(eta)), np.exp, {"family": "poisson"}),
    "overdispersed": (
        lambda rng, eta, _: rng.poisson(rng.gamma(3, np.exp(eta) / 3)),
        np.exp,
        {"family": "poisson"},
    ),
    "0/1": (
        lambda rng, eta, _: rng.random(ROW_COUNT) < expit(eta - 1),
        lambda eta: expit(eta - 1),
        {"family": "binomial"},
    ),
    "gamma": (lambda rng, eta, _: rng.gamma(4, np.exp(eta) / 4), np.exp, {"family": "gamma"}),
    "quantile 0.8": (
        partial(_add_noise, noise_name="even"),
        lambda eta: eta + 0.5 * ndtri(0.8),
        {"quantile": 0.8},
    ),
}


class _PopulationFit:
    """Answers `check_contrasts` at points whose subject is omitted."""

    def __init__(self, fit, exclude_terms):
        self.interval = partial(fit.interval, exclude_terms=exclude_terms)
        self.compute_contrast = partial(fit.compute_contrast, exclude_terms=exclude_terms)


def measure_additive(_, design_name, sample_count):
    """The size is that of a bend in the covariate, and the power that of a bend in the dose."""
    draw_response, compute_truth, options = ADDITIVE_DESIGNS[design_name]
    rng, results = np.random.default_rng(0), []
    subjects = [random(3)] if design_name == "random intercepts" else []
    points = np.column_stack([GRID, np.ones(200), rng.permutation(GRID)])

    def compute_eta(x):
        return evaluate_curve(x[..., 0]) + 0.4 * x[..., 1] + 0.5 * x[..., 2]

    for _ in range(sample_count):
        doses = np.arange(ROW_COUNT) / ROW_COUNT if "AR" in design_name else rng.random(ROW_COUNT)
        treatments = (
            rng.permutation(ROW_COUNT) % 2
            if not (subjects or "groups" in options)
            else _CLUSTERS % 2
        )
        x = np.column_stack([doses, treatments, rng.random(ROW_COUNT), _CLUSTERS])
        y = draw_response(rng, compute_eta(x), doses)
        straight, fit, bent = (
            fs.additive_model(x, y, terms=[first(0), factor(1), last(2), *subjects], **options)
            for first, last in [(linear, linear), (spline, linear), (spline, spline)]
        )
        coverages = check_contrasts(
            _PopulationFit(fit, subjects),
            lambda x: compute_truth(compute_eta(x)),
            points,
            points * [1, 0, 1],
        )
        _, power, size = fs.compute_anova(straight, fit, bent).p < 0.05
        results.append([*coverages, size, power])
    rates = np.mean(results, axis=0)
    return rates[:-2], rates[-2:]


def list_cases():
    """Return each row's two names, and the function that measures it."""
    return [
        *((method, noise, measure_curve) for method in CURVE_METHODS for noise in NOISE_MODELS),
        *(
            (method, noise, measure_surface)
            for method in SURFACE_METHODS
            for noise in ("even", "uneven")
        ),
        *(("three terms", design, measure_additive) for design in ADDITIVE_DESIGNS),
    ]


def format_rates(rates, count):
    return [f"{100 * rate:.1f}" for rate in rates] + [""] * (count - len(rates))


def main(sample_count="400", pattern="") -> None:
    rows = []
    for method_name, noise_name, measure in list_cases():
        if re.search(pattern, f"{method_name} {noise_name}"):
            coverages, rates = measure(method_name, noise_name, int(sample_count))
            is_met = min(coverages) >= MIN_COVERAGE and all(size <= MAX_SIZE for size in rates[:1])
            cells = format_rates(coverages, len(QUANTITIES)) + format_rates(rates, 2)
            rows.append([method_name, noise_name, *cells, "met" if is_met else "missed"])
    print(format_table(["method", "noise", *QUANTITIES, "size", "power", "targets"], rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
