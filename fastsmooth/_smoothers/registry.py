"""The smoothers that `smooth`, `compare` and `load` support.

A new smoother needs an entry here, and a declaration of its stored options in `serialization`.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from .._results.fit import Fit
from .._storage.archive import Archive
from .kernel_regression import local_polynomial, nadaraya_watson, read_kernel_fit
from .local.loess import Loess, LoessFit, loess
from .local.polynomial import LocalPolynomial
from .method import Method
from .spline.fit import SplineFit, smoothing_spline
from .spline.method import Spline


class SmootherEntry(NamedTuple):
    function: Callable[..., Fit]  # Its keyword defaults are the method's defaults.
    method: type[Method]
    read: Callable[[Archive], Fit]  # This loads the fit from a file.
    supports_multiple_predictors: bool = False


SMOOTHERS = {
    entry.function.__name__: entry
    for entry in (
        SmootherEntry(
            nadaraya_watson, LocalPolynomial, read_kernel_fit, supports_multiple_predictors=True
        ),
        SmootherEntry(
            local_polynomial, LocalPolynomial, read_kernel_fit, supports_multiple_predictors=True
        ),
        SmootherEntry(loess, Loess, partial(LoessFit._load_archive, Loess)),
        SmootherEntry(smoothing_spline, Spline, partial(SplineFit._load_archive, Spline)),
    )
}
