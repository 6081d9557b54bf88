"""The level of quantile fits on new rows, the coverage of their bands, and their tests' size.

python -m benchmarks.additive_quantiles [sample_count]
"""

import sys

from scipy import stats

from tests.simulations import estimate_quantile_coverage

from .tables import format_table

SAMPLE_COUNT = 400
NOISES = {"normal": stats.norm, "lognormal": stats.lognorm(0.8), "Student's t on 2 df": stats.t(2)}
DESIGNS = [  # Each has its rows, its quantile, its noise, and whether that noise is even.
    (50, 0.5, "normal", True),
    (50, 0.9, "normal", True),
    (100, 0.95, "normal", True),
    (400, 0.99, "normal", True),
    (200, 0.9, "normal", False),
    (200, 0.1, "lognormal", False),
    (200, 0.95, "lognormal", True),
    (200, 0.9, "Student's t on 2 df", True),
]


def main(sample_count=SAMPLE_COUNT):
    rows = []
    for row_count, quantile, noise, is_even in DESIGNS:
        result = estimate_quantile_coverage(
            row_count, quantile, NOISES[noise], sample_count, is_even=is_even
        )
        design = f"{row_count} rows, {noise}{'' if is_even else ', uneven'}"
        rows.append([design, str(quantile), *(f"{value:.1%}" for value in result)])
    print(format_table(["design", "quantile", "new rows below", "coverage", "null p < 0.05"], rows))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
