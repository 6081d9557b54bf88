"""Select a model: the dependence in its noise, its knots and its penalties.

The noise and the mean are estimated in turn. An initial fit gives the noise, under which the mean
is selected. If that fit shows the noise more clearly, both steps are repeated once.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from ..._runtime.jit import Floats
from ..design import DesignBuilder
from ..families import Family, Gaussian, Observations, make_working_family
from ..rows.table import RowTable
from .basis_selection import SelectedFit, select_basis
from .correlation import Dependence, adapt_designer
from .design_fit import complete_fit, fit_design
from .estimate import Estimate
from .gee import linearise_table, solve_gee
from .monotone import enforce_monotonicity
from .noise import NoiseEstimator
from .peaks import recover_peaks
from .pirls import run_pirls
from .quantile import Limits, NoiseScale, calibrate_loss, estimate_noise_scale
from .series import (
    Layout,
    TimeAxis,
    find_irregular_axes,
    find_time_axes,
    list_numeric_columns,
    make_time_axis,
)
from .sums import sum_columns

# A curve with more degrees of freedom may be following noise. Examining smoother curves too raised
# the held-out error of real tables by 2%, as it took trending predictors for time.
_MIN_ROUGH_DF = 25
# The residuals of separated classes, or of very few events, say nothing about the noise.
_MAX_SPARSITY = 0.25
_MIN_REML_GAIN = 2.0  # This is the price of one parameter in AIC.


class Selection(NamedTuple):
    """A final fit, which meets the constraints of its monotone terms."""

    estimate: Estimate
    column_sums: Floats  # Xᵀw
    eta: Floats | None  # at each row, if selection has computed it
    dependence: Dependence
    noise_scale: NoiseScale | None = None  # of a quantile


@dataclass(frozen=True)
class Selector:
    """Selects models of some terms on some rows."""

    designer: DesignBuilder
    knots: Sequence[int]  # the initial numbers
    layout: Layout
    correlation: float | None  # as the user gave it

    def select_quantile(self, rows: RowTable, quantile: float) -> Selection:
        """Fit the mean, a pilot quantile, and the final one. Each calibrates the next's loss."""
        limits = Limits.from_table(rows)
        clipped = rows.map(limits.clip_outliers)
        mean = self.select_mean(clipped, Gaussian())
        design = mean.estimate.design
        scale = estimate_noise_scale(mean.estimate, self.designer, clipped, limits)
        table = rows.map(scale.annotate_rows)
        calibrate = partial(calibrate_loss, table, quantile, limits.max_weight)
        loss, shift = calibrate(mean.estimate)
        shifted_mean = partial(scale.shift_mean, shift)
        pilot = fit_design(design, loss, table, shifted_mean, is_provisional=True)
        if mean.dependence:
            selector, dependence = (
                replace(self, knots=design.knots),
                mean.dependence.relink_table(table),
            )
            pilot = selector._select_dependent(pilot, table, dependence).estimate
            start = pilot._replace(family=calibrate(pilot).loss)
            selection = selector._select_dependent(start, table, dependence)
        else:
            initial = self._refit_loss(pilot, calibrate(pilot).loss, table)
            selection = _finalise_selection(self._select_independent(initial, table))
        return selection._replace(noise_scale=scale)

    def _refit_loss(self, pilot: Estimate, loss: Family, table: RowTable) -> Estimate:
        """Continue from `pilot` under another `loss`, with any knots that it has lost restored."""
        if pilot.design.reduced:
            design, log_lam = self.designer.build_design(pilot.design.knots), pilot.solution.log_lam
            fit = fit_design(design, loss, table, pilot.predictor, log_lam, is_provisional=True)
        else:
            fit = run_pirls(pilot, loss, is_provisional=True, is_restart=True)
        # PIRLS converges further only for the gradient of log|H|, which a quantile does not use.
        return fit._replace(is_provisional=False)

    def select_mean(self, rows: RowTable, family: Family) -> Selection:
        """Select a model of the mean. The noise is independent unless a fit shows otherwise."""
        design, has_parameters = self.designer.build_design(self.knots), bool(family.parameters)
        initial = complete_fit(fit_design(design, family, rows, is_provisional=has_parameters))
        is_unspecified = self.correlation is None and not self.layout.has_time
        if is_unspecified and initial.design.sparsity > _MAX_SPARSITY:
            self = replace(self, correlation=0.0)
        noise = NoiseEstimator(self.designer, rows, self.layout, self.correlation, {}, {})
        axes = self._find_time_axes(rows)
        pilot, independent = initial, None
        # A rough curve separates the runs of a 0/1 series, so its working response hides them.
        is_binary = bool(axes) and family.name == "binomial" and not rows.reduce(_count_fractions)
        has_counts = family.is_discrete and not is_binary
        is_pilot_needed = (has_counts or noise.list_trends(axis) is None for axis in axes)
        if self.correlation is None and any(is_pilot_needed):
            # REML would take for noise a season or a peak that the initial knots cannot follow.
            independent = self._select_given(initial, rows, Dependence())
            pilot = independent.estimate
        dependence = noise.estimate_dependence(pilot, axes, initial)
        if dependence or independent is None:
            first = self._select_given(pilot, rows, dependence)
        else:
            first = independent
        if is_binary and self.correlation is None and not dependence.correlation:
            # The smoothers' estimator sees no noise within long runs of 0 or 1.
            trend_axes = [axis for axis in axes if noise.list_trends(axis) is not None]
            if any(noise.has_serial_residuals(first.estimate, axis) for axis in trend_axes):
                noise = noise._replace(ignores_trends=True)
                dependence = noise.estimate_dependence(initial, axes, initial)
                first = self._select_given(initial, rows, dependence)

        # Any dependence is estimated again from the selected fit. None is looked for again only
        # if the pilot had too few knots for a term that the estimator takes as known.
        is_reweighted = bool(dependence) and not family.is_least_squares
        is_stale = bool(dependence) or any(
            _has_gained_knots(first, pilot, noise.list_trends(axis)) for axis in axes
        )
        rough_axes = [] if dependence.correlation else self._find_rough_axes(first, rows, axes)
        noise.take_samples(rough_axes)
        new_axes = [
            a for a in rough_axes if noise.estimate_on_sample(first.estimate, a).correlation
        ]
        if not (is_stale or new_axes):
            return first
        noise = noise._replace(has_selected_fit=True)
        # A rough curve may show a trace of correlation by chance, so an undecided time comes first.
        axes = new_axes + axes if dependence else axes + new_axes
        revised = noise.estimate_dependence(first.estimate, axes, first.estimate)
        if revised.is_close(dependence) and not is_reweighted:
            return first
        return self._select_given(first.estimate if revised else initial, rows, revised)

    def _find_time_axes(self, rows: RowTable) -> list[TimeAxis]:
        """Return the columns that look like time. Without any, a given correlation may use any."""
        designer, layout = self.designer, self.layout
        axes = [] if self.correlation == 0 else find_time_axes(designer, rows, layout)
        if self.correlation is None and not layout.has_time:
            row_count = rows.row_count
            return [a for a in axes if not designer.has_short_random_series(a.column, row_count)]
        if axes or not self.correlation:
            return axes
        return [make_time_axis(designer, rows, layout, j) for j in list_numeric_columns(designer)]

    def _find_rough_axes(
        self, selection: Selection, rows: RowTable, examined: list[TimeAxis]
    ) -> list[TimeAxis]:
        """Return the other columns that may be time, as their curve has many degrees of freedom."""
        estimate, design = selection.estimate, selection.estimate.design
        if (
            self.correlation is not None
            or self.layout.has_time
            or max(design.knots) <= _MIN_ROUGH_DF
        ):
            return []
        pairs = zip(design.terms, design.sum_by_term(estimate.df), strict=True)
        columns = {term.columns[0] for term, df in pairs if term.is_curve and df > _MIN_ROUGH_DF}
        columns -= {axis.column for axis in examined}
        return find_irregular_axes(self.designer, rows, self.layout, sorted(columns))

    def _select_given(self, start: Estimate, rows: RowTable, dependence: Dependence) -> Selection:
        if dependence:
            return self._select_dependent(start, rows, dependence)
        selected = self._select_independent(start, rows)
        if start.family.has_heavy_tails:
            selected = recover_peaks(selected, rows, self._select_independent)
        return _finalise_selection(selected)

    def _select_independent(self, initial: Estimate, rows: RowTable) -> SelectedFit:
        def refit_knots(knots: list[int], previous: Estimate) -> Estimate:
            design, log_lam = self.designer.build_design(knots), previous.guess_log_lam(knots)
            return fit_design(
                design, previous.family, rows, previous.predictor, log_lam, is_provisional=True
            )

        return select_basis(self.designer, initial, rows, refit_knots)

    def _select_dependent(
        self, start: Estimate, rows: RowTable, dependence: Dependence
    ) -> Selection:
        """Select the knots on the working model at `start`, and then solve the GEE.

        If they do not converge, weaken the dependence until they do.
        """
        annotated = dependence.annotate_table(rows)
        designer = adapt_designer(self.designer, annotated)
        whitened = linearise_table(annotated, start)
        # The dispersion of `start` includes any signal that it missed, so REML estimates it afresh.
        family = replace(make_working_family(start.family), dispersion=None)

        def fit_knots(knots: Sequence[int], previous: Estimate | None = None) -> Estimate:
            design = designer.build_design(knots)
            if start.design.sparsity and not start.design.dependent:  # The priors carry over.
                design = design._replace(
                    sparsity=start.design.sparsity, slope_precisions=start.design.slope_precisions
                )
            log_lam = None if previous is None else previous.guess_log_lam(knots)
            estimate = fit_design(design, family, whitened, log_lam=log_lam)
            # A left-out row leaves its cluster in, so REML must prefer the new knots as well.
            is_clustered = dependence.intraclass_correlation > 0
            if (
                previous
                and is_clustered
                and estimate.criterion > previous.criterion - _MIN_REML_GAIN
            ):
                return previous
            return estimate._replace(is_whitened=True)

        working = linearise_table(rows, start)
        selected = select_basis(designer, fit_knots(self.knots), working, fit_knots)
        if start.family.is_least_squares:
            return _finalise_selection(selected)._replace(dependence=dependence)
        if (estimate := solve_gee(selected.estimate, start, annotated)) is None:
            if not (weaker := dependence.weaken_correlations()):
                start = fit_design(self.designer.build_design(self.knots), start.family, rows)
            selection = self._select_given(start, rows, weaker)
            return selection if weaker else selection._replace(dependence=weaker)
        column_sums = rows.reduce(partial(sum_columns, estimate.design.basis))
        return Selection(estimate, column_sums, None, dependence)


def _count_fractions(rows: Observations) -> int:
    return int(((rows.y > 0) & (rows.y < 1)).sum())


def _has_gained_knots(selection: Selection, pilot: Estimate, ignored: list[int] | None) -> bool:
    """Whether any term but the `ignored` ones has more knots than in the `pilot` fit."""
    pairs = enumerate(zip(selection.estimate.design.knots, pilot.design.knots, strict=True))
    return any(new > old and t not in (ignored or ()) for t, (new, old) in pairs)


def _finalise_selection(selected: SelectedFit) -> Selection:
    estimate = enforce_monotonicity(selected.estimate)
    eta = selected.residuals.eta if estimate is selected.estimate else None
    return Selection(estimate, selected.residuals.column_sums, eta, Dependence())
