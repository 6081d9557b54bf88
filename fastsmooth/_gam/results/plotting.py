"""Draw an additive model's terms, over their partial residuals if the fit holds its rows."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..._data.sample import Sample
from ..._data.zones import WallClockPeriod
from ..._plot.panels import Panel
from ..._results.effect_plot import arrange_effect
from ..._results.plot_mixin import PlotOptions, choose_rate_unit, format_rate
from ..._results.plotting import Figure, Layout, Predictor, RowValues, get_y_label
from ..._runtime.jit import Floats
from ..families.base import LIMIT_SIGNS
from ..terms import Term
from .extrapolation import ExtrapolatedModel
from .kept_rows import KeptRows
from .model import DerivativeOrders, TermModel

_BAND_LEVEL = 0.95
_RATIO_NAMES = {"log": "ratio", "logit": "odds ratio"}  # by link
# A single 0 or 1 says little, and such residuals form two stripes. So if this fraction of a
# discrete y is 0 or 1, and there are enough rows, the residuals are averaged in bins.
_MIN_BINARY_FRACTION, _MIN_BINNED_ROWS = 0.8, 50


class Scale(NamedTuple):
    """The scale on which terms are drawn: "link", "response" or "ratio"."""

    name: str
    model: TermModel
    sample: Sample

    @property
    def label(self) -> str:
        link, y_name = self.model.family.link, get_y_label(self.sample)
        if self.name == "response":
            return y_name
        if self.name == "link":
            return f"effect on {y_name if link.name == 'identity' else f'{link.name}({y_name})'}"
        if link.name not in _RATIO_NAMES:
            raise ValueError(
                f"scale='ratio' needs a log or logit link, but this model's is {link.name}; "
                "use scale='response'"
            )
        return f"{_RATIO_NAMES[link.name]} of {y_name}"

    def convert_eta(self, eta: Floats) -> Floats:
        """Convert values from the scale of the link."""
        if self.name == "response":
            return self.model.family.link.compute_mean(eta) + self.sample.y_offset
        return np.exp(eta.clip(-100, 100)) if self.name == "ratio" else eta

    def add_residuals(self, curve: Floats, residuals: Floats) -> Floats:
        """Add `residuals` on the scale of the link to a `curve` on this one."""
        if self.name == "response":
            curve = self.model.family.link.compute_eta(curve - self.sample.y_offset)
        return self.convert_eta(residuals + (np.log(curve) if self.name == "ratio" else curve))

    def make_row_values(self, kept: KeptRows) -> RowValues:
        """Return the partial residuals. On y's scale, they give back y if nothing is adjusted."""
        family, y = self.model.family, self.sample.y
        is_binary = family.is_discrete and np.isin(y, (0, 1)).mean() > _MIN_BINARY_FRACTION
        if is_binary and len(y) >= _MIN_BINNED_ROWS:
            working_rows = family.linearise_rows(kept.observations, kept.eta)
            return RowValues(working_rows.y - kept.eta, self.add_residuals, working_rows.w)
        if self.name != "response":
            return RowValues(kept.compute_partial_residuals(), self.add_residuals)
        with np.errstate(divide="ignore", invalid="ignore"):
            return RowValues(family.link.compute_eta(y) - kept.eta, self.add_residuals)

    def make_layout(self, *, has_reference: bool) -> Layout:
        """Return a layout with this scale's labels, and as yet no predictors."""
        is_ratio = self.name == "ratio"
        reference = 1.0 if is_ratio else 0.0 if has_reference and self.name == "link" else None
        return Layout([], self.label, reference=reference, is_log=is_ratio)


def _list_main_effects(terms: Sequence[Term], term: Term) -> list[int]:
    """Return the indices of the terms without which the levels of `term` cannot be compared.

    Each level's curve is centred on its own, or is a deviation from a common curve. Drawn alone,
    the curve of the level that is higher everywhere can lie below the other.
    """
    if not term.by_columns:
        return []
    return [
        t
        for t, other in enumerate(terms)
        if set(other.columns) < set(term.columns)
        and all(other.get_period(j) == term.get_period(j) for j in other.smooth_columns)
    ]


