"""Peers that select Gaussian bandwidths by LOOCV. Each answers in our units, one per column."""

import numpy as np

import fastsmooth as fs

from .isolated_peers import CHECK_ROW_COUNT
from .peers import Timer, create_isolated_timer, create_python_timer, create_r_timer
from .races import Agreement, DisagreementError
from .timing import Timing


def create_kernelsmooth_timer(x: np.ndarray, y: np.ndarray, degree: int) -> Timer:
    """The timer checks the conversion of units, by comparing predictions at those bandwidths."""
    table = x.reshape(len(y), -1)

    def run_timer(budget: float) -> Timing:
        seconds, answer = create_isolated_timer("kernelsmooth", table, y, degree=degree)(budget)
        bandwidths, predictions = np.split(answer, [table.shape[1]])
        fit = fs.local_polynomial(table, y, degree=degree, bandwidth=bandwidths)
        error = np.median(np.abs(predictions - fit.predict(table[:CHECK_ROW_COUNT])))
        if not error < 1e-6 * y.std():
            raise DisagreementError(f"kernelsmooth differs by {error:.1e} at {bandwidths=}")
        return Timing(seconds, bandwidths)

    return run_timer


def create_statsmodels_timer(x: np.ndarray, y: np.ndarray, degree: int) -> Timer:
    column_types, estimator = "c" * (x.size // len(y)), "ll" if degree else "lc"
    return create_python_timer(
        "statsmodels.nonparametric.api",
        lambda module: np.abs(module.KernelReg(y, x, column_types, estimator, bw="cv_ls").bw),
    )


def create_r_np_timer(x: np.ndarray, y: np.ndarray, degree: int) -> Timer:
    call = f"npregbw(xdat = data.frame(x), ydat = y, regtype = '{'ll' if degree else 'lc'}')"
    return create_r_timer(f"options(np.messages = FALSE); {call}$bw", "np", x=x, y=y)


def create_dpill_timer(x: np.ndarray, y: np.ndarray) -> Timer:
    """R's plug-in bandwidth and binned local linear fit, which use no cross-validation."""
    code = "h <- dpill(x, y); locpoly(x, y, bandwidth = h); h"
    return create_r_timer(code, "KernSmooth", x=x, y=y)


def select_bandwidth(x: np.ndarray, y: np.ndarray, **options: object) -> np.ndarray:
    """Our side of these races: fit, evaluate the fitted values, and return the bandwidth."""
    fit = fs.local_polynomial(x, y, **options)
    _ = fit.fitted
    return fit.bandwidth


def require_loocv_excess(
    x: np.ndarray, y: np.ndarray, degree: int, *, lower: float = -1e-3, upper: float = 0.1
) -> Agreement:
    """Bound the relative amount by which the LOOCV at the peer's bandwidth exceeds that at ours.

    By default ours may be 0.1% worse. The peer's may be 10% worse, because kernelsmooth's local
    search can stop at its bound, up to 8% above the minimum on the study's curve.
    """

    def compute_excess(bandwidth: np.ndarray, peer_bandwidth: np.ndarray) -> float:
        loocv, peer_loocv = (
            fs.local_polynomial(x, y, degree=degree, bandwidth=value).loocv
            for value in (bandwidth, peer_bandwidth)
        )
        return peer_loocv / loocv - 1

    return Agreement("LOOCV", compute_excess, lower, upper)
