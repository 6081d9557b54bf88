"""The methods as scikit-learn estimators, for pipelines and model searches.

Each estimator takes its function's options as parameters, and keeps the fit as ``result_``.
The estimators are dataclasses, which generate the explicit ``__init__`` that scikit-learn inspects
from inherited fields. They keep scikit-learn's ``repr``, and compare by identity.
"""

try:
    import sklearn  # noqa: F401
except ModuleNotFoundError as error:
    raise ImportError("the estimators need scikit-learn: pip install scikit-learn") from error

from ._additive import AdditiveClassifier, AdditiveRegressor
from ._base import expected_failed_checks
from ._linear import LinearRegression
from ._smoothers import LocalPolynomial, Loess, NadarayaWatson, SmoothingSpline

__all__ = [
    "AdditiveClassifier",
    "AdditiveRegressor",
    "LinearRegression",
    "LocalPolynomial",
    "Loess",
    "NadarayaWatson",
    "SmoothingSpline",
    "expected_failed_checks",
]