def compute_term_sum(
    extrapolated: ExtrapolatedModel,
    indices: Sequence[int],
    x: Floats,
    orders: DerivativeOrders,
    *,
    add_mean: bool,
) -> Floats:
    """Return the sum of some terms' effects and its limits, as (3, points).

    `add_mean` adds the intercept and the mean of each other term, except the random ones.
    """
    model = extrapolated.model
    basis, constant = model.basis.differentiate_margins(orders), np.zeros(model.basis.size)
    if add_mean:
        constant = model.column_means.copy()
        for t, term in enumerate(model.terms):
            if t in indices or term.is_random:
                constant[model.get_span(t)] = 0.0
    elif not orders:
        constant -= sum(model.make_centring_row(t) for t in indices)
    is_summed = np.isin(np.arange(len(basis.slots) - 1), model.positions[list(indices)])
    constant_covariance = model.multiply_inverse(constant)
    estimate, variance = np.empty((2, len(x)))
    for rows in basis.split_rows(len(x)):
        matrix = basis.evaluate_matrix(x[rows])
        matrix.rows.values[:, np.flatnonzero(~is_summed.repeat(np.diff(basis.slots)))] = 0.0
        estimate[rows] = matrix.multiply_vector(model.coefficients)
        variance[rows] = matrix.compute_quadratic_forms(model.covariance)
        variance[rows] += 2 * matrix.multiply_vector(constant_covariance)
    shift = sum(
        extrapolated.compute_effect(t, x, orders)[0] - model.compute_effect(t, x, orders)[0]
        for t in indices
    )
    estimate += constant @ model.coefficients + shift
    variance = model.scale * (variance + constant @ constant_covariance).clip(0) + shift**2
    critical_value = max(model.compute_critical_value(_BAND_LEVEL, t) for t in indices)
    return np.vstack([estimate, estimate + LIMIT_SIGNS * critical_value * np.sqrt(variance)])


