"""How often `run_diagnostics` warns of a clean sample, and how often it names a planted fault.

python -m benchmarks.diagnostics [sample_count]
"""

import sys

import numpy as np

from tests.model.diagnostic_cases import CLEAN_FITS, FAULTY_FITS

from .tables import format_table, mark_missed

MAX_FALSE_ALARM_RATE, MIN_POWER = 0.10, 0.80
CLEAN_ROW_COUNTS, FAULTY_ROW_COUNTS = (30, 200, 3000), (200, 3000)


def estimate_warning_rate(make_fit, row_count, sample_count, words=""):
    """Return the fraction of the samples with a warning that contains `words`."""
    fits = (make_fit(np.random.default_rng([row_count, k]), row_count) for k in range(sample_count))
    return np.mean([any(words in text for text in fit.run_diagnostics().warnings) for fit in fits])


def main(sample_count: int = 400) -> None:
    rows = []
    for name, make_fit in CLEAN_FITS.items():
        rates = (estimate_warning_rate(make_fit, n, sample_count) for n in CLEAN_ROW_COUNTS)
        rows.append(
            [name, *(mark_missed(f"{r:.1%}", missed=r > MAX_FALSE_ALARM_RATE) for r in rates)]
        )
    print(
        format_table(["false alarms", *(f"n = {n:,}" for n in CLEAN_ROW_COUNTS)], rows), end="\n\n"
    )
    rows = []
    for name, (make_fit, words) in FAULTY_FITS.items():
        rates = (estimate_warning_rate(make_fit, n, sample_count, words) for n in FAULTY_ROW_COUNTS)
        rows.append([name, *(mark_missed(f"{r:.0%}", missed=r < MIN_POWER) for r in rates)])
    print(format_table(["power", *(f"n = {n:,}" for n in FAULTY_ROW_COUNTS)], rows))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
