"""``python -m fastsmooth compile``: small public calls that between them reach all compiled code.

The tests fail if these warm-up cases never reach an entry point, or if any test calls one with
a signature that they do not compile.
"""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import partial
from typing import Any

import numpy as np
lazy from tqdm import tqdm

from . import r
from ._batch.api import smooth
from ._gam.method import additive_model
from ._gam.terms import RandomSlope
from ._linear.regression import linear_regression
from ._runtime import cache, threads
from ._runtime.internals import compile_parallel_drivers
from ._runtime.jit import ENTRY_POINTS, Floats
from ._series.decomposition.api import decompose_series
from ._series.online import OnlineSmoother
from ._smoothers.kernel_regression import local_polynomial
from ._smoothers.local.loess import loess
from ._smoothers.spline.fit import smoothing_spline


def _fit_and_evaluate(method: Callable[..., Any], x: Floats, y: Floats, **options: Any) -> None:
    fit = method(x, y, **options)
    _ = fit.interval(x), fit.predict(x + 1), fit.fitted, fit.loocv, fit.summary()


def _warm_up_surface(x: Floats, y: Floats) -> None:
    _fit_and_evaluate(local_polynomial, np.column_stack([x, np.cos(99 * x)]), y)


def _warm_up_loess(x: Floats, y: Floats) -> None:
    _fit_and_evaluate(loess, x, y, robust_iterations=1)
    for degree in (0, 1):  # A given span uses R's robustness weights.
        loess(x, y, span=0.5, degree=degree, robust_iterations=1).predict(x)
    loess(x, y, span=0.5, robust_iterations=1, period=1.0).predict(x)


def _warm_up_kernel(x: Floats, y: Floats, *, kernel: str) -> None:
    for degree in range(4):  # Higher degrees share the code of degree 3.
        _fit_and_evaluate(local_polynomial, x, y, kernel=kernel, degree=degree)


def _warm_up_pairwise_sums(x: Floats, y: Floats) -> None:
    for degree in (0, 1):
        local_polynomial(x, y, degree=degree, algorithm="direct")


def _warm_up_spline(x: Floats, y: Floats) -> None:
    _fit_and_evaluate(smoothing_spline, x + (x > 0.5), y)  # These x have a gap.
    smoothing_spline(np.linspace(1, 0, 5 * len(y)), np.tile(y, 5))  # This search uses bins.
    smoothing_spline(x.round(1), y)  # These x have ties.
    _fit_and_evaluate(smoothing_spline, x, y, adaptive=True, robust=True)
    smoothing_spline(x.round(1), y, robust=True, outlier_side="above")
    smoothing_spline(np.arange(len(y)), y + np.arange(len(y)) % 4)  # These y have a cycle.
    smoothing_spline(x, y, df=5).to_ppoly(0.01)
    smooth(x, np.column_stack([y] * 20), lam=1.0)
    smooth(x, y, groups=np.arange(len(x)) % 2, max_gap=0.1)


def _warm_up_square_root_filter(x: Floats, y: Floats) -> None:
    _fit_and_evaluate(smoothing_spline, x, y, degree=5)  # All degrees share their compiled code.


def _warm_up_filter_bank(x: Floats, y: Floats) -> None:
    OnlineSmoother().update(np.sort(x), y)


def _warm_up_periodic(x: Floats, y: Floats) -> None:
    _fit_and_evaluate(smoothing_spline, x, y, period=1.0, robust=True)
    smoothing_spline(x, y, period=1.0, df=5, robust=True, outlier_side="above")
    for bandwidth in (0.01, 0.5):  # These use a window of rows and a Fourier series.
        _fit_and_evaluate(local_polynomial, x, y, period=1.0, bandwidth=bandwidth)
    local_polynomial(x, y, period=1.0, candidates=[0.01, 0.5])


def _warm_up_additive_model(x: Floats, y: Floats) -> None:
    _fit_and_evaluate(additive_model, x, y)
    additive_model(np.column_stack([x, x.round(1)]), y, terms=[RandomSlope((0, 1))]).interval()


def _warm_up_decomposition(x: Floats, y: Floats) -> None:
    _fit_and_evaluate(decompose_series, x, y, periods=0.1)
    decompose_series(x, y).compute_contrast(0.0, 1.0)


def _warm_up_linear_regression(x: Floats, y: Floats) -> None:
    _fit_and_evaluate(linear_regression, x, y, groups=np.arange(len(x)) % 20)


def _warm_up_r_kernels(x: Floats, y: Floats) -> None:
    r.ksmooth(x, y)
    r.ksmooth(x, y, "normal")
    r.locpoly(x, y, bandwidth=r.dpill(x, y))


def _warm_up_r_spline(x: Floats, y: Floats) -> None:
    r.smooth_spline(x, y).predict(x)
    r.smooth_spline_loocv(x, y, [0.5])


# The slowest cases come first, so that the cores finish together.
WARM_UP_CASES: list[Callable[[Floats, Floats], None]] = [
    _warm_up_loess,
    partial(_warm_up_kernel, kernel="gaussian"),
    partial(_warm_up_kernel, kernel="biweight"),
    _warm_up_spline,
    _warm_up_periodic,
    _warm_up_square_root_filter,
    _warm_up_filter_bank,
    _warm_up_r_spline,
    _warm_up_r_kernels,
    _warm_up_pairwise_sums,
    _warm_up_surface,
    _warm_up_decomposition,
    _warm_up_additive_model,
    _warm_up_linear_regression,
]


def precompile_case(case: Callable[[Floats, Floats], None]) -> bool:
    """Compile or load the code that `case` calls, and return whether all of it was cached.

    That includes the parallel drivers, which only larger data would reach.
    """
    previous_failure_count = cache.DiskCache.failed_write_count
    rng = np.random.default_rng(0)
    x = rng.random(200)
    case(x, np.sin(6 * x) + 0.1 * rng.standard_normal(len(x)))
    for entry_point in ENTRY_POINTS:
        compile_parallel_drivers(entry_point)
    return cache.DiskCache.failed_write_count == previous_failure_count


def fill_cache() -> str:
    """Precompile every case, in one process per core. Return a line that names the directories."""
    process_count = min(threads.MAX_THREADS, len(WARM_UP_CASES))
    pool = ProcessPoolExecutor(process_count, multiprocessing.get_context("spawn"))
    try:
        futures = as_completed([pool.submit(precompile_case, case) for case in WARM_UP_CASES])
        with tqdm(futures, "compiling", len(WARM_UP_CASES), unit="part") as bar:
            is_cached = all(future.result() for future in bar)
    finally:
        pool.shutdown(cancel_futures=True)
    directories = cache.list_directories()
    if not is_cached:
        raise OSError(
            f"cannot write to {' or '.join(map(str, directories))}; "
            "set NUMBA_CACHE_DIR to a writable directory with free space"
        )
    return "The code is cached in " + " and ".join(str(d) for d in directories if d.is_dir())