class TermPlotter(NamedTuple):
    """It makes the panels of a model's terms, and of their effects at given points."""

    extrapolated: ExtrapolatedModel
    sample: Sample

    @property
    def has_rows(self) -> bool:
        """Whether the sample is more than the two rows that hold each column's range."""
        return len(self.sample.y) > 2 or bool(self.sample.y.any())

    def _list_predictors(self, term: Term, x: Floats | None = None) -> list[Predictor]:
        """Return the term's columns at `x`; by default, at the rows or else on its grid."""
        sample = self.sample
        if x is None:
            x = sample.x[:, term.columns] if self.has_rows else term.make_grid(sample)
        return [
            Predictor(sample.predictors.axes[j], sample.column_names[j], values)
            for j, values in zip(term.columns, x.T, strict=True)
        ]

    def _find_present_rows(self, term: Term) -> np.ndarray | None:
        """Return the rows with no imputed value in the term's columns, or None if that is all."""
        indicators = self.sample.predictors.indicators
        columns = [indicators[j] for j in term.columns if j in indicators]
        is_present = ~self.sample.x[:, columns].any(axis=1)
        return is_present if columns and is_present.any() else None

    def _wrap_predictor(self, predictor: Predictor, period: float | None) -> Predictor:
        """Return `predictor` within one period, which may be that of a wall clock."""
        if not period:
            return predictor
        axis, x = predictor.axis, predictor.x
        if isinstance(period, WallClockPeriod):
            axis, x = axis.with_wall_clock(period), period.to_wall_clock(x)
        x = x.min() + (x - x.min()) % period
        return Predictor(axis, f"{predictor.name}, over one period", x, float(period))

    def make_panels(
        self,
        term_index: int,
        options: PlotOptions,
        orders: dict[int, int],
        rows: RowValues | None,
    ) -> list[Panel]:
        """Return the panels of a term, or of its derivative of these `orders` in each column."""
        model, names = self.extrapolated.model, self.sample.column_names
        term, scale = model.terms[term_index], Scale(options.scale or "link", model, self.sample)
        arguments, by = term.argument_columns, term.by_columns
        predictors = dict(zip(term.columns, self._list_predictors(term), strict=True))
        if self.has_rows and (is_present := self._find_present_rows(term)) is not None:
            predictors = {j: p._replace(x=p.x[is_present]) for j, p in predictors.items()}
            rows = rows and rows.select_rows(is_present)
        predictors = {j: self._wrap_predictor(p, term.get_period(j)) for j, p in predictors.items()}
        # The term is linear in a multiplier, so its slope there is the varying coefficient.
        multipliers = [j for j in term.columns if j not in arguments + by]
        orders = orders | dict.fromkeys(multipliers, 1)
        if orders and scale.name == "response":
            scale = scale._replace(name="link")
        layout = scale.make_layout(has_reference=bool(orders) or len(arguments) > 1)
        y_label, rate_factor = layout.y_label, 1.0
        for j, order in orders.items():
            per, unit_name = choose_rate_unit(
                predictors[j], None if j in multipliers else options.per
            )
            rate_factor *= predictors[j].axis.compute_rate_factor(per, order)
            if j in multipliers or scale.name == "ratio":
                y_label = f"{y_label} per {unit_name}" + f", derivative {order}" * (order > 1)
            else:
                y_label = format_rate(y_label.removeprefix("effect on "), unit_name, order)
        indices = [term_index, *_list_main_effects(model.terms, term)]
        if multipliers:
            indices += [
                t for t, other in enumerate(model.terms) if other.columns == (*multipliers,)
            ]
        indices = [
            t for t in dict.fromkeys(indices) if orders.keys() <= set(model.terms[t].columns)
        ]

        def evaluate_effect(points: Floats) -> Floats:
            x = self.sample.x[:1].repeat(len(points), axis=0)
            x[:, arguments + by] = points
            for column, period in term.periodic_keys:
                if isinstance(period, WallClockPeriod):  # The panel's axis is the wall clock.
                    x[:, column] = period.find_elapsed_times(x[:, column])
            add_mean = scale.name == "response"
            values = compute_term_sum(self.extrapolated, indices, x, orders, add_mean=add_mean)
            return scale.convert_eta(rate_factor * values[: 3 if options.band else 1])

        layout = layout._replace(
            arguments=[predictors[j] for j in arguments],
            y_label=y_label,
            by=predictors[by[0]] if by else None,
            label=term.title(names),
            has_rows=self.has_rows,
            is_isotropic=term.has_rotated_axes,
        )
        return layout.make_panels(evaluate_effect, None if orders and len(arguments) == 1 else rows)

    def arrange_effect(
        self,
        term_index: int,
        orders: dict[int, int],
        get_points: Callable[[], Floats],
        values: Floats,
        scale_name: str | None,
    ) -> Figure:
        """Return the figure of an `Effect` with (3, m) `values`, at a term's encoded points."""
        x = get_points()
        model, names = self.extrapolated.model, self.sample.column_names
        term, scale = model.terms[term_index], Scale(scale_name or "link", model, self.sample)
        layout, caption = scale.make_layout(has_reference=True), term.title(names)
        if scale.name == "response":
            if orders:
                raise ValueError("scale='response' is for an effect itself, not for its derivative")
            values = values + model.mean_eta
            values -= 0 if term.is_centred else _compute_mean_effect(model, term_index)
        if orders:
            along = " and ".join(names[j] for j in orders)
            layout = layout._replace(y_label=f"{layout.y_label}: derivative in {along}")
        elif main_effects := _list_main_effects(model.terms, term):
            caption += f", without {' or '.join(model.terms[t].title(names) for t in main_effects)}"
        layout = layout._replace(has_rows=self.has_rows, is_isotropic=term.has_rotated_axes)
        rows = self._list_predictors(term)
        for k, j in enumerate(term.columns):
            if period := term.get_period(j):  # The rows wrap into the cycle of the points.
                start = np.nanmin(x[:, k])
                rows[k] = rows[k]._replace(x=start + (rows[k].x - start) % period)
        points = self._list_predictors(term, x)
        return Figure(arrange_effect(points, scale.convert_eta(values), layout, rows), caption)


def _compute_mean_effect(model: TermModel, term_index: int) -> float:
    span = model.get_span(term_index)
    return float(model.column_means[span] @ model.coefficients[span])


def find_whole_term(terms: Sequence[Term]) -> int | None:
    """Return the index of a term whose one panel shows the whole model, if there is one."""
    for t, term in enumerate(terms):
        arguments, by = term.argument_columns, term.by_columns
        is_one_panel = len(arguments) == 1 and len(term.columns) == 1 + len(by)
        if is_one_panel and len(_list_main_effects(terms, term)) == len(terms) - 1:
            return t
    return None
