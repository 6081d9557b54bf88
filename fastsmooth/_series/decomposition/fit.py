"""The result of `decompose_series`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..._data.options import check_flag
from ..._data.sample import Sample
from ..._linear.neighbours import interpolate_weights
from ..._plot.axes import Axes, set_title
from ..._results.diagnostics.records import Remedy, ResidualRows
from ..._results.diagnostics.records import Series as ResidualSeries
from ..._results.joint import JointDistribution
from ..._results.likelihood import Likelihood, compute_gaussian_likelihood
from ..._results.prediction import INTERVAL, Query
from ..._results.simultaneous import compute_t_quantile
from ..._results.univariate import UnivariateFit
from ..._runtime.jit import Floats
from ..._select.leave_one_out import RowResults
from ..._storage.archive import Archive, Contents
from .model import Series
from .plotting import draw_decomposition
from .posterior import Components, Posterior
from .selection import Decomposition
from .serialization import read_decomposition, serialise_decomposition
from .timeline import Timeline
from .transform import MULTIPLICATIVE

METHOD_NAME = "decompose_series"
# Each estimated variance rests on few rows, so Student's t has this fraction of them as its
# degrees of freedom.
_DOF_FRACTION = 0.25

_PERIOD_REMEDY = Remedy("A season may be missing: pass every period as periods=.")
_SPREAD_REMEDY = Remedy("Try the other model=, or pass weights=.")
_OUTLIER_REMEDY = Remedy("Check for errors in the data, or pass robust=True.")
_ROBUST_NOTE = Remedy("The fit is robust, so outliers stay in the remainder.", is_allowed=True)


class _LogLink:
    """The inverse link of a multiplicative model."""

    def compute_mean(self, eta: Floats) -> Floats:
        return np.exp(eta)

    compute_mean_derivative = compute_mean


def make_rows(sample: Sample, timeline: Timeline) -> Series:
    """Return the sample on the model's time, with a typical weight of 1."""
    return Series(
        timeline.to_times(sample.x[:, 0]), sample.y, sample.w / _get_typical_weight(sample)
    )


