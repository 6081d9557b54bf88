"""The accuracy of automatic smoothing. Run ``python -m benchmarks.defaults``.

On real data, a ratio is our held-out error over mgcv's. In simulation, it is the regret: the error
against the true curve, over that of the best smoothing. Each figure above its limit is marked.
"""

import argparse
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import gmean

import fastsmooth as fs
from tests import simulations

from .real import cases
from .tables import format_table, mark_missed

METHODS = {
    "spline": fs.smoothing_spline,
    "local linear": fs.local_polynomial,
    "Nadaraya-Watson": fs.nadaraya_watson,
    "LOESS": fs.loess,
}
# These limit the mean ratio, and the percentages above 1.25, above 2, and out of range.
SCATTERPLOT_LIMITS = {
    "spline": (0.994, 3.5, 1, 0.5),
    "local linear": (0.998, 7, 1.5, 0.5),
    "Nadaraya-Watson": (1.02, 7, 1.5, 0.5),
    "LOESS": (1.043, 8, 3, 0.5),
}
SERIES_LIMITS = {"spline": 1.0, "local linear": 1.0, "Nadaraya-Watson": 1.1, "LOESS": 1.05}
MAX_WINDOW_SIZE, WINDOW_STEP_COUNT = 200, 20
SIZES = (200, 500, 2000)


class Design(NamedTuple):
    simulate_sample: Callable
    sizes: tuple[int, ...]
    percentile: int  # This upper percentile of the regret is reported beside the median.
    limits: tuple[float, float]  # These apply to the median and to that percentile.


def build_designs() -> dict[str, Design]:
    designs = {}
    for name, noise in {
        "AR(1) 0.3": {"rho": 0.3},
        "AR(1) 0.7": {"rho": 0.7},
        "Moving average of 2": {"window": 2},
        "Moving average of 5": {"window": 5},
    }.items():
        for suffix, weekdays in (("", False), (", no weekends", True)):
            sampler = partial(simulations.simulate_correlated, weekdays=weekdays, **noise)
            designs[name + suffix] = Design(sampler, SIZES, 90, (1.6, 4))
    for curve in simulations.SHARP_CURVES:
        sampler = partial(simulations.simulate_sharp_curve, curve=curve)
        designs[curve.capitalize()] = Design(sampler, SIZES[1:], 90, (1.5, 2.5))
    sampler = simulations.simulate_duplicate_rows
    designs["Each row twice"] = Design(partial(sampler, bootstrap=False), SIZES, 90, (1.5, 5))
    designs["A bootstrap sample"] = Design(partial(sampler, bootstrap=True), SIZES, 90, (2, 6))
    for sizes, x_designs, noise_sd in [
        ((8, 12), ("even", "uniform"), 0.01),
        ((50, 200), ("uniform", "lognormal", "one outlier"), 0.1),
    ]:
        for n in sizes:
            for x_design in x_designs:
                sampler = partial(simulations.simulate_sine, design=x_design, noise_sd=noise_sd)
                designs[f"A sine on {n} rows, {x_design} x"] = Design(sampler, (n,), 95, (1.5, 6))
    return designs


def format_cells(template: str, values: Iterable[float], limits: Iterable[float]) -> list[str]:
    pairs = zip(values, limits, strict=True)
    return [mark_missed(template.format(value), value > limit) for value, limit in pairs]


def format_summary_row(name: str, mean: float, fractions: list, limits: tuple) -> list[str]:
    """The first of `limits` applies to `mean`, and the others to `fractions` as percentages."""
    percentages = format_cells("{:.1f}%", 100 * np.array(fractions), limits[1:])
    return [name, *format_cells("{:.3f}", [mean], limits[:1]), *percentages]


def compute_mgcv_ratios(method, data) -> np.ndarray:
    return np.array([cases.compute_held_out_mse(method, *rows) / case.mgcv for case, *rows in data])


def is_out_of_range(fit: fs.Fit, x: np.ndarray, y: np.ndarray) -> bool:
    """Return whether the curve, within the range of x, leaves y's range by more than its width."""
    curve = fit.predict(np.linspace(x.min(), x.max(), 1000))
    return not np.abs(curve - (y.min() + y.max()) / 2).max() <= 1.5 * np.ptp(y)


def evaluate_scatterplots(data, methods) -> str:
    rows = []
    for name, method in methods.items():
        mean, fraction_above = cases.summarize_ratios(compute_mgcv_ratios(method, data))
        out_of_range = np.mean([is_out_of_range(method(x, y), x, y) for _, x, y, _ in data])
        fractions = [fraction_above[1.25], fraction_above[2], out_of_range]
        rows.append(format_summary_row(name, mean, fractions, SCATTERPLOT_LIMITS[name]))
    header = [f"{len(data)} scatterplots", "mean ratio", "above 1.25", "above 2", "wild curves"]
    return format_table(header, rows)


def has_df_jump(method, x: np.ndarray, y: np.ndarray) -> bool:
    """Return whether df changes threefold in one step, as a window slides over the first rows."""
    size = min(MAX_WINDOW_SIZE, len(x) - WINDOW_STEP_COUNT)
    windows = [slice(start, start + size) for start in range(WINDOW_STEP_COUNT + 1)]
    return np.abs(
        np.diff(np.log([method(x[rows], y[rows]).df for rows in windows]))
    ).max() > np.log(3)


