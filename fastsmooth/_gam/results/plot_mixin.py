"""The choice of what `AdditiveFit.plot` draws, and of what `run_diagnostics` checks."""

from ..._data.options import check_integer
from ..._results.diagnostics.records import Finding, ResidualRows
from ..._results.plot_mixin import PlotOptions
from ..._results.plotting import Figure, RowValues
from ..terms import Term
from .diagnostics import describe_additive_fit, describe_model
from .effects import find_term, read_deriv
from .kept_rows import KeptRows
from .plotting import Scale, TermPlotter, find_whole_term
from .prediction_mixin import AdditivePredictionMixin


class AdditivePlotMixin(AdditivePredictionMixin):
    """The part of `AdditiveFit` that draws it and checks it."""

    correlation: float
    variance: str

    def _describe_residuals(self) -> ResidualRows | list[Finding]:
        if isinstance(self._scores, KeptRows):
            return describe_additive_fit(self._scores, self._mean_model, self.variance)
        return describe_model(self._mean_model, self._sample, self.correlation)

    def _get_row_values(self, *, is_partial: bool) -> RowValues | None:
        if not isinstance(kept := self._scores, KeptRows):
            return None
        if is_partial or kept.offsets is not None:
            return Scale("response", kept.model, self._sample).make_row_values(kept)
        return super()._get_row_values(is_partial=False)

    def _make_figure(self, options: PlotOptions) -> Figure:
        model, sample, deriv = self._extrapolated.model, self._sample, options.deriv
        kept = self._scores if isinstance(self._scores, KeptRows) else None
        indices, whole_term = list(range(len(model.terms))), find_whole_term(model.terms)
        is_over_data = (
            whole_term is not None
            and options.term is None
            and options.scale in (None, "response")
            and kept is not None
            and kept.offsets is None
        )
        if is_over_data and sample.x.shape[1] == 1:
            return Figure(self._make_slices(options, self._title))
        if options.term is not None:
            indices = [find_term(model.terms, sample, self._used, options.term)]
        elif deriv:
            check_integer(deriv, "deriv")
            indices = [t for t in indices if _has_one_slope(model.terms[t])]
            if not indices:
                raise ValueError(
                    f"deriv={deriv} needs a term along one numeric column; for a tensor, pass "
                    "it as term, with a pair for deriv"
                )
        elif whole_term is not None and (is_over_data or options.scale == "response"):
            indices, options = [whole_term], options._replace(scale="response")
        if not deriv:
            sample.axis.compute_rate_factor(options.per, 0)  # This rejects a needless `per`.
        elif options.scale == "response" and model.family.link.name != "identity":
            raise ValueError("a term's derivative has no scale='response'; use 'link' or 'ratio'")

        rows, caption = None, ""
        if options.data and is_over_data:
            rows = self._get_row_values(is_partial=False)
        elif options.data and kept is not None:
            rows = Scale(options.scale or "link", model, sample).make_row_values(kept)
        if options.scale == "response" and whole_term is None and not deriv:
            caption = "other terms at their means"
        plotter, panels = TermPlotter(self._extrapolated, sample), []
        for t in indices:
            panels += plotter.make_panels(
                t, options, read_deriv(deriv, model.terms[t], sample), rows
            )
        return Figure(panels, caption)


def _has_one_slope(term: Term) -> bool:
    return len(term.argument_columns) == 1 and term.columns[0] in term.numeric_columns
