"""Linear regression as a regressor."""

from dataclasses import dataclass
from typing import Any, cast

from .._data.columns import NamedColumns, split_columns
from .._linear.fit import LinearFit
from .._linear.regression import fit_least_squares, read_linear_sample
from .._results.fit import Fit
from ._base import Regressor


def _fit_linear(
    x: Any, y: Any, weights: Any, *, intercept: bool, covariance: str, groups: Any
) -> Fit:
    sample, clusters = read_linear_sample(x, y, weights, groups, covariance, "raise")
    return fit_least_squares(
        sample, intercept=intercept, covariance=covariance, clusters=clusters, drop_dependent=True
    )


@dataclass(repr=False, eq=False, kw_only=True)
class LinearRegression(Regressor):
    """`fastsmooth.linear_regression` as a regressor. It sets ``coef_``, ``intercept_`` and
    ``result_``.

    Encoders make dependent columns as a matter of course, so here they are no error: a column
    that follows from earlier ones gets the coefficient 0.

    ``coef_`` exists only if each feature has exactly one coefficient. A column of labels may have
    several, which ``result_.coef_table()`` lists by name.

    `groups` is a column of X, so that it follows the rows into each fold. It has no coefficient.
    """

    _function = _fit_linear
    _exported_attributes = ("intercept",)

    intercept: bool = True
    covariance: str = "classical"
    groups: int | str | None = None

    def _validate_new_rows(self, X: Any) -> Any:
        x = super()._validate_new_rows(X)
        if self.groups is None:
            return x
        # The fit lacks the column of groups, so it must find the others by name.
        names = self._column_names or range(self.n_features_in_)
        return NamedColumns(zip(names, split_columns(x, "X")[0].values(), strict=True))

    def _fit_model(self, X: Any, y: Any, sample_weight: Any) -> None:
        super()._fit_model(X, y, sample_weight)
        fit = cast(LinearFit, self.result_)
        features = [regressor.predictor_index for regressor in fit._regressors]
        if features == list(range(self.n_features_in_ - (self.groups is not None))):
            self.coef_ = fit.coef
