"""The calibration of an additive model's bands, tests and quantiles, by simulation.

python -m benchmarks.additive_coverage [sample_count]
"""

import sys
from functools import partial

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit

import fastsmooth as fs
from fastsmooth.terms import linear, random, spline
from tests import simulations

from .tables import format_table

SAMPLE_COUNT = 1600  # A rate of 5% then has a standard error of half a percentage point.
format_percent = "{:.1%}".format
ROW_COUNT = 400


# Each design returns the arguments of `additive_model` and the true mean. Column 2 has no effect.


def simulate_noise(rng, make_noise, row_count=ROW_COUNT):
    x = rng.random((row_count, 3))
    truth = simulations.compute_linear_predictor(x)
    return {"x": x, "y": truth + make_noise(rng, x)}, truth


def make_even_noise(rng, x):
    return rng.normal(0, 0.7, len(x))


def make_growing_noise(rng, x):
    return rng.normal(0, 0.15 * np.exp(2.5 * x[:, 0]))


def make_u_shaped_noise(rng, x):
    return rng.normal(0, 0.15 + 6 * (x[:, 2] - 0.5) ** 2)


def make_skewed_noise(rng, x):
    return 0.4 * (rng.lognormal(0, 1, len(x)) - np.exp(0.5))


def make_skewed_growing_noise(rng, x):
    return 0.15 * np.exp(2.5 * x[:, 2]) * (rng.exponential(1, len(x)) - 1)


def simulate_noisy_minority(rng):
    x = rng.random((ROW_COUNT, 3))
    x[:, 2] = np.arange(ROW_COUNT) < 25
    truth = simulations.compute_linear_predictor(x)
    return {"x": x, "y": rng.normal(truth, 0.4 + 1.6 * x[:, 2])}, truth


def simulate_uneven_series(rng):
    x = np.c_[np.arange(ROW_COUNT) / ROW_COUNT, rng.random((ROW_COUNT, 2))]
    truth = simulations.compute_linear_predictor(x)
    noise = lfilter([0.8], [1, -0.6], rng.normal(size=ROW_COUNT + 50))[50:]
    return {"x": x, "y": truth + 0.15 * np.exp(2 * x[:, 0]) * noise}, truth


def simulate_uneven_gamma(rng):
    x = rng.random((ROW_COUNT, 3))
    truth, shape = np.exp(simulations.compute_linear_predictor(x)), 40 * np.exp(-4 * x[:, 2])
    return {"x": x, "y": rng.gamma(shape, truth / shape), "family": "gamma"}, truth


def simulate_survey(rng, family):
    x = rng.random((ROW_COUNT, 3))
    eta = simulations.compute_linear_predictor(x)
    truth = expit(eta) if family == "binomial" else eta
    y = rng.binomial(1, truth) if family == "binomial" else rng.normal(truth, 0.7)
    weights = rng.lognormal(6, 0.7, ROW_COUNT).round()
    return {"x": x, "y": y, "family": family, "weights": weights}, truth


