"""The validation, fitting and prediction that all the estimators share."""

import re
from collections.abc import Callable
from dataclasses import fields
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from .._data.columns import NamedColumns, as_array, get_frame_columns, to_array
from .._data.labels import holds_labels
from .._data.libraries import is_instance
from .._results.fit import Fit

# The functions' errors suggest this option, which only the additive estimators have.
_NAN_POLICY_ADVICE = re.compile(r"pass nan_policy='omit'( to skip them)?")


def _unmask_array(value: Any, name: str) -> Any:
    """Give masked entries as missing values, because scikit-learn's checks drop a mask."""
    if type(value) is np.ndarray or not np.ma.is_masked(value):
        return value
    return np.where(value.mask, None, value.data) if holds_labels(value) else to_array(value, name)


def _is_plain_frame(X: Any) -> bool:
    """Whether `X` is a dataframe in memory, whose names cost less to read than its columns."""
    return is_instance(X, "pandas", "DataFrame") or is_instance(X, "polars", "DataFrame")


def _get_column_names(X: Any) -> list[Any]:
    """Return the names of a table's columns, or none for an array."""
    if is_instance(X, "pandas", "DataFrame"):
        return X.columns.tolist()
    return X.columns if _is_plain_frame(X) else list(get_frame_columns(X) or ())


def _read_clean_schema(X: Any) -> tuple[int, list[str]] | None:
    """Return the number of features and their names, if `validate_data` would leave `X` as it is.

    That function takes longer than a small fit, so it runs only if it may convert, warn or raise.
    """
    if type(X) is np.ndarray and X.dtype == np.float64 and X.ndim == 2 and len(X) > 1:
        return (X.shape[1], []) if 0 < np.count_nonzero(np.isfinite(X)) == X.size else None
    if _is_plain_frame(X):
        names = _get_column_names(X)
        if set(map(type, names)) == {str} and len(set(names)) == len(names):
            return len(names), names
    return None


def _read_response(y: Any) -> Any:
    """Return `y` as a vector, without any row labels."""
    is_numeric = isinstance(dtype := getattr(y, "dtype", None), np.dtype) and dtype.kind in "biuf"
    if is_numeric and y.ndim == 1 and (type(y) is np.ndarray or is_instance(y, "pandas", "Series")):
        return as_array(y, "y")
    return column_or_1d(_unmask_array(y, "y"), warn=True)


class Estimator(BaseEstimator):
    _function: ClassVar[Callable[..., Fit]]
    # These attributes of the fit are copied to the estimator, with a trailing underscore.
    _exported_attributes: ClassVar[tuple[str, ...]] = ()

    def _validate_predictors(self, X: Any, *, fitting: bool) -> Any:
        """Return `X`, validated. A dataframe is not converted, as fastsmooth also reads dates."""
        if (schema := _read_clean_schema(X)) is not None:
            feature_count, names = schema
            if fitting:
                self.n_features_in_ = feature_count
                if names:
                    self.feature_names_in_ = np.array(names, object)
            if schema == (self.n_features_in_, list(getattr(self, "feature_names_in_", ()))):
                return X
        if hasattr(X, "columns"):
            return validate_data(self, X, reset=fitting, skip_check_array=True)
        finite = "allow-nan" if self.__sklearn_tags__().input_tags.allow_nan else True
        return validate_data(
            self,
            _unmask_array(X, "X"),
            reset=fitting,
            ensure_min_samples=1 + fitting,
            ensure_all_finite=finite,
        )

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to the (n, d) predictors `X`. Rows pair by position, as in all of scikit-learn.

        If the fit fails, the estimator is left unfitted, even if it was fitted before.
        """
        self._clear_fitted_attributes()
        try:
            self._fit_model(X, y, sample_weight)
        except BaseException as error:
            self._clear_fitted_attributes()
            if isinstance(error, ValueError) and _NAN_POLICY_ADVICE.search(str(error)):
                error.args = (_NAN_POLICY_ADVICE.sub("drop or impute those rows", str(error)),)
            raise
        return self

    def _clear_fitted_attributes(self) -> None:
        for name in list(vars(self)):
            if name.endswith("_") and not name.startswith("_"):
                delattr(self, name)

    def _fit_model(self, X: Any, y: Any, sample_weight: Any) -> None:
        if y is None:
            raise ValueError("fit requires y to be passed, but the target y is None")
        # `get_params` gives the same, but inspects the signature at each call.
        options = {field.name: getattr(self, field.name) for field in fields(self)}
        options.pop("feature", None)
        x = self._validate_predictors(X, fitting=True)
        y, self._column_names = _read_response(y), _get_column_names(x)
        weights = (
            None
            if sample_weight is None
            else np.asarray(_unmask_array(sample_weight, "sample_weight"))
        )
        if weights is not None and not weights.ndim:
            weights = np.full(np.shape(y), weights)
        self.result_ = type(self)._function(x, self._encode_response(y), weights=weights, **options)
        for name in self._exported_attributes:
            setattr(self, f"{name}_", getattr(self.result_, name))

    def _encode_response(self, y: Any) -> Any:
        """Return `y` in the form that the function takes."""
        return y

    def _validate_new_rows(self, X: Any) -> Any:
        """Return `X`, validated. As in scikit-learn, columns pair with the fit's by position."""
        if not hasattr(self, "result_"):
            check_is_fitted(self)  # This raises scikit-learn's own error.
        x = self._validate_predictors(X, fitting=False)
        if _is_plain_frame(x) and _get_column_names(x) == self._column_names:
            return x
        if self._column_names and (frame := get_frame_columns(x)) is not None:
            return NamedColumns(zip(self._column_names, frame.values(), strict=True))
        return x


class Regressor(RegressorMixin, Estimator):
    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """Return the curve at the rows of `X`; with `return_std`, also its standard error."""
        x = self._validate_new_rows(X)
        values = self.result_.predict(x)
        return (values, self.result_.standard_error(x)) if return_std else values


def expected_failed_checks(estimator: Estimator) -> dict[str, str]:
    """Return the checks of ``check_estimator`` that `estimator` fails by design, with the reasons.

    The options must suit the checks' own data, which have few rows and up to 30 columns.
    """
    options = estimator.get_params()
    is_smoothing_fixed = any(
        options.get(name) is not None for name in ("bandwidth", "lam", "span", "df")
    )
    if options.get("robust") or options.get("robust_iterations"):
        reason = "the robust scale counts a weighted row once, but a repeated row each time"
    elif options.get("span") is not None:
        reason = "a span is a fraction of the rows, whatever their weights"
    elif options.get("criterion", "auto") != "auto" and not is_smoothing_fixed:
        reason = "the criterion counts a weighted row once, but a repeated row each time"
    else:
        return {}
    return {"check_sample_weight_equivalence_on_dense_data": reason}
