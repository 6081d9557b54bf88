"""The accuracy of the robust and adaptive splines.

python -m benchmarks.shapes [sample_count]
"""

import sys

import fastsmooth as fs
from tests import simulations

from .tables import format_table, mark_missed


def format_adaptive_table(sample_count: int) -> str:
    designs, rows = [(n, even) for n in (500, 2000) for even in (True, False)], []
    for name, case in simulations.ADAPTIVE_CASES.items():
        row = [name, f"{case.min_gain}×"]
        for n, even in designs:
            gain, coverage = simulations.estimate_adaptive_gain(name, n, sample_count, even=even)
            row.append(f"{mark_missed(f'{gain:.2f}×', gain < case.min_gain)}, {coverage:.0%}")
        rows.append(row)
    titles = [f"{n:,} {'even' if even else 'random'} x" for n, even in designs]
    return format_table(["curve: gain, coverage", "aim", *titles], rows)


def format_slope_errors(sample_count: int) -> str:
    default, adaptive = (
        simulations.estimate_slope_error(method, sample_count)
        for method in (fs.smoothing_spline, simulations.fit_adaptive_spline)
    )
    return (
        f"The late slope's median error: {adaptive:.1%}, against the plain spline's {default:.0%}"
    )


def format_robust_table(sample_count: int) -> str:
    sizes, rows = (100, 500, 2000), []
    for case in simulations.OUTLIER_CASES:
        ratios = (simulations.estimate_robust_mse_ratio(case, n, sample_count) for n in sizes)
        rows.append([case, *(f"{ratio:.2f}" for ratio in ratios)])
    return format_table(["outliers", *(f"{n:,} rows" for n in sizes)], rows)


def main(sample_count: int = 60) -> None:
    print(format_adaptive_table(sample_count), end="\n\n")
    print(format_slope_errors(sample_count), end="\n\n")
    print(format_robust_table(3 * sample_count))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
