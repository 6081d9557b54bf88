"""The fit of any smoother: a method, a sample and a value of the smoothing."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np

from .._data.curves import Curves, Points, mark_unique_x
from .._data.cycles import snap_to_cells
from .._data.pooling import pool_rows
from .._data.sample import Sample
from .._data.statistics import CurveStatistics, compute_statistics
from .._data.text import format_value
from .._noise.screening import keep_rows, merge_duplicates
from .._results.diagnostics.records import ResidualRows
from .._results.extrapolation import Curve, Extrapolation, is_among_rows
from .._results.fit import Fit
from .._results.joint import JointDistribution
from .._results.likelihood import Likelihood, Significance, compute_gaussian_likelihood
from .._results.simultaneous import Tube
from .._runtime.jit import Floats
from .._runtime.records import create_record
from .._select.criteria import DF_PENALTY
from .._select.leave_one_out import RowResults
from .._select.selection import Selection
from .._storage.archive import Archive, Contents
from .bands import Band, Bands, compute_limits, merge_duplicate_rows
from .curve_band import CurveBand
from .diagnostics import describe_smoother
from .method import Method, Smoother
from .robust import find_outliers, make_robust_curve, reweight_smoother
from .selection_sample import SelectionSample, clip_correlation, model_noise, screen_rows
from .serialization import (
    NoiseSummary,
    SmootherState,
    StoredEstimates,
    load_smoother,
    serialise_smoother,
)
from .significance import Comparison, compute_smoother_test

_MIN_UNIQUE_FRACTION = 0.5  # With fewer unique x per row, independent ties are replicates.
_VARIANCE_SAMPLE_SIZE = 2000  # A test measures the unevenness of the noise at this many rows.


@dataclass(eq=False, repr=False)
class SmoothFit(Fit):
    """A fit that is linear in y once its smoothing and its robustness weights are fixed."""

    _method: Method
    _values: Floats  # This is the smoothing parameter, for a batch of one, in internal units.
    _stored_estimates: StoredEstimates | None = None  # Only a loaded fit has them.

    _is_multivariate = False  # A multivariate fit has several predictors.
    _summary_fields = ("df", "sigma", "correlation", "loocv", "gcv", "aicc")

    @classmethod
    def from_smoother(
        cls,
        method: Method,
        sample: Sample,
        values: Floats,
        selection: Selection | Callable[[], Selection] | None,
        base_smoother: Smoother,
        selection_sample: SelectionSample | None = None,
    ) -> Self:
        """Create the fit, reusing the smoother and the noise model that selection prepared."""
        fields: dict[str, Any] = {
            "method": method.name,
            "_sample": sample,
            "_selection": selection,
            "_method": method,
            "_values": values,
            "_stored_estimates": None,
            "_base_smoother": base_smoother,
        }
        if not method.robust_iterations:
            fields["_smoother"] = base_smoother
        if selection_sample is not None:
            fields["_selection_sample"] = selection_sample
        return create_record(cls, fields)

    @cached_property
    def _base_smoother(self) -> Smoother:
        """The smoother with the sample's own weights."""
        return self._method.make_smoother(self._sample.curves.design)

    @cached_property
    def _smoother(self) -> Smoother:
        """The smoother of the last robust refit, or the base smoother if there are no refits."""
        stored = self._stored_estimates
        if stored is not None and stored.robust_weights is not None:
            design = self._sample.curves.design._replace(w=stored.robust_weights)
            return self._method.make_smoother(design)
        return reweight_smoother(self._method, self._base_smoother, self._sample.y, self._values)

    @cached_property
    def _curve(self) -> Curve:
        return make_robust_curve(self._base_smoother, self._smoother, self._sample.y, self._values)

    @cached_property
    def _extrapolation(self) -> Extrapolation | None:
        if self.extrapolation == "model":
            return None
        design = self._base_smoother.design
        return self._method.fit_extrapolation(self._curve, design, self._compute_curve_df())

    def _compute_curve_df(self) -> Floats:
        """Return the effective degrees of freedom, for a batch of one."""
        return np.add.reduce(self._row_results.leverage, keepdims=True)

    @property
    def extrapolation(self) -> str:
        """How the curve continues away from the rows: "damped", "model", "constant" or "nan"."""
        return self._method.extrapolation

    @property
    def _smoothing(self) -> Any:
        """The smoothing parameter, in the user's units."""
        sample = self._sample
        return self._method.decode(self._values[0], sample.predictors, sample.units)

    @property
    def period(self) -> Any:
        """The length after which x wraps around, as a number or a timedelta; or None."""
        axis = self._sample.axis
        return axis.period and axis.decode_length(axis.period / axis.unit)

    @cached_property
    def _inliers(self) -> Curves:
        """The rows that are not outliers."""
        curves = self._sample.curves
        if not self._method.robust_iterations:
            return curves
        is_inlier = find_outliers(self._method, self._base_smoother, curves.y).is_inlier
        if self._method.uses_r_robustness_weights:
            # R's weights also reject ordinary rows wherever the noise is larger than elsewhere.
            is_inlier = is_inlier | (self._smoother.design.w > 0)
        return keep_rows(curves, is_inlier)

    @cached_property
    def _selection_sample(self) -> SelectionSample:
        """The rows that selection scores, with the model of their noise."""
        curves = self._inliers
        selection_sample = screen_rows(self._method, curves, compute_statistics(curves))
        model_noise(self._method, selection_sample)
        return selection_sample

    @cached_property
    def _noise_summary(self) -> NoiseSummary:
        if self._stored_estimates is not None:
            return self._stored_estimates.noise
        if self._is_multivariate:
            return NoiseSummary(0.0)
        statistics = self._selection_sample.statistics
        correlation = statistics["correlation"].item()
        limited = clip_correlation(self._method, statistics)["correlation"].item()
        is_limited = limited < 0.999 * correlation and self._selection is not None
        has_cycle = statistics["cycle_variance"].item()
        return NoiseSummary(
            correlation,
            limited if is_limited else None,
            math.sqrt(statistics["cluster_variance"].item() * self._sample.w_unit) or None,
            2 / statistics["cycle_frequency"].item() if has_cycle else None,
        )

    @property
    def correlation(self) -> float:
        """The correlation of the noise in neighbouring rows, as given or estimated."""
        return self._noise_summary.correlation

    def _get_notes(self) -> dict[str, Any]:
        noise = self._noise_summary
        notes = {
            "correlation in selection": noise.selection_correlation,
            "sd shared by tied rows": noise.cluster_sd,
            "rows in a cycle taken as noise": noise.cycle_length,
        }
        return {name: value for name, value in notes.items() if value is not None}

    @property
    def _noise_statistics(self) -> CurveStatistics | None:
        """The statistics with which `compare` scores these data; None for independent noise."""
        noise = self._noise_summary
        if not any(noise):
            return None
        statistics = clip_correlation(self._method, self._selection_sample.statistics.copy())
        statistics["df_penalty"] = DF_PENALTY
        is_dependent = statistics["correlation"].item() or noise.cluster_sd or noise.cycle_length
        return statistics if is_dependent else None

    @property
    def _optimism(self) -> float:
        """Akaike's penalty, as a factor, for each tuned smoothing parameter after the first."""
        return math.exp(2 * (self._method.tuned_parameter_count - 1) / len(self._sample.y))

    def _compute_row_results(self) -> RowResults:
        return self._smoother.solve(self._sample.y, self._values)

    def _evaluate_curve(self, points: Floats, deriv: int) -> Floats:
        # Many fits are evaluated only once. If that is among the rows, they need no regions.
        is_plain = self._method.extrapolation == "model" or (
            "_curve" not in vars(self)
            and not deriv
            and is_among_rows(self._base_smoother.design.x, points.item(0), points.item(-1))
        )
        curve_points = Points.for_one_curve(points.reshape(-1))
        values = self._curve(curve_points, deriv)
        if is_plain or self._extrapolation is None:
            return values
        return self._extrapolation.apply(curve_points, deriv, values)

    @cached_property
    def _band_rows(self) -> BandRows:
        """The inliers, with their dependent rows merged."""
        merge = partial(merge_duplicates, statistics=compute_statistics(self._inliers))
        rows = BandRows(*merge_duplicate_rows(self._inliers, merge))
        if self.correlation or self._noise_summary.cluster_sd:
            return _pool_tied_rows(rows, self._method.cell_widths)
        return rows

    @cached_property
    def _bands(self) -> Bands:
        rows = self._band_rows
        has_all_rows = len(rows.curves.y) == len(self._sample.y)
        smoother = (
            self._base_smoother if has_all_rows else self._method.make_smoother(rows.curves.design)
        )
        return CurveBand(
            self._method,
            smoother,
            rows.curves,
            rows.precision,
            self._values,
            self.correlation,
            rows.within_variance,
        )

    def _clip_points(self, points: Floats) -> Floats:
        """Return the nearest points within the range of x, or `points` itself if all are there."""
        x = self._sample.x
        if self._method.period or (x.item(0) <= points.item(0) and points.item(-1) <= x.item(-1)):
            return points
        return points.clip(x[0], x[-1])

    def _compute_band(self, points: Floats, deriv: int, fitted: Floats) -> Band:
        """Beyond the ends, the band follows the extrapolated curve, and widens by that shift."""
        band = self._bands(points, deriv)
        nearest = points if self.extrapolation == "model" else self._clip_points(points)
        if nearest is points:
            return band
        offset = self._bands(nearest, deriv).centre - self._evaluate_curve(nearest, deriv)
        shift = np.where((points == nearest).all(axis=1), 0.0, fitted + offset - band.centre)
        return band._replace(centre=band.centre + shift, error=np.hypot(band.error, shift))

    def _compute_standard_error(self, points: Floats, deriv: int) -> Floats:
        fitted = self._evaluate_curve(points, deriv)
        return self._compute_band(points, deriv, fitted).compute_standard_error(fitted)

    def _compute_interval(
        self,
        points: Floats,
        deriv: int,
        level: float,
        *,
        prediction: bool,
        weights: Floats | None = None,
    ) -> Floats:
        fitted = self._evaluate_curve(points, deriv)
        band = self._compute_band(points, deriv, fitted)
        if weights is not None:
            ratios = self._bands.estimate_row_weights(points) * self._sample.w_unit / weights
            band = band._replace(noise=band.noise * ratios)
        return compute_limits(band, fitted, level, prediction=prediction)

    def _compute_joint(self, points: Floats, deriv: int) -> JointDistribution:
        def evaluate_band(z: Floats, _: int) -> Floats:
            fitted = self._evaluate_curve(z, deriv)
            band = self._compute_band(z, deriv, fitted)
            return np.array([fitted, band.error, band.compute_standard_error(fitted)])

        fitted, error, standard_error = self._evaluate_unsorted(evaluate_band, points)
        curve = partial(self._evaluate_unsorted, lambda z, _: self._evaluate_curve(z, deriv))
        bands, anchors = self._bands, self._get_anchors(points)
        factor = bands.make_factor(anchors, deriv, np.nan_to_num(error))
        bias = np.where(np.isnan(fitted), np.nan, bands.estimate_bias(anchors, deriv, curve))
        return JointDistribution(fitted, factor, bands.dof, bias, standard_error)

    def _get_anchors(self, points: Floats) -> Floats:
        """Return the points whose bias and correlations stand for those of `points`."""
        return points

    def _measure_tube(self, points: Floats, deriv: int) -> Tube:
        return self._bands.measure_tube(points, deriv)

    @cached_property
    def _likelihood(self) -> Likelihood:
        sample = self._sample
        norm = math.sqrt(sample.w @ self._row_results.residuals**2)
        likelihood = compute_gaussian_likelihood(norm, sample.w, sample.w_unit, self.df)
        is_tuned = self._selection is not None
        return likelihood._replace(tuned_count=self._method.tuned_parameter_count * is_tuned)

    def _test_against(self, smaller: Fit, largest: Likelihood) -> Significance:
        sample, rows = self._sample, self._row_results
        residuals = np.array(
            [self._align_rows(smaller, smaller._row_results.residuals), rows.residuals]
        )
        w, row_count = sample.w, len(self._band_rows.curves.y)
        correlation: float | None = 0.0
        if not self._is_multivariate:
            snapped = snap_to_cells(sample.curves, self._method.cell_widths)
            starts = np.flatnonzero(mark_unique_x(snapped))
            # Tied rows have no order, so they form a series only as their means.
            is_dependent = row_count < len(self._inliers.y)
            if is_dependent or len(starts) > _MIN_UNIQUE_FRACTION * len(w):
                totals = np.add.reduceat(w, starts)
                residuals, w = np.add.reduceat(w * residuals, starts, axis=1) / totals, totals
                row_count, correlation = len(starts), self._method.correlation
        probed = slice(None, None, len(sample.y) // _VARIANCE_SAMPLE_SIZE + 1)
        points = sample.x[probed]
        variances = self._bands(points, 0).noise * self._bands.estimate_row_weights(points)
        comparison = Comparison(
            residuals=residuals * np.sqrt(w),
            row_count=row_count,
            smaller_df=smaller.df,
            df=self.df,
            tuned_count=self._likelihood.tuned_count,
            variances=variances,
            leverage=rows.leverage[probed],
            correlation=correlation,
            estimated_correlation=self.correlation,
        )
        return compute_smoother_test(comparison)

    def _describe_residuals(self) -> ResidualRows:
        return describe_smoother(
            self._describe_least_squares(),
            self._method,
            self.selection,
            self._noise_summary,
            self._smoother.design.w,
            predictor_count=self._sample.x.shape[1],
            has_dependent_ties=len(self._band_rows.curves.y) < len(self._inliers.y),
        )

    def _check_deriv(self, deriv: int) -> None:
        self._method.check_deriv(deriv)

    def _get_settings(self) -> dict[str, Any]:
        period = {"period": self.period} if self._method.period else {}
        return {self._method.parameter: self._smoothing, **self._method.get_settings(), **period}

    @property
    def _smoothing_text(self) -> str:
        return f"{self._method.parameter} {format_value(self._smoothing, 3)}"

    # Saving and loading.

    def _serialise(self) -> Contents:
        robust_weights = self._smoother.design.w if self._method.robust_iterations else None
        estimates = StoredEstimates(self._noise_summary, robust_weights)
        return serialise_smoother(
            SmootherState(self._sample, self.selection, self._method, self._values, estimates)
        )

    @classmethod
    def _load_archive(cls, method_class: type[Method], archive: Archive) -> Self:
        """Load the fit that `_serialise` stored."""
        state = load_smoother(method_class, archive, is_multivariate=cls._is_multivariate)
        return cls(state.method.name, *state)


class BandRows(NamedTuple):
    """The rows from which a confidence band is estimated."""

    curves: Curves
    precision: Floats  # This is inversely proportional to the variance of each y.
    within_variance: float = 0.0  # This is the variance of pooled rows about their means.


def _pool_tied_rows(rows: BandRows, cell_widths: Floats | None) -> BandRows:
    """Replace the rows at each unique x by their weighted mean.

    If the noise is correlated, tied rows may share it, so they are not independent observations.
    """
    snapped = snap_to_cells(rows.curves, cell_widths)
    starts = np.flatnonzero(mark_unique_x(snapped))
    if len(starts) == len(snapped.x):
        return rows
    pooled, sizes, deviations = pool_rows(snapped, starts)
    return BandRows(pooled, pooled.w / sizes, float(np.mean(deviations**2)))