def simulate_uneven_random_intercepts(rng):
    x = np.c_[rng.random((ROW_COUNT, 3)), np.arange(ROW_COUNT) // 5]
    truth = simulations.compute_linear_predictor(x) + rng.normal(size=ROW_COUNT // 5).repeat(5)
    terms = [spline(0), spline(1), spline(2), random(3)]
    return {"x": x, "y": truth + make_u_shaped_noise(rng, x), "terms": terms}, truth


def simulate_clusters(rng, cluster_count, effect):
    """Each cluster has its own intercept, and a slope or a curve in column 2, or shares it."""
    groups, x = np.arange(ROW_COUNT) % cluster_count, rng.random((ROW_COUNT, 3))
    intercepts, slopes, bends = rng.normal(0, 0.5, (3, cluster_count))[:, groups]
    terms = [spline(0), spline(1), spline(2)]
    if effect == "shared":
        x[:, 2], terms[2] = groups % 4 == 0, linear(2)
        intercepts *= 1 + x[:, 2]
    noise = intercepts + rng.normal(0, 0.5, ROW_COUNT)
    noise += (effect in ("slopes", "curves")) * 4 * slopes * (x[:, 2] - 0.5)
    noise += (effect == "curves") * 2 * bends * np.cos(2 * np.pi * x[:, 2])
    truth = simulations.compute_linear_predictor(x)
    return {"x": x, "y": truth + noise, "terms": terms, "groups": groups}, truth


DESIGNS = {
    "Even Gaussian noise": partial(simulate_noise, make_noise=make_even_noise),
    "The same, on 40 rows": partial(simulate_noise, make_noise=make_even_noise, row_count=40),
    "Noise that grows twelvefold": partial(simulate_noise, make_noise=make_growing_noise),
    "Noise that grows at both ends": partial(simulate_noise, make_noise=make_u_shaped_noise),
    "The same, on 100 rows": partial(simulate_noise, make_noise=make_u_shaped_noise, row_count=100),
    "Lognormal noise": partial(simulate_noise, make_noise=make_skewed_noise),
    "Skewed noise that grows": partial(simulate_noise, make_noise=make_skewed_growing_noise),
    "25 rows with five times the noise": simulate_noisy_minority,
    "AR(1) noise that grows": simulate_uneven_series,
    "Gamma of uneven shape": simulate_uneven_gamma,
    "Survey weights, Gaussian": partial(simulate_survey, family="gaussian"),
    "Survey weights, 0/1": partial(simulate_survey, family="binomial"),
    "Random intercepts, uneven noise": simulate_uneven_random_intercepts,
    "20 clusters": partial(simulate_clusters, cluster_count=20, effect="intercepts"),
    "8 clusters with slopes": partial(simulate_clusters, cluster_count=8, effect="slopes"),
    "20 clusters with curves": partial(simulate_clusters, cluster_count=20, effect="curves"),
    "5 noisy clusters of 20": partial(simulate_clusters, cluster_count=20, effect="shared"),
}


def measure_design(simulate, variance, sample_count):
    """Return the band's coverage, that in the worst fifth of a column, and the test's size."""
    coverages, rejections = [], []
    for seed in range(sample_count):
        arguments, truth = simulate(np.random.default_rng(seed))
        fit = fs.additive_model(**arguments, variance=variance)
        lower, upper = fit.interval()
        is_covered = (lower <= truth) & (truth <= upper)
        orders = arguments["x"][:, :3].T.argsort(axis=1, kind="stable")
        coverages.append(is_covered[orders].reshape(15, -1).mean(axis=1))
        rejections.append(fit.term_table().p[2] < 0.05)
    return np.mean(coverages), np.mean(coverages, axis=0).min(), np.mean(rejections)


def format_designs(sample_count):
    rows = []
    for name, simulate in DESIGNS.items():
        rates = [measure_design(simulate, v, sample_count) for v in ("auto", "constant")]
        rows.append(
            [name, *(" / ".join(map(format_percent, pair)) for pair in zip(*rates, strict=True))]
        )
    header = ["auto / constant", "95% band covers", "in the worst fifth", "null term has p < 0.05"]
    return format_table(header, rows)


def main(sample_count: int = SAMPLE_COUNT) -> None:
    rates = simulations.estimate_additive_coverage(sample_count)
    rows = [[case, *map(format_percent, values)] for case, values in rates.items()]
    print(format_table(["data", "95% band covers", "null term has p < 0.05"], rows), end="\n\n")
    print(format_designs(sample_count), end="\n\n")
    calibrations = simulations.estimate_quantile_calibration(max(sample_count // 32, 2))
    rows = [
        [str(level), *map(format_percent, (mean, sd)), ", ".join(map(format_percent, by_third))]
        for level, (mean, sd, by_third) in calibrations.items()
    ]
    header = ["quantile", "new rows below", "its standard deviation", "in each third of x"]
    print(format_table(header, rows))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
