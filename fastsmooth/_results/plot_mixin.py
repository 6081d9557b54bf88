"""`Fit.plot`: a curve, a map, or a slice along each predictor."""

from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np

from .._data.options import check_choice, check_flag
from .._data.text import format_value, select_duration_unit
from .._plot.axes import Axes, set_title
from .._plot.panels import Panel, draw_panels
from .._runtime.jit import Floats
from .._select.leave_one_out import RowResults
from .inference_mixin import InferenceMixin
from .plotting import SCALES, Figure, Layout, Predictor, RowValues, get_y_label, list_predictors
from .prediction import INTERVAL, PREDICTED

_MIN_DAYS_FOR_YEARS = 730  # Over a longer span, a slope is per year.


class PlotOptions(NamedTuple):
    """The options of `Fit.plot`."""

    term: Any = None
    data: bool = True
    band: bool = True
    deriv: Any = 0
    per: Any = None
    scale: str | None = None


def choose_rate_unit(predictor: Predictor, per: Any) -> tuple[Any, str]:
    """Return the `per` of a derivative, and its name. By default it suits the span of the times."""
    axis = predictor.axis
    if per is not None:
        seconds = axis.compute_rate_factor(per, 1)
        return per, format_value(np.timedelta64(round(1e6 * seconds), "us"))
    if axis.kind not in "mM":
        return None, f"unit of {predictor.name}"
    seconds = np.ptp(predictor.find_limits(predictor.x)) * axis.unit
    name, unit_seconds = select_duration_unit(seconds)
    if name == "days" and seconds > _MIN_DAYS_FOR_YEARS * unit_seconds:
        return np.timedelta64(1, "Y"), "year"
    return np.timedelta64(round(1000 * unit_seconds), "ms"), name if name == "ms" else name[:-1]


def format_rate(label: str, unit_name: str, order: int) -> str:
    """Return the label of a derivative of the quantity `label`."""
    if order == 1:
        return f"change in {label} per {unit_name}"
    return f"derivative {order} of {label}, per {unit_name}"


