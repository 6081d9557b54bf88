"""The coverage of nominal 95% intervals, by simulation.

python -m benchmarks.coverage [sample_count]
"""

import itertools
import sys

import numpy as np

from tests import simulations

from .tables import format_table


def format_heteroscedastic_table(sample_count: int) -> str:
    rows, designs = [], (simulations.SMOOTHERS, (200, 2000), simulations.NOISE_SD_PAIRS)
    for method, n, noise_sds in itertools.product(*designs):
        row = [method.__name__, f"{n:,}", "{}, {}".format(*noise_sds)]
        estimates = simulations.estimate_coverage_by_half(method, n, noise_sds, sample_count)
        for coverage, width in estimates:
            cell = "{:.1f}, {:.1f} ({:.2f}, {:.2f})".format(*100 * coverage, *width)
            row.append("" if np.isnan(coverage).any() else cell)
        rows.append(row)
    return format_table(["method", "n", "noise", "curve", "new y", "slope"], rows)


def format_case_table(sample_count: int) -> str:
    rows, methods = [], simulations.SMOOTHERS
    for case in simulations.COVERAGE_CASES:
        cells = dict.fromkeys(methods, "")
        # Only the two kernel smoothers accept several predictors.
        for method in methods[:2] if case == "Three predictors" else methods:
            coverage, width = simulations.estimate_coverage(method, case, sample_count)
            cells[method] = f"{100 * coverage:.1f} ({width:.2f})"
        rows.append([case, *cells.values()])
    return format_table(["case", *(method.__name__ for method in methods)], rows)


def main(sample_count: int = 200) -> None:
    print(format_heteroscedastic_table(sample_count), end="\n\n")
    print(format_case_table(sample_count))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
