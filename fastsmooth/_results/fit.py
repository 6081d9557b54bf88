"""`Fit`, the base class of every result: its per-row values, scores and summary."""

import html
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from .._data.sample import Sample
from .._data.statistics import CurveStatistics
from .._data.text import format_columns, format_value
from .._runtime.jit import Floats
from .._select.criteria import compute_score, compute_sigma
from .._select.leave_one_out import DF, RowResults
from .._select.selection import Selection
from .._storage.archive import Contents, File, write_archive
from .diagnostics.mixin import DiagnosticsMixin
from .likelihood import Likelihood, Significance, compute_deviance_test
from .plot_mixin import PlotMixin
from .table import HTML_CLASSES


@dataclass(eq=False, repr=False)
class Fit(PlotMixin, DiagnosticsMixin):
    """A fitted curve. It is immutable, can be saved or pickled, and owns its arrays.

    Per-row values come one per input row, in input order, and are computed on first use. A row of
    zero weight has a fitted value and zero leverage; a row omitted as missing has NaN.

    Attributes
    ----------
    method : str
        The name of the function that made the fit.
    """

    method: str
    _sample: Sample
    _selection: Selection | Callable[[], Selection] | None

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dict__ or name not in self.__dataclass_fields__:
            raise AttributeError(f"a fit is immutable; call {self.method} again to change {name}")
        self.__dict__[name] = value

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)

    def __getstate__(self) -> dict[str, Any]:
        """Return the fields to pickle, without the cached properties."""
        state = {field.name: vars(self)[field.name] for field in fields(self)}
        return state | {"_selection": self.selection}

    @cached_property
    def selection(self) -> Selection | None:
        """How the smoothing was chosen; None if it was given."""
        selection = self._selection
        if callable(selection):  # Replacing the closure frees the search's copy of the rows.
            selection = vars(self)["_selection"] = selection()
        return selection

    # Hooks for subclasses, beside those of `PredictionMixin`.

    _summary_fields: ClassVar[tuple[str, ...]] = ("df", "sigma", "loocv", "gcv", "aicc")

    @abstractmethod
    def _compute_row_results(self) -> RowResults:
        """Return the residuals and leverages of the sample's rows."""

    @abstractmethod
    def _get_settings(self) -> dict[str, Any]:
        """Return the options that define the fit, in the user's units, with the smoothing first."""

    @abstractmethod
    def _serialise(self) -> Contents:
        """Return what `save` writes; see `_storage`."""

    def save(self, file: File) -> None:
        """Write the fit as an ``.npz`` that `load` opens, in this release and every later one.

        The file holds the fit's rows, on which its intervals and residuals rest; but that of an
        additive model holds only the model.

        Parameters
        ----------
        file : path or binary file
            A path is used as it is, with no suffix added. If saving fails, an earlier file at
            that path is left whole.

        Examples
        --------
        >>> import io, fastsmooth as fs
        >>> file = io.BytesIO()
        >>> fs.linear_regression([0, 1, 2, 3], [1, 3, 4, 8]).save(file)
        >>> fs.load(file).coef
        array([2.2])
        """
        write_archive(file, self.method, self._serialise())

    # Values at the rows.

    @cached_property
    def _row_results(self) -> RowResults:
        return self._compute_row_results()

    @cached_property
    def _zero_weight_results(self) -> tuple[Any, Any]:
        """The fitted values and residuals of the rows of zero weight."""
        rows = self._sample.zero_weight
        if rows is None:
            return None, None
        fitted = self._predict_encoded(rows.x)
        return fitted, rows.y - fitted

    def _restore_input_order(self, values: Floats, zero_weight_values: Any) -> Floats:
        """Return a read-only array with one value per input row, and NaN for an omitted row."""
        sample = self._sample
        if sample.input_indices is None:
            result = values.view()
        else:
            result = np.empty(sample.input_size)
            if len(values) < sample.input_size:
                result.fill(np.nan)
            result[sample.input_indices] = values
            if sample.zero_weight is not None:
                result[sample.zero_weight.input_indices] = zero_weight_values
        result.setflags(write=False)
        return result

    def _compute_fitted(self) -> Floats:
        return self._sample.y - self._row_results.residuals

    @cached_property
    def fitted(self) -> Floats:
        """The curve at each row."""
        values, sample = self._compute_fitted(), self._sample
        values += sample.y_offset
        return self._restore_input_order(
            values, sample.zero_weight and self._zero_weight_results[0]
        )

    @cached_property
    def residuals(self) -> Floats:
        """y less the fitted value."""
        return self._restore_input_order(self._row_results.residuals, self._zero_weight_results[1])

    @cached_property
    def leverage(self) -> Floats:
        """The weight of each row's own y in its fitted value."""
        return self._restore_input_order(self._row_results.leverage, 0.0)

    @cached_property
    def loo_residuals(self) -> Floats:
        """y less the prediction of the fit without that row; NaN where there is none."""
        return self._restore_input_order(
            self._row_results.loo_residuals, self._zero_weight_results[1]
        )

    # Summaries.

    @cached_property
    def _sums(self) -> Floats:
        return self._row_results.compute_sums(self._sample.w)

    @cached_property
    def _weight_sum(self) -> float:
        return self._sample.w.sum()

    def _compute_score(self, criterion: str, noise: CurveStatistics | None = None) -> float:
        """Return the value of `criterion`. "auto" needs the statistics of the `noise`."""
        return compute_score(criterion, self._sums, len(self._sample.w), self._weight_sum, noise)

    @property
    def _optimism(self) -> float:
        """The factor by which the scores are too low because selection used the same rows."""
        return 1.0

    @property
    def df(self) -> float:
        """The effective degrees of freedom: the sum of the leverages."""
        return float(self._sums[DF])

    @property
    def sigma(self) -> float:
        """The noise at unit weight, √(Σwe²/(n − df)); NaN if the fit interpolates."""
        return compute_sigma(self._sums, self._sample.w_unit)

    @cached_property
    def loocv(self) -> float:
        """The weighted mean squared leave-one-out residual; infinite if one is undefined."""
        return self._compute_score("loocv")

    @cached_property
    def gcv(self) -> float:
        """Generalised cross-validation: MSE/(1 − df/n)²."""
        return self._compute_score("gcv")

    @cached_property
    def aicc(self) -> float:
        """The corrected Akaike criterion: log MSE + 1 + 2(df + 1)/(n − df − 2)."""
        return self._compute_score("aicc")

    # The likelihood, and tests against other fits.

    @cached_property
    def _likelihood(self) -> Likelihood:
        raise NotImplementedError(f"{type(self).__name__} has no likelihood")

    @property
    def log_likelihood(self) -> float:
        """The maximised log likelihood of independent rows, with all of its constants."""
        return self._likelihood.log_likelihood

    @property
    def aic(self) -> float:
        """Akaike's criterion, −2·log_likelihood + 2·(df + 1), in which the 1 is for σ, as in R.

        It compares any kinds of fit to the same rows. Lower is better.
        """
        return self._likelihood.aic

    @property
    def _input_order(self) -> Any:
        """The index that puts the sample's rows in the order of the input."""
        indices = self._sample.input_indices
        return slice(None) if indices is None else indices.argsort()

    def _list_responses(self) -> Floats | None:
        """Return the (2, n) y and weights in input order, or None if the fit holds no rows."""
        sample = self._sample
        rows = np.array([sample.y + sample.y_offset, sample.w * sample.w_unit])
        return rows[:, self._input_order]

    def _align_rows(self, other: Fit, values: Floats) -> Floats:
        """Reorder `values` along their last axis, from the sample of `other` to this fit's."""
        aligned = np.empty_like(values)
        aligned[..., self._input_order] = values[..., other._input_order]
        return aligned

    def _test_against(self, smaller: Fit, largest: Likelihood) -> Significance:
        """Test that `smaller` is adequate. The `largest` fit of the comparison gives the scale."""
        reduction = smaller._likelihood.deviance - self._likelihood.deviance
        return compute_deviance_test(reduction, self.df - smaller.df, largest)

    # Text.

    @property
    def _row_count(self) -> int:
        """The number of rows that took part in the fit."""
        return len(self._sample.y)

    def _get_notes(self) -> dict[str, Any]:
        """Further rows of the summary, which only some fits have."""
        return {}

    def summary(self) -> str:
        """The fit's settings and scores, as a text table."""
        table = {"rows": self._row_count, **self._get_settings()}
        if self.selection is not None:
            note = " (at the boundary of the search)" if self.selection.at_boundary else ""
            table["chosen by"] = self.selection.criterion + note
        table |= {name: getattr(self, name) for name in self._summary_fields} | self._get_notes()
        lines = [["", name, format_value(value)] for name, value in table.items()]
        return f"{self.method}\n{format_columns(lines, left=3)}"

    def __repr__(self) -> str:
        settings = ", ".join(
            f"{name}={format_value(value)}" for name, value in self._get_settings().items()
        )
        return f"<{self.method} fit of {self._row_count} rows: {settings}>"

    def _repr_html_(self) -> str:
        return f'<pre class="{HTML_CLASSES}">{html.escape(self.summary())}</pre>'

    # Plots.

    @property
    def _smoothing_text(self) -> str:
        """Such as "span 0.25" or "bandwidth 3.5 days"; empty for a method that has none."""
        return ""

    @property
    def _title(self) -> str:
        """The plot title. It shows df and a single bandwidth or span, but never lam."""
        has_width = not self._get_settings().keys().isdisjoint({"bandwidth", "span"})
        smoothing = (
            f"{self._smoothing_text}, " if has_width and self._sample.x.shape[1] == 1 else ""
        )
        return f"{self.method}, {smoothing}df {self.df:.1f}"