def compute_forecast_ratio(method, x: np.ndarray, y: np.ndarray) -> float:
    """Return the squared error on the last tenth of x, over that of the undamped curve."""
    is_past = x <= np.quantile(x, 0.9)
    damped_mse, model_mse = (
        np.mean((method(x[is_past], y[is_past], extrapolation=mode).predict(x) - y)[~is_past] ** 2)
        for mode in ("damped", "model")
    )
    return damped_mse / model_mse if model_mse else 1.0


def evaluate_series(data, methods) -> str:
    rows = []
    for name, method in methods.items():
        mean, fraction_above = cases.summarize_ratios(compute_mgcv_ratios(method, data))
        overfitted = np.mean([method(x, y).df > len(x) / 3 for _, x, y, _ in data])
        jumps = np.mean([has_df_jump(method, x, y) for _, x, y, _ in data])
        forecast = gmean([compute_forecast_ratio(method, x, y) for _, x, y, _ in data])
        limits = SERIES_LIMITS[name], 3, 20, 8
        row = format_summary_row(name, mean, [fraction_above[10], overfitted, jumps], limits)
        rows.append(row + format_cells("{:.2f}", [forecast], [0.4]))
    columns = ["mean ratio", "above 10", "over n/3 df", "df jumps", "last tenth"]
    return format_table([f"{len(data)} series", *columns], rows)


def evaluate_tables(methods) -> str:
    ratios = []
    for case, frame, y, folds in cases.load_tables():
        if case.family == "gaussian" and case.rows <= 800:
            x = frame[case.numeric.split()].to_numpy(float)
            local_mse, linear_mse = (
                cases.compute_held_out_mse(method, x, y, folds)
                for method in (methods["local linear"], fs.linear_regression)
            )
            ratios.append(local_mse / linear_mse)
    mean, fraction_above = cases.summarize_ratios(ratios)
    header = [f"{len(ratios)} tables, against a global plane", "mean ratio", "above 2"]
    row = format_summary_row("local plane", mean, [fraction_above[2]], (np.inf, 5))
    return format_table(header, [row])


def evaluate_simulations(sample_count: int, methods) -> str:
    rows = []
    for name, (simulate_sample, sizes, percentile, limits) in build_designs().items():
        rng, row = np.random.default_rng(0), [name, f"{percentile}th"]
        samples = [simulate_sample(rng, sizes[k % len(sizes)]) for k in range(sample_count)]
        for method in methods.values():
            regrets = [simulations.compute_regret(method, sample) for sample in samples]
            cells = format_cells("{:.2f}", np.percentile(regrets, [50, percentile]), limits)
            row.append(", ".join(cells))
        rows.append(row)
    for name, counts in (("0/1 outcomes", False), ("Rare counts", True)):
        rng = np.random.default_rng(0)
        samples = [
            simulations.simulate_rare_events(rng, n, counts=counts) for n in SIZES * sample_count
        ]
        percentages = [
            100 * np.mean([method(x, y).df > len(x) / 10 for x, y, _ in samples])
            for method in methods.values()
        ]
        cells = format_cells("{:.1f}%", percentages, [2] * len(methods))
        rows.append([f"{name} on skewed x: over n/10 df", "", *cells])
    return format_table(["design: median, and the", "percentile", *methods], rows)


def plot_worst_cases(data, method, output_path: Path) -> None:
    """Plot the twenty cases with the highest ratios, each with its five folds' curves."""
    ratios = compute_mgcv_ratios(method, data)
    figure, axes = plt.subplots(4, 5, figsize=(18, 11), layout="constrained")
    for ax, index in zip(axes.flat, np.argsort(-ratios), strict=False):
        case, x, y, folds = data[index]
        ax.plot(x, y, ".", color="0.5", markersize=3)
        ax.set_autoscale_on(False)
        ax.set_ylim(y.min() - np.ptp(y) / 2, y.max() + np.ptp(y) / 2)
        ax.set_xlim(x.min(), x.max())
        grid = np.linspace(x.min(), x.max(), 500)
        for fold in range(5):
            ax.plot(grid, method(x[folds != fold], y[folds != fold]).predict(grid), linewidth=0.8)
        ax.set_title(f"{case.package}::{case.item}: {ratios[index]:.1f}")
    figure.savefig(output_path, dpi=80)


def main() -> None:
    studies = ["scatterplots", "series", "tables", "simulations"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=studies, default=studies)
    parser.add_argument("--draws", type=int, default=120, help="samples of each simulated design")
    parser.add_argument("--criterion", default="auto", help="the criterion to evaluate")
    parser.add_argument("--worst", metavar="DIRECTORY", help="save plots of the worst real cases")
    options = parser.parse_args()
    methods = {
        name: partial(method, criterion=options.criterion) for name, method in METHODS.items()
    }
    for study, load_data, evaluate_methods in (
        ("scatterplots", cases.load_scatterplots, evaluate_scatterplots),
        ("series", cases.load_series, evaluate_series),
    ):
        if study in options.only:
            data = list(load_data())
            print(evaluate_methods(data, methods), end="\n\n", flush=True)
            for name, method in methods.items() if options.worst else ():
                plot_worst_cases(data, method, Path(options.worst, f"{study}, {name}.png"))
    if "tables" in options.only:
        print(evaluate_tables(methods), end="\n\n", flush=True)
    if "simulations" in options.only:
        print(evaluate_simulations(options.draws, methods))


if __name__ == "__main__":
    main()