def _get_typical_weight(sample: Sample) -> float:
    return float(np.partition(sample.w, len(sample.w) // 2)[len(sample.w) // 2])


@dataclass(eq=False, repr=False)
class DecompositionFit(UnivariateFit):
    """The result of `decompose_series`: a `Fit`, with a trend and seasons.

    At the rows, `fitted` is ``trend + seasonal.sum(axis=0)`` in an additive model, and
    ``trend * seasonal.prod(axis=0)`` in a multiplicative one. In both, `residuals` is y less that.

    The remainder may be autocorrelated. So in a gap or beyond the ends, `predict` adds the part of
    it that the nearest rows predict, and the confidence interval is for that sum. A multiplicative
    model predicts the median of y.
    """

    _timeline: Timeline
    _decomposition: Decomposition
    _needs_sorted_points = False
    _summary_fields = ("df", "sigma", "loocv")

    @classmethod
    def _from_archive(cls, archive: Archive) -> DecompositionFit:
        sample, decomposition = read_decomposition(archive)
        timeline = Timeline.from_rows(sample.x[:, 0], sample.axis)
        return cls(METHOD_NAME, sample, None, timeline, decomposition)

    def _serialise(self) -> Contents:
        return serialise_decomposition(self._sample, self._decomposition)

    @cached_property
    def _posterior(self) -> Posterior:
        return self._decomposition.make_posterior(make_rows(self._sample, self._timeline))

    # The components.

    @property
    def model(self) -> str:
        """``"additive"`` or ``"multiplicative"``."""
        return self._decomposition.transform.name

    @property
    def periods(self) -> tuple[Any, ...]:
        """The seasons' periods, in ascending order. With times for x, they are timedeltas."""
        spacing, axis = self._timeline.spacing_length, self._sample.axis.with_unit(1.0)
        # Rounding removes the error of the conversion to spacings and back.
        lengths = [float(f"{s.period * spacing:.12g}") for s in self._decomposition.model.seasons]
        return tuple(map(axis.decode_length, lengths))

    def _decode_components(self, components: Components) -> Floats:
        """Return the trend and then each season, on the scale of y."""
        transform = self._decomposition.transform
        seasons = transform.decode(components.seasons, is_difference=True)
        return np.vstack([transform.decode(components.level), seasons])

    def _evaluate_components(self, points: Floats) -> Floats:
        times = self._timeline.to_times(points[:, 0])
        return self._decode_components(self._posterior.interpolate_components(times))

    @cached_property
    def _input_components(self) -> Floats:
        values, rows = self._decode_components(self._posterior.components), self._sample.zero_weight
        others: Any = [None] * len(values)
        if rows is not None:
            others = self._evaluate_unsorted(lambda x, _: self._split_prediction(x), rows.x)
        result = np.array(list(map(self._restore_input_order, values, others, strict=True)))
        result.flags.writeable = False
        return result

    def _split_prediction(self, points: Floats) -> Floats:
        """Return components that add up to `predict`, with the predicted remainder in the trend."""
        times = self._timeline.to_times(points[:, 0])
        level, seasons, noise = self._posterior.interpolate_components(times)
        level += self._posterior.compute_noise_fractions(times) * noise
        return self._decode_components(Components(level, seasons, noise))

    @property
    def trend(self) -> Floats:
        """The trend at each row, in the units of y."""
        return self._input_components[0]

    @property
    def seasonal(self) -> Floats:
        """The seasons, of shape (periods, rows): terms around 0, or factors around 1."""
        return self._input_components[1:]

    @cached_property
    def robustness_weights(self) -> Floats | None:
        """Each row's weight from 0 (an outlier) to 1; None unless the fit is robust."""
        weights = self._decomposition.robustness_weights
        return None if weights is None else self._restore_input_order(weights, 1.0)

    # Values at the rows.

    def _compute_fitted(self) -> Floats:
        return self._decomposition.transform.decode(self._posterior.components.curve)

    @cached_property
    def _residuals(self) -> Floats:
        return self._sample.y - self._compute_fitted()

    @cached_property
    def residuals(self) -> Floats:
        """The remainder: y less the fitted value."""
        return self._restore_input_order(self._residuals, self._zero_weight_results[1])

    def _compute_row_results(self) -> RowResults:
        left_out, posterior = self._posterior.leave_rows_out(), self._posterior
        predictions = self._decomposition.transform.decode(posterior.series.y - left_out.errors)
        leverage = left_out.leverage
        return RowResults(self._residuals, leverage, 1 - leverage, self._sample.y - predictions)

    @cached_property
    def _likelihood(self) -> Likelihood:
        sample = self._sample
        norm = float(np.linalg.norm(np.sqrt(sample.w) * self._residuals))
        return compute_gaussian_likelihood(norm, sample.w, sample.w_unit, self.df)

    # Values at new points.

    def _check_deriv(self, deriv: int) -> None:
        if deriv:
            raise ValueError(
                f"deriv={deriv} is undefined, as the trend and the seasons are random walks; "
                "use compute_contrast for a change, or smoothing_spline on fit.trend for a slope"
            )

    @property
    def _dof(self) -> float:
        return max(_DOF_FRACTION * (self._row_count - 2), 1.0)

    def _evaluate_curve(self, points: Floats, deriv: int) -> Floats:
        times = self._timeline.to_times(points[:, 0])
        return self._decomposition.transform.decode(self._posterior.predict_target(times))

    def _compute_standard_error(self, points: Floats, deriv: int) -> Floats:
        variances = self._posterior.compute_variances(self._timeline.to_times(points[:, 0]))
        errors = self._decomposition.transform.unit * np.sqrt(variances)
        return errors * self._evaluate_curve(points, 0) if self.model == MULTIPLICATIVE else errors

    def _compute_interval(
        self,
        points: Floats,
        deriv: int,
        level: float,
        *,
        prediction: bool,
        weights: Floats | None = None,
    ) -> Floats:
        posterior, sample = self._posterior, self._sample
        times = self._timeline.to_times(points[:, 0])
        variances = posterior.compute_variances(times)
        if prediction:
            if weights is None:
                weights = interpolate_weights(sample.x[:, 0], sample.w, points[:, 0])
            else:
                weights = weights / sample.w_unit
            white = posterior.white_variance * _get_typical_weight(sample) / weights
            unexplained = 1 - posterior.compute_noise_fractions(times) ** 2
            variances += posterior.scale * (white + unexplained * posterior.model.ar_variance)
        half_widths = compute_t_quantile(level, self._dof) * np.sqrt(variances)
        limits = posterior.predict_target(times) + np.array([[-1], [1]]) * half_widths
        return self._decomposition.transform.decode(limits)

    def _compute_joint(self, points: Floats, deriv: int) -> JointDistribution:
        times, transform = self._timeline.to_times(points[:, 0]), self._decomposition.transform
        estimate = transform.origin + transform.unit * self._posterior.predict_target(times)
        factor = self._posterior.compute_factor(times)
        factor *= transform.unit
        link = _LogLink() if self.model == MULTIPLICATIVE else None
        return JointDistribution(estimate, factor, self._dof, np.zeros(len(times)), link=link)

    # Text and plots.

    def _get_settings(self) -> dict[str, Any]:
        return {"periods": self.periods, "model": self.model}

    def _get_notes(self) -> dict[str, Any]:
        model = self._decomposition.model
        notes: dict[str, Any] = {}
        if model.seasons:
            notes["harmonics"] = [len(season.harmonics) for season in model.seasons]
        notes["noise correlation"] = model.compute_noise_correlations(np.ones(1)).item()
        if (weights := self._decomposition.robustness_weights) is not None:
            notes["outliers"] = np.count_nonzero(weights == 0)
        return notes

    @property
    def _title(self) -> str:
        return f"{self.method}, {self.model}"

    def _describe_residuals(self) -> ResidualRows:
        """Check the remainder on the model's scale, with its estimated correlation."""
        posterior, sample = self._posterior, self._sample
        residuals = (posterior.series.y - posterior.components.curve) * np.sqrt(sample.w)
        rows = self._describe_least_squares()._replace(residuals=residuals)
        gaps = np.diff(posterior.series.times, prepend=-np.inf)
        correlations = posterior.model.compute_noise_correlations(gaps)
        series = ResidualSeries(np.arange(len(gaps)), rows.covariates[0].predictor, correlations)
        covariates = [c._replace(remedy=c.remedy and _PERIOD_REMEDY) for c in rows.covariates]
        remedies = rows.remedies._replace(
            correlation=_PERIOD_REMEDY,
            cycle=_PERIOD_REMEDY,
            spread=_SPREAD_REMEDY,
            shape=_OUTLIER_REMEDY,
            influence=_OUTLIER_REMEDY,
        )
        if (weights := self._decomposition.robustness_weights) is not None:
            rows = rows._replace(is_used=weights > 0)
            remedies = remedies._replace(shape=_ROBUST_NOTE, influence=_ROBUST_NOTE)
        return rows._replace(covariates=covariates, series=series, remedies=remedies)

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
        """Draw the data with the fit and its 95% band, the trend, each season and the remainder.

        In a multiplicative model, the remainder is drawn as the ratio of y to the fit.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw; by default, on a new figure.
        data, band : bool
            Whether the first panel has the rows, and the band.
        term, deriv, per, scale
            As for `Fit.plot`, which draws the fit alone if any of them is given.
        **style
            Passed to Matplotlib's ``plot`` for each curve.

        Returns
        -------
        matplotlib.axes.Axes
            Its ``child_axes`` are the panels, from the top.
        """
        if deriv or any(option is not None for option in (term, per, scale)):
            return super().plot(
                ax, term=term, data=data, band=band, deriv=deriv, per=per, scale=scale, **style
            )
        fitted, y, is_ratio = self._compute_fitted(), self._sample.y, self.model == MULTIPLICATIVE
        limits = self._make_pipeline(Query(INTERVAL)).run_encoded
        ax = draw_decomposition(
            ax,
            self._sample,
            self._timeline,
            self.periods,
            curve=self._predict_encoded,
            band=limits if check_flag(band, "band") else None,
            components=self._evaluate_components,
            remainder=y / fitted if is_ratio else y - fitted,
            neutral_value=float(is_ratio),
            data=check_flag(data, "data"),
            style=style,
        )
        set_title(ax, self._title, fontsize="medium")
        return ax
