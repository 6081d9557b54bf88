"""The smoothers as regressors."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from .._data.columns import get_frame_columns
from .._smoothers.kernel_regression import local_polynomial, nadaraya_watson
from .._smoothers.local.loess import loess
from .._smoothers.spline.fit import smoothing_spline
from ._base import Regressor


@dataclass(repr=False, eq=False, kw_only=True)
class _Smoother(Regressor):
    """The options that all the smoothers share."""

    df: float | None = None
    period: Any = None
    criterion: str = "auto"
    correlation: float | None = None
    candidates: Any = None
    extrapolation: str | None = None


@dataclass(repr=False, eq=False, kw_only=True)
class _OnePredictor(_Smoother):
    feature: int | str | None = None

    def _validate_predictors(self, X: Any, *, fitting: bool) -> Any:
        X = super()._validate_predictors(X, fitting=fitting)
        frame = get_frame_columns(X)
        feature_count, feature = self.n_features_in_, self.feature
        if feature is None and feature_count > 1:
            raise ValueError(
                f"{type(self).__name__} takes one predictor, but X has {feature_count} features; "
                "pass feature= to pick one"
            )
        names = list(getattr(self, "feature_names_in_", ()))
        index = names.index(feature) if feature in names else 0 if feature is None else feature
        if not isinstance(index, int | np.integer) or not -feature_count <= index < feature_count:
            raise ValueError(
                f"feature={feature!r} is not a column of X, which has {feature_count} feature(s); "
                "pass a position, or the name of a dataframe's column"
            )
        return X[:, index] if frame is None else list(frame.values())[index]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = self.feature is not None  # It ignores the other columns.
        return tags


@dataclass(repr=False, eq=False)
class _KernelSmoother(_Smoother):
    _exported_attributes = ("bandwidth",)

    bandwidth: Any = None
    _: KW_ONLY
    kernel: str = "gaussian"
    algorithm: str = "auto"


class NadarayaWatson(_KernelSmoother):
    """`fastsmooth.nadaraya_watson` as a regressor. It sets ``bandwidth_`` and ``result_``."""

    _function = nadaraya_watson


@dataclass(repr=False, eq=False, kw_only=True)
class LocalPolynomial(_KernelSmoother):
    """`fastsmooth.local_polynomial` as a regressor. It sets ``bandwidth_`` and ``result_``."""

    _function = local_polynomial

    degree: int = 1


@dataclass(repr=False, eq=False)
class Loess(_OnePredictor):
    """`fastsmooth.loess` as a regressor. It sets ``span_`` and ``result_``.

    `feature` picks the column of X, by position or name. Without it, X must have only one.
    """

    _function = loess
    _exported_attributes = ("span",)

    span: float | None = None
    _: KW_ONLY
    degree: int = 2
    robust_iterations: int = 0


@dataclass(repr=False, eq=False)
class SmoothingSpline(_OnePredictor):
    """`fastsmooth.smoothing_spline` as a regressor. It sets ``lam_``, ``degree_`` and ``result_``.

    `feature` picks the column of X, by position or name. Without it, X must have only one.

    Examples
    --------
    >>> X = np.array([[0, 5], [1, 3], [2, 8], [3, 1]])
    >>> SmoothingSpline(lam=1.0, feature=0).fit(X, [1, 3, 5, 7]).predict([[4, 0]])
    array([9.])
    """

    _function = smoothing_spline
    _exported_attributes = ("lam", "degree")

    lam: float | None = None
    _: KW_ONLY
    degree: int | str = 3
    robust: bool = False
    outlier_side: str = "both"
    adaptive: bool = False
