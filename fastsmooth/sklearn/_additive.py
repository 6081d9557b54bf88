"""Additive models as a regressor and a classifier."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import compress
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import issparse
from sklearn.base import ClassifierMixin, TransformerMixin
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

from .._data.codes import find_representative_rows
from .._data.columns import as_array, to_floats
from .._data.labels import holds_labels, rank_labels
from .._gam.fit import AdditiveFit
from .._gam.method import additive_model
from .._results.fit import Fit
from ..terms import Term
from ._base import Estimator, Regressor

_DISCRETE_FAMILIES = ("binomial", "poisson", "negative_binomial")


def _are_repeat_counts(weights: Any, y: Any) -> bool:
    """Whether `weights` and `y` are whole numbers, and some row has a weight above 1."""
    if weights is None:
        return False
    w, response = to_floats(weights, "sample_weight"), to_floats(y, "y")
    return bool((w > 1).any() and (w == w.round()).all() and (response == response.round()).all())


def _fit_additive(
    x: Any, y: Any, weights: Any, *, variance: str | None, family: str = "binomial", **options: Any
) -> Fit:
    if variance is None:
        # In scikit-learn a whole weight repeats its row. Beside counts and 0/1 outcomes,
        # `additive_model` reads it so only with a constant variance.
        has_frequencies = family in _DISCRETE_FAMILIES and _are_repeat_counts(weights, y)
        variance = "constant" if has_frequencies else "auto"
    return additive_model(x, y, family=family, weights=weights, variance=variance, **options)


@dataclass(repr=False, eq=False)
class _Additive(TransformerMixin, Estimator):
    _function = _fit_additive
    _exported_attributes = ("terms",)

    terms: Sequence[Term] | None = None
    _: KW_ONLY
    link: str | None = None
    nan_policy: str = "raise"
    variance: str | None = None
    extrapolation: str | None = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        # scikit-learn's encoders declare labels by this tag alone. The `string` tag would also
        # promise to accept arbitrary objects, such as dictionaries.
        tags.input_tags.categorical = True
        tags.input_tags.allow_nan = self.nan_policy != "raise"
        return tags

    def _validate_predictors(self, X: Any, *, fitting: bool) -> Any:
        """An array may hold labels too, as a `ColumnTransformer` passes them on."""
        if hasattr(X, "columns") or issparse(X) or not holds_labels(X):
            return super()._validate_predictors(X, fitting=fitting)
        table = as_array(X, "X")
        return validate_data(self, table, reset=fitting, dtype=None, ensure_all_finite=False)

    def transform(self, X: ArrayLike) -> NDArray[np.float64]:
        """Return each term's effect at the rows of `X`, as an (n, terms) array.

        Effects are on the scale of the link. With ``result_.intercept``, a row sums to the linear
        predictor. An effect is NaN where one of its own columns is missing.
        """
        x = self._validate_new_rows(X)
        fit = cast(AdditiveFit, self.result_)
        points, _ = fit._default_pipeline.encode(x)
        effects = np.full((len(points), len(fit.terms)), np.nan)
        is_missing = np.isnan(points)
        points = np.where(is_missing, 0.0, points)
        for index, term in enumerate(fit._model.terms):
            rows = ~is_missing[:, term.columns].any(axis=1)
            if rows.any():
                effects[rows, index] = fit._extrapolated.compute_effect(index, points[rows])[0]
        return effects

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """Return the names of the columns of `transform`, such as ``"spline(age)"``.

        `input_features` names the columns of X. It must equal any ``feature_names_in_``.
        """
        check_is_fitted(self)
        fit = cast(AdditiveFit, self.result_)
        if input_features is None:
            return np.array(fit.terms, object)
        names = list(input_features)
        if names != list(getattr(self, "feature_names_in_", names)):
            raise ValueError(f"input_features is not equal to feature_names_in_: {names}")
        if len(names) != self.n_features_in_:
            raise ValueError(
                "input_features should have length equal to the number of features, "
                f"{self.n_features_in_}, not {len(names)}"
            )
        used_names = list(map(str, names if fit._used is None else compress(names, fit._used)))
        used_names += [f"missing({used_names[j]})" for j in fit._sample.predictors.indicators]
        return np.array([term.title(used_names) for term in fit._mean_model.terms], object)


@dataclass(repr=False, eq=False, kw_only=True)
class AdditiveRegressor(_Additive, Regressor):
    """`fastsmooth.additive_model` as a regressor. It sets ``terms_`` and ``result_``.

    X may hold numbers, times and labels, with no encoder. Predictions are on the scale of y, and
    `transform` gives each term's effect.
    `time_column` and `groups` are columns of X, so that they follow its rows into each fold.
    By default `variance` is "auto"; but it is "constant" if counts have a whole `sample_weight`,
    which then repeats each row, as in all of scikit-learn.

    Examples
    --------
    >>> from fastsmooth.terms import factor, linear
    >>> X = [[0, "a"], [1, "a"], [2, "a"], [0, "b"], [2, "b"]]
    >>> model = AdditiveRegressor([linear(0), factor(1)]).fit(X, [1, 3, 5, 11, 15])
    >>> model.predict([[1, "b"]]).round(6)
    array([13.])
    """

    family: str = "gaussian"
    quantile: float | None = None
    correlation: float | None = None
    time_column: int | str | None = None
    groups: int | str | None = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.family not in ("gaussian", "student_t")
        return tags


class AdditiveClassifier(ClassifierMixin, _Additive):
    """A binomial `fastsmooth.additive_model` as a classifier of two classes, with any labels.

    It sets ``classes_``, ``terms_`` and ``result_``, which is the fit of the probability of
    ``classes_[1]``. A whole `sample_weight` counts as that many rows, as in all of scikit-learn.
    Other weights are sampling weights, whose unit does not matter; so are whole ones if
    you pass ``variance="auto"``.

    Examples
    --------
    >>> X, y = [["a"]] * 4 + [["b"]] * 4, ["no", "no", "no", "yes", "no", "yes", "yes", "yes"]
    >>> model = AdditiveClassifier().fit(X, y)
    >>> model.predict([["a"], ["b"]]).tolist()
    ['no', 'yes']
    >>> model.predict_proba([["b"]]).round(2)
    array([[0.25, 0.75]])
    """

    def _encode_response(self, y: Any) -> Any:
        codes = rank_labels(y, "y")
        if (missing := codes < 0).any():
            raise ValueError(f"y has a missing class, such as NaN, at row {missing.argmax()}")
        if y.dtype.kind == "f" and np.isinf(y).any():
            raise ValueError("y has infinite values, which are no class; remove them")
        classes = y[find_representative_rows(codes)]
        if len(classes) > 2:
            raise ValueError(
                f"Only binary classification is supported, but y is {type_of_target(y)}, with "
                f"{len(classes)} values; use OneVsRestClassifier for classes, or AdditiveRegressor"
            )
        if len(classes) < 2:
            raise ValueError("y has only one class; a classifier needs rows of two")
        self.classes_ = classes
        return codes

    def decision_function(self, X: ArrayLike) -> NDArray[np.float64]:
        """Return the linear predictor at each row: by default, the log odds of ``classes_[1]``.

        It still orders the rows whose probabilities round to 0 or 1.
        """
        x = self._validate_new_rows(X)
        return cast(AdditiveFit, self.result_).predict(x, scale="link")

    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        """Return the (n, 2) probabilities of ``classes_``, at the rows of `X`."""
        x = self._validate_new_rows(X)
        probability = self.result_.predict(x)
        return np.column_stack([1 - probability, probability])

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Return the more probable class at each row of `X`."""
        probability = self.predict_proba(X)[:, 1]
        if (missing := np.isnan(probability)).any():
            raise ValueError(
                f"X has a missing value at row {missing.argmax()}, so it has no class; "
                "impute it, or call predict_proba, which gives NaN there"
            )
        return self.classes_[(probability > 0.5).astype(np.intp)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
