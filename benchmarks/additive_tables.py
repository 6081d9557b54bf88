"""The default additive model's held-out error on real tables, over mgcv's.

python -m benchmarks.additive_tables
"""

from functools import partial

import fastsmooth as fs

from .real.cases import compute_held_out_mse, load_tables, summarize_ratios
from .tables import format_table


def main() -> None:
    ratios = {}
    for case, x, y, folds in load_tables():
        mse = compute_held_out_mse(partial(fs.additive_model, family=case.family), x, y, folds)
        ratios[f"{case.package}::{case.item}"] = mse / case.mgcv
    summary, worst_case = summarize_ratios(list(ratios.values())), max(ratios, key=ratios.get)
    row = [
        str(len(ratios)),
        f"{summary.geometric_mean:.3f}",
        *(f"{summary.fraction_above[threshold]:.1%}" for threshold in (1.25, 2)),
        f"{ratios[worst_case]:.2f}, {worst_case}",
    ]
    print(format_table(["tables", "mean", "above 1.25", "above 2", "worst"], [row]))


if __name__ == "__main__":
    main()
