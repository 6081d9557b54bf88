"""The accuracy of smoothing without look-ahead. Run ``python -m benchmarks.causal``.

A ratio is our squared error over that of pandas' `ewm` at its best span in hindsight.
"""

import itertools

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.stats import gmean

import fastsmooth as fs

from .real import cases
from .tables import format_table, mark_missed

SPANS = np.geomspace(1, 1000, 40)
SKIPPED_ROW_COUNT = 10  # The first rows are not scored, for either smoother.
X, NOISE_SD = np.arange(1000.0), 0.3
CURVES = {
    "sine": np.sin(X / 30),
    "ramp": X / 200,
    "random walk": 0.1 * np.random.default_rng(0).standard_normal(len(X)).cumsum(),
    "steps": 1.5 * (X // 150 % 2),
}


def compute_mse(estimates, target) -> float:
    return np.mean((estimates - target)[SKIPPED_ROW_COUNT:] ** 2)


def forecast_each_row(x, y) -> np.ndarray:
    """Return `predict` at each row from the rows before it, as a missing y gets that forecast."""
    with_missing = np.column_stack([np.full(len(y), np.nan), y]).ravel()
    return fs.OnlineSmoother().update(x.repeat(2), with_missing)[::2]


def format_real_table() -> str:
    ratios = []
    for _, x, y, _ in cases.load_series():
        errors = [compute_mse(pd.Series(y).ewm(span=s).mean().shift(), y) for s in (10, *SPANS)]
        ratios.append(compute_mse(forecast_each_row(x, y), y) / np.array([min(errors), errors[0]]))
    rows = []
    for name, column in zip(("the best span", "a span of 10"), np.transpose(ratios), strict=True):
        mean = mark_missed(f"{gmean(column):.3f}", gmean(column) > 1)
        rows.append([name, mean, f"{np.median(column):.3f}", f"{column.max():.2f}"])
    return format_table([f"one step ahead, {len(ratios)} series", "mean", "median", "max"], rows)


def simulate_series(curve, correlation: float, seed: int) -> np.ndarray:
    innovations = NOISE_SD * np.random.default_rng(seed).standard_normal(len(X))
    return curve + lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], innovations)


def measure_coverage(curve, y) -> np.ndarray:
    """Return the coverage of the curve at the last row, and of the next y, at every tenth row."""
    smoother, is_covered = fs.OnlineSmoother(), []
    for stop in range(10, len(X), 10):
        smoother.update(X[stop - 10 : stop], y[stop - 10 : stop])
        lower, upper = np.transpose(
            [smoother.interval(), smoother.interval(X[stop], kind="prediction")]
        )
        targets = np.array([curve[stop - 1], y[stop]])
        is_covered.append((lower <= targets) & (targets <= upper))
    return np.mean(is_covered, axis=0)


def format_tracking_table(sample_count: int = 5) -> str:
    rows = []
    for (name, curve), correlation in itertools.product(CURVES.items(), (0.0, 0.7)):
        ratios, coverage = [], []
        for seed in range(1, sample_count + 1):
            y = simulate_series(curve, correlation, seed)
            best = min(compute_mse(pd.Series(y).ewm(span=span).mean(), curve) for span in SPANS)
            ratios.append(compute_mse(fs.smooth(X, y, causal=True), curve) / best)
            coverage.append(measure_coverage(curve, y))
        percentages = (f"{100 * value:.0f}" for value in np.mean(coverage, axis=0))
        rows.append([name, f"{correlation:g}", f"{gmean(ratios):.2f}", *percentages])
    header = ["curve", "correlation", "ratio", "95% coverage of the curve", "of the next y"]
    return format_table(header, rows)


if __name__ == "__main__":
    print(format_real_table(), end="\n\n")
    print(format_tracking_table())
