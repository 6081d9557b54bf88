"""Fit every method to the same data, and rank the fits by leave-one-out error."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from numpy.typing import ArrayLike

from .._data.dask_inputs import compute_together
from .._data.options import check_choice
from .._data.sample import read_sample
from .._data.text import format_columns
from .._linear.regression import linear_regression
from .._plot.axes import Axes
from .._results.fit import Fit
from .._results.overlay import plot_fits
from .._select.criteria import CRITERIA
from .._smoothers.method import read_correlation
from .._smoothers.registry import SMOOTHERS
from .._smoothers.smooth_fit import SmoothFit


class Comparison(Mapping[str, Fit]):
    """The result of `compare`: a read-only mapping from a method's name to its fit.

    It prints as a table.

    Attributes
    ----------
    scores : dict
        Each method's LOOCV; or under correlated noise, the default criterion's value. That of an
        adaptive fit is increased to correct for the optimism of its extra tuned parameters.
    skipped : dict
        The reason given by each method that refused these data.
    """

    def __init__(self, fits: Mapping[str, Fit], skipped: Mapping[str, str]):
        self._fits, self.skipped = dict(fits), dict(skipped)
        # All fits are scored under one noise model, so that their scores are comparable.
        noise = next(
            (fit._noise_statistics for fit in self.values() if isinstance(fit, SmoothFit)), None
        )
        self._is_correlated = noise is not None
        criterion = "auto" if self._is_correlated else "loocv"
        self.scores = {
            method: fit._compute_score(criterion, noise) * fit._optimism
            for method, fit in self.items()
        }

    def __getitem__(self, method: str) -> Fit:
        if method not in self._fits:
            raise KeyError(f"no fit by {method!r}; choose from {', '.join(map(repr, self))}")
        return self._fits[method]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fits)

    def __len__(self) -> int:
        return len(self._fits)

    @property
    def best(self) -> Fit:
        """The fit with the lowest score; among equals, the one with the fewest df."""
        return self[min(self, key=lambda method: (self.scores[method], self[method].df))]

    def _format_table(self, extra_columns: Mapping[str, Sequence[str]]) -> str:
        """Format the table, with the `extra_columns` under their headings."""
        title = "score" if self._is_correlated else "LOOCV"
        best = self.best
        rows = [["method", "smoothing", "df", title, *extra_columns, ""]]
        for (method, fit), *extra_cells in zip(self.items(), *extra_columns.values(), strict=True):
            cells = fit._smoothing_text, f"{fit.df:.1f}", f"{self.scores[method]:#.5g}"
            rows.append([method, *cells, *extra_cells, "best" if fit is best else ""])
        notes = [f"{method} was skipped: {reason}" for method, reason in self.skipped.items()]
        return "\n".join([format_columns(rows, left=2), *notes])

    def __repr__(self) -> str:
        return self._format_table({})

    def plot(self, ax: Axes | None = None) -> Axes:
        """Overlay the fits on the data, as `plot_fits` does, and return the axes."""
        return plot_fits(self.values(), ax)


def compare(
    x: ArrayLike,
    y: ArrayLike,
    *,
    criterion: str = "auto",
    correlation: float | None = None,
    weights: ArrayLike | None = None,
    nan_policy: str = "raise",
) -> Comparison:
    """Fit every method with its automatic smoothing, and rank them by leave-one-out error.

    All are scored by LOOCV = Σwᵢ(yᵢ − f₋ᵢ(xᵢ))²/Σwᵢ, where f₋ᵢ is the fit without row i. That
    rewards following correlated noise, so under it they are scored by Mallows' Cp instead.

    Parameters
    ----------
    x : array_like or dataframe
        With several predictors, `loess` and `smoothing_spline` do not apply and are left out.
    y, criterion, correlation, weights, nan_policy
        As for `local_polynomial`.

    Returns
    -------
    Comparison
        A method that refuses data which another can fit, as `linear_regression` refuses
        dependent columns, is listed under the table with its reason.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> x = rng.random(200)
    >>> fits = compare(x, np.sin(6 * x) + 0.1 * rng.standard_normal(200))
    >>> list(fits)
    ['nadaraya_watson', 'local_polynomial', 'loess', 'smoothing_spline', 'linear_regression']
    >>> print(f"{fits.best.loocv:.2f} {fits['linear_regression'].loocv:.1f}")
    0.01 0.2
    """
    check_choice(criterion, CRITERIA, "criterion")
    read_correlation(correlation)
    x, y, weights = compute_together(x=x, y=y, weights=weights)
    is_multivariate = read_sample(x, y, weights, nan_policy).x.shape[1] > 1
    if is_multivariate and correlation:
        raise ValueError(f"correlation={correlation!r} needs a single predictor; leave it out")
    functions: dict[str, Callable[..., Fit]] = {
        name: partial(entry.function, criterion=criterion, correlation=correlation)
        for name, entry in SMOOTHERS.items()
        if entry.supports_multiple_predictors or not is_multivariate
    }
    functions["linear_regression"] = linear_regression
    fits, errors = {}, {}
    for name, function in functions.items():
        try:
            fits[name] = function(x, y, weights=weights, nan_policy=nan_policy)
        except ValueError as error:
            errors[name] = error
    if not fits:
        raise next(iter(errors.values()))
    return Comparison(fits, {method: str(error) for method, error in errors.items()})
