"""The size and power of an additive model's tests, and the coverage of shrunk slopes.

python -m benchmarks.additive_significance [sample_count] [pattern]

Each design is simulated with no effect of its first term, and with one. `pattern` selects the
designs whose names contain it.
"""

import sys
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import expit

import fastsmooth as fs
from fastsmooth.terms import factor, linear, random, spline, tensor

from .tables import format_table

SAMPLE_COUNT = 1000  # A rate of 5% then has a standard error of 0.7 percentage points.
LEVEL = 0.05
type Simulator = Callable[[np.random.Generator, float], fs.AdditiveFit]


def draw_response(rng: np.random.Generator, eta: np.ndarray, family: str) -> np.ndarray:
    if family == "binomial":
        return rng.random(len(eta)) < expit(eta)
    return rng.poisson(np.exp(eta)) if family == "poisson" else rng.normal(eta)


def fit_sine(rng, effect, *, family="gaussian", period=None, row_count=200):
    x = rng.random(row_count)
    y = draw_response(rng, effect * np.sin(2 * np.pi * x), family)
    return fs.additive_model(x, y, terms=[spline(0, period=period)], family=family)


def fit_surface(rng, effect):
    x = rng.random((200, 2))
    y = rng.normal(effect * np.sin(2 * np.pi * x[:, 0] * x[:, 1]))
    return fs.additive_model(x, y, terms=[tensor(0, 1)])


def fit_clusters(rng, effect, *, term=linear, family="gaussian", sd=1.0, use_groups=False):
    """Fit eight clusters of unequal sizes, with a predictor that is constant within each."""
    cluster = np.arange(8).repeat([10, 20, 30, 40, 20, 30, 40, 50])
    arm = cluster % (3 if term is factor else 2)
    y = draw_response(rng, effect * arm + rng.normal(0, sd, 8)[cluster], family)
    if use_groups:
        return fs.additive_model(arm, y, terms=[term(0)], family=family, groups=cluster)
    return fs.additive_model(np.c_[arm, cluster], y, terms=[term(0), random(1)], family=family)


def fit_slopes(rng, effect, *, row_count, column_count, correlation):
    """Fit a logistic regression in which three other columns have strong effects."""
    shared, own = rng.normal(size=(row_count, 1)), rng.normal(size=(row_count, column_count))
    x = np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * own
    y = draw_response(rng, x[:, :4] @ [effect, 1.5, 1.0, -0.5], "binomial")
    return fs.additive_model(x, y, terms=list(map(linear, range(column_count))), family="binomial")


def make_slope_design(row_count: int, column_count: int, correlation: float) -> Simulator:
    return partial(
        fit_slopes, row_count=row_count, column_count=column_count, correlation=correlation
    )


# Each design has the size of its effect.
DESIGNS: dict[str, tuple[Simulator, float]] = {
    "sine": (fit_sine, 0.3),
    "sine, 30 rows": (partial(fit_sine, row_count=30), 0.8),
    "sine, periodic": (partial(fit_sine, period=1), 0.3),
    "sine, binary": (partial(fit_sine, family="binomial"), 0.6),
    "sine, counts": (partial(fit_sine, family="poisson"), 0.3),
    "surface": (fit_surface, 0.4),
    "clusters": (fit_clusters, 2.0),
    "clusters, weak": (partial(fit_clusters, sd=0.2), 0.6),
    "clusters, factor": (partial(fit_clusters, term=factor), 1.5),
    "clusters, counts": (partial(fit_clusters, family="poisson", sd=0.5), 1.0),
    "clusters, as groups": (partial(fit_clusters, use_groups=True), 2.0),
    "slopes, 40 by 4": (make_slope_design(40, 4, 0.0), 1.5),
    "slopes, 100 by 20": (make_slope_design(100, 20, 0.0), 1.0),
    "slopes, 100 by 20, strong": (make_slope_design(100, 20, 0.0), 3.0),
    "slopes, 100 by 10, collinear": (make_slope_design(100, 10, 0.8), 2.0),
}


def measure_design(name: str, sample_count: int) -> list[str]:
    """Return the size, the power, and for a slope the coverage of its 95% interval."""
    simulate, effect = DESIGNS[name]
    cells = []
    for size in (0.0, effect):
        fits = [simulate(np.random.default_rng(seed), size) for seed in range(sample_count)]
        cells.append(f"{np.mean([fit.term_table().p[0] < LEVEL for fit in fits]):.1%}")
    if not fits[0].terms[0].startswith("linear"):
        return [*cells, ""]
    slopes = [fit.effect(fit.terms[0], at=0.0, deriv=1) for fit in fits]
    return [*cells, f"{np.mean([s.lower < effect < s.upper for s in slopes]):.1%}"]


def main(sample_count: int | str = SAMPLE_COUNT, pattern: str = "") -> None:
    rows = [[name, *measure_design(name, int(sample_count))] for name in DESIGNS if pattern in name]
    print(format_table(["design", "size", "power", "95% interval covers"], rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
