"""Exact, fast smoothing of noisy data, with the smoothing chosen for you."""

from ._results.anova import AnovaTable, compute_anova
from ._results.crossings import CrossingTable
from ._results.effect import Effect
from ._results.fit import Fit
from ._results.overlay import plot_fits
from ._results.peaks import PeakTable
from ._select.selection import Selection
from ._smoothers.kernel_regression import local_polynomial, nadaraya_watson
from ._smoothers.local.loess import LoessFit, loess
from ._smoothers.local.polynomial import LocalFit
from ._smoothers.spline.fit import SplineFit, smoothing_spline
from ._smoothers.surface.fit import SurfaceFit

# Only the smoothers load with the package, which spares a script a third of its import time.
lazy from . import r, terms
lazy from ._batch.api import Smoothed, SmoothedBand, smooth
lazy from ._batch.compare import Comparison, compare
lazy from ._gam.fit import AdditiveFit
lazy from ._gam.method import additive_model
lazy from ._gam.results.report import TermTable
lazy from ._linear.fit import LinearFit
lazy from ._linear.regression import linear_regression
lazy from ._linear.report import CoefficientTable
lazy from ._loading import load
lazy from ._series.decomposition.api import decompose_series
lazy from ._series.decomposition.fit import DecompositionFit
lazy from ._series.online import OnlineSmoother

__version__ = "0.3.0"

__all__ = [
    "AdditiveFit",
    "AnovaTable",
    "CoefficientTable",
    "Comparison",
    "CrossingTable",
    "DecompositionFit",
    "Effect",
    "Fit",
    "LinearFit",
    "LocalFit",
    "LoessFit",
    "OnlineSmoother",
    "PeakTable",
    "Selection",
    "Smoothed",
    "SmoothedBand",
    "SplineFit",
    "SurfaceFit",
    "TermTable",
    "additive_model",
    "compare",
    "compute_anova",
    "decompose_series",
    "linear_regression",
    "load",
    "local_polynomial",
    "loess",
    "nadaraya_watson",
    "plot_fits",
    "r",
    "smooth",
    "smoothing_spline",
    "terms",
]
