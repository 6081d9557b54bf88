"""The held-out calibration of an additive model's 90% prediction intervals, on real tables.

python -m benchmarks.additive_intervals
"""

from typing import NamedTuple

import numpy as np

import fastsmooth as fs

from .real.cases import load_tables
from .tables import format_table

LEVEL = 0.9
MIN_COVERAGE = 0.8  # in each quarter of the fitted values
# On fewer rows, even exact intervals would often miss that coverage in some quarter by chance.
MIN_ROW_COUNT = 200


class Calibration(NamedTuple):
    coverage: float
    min_quarter_coverage: float
    interval_score: float
    has_impossible_limit: bool  # whether a limit is negative, although y never is


def measure_calibration(x, y, folds, variance):
    """Return the calibration of five-fold held-out prediction intervals."""
    fitted, lower, upper = np.empty((3, len(y)))
    for fold in range(5):
        test = folds == fold
        fit = fs.additive_model(x[~test], y[~test], variance=variance)
        fitted[test] = fit.predict(x[test])
        lower[test], upper[test] = fit.interval(x[test], LEVEL, "prediction")
    is_covered = (lower <= y) & (y <= upper)
    quarters = np.array_split(is_covered[fitted.argsort(kind="stable")], 4)
    # The interval score is the width, plus 2/(1 − level) times the distance of each miss.
    scores = upper - lower + 2 / (1 - LEVEL) * abs(y - y.clip(lower, upper))
    return Calibration(
        is_covered.mean(), min(map(np.mean, quarters)), scores.mean(), lower.min() < 0 <= y.min()
    )


def main() -> None:
    tables = [table[1:] for table in load_tables() if table[0].family == "gaussian"]
    is_large = np.array([len(y) >= MIN_ROW_COUNT for _, y, _ in tables])
    results = {
        variance: Calibration(*np.array([measure_calibration(*t, variance) for t in tables]).T)
        for variance in ("constant", "auto")
    }
    rows = []
    for variance, result in results.items():
        ratios = result.interval_score / results["constant"].interval_score
        is_missed = result.min_quarter_coverage < MIN_COVERAGE
        fractions = result.coverage, is_missed, is_missed[is_large], result.has_impossible_limit
        scores = np.exp(np.log(ratios).mean()), ratios.max()
        rows.append(
            [variance, *(f"{v.mean():.1%}" for v in fractions), *(f"{v:.2f}" for v in scores)]
        )
    header = [
        "variance",
        "mean coverage",
        f"a quarter under 80%, of {len(tables)} tables",
        f"of the {is_large.sum()} with {MIN_ROW_COUNT} rows",
        "a limit below 0 for a y that never is",
        "interval score ratio",
        "worst",
    ]
    print(format_table(header, rows))


if __name__ == "__main__":
    main()
