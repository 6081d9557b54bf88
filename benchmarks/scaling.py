"""Plot time against n, with the peers. Run ``python -m benchmarks.scaling docs/scaling.png``."""

import sys
from functools import partial

import matplotlib.pyplot as plt

import fastsmooth as fs

from .bandwidths import create_dpill_timer, create_kernelsmooth_timer, create_statsmodels_timer
from .bench_local import create_fastlowess_timer
from .data import simulate_study
from .peers import NotInstalledError, create_r_timer
from .timing import time_warm_call

SIZES = [multiple * 10**exponent for exponent in range(2, 7) for multiple in (1, 3)] + [10**7]
BUDGET = 0.2
MAX_PEER_SECONDS = 1.0  # A peer that takes longer is not timed on more rows.


def create_fit_timer(method, x, y, **options):
    return partial(time_warm_call, lambda: method(x, y, **options).fitted)


PANELS = {
    "Local linear, automatic bandwidth": {
        "fastsmooth": partial(create_fit_timer, fs.local_polynomial),
        "R dpill + locpoly (binned)": create_dpill_timer,
        "kernelsmooth": partial(create_kernelsmooth_timer, degree=1),
        "statsmodels": partial(create_statsmodels_timer, degree=1),
    },
    "Smoothing spline, automatic": {
        "fastsmooth": partial(create_fit_timer, fs.smoothing_spline),
        "R smooth.spline (fewer knots)": lambda x, y: create_r_timer(
            "smooth.spline(x, y)$df", x=x, y=y
        ),
    },
    "LOESS, span 0.3, 3 robust passes": {
        "fastsmooth": partial(create_fit_timer, fs.loess, span=0.3, degree=1, robust_iterations=3),
        "fastlowess (interpolated)": create_fastlowess_timer,
        "fastlowess (exact)": partial(create_fastlowess_timer, delta=0.0),
    },
}


def plot_scaling(output_path: str) -> None:
    figure, axes = plt.subplots(1, 3, figsize=(12, 4), sharey=True, layout="constrained")
    for ax, (title, timer_factories) in zip(axes, PANELS.items(), strict=True):
        for name, create_timer in timer_factories.items():
            times: list[float] = []
            try:
                for n in SIZES:
                    times.append(create_timer(*simulate_study(n))(BUDGET).seconds)
                    if name != "fastsmooth" and times[-1] >= MAX_PEER_SECONDS:
                        break
            except NotInstalledError:
                print(f"{name} is not installed, and is skipped")
                continue
            ax.loglog(SIZES[: len(times)], times, "o-", markersize=3, label=name)
        ax.set(title=title, xlabel="rows")
        ax.grid(alpha=0.3)
        ax.legend(fontsize="small", loc="lower right")
    axes[0].set_ylabel("seconds")
    figure.savefig(output_path, dpi=90)


if __name__ == "__main__":
    plot_scaling(*sys.argv[1:])