class PlotMixin(InferenceMixin):
    """The part of `Fit` that draws it."""

    @property
    @abstractmethod
    def _row_results(self) -> RowResults:
        """The residuals and leverages of the sample's rows."""

    @property
    @abstractmethod
    def _title(self) -> str:
        """The plot title."""

    def plot(
        self,
        ax: Axes | None = None,
        *,
        term: Any = None,
        data: bool = True,
        band: bool = True,
        deriv: Any = 0,
        per: Any = None,
        scale: str | None = None,
        **style: Any,
    ) -> Axes:
        """Draw the data, the curve and its 95% confidence band, and return the axes.

        Two predictors give a contour map, which is blank far from the rows. More, or labels, give
        a slice along each, in the ``child_axes`` of the result. A slice lies over partial
        residuals: itself plus each row's residual.

        An additive model has a panel for each term's effect, over its partial residuals. The curves
        or maps of a term with ``by`` include the main effects of its columns, so the levels can be
        compared. A model of one column, or of one curve for each level, is drawn over the data
        instead, unless it has an offset. A fit that holds no rows draws the effects alone.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw; by default, on a new figure.
        term : str, int or term, optional
            Draw only this term, as `AdditiveFit.effect` takes it. In other fits, it is the name or
            position of a predictor, and gives the slice along it.
        data : bool
            Whether to draw the rows. The partial residuals of 0/1 outcomes are averaged in bins.
        band : bool
            Whether to draw the band.
        deriv : int or pair of int
            The order of a derivative to draw, without the rows. A tensor takes a pair.
        per : timedelta, optional
            The time that a derivative is per. By default, it suits the span of the times.
        scale : {"link", "response", "ratio"}, optional
            The scale of an additive model's terms. "link" gives the effects. "response" gives y,
            with the other terms at their means and no offset. "ratio" gives the exponential of the
            effects, which is a rate ratio under the log link and an odds ratio under the logit.
        **style
            Passed to Matplotlib's ``plot`` for the curves, whose colour the bands take; or to
            ``contourf`` if there are only maps.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import fastsmooth as fs
        >>> fit = fs.linear_regression([0, 1, 2, 3], [1, 3, 4, 8])
        >>> fit.plot(deriv=1, band=False).get_ylabel()
        'change in y per unit of x'
        """
        if scale is not None:
            check_choice(scale, SCALES, "scale")
        data, band = check_flag(data, "data"), check_flag(band, "band")
        figure = self._make_figure(PlotOptions(term, data, band, deriv, per, scale))
        ax = draw_panels(ax, figure.panels, style, share_y=figure.share_y)
        set_title(ax, *filter(None, [self._title, figure.caption]), fontsize="medium", pad=12)
        return ax

    def _make_figure(self, options: PlotOptions) -> Figure:
        if options.scale == "ratio":
            raise ValueError(
                "scale='ratio' needs a log or logit link; use additive_model with such a family"
            )
        predictors = list_predictors(self._sample)
        is_map = len(predictors) == 2 and all(np.ptp(p.x) and not p.axis.levels for p in predictors)
        if is_map and options.term is None:
            layout = Layout(predictors, f"fitted {get_y_label(self._sample)}")
            query = self._make_query(PREDICTED, options.deriv, options.per)
            rows = RowValues(self._sample.y) if options.data else None
            predict = self._make_pipeline(query).run_encoded
            return Figure(layout.make_panels(lambda points: predict(points)[None], rows))
        panels = self._make_slices(options, self._title)
        if len(predictors) == 1:
            return Figure(panels)
        has_levels = any(predictor.axis.levels for predictor in predictors)
        caption = "other predictors at their medians" + " or commonest levels" * has_levels
        return Figure(panels, "partial residuals, with the " * options.data + caption, share_y=True)

    def _find_predictor(self, term: Any) -> int:
        names = self._sample.column_names
        if str(term) in names:
            return names.index(str(term))
        if isinstance(term, int | np.integer) and -len(names) <= term < len(names):
            return int(term) % len(names)
        raise ValueError(
            f"term={term!r} is not a predictor; pass one of {', '.join(map(repr, names))}, "
            "or its position"
        )

    def _get_row_values(self, *, is_partial: bool) -> RowValues | None:
        """Return y, or what a slice adds to its curve. Return None if the fit holds no rows."""
        if is_partial:
            return RowValues(self._row_results.residuals, np.add)
        return RowValues(self._sample.y + self._sample.y_offset)

    def _make_slices(self, options: PlotOptions, label: str) -> list[Panel]:
        """Return the curve along each predictor, with any others at their typical values."""
        predictors, deriv, per = list_predictors(self._sample), options.deriv, options.per
        y_label, rows = get_y_label(self._sample), None
        if deriv:
            self._make_query(PREDICTED, deriv, per)  # This rejects what the fit cannot do.
            per, unit_name = choose_rate_unit(predictors[0], per)
            y_label = format_rate(y_label, unit_name, deriv)
        elif options.data:
            rows = self._get_row_values(is_partial=len(predictors) > 1)
        pipelines = [
            self._make_pipeline(self._make_query(outputs, deriv, per))
            for outputs in (PREDICTED, INTERVAL)[: 1 + options.band]
        ]
        base_point = [predictor.compute_typical_value() for predictor in predictors]

        def make_slice(column: int) -> list[Panel]:
            def evaluate(points: Floats) -> Floats:
                x = np.tile(base_point, (len(points), 1))
                x[:, column] = points[:, 0]
                return np.vstack([pipeline.run_encoded(x) for pipeline in pipelines])

            reference = 0.0 if deriv else None
            layout = Layout([predictors[column]], y_label, label=label, reference=reference)
            return layout.make_panels(evaluate, rows)

        columns = range(len(predictors))
        if options.term is not None:
            columns = columns[self._find_predictor(options.term) :][:1]
        return [panel for column in columns for panel in make_slice(column)]
