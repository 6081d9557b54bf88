"""Smooth a simulated curve by every method, and compare the fits with the truth."""

import argparse
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import Comparison, compare, nadaraya_watson, plot_fits, smoothing_spline
from ._plot.axes import import_pyplot
from ._precompile import fill_cache
from ._runtime.jit import Floats

MIN_POINT_COUNT = 5


def compute_true_curve(x: Floats) -> Floats:
    """Return the study's regression function at `x`."""
    return np.sin(2 * np.pi * x**3) ** 3


def simulate_sample(n: int, seed: int) -> tuple[Floats, Floats]:
    """Sample the curve at `n` uniform x in [0, 1], with normal noise of standard deviation 0.1."""
    rng = np.random.default_rng(seed)
    x = rng.random(n)
    return x, compute_true_curve(x) + 0.1 * rng.standard_normal(n)


def format_report(x: Floats, y: Floats, fits: Comparison) -> str:
    """Describe the kernel fit in detail, followed by the table of all the methods."""
    start = time.perf_counter()  # Computing `fits` has compiled the code, so that is not timed.
    kernel = nadaraya_watson(x, y)
    seconds = time.perf_counter() - start
    true_values = compute_true_curve(x)
    errors = {name: f"{np.mean((fit.fitted - true_values) ** 2):.2e}" for name, fit in fits.items()}
    return (
        f"{len(x):,} points of sin^3(2 pi x^3), with noise of standard deviation 0.1\n\n"
        f"Nadaraya-Watson chose bandwidth {kernel.bandwidth:.4g} in {1e3 * seconds:.2f} ms: "
        f"LOOCV {kernel.loocv:#.5g}, true error {errors['nadaraya_watson']}\n\n"
        f"{fits._format_table({'true error': list(errors.values())})}\n\n"
        "The true error is the mean squared distance from the true curve, over the rows."
    )


def plot_study(x: Floats, y: Floats, fits: Comparison) -> Any:
    """Return the study's five panels, as a Matplotlib figure."""
    layout = [["kernel", "kernel score"], ["spline", "spline score"], ["all", "all"]]
    figure, panels = import_pyplot().subplot_mosaic(layout, figsize=(10, 10), layout="constrained")
    studies: dict[str, tuple[Any, str, float]] = {
        "kernel": (nadaraya_watson, "bandwidth", 4.0),
        "spline": (smoothing_spline, "lam", 4.0**4),  # lam scales as bandwidth**4.
    }
    for key, (method, name, factor) in studies.items():
        chosen = getattr(method(x, y, criterion="loocv"), name)
        bracketing_fits = [method(x, y, **{name: chosen * factor**power}) for power in (-1, 0, 1)]
        plot_fits({fit._smoothing_text: fit for fit in bracketing_fits}, panels[key])
        panels[key].set_title(f"{method.__name__}: rough, chosen and smooth")
        candidates = chosen * factor ** np.linspace(-1.5, 1.5, 61)
        method(x, y, criterion="loocv", candidates=candidates).selection.plot(
            panels[f"{key} score"]
        )
        panels[f"{key} score"].set_title(f"{method.__name__}: leave-one-out error")

    ax = fits.plot(panels["all"])
    grid = np.linspace(0, 1, 500)
    ax.plot(grid, compute_true_curve(grid), "k--", linewidth=1, label="true curve")
    ax.legend(fontsize="small", loc="lower left", ncols=2)
    ax.set_title("Every method, with its automatic smoothing")
    return figure


def main(argv: Sequence[str] | None = None) -> None:
    """Run the study, with the command line's options or with `argv`."""
    parser = argparse.ArgumentParser(prog="python -m fastsmooth", description=__doc__)
    parser.add_argument(
        "command", nargs="?", choices=["compile"], help="instead, compile all the code and cache it"
    )
    parser.add_argument("--n", type=int, default=500, help="points to simulate (default 500)")
    parser.add_argument("--seed", type=int, default=0, help="of the random numbers (default 0)")
    parser.add_argument("--plot", metavar="FILE", help="save the panels, as PNG, PDF or SVG")
    options = parser.parse_args(argv)
    if options.command == "compile":
        try:
            return print(fill_cache())
        except OSError as error:
            parser.exit(1, f"{error}\n")
    if options.n < MIN_POINT_COUNT:
        parser.error(f"--n must be {MIN_POINT_COUNT} or more, not {options.n}")
    if options.seed < 0:
        parser.error(f"--seed must be 0 or more, not {options.seed}")
    try:
        plt = import_pyplot() if options.plot else None
    except ImportError as error:
        parser.error(str(error))

    x, y = simulate_sample(options.n, options.seed)
    fits = compare(x, y)
    fits = Comparison(
        {**fits, "adaptive spline": smoothing_spline(x, y, adaptive=True)}, fits.skipped
    )
    print(format_report(x, y, fits))
    if plt:
        figure = plot_study(x, y, fits)
        try:
            figure.savefig(options.plot)
        except (OSError, ValueError) as error:
            parser.error(f"cannot save the plot: {error}")
        finally:
            plt.close(figure)


if __name__ == "__main__":
    main()
