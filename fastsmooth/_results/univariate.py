"""What a fit on one predictor adds: peaks, crossings, integrals, and export as a `PPoly`."""

import datetime as dt
import math
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.interpolate import PPoly

from .._data.columns import to_floats
from .._data.options import check_confidence_level, check_number, check_positive
from .._data.times import ZONED
from .._data.units import Axis
from .._data.zones import load_zone
from .._runtime.jit import Floats
from .crossings import CrossingTable, find_roots, invert_band
from .effect import Effect
from .fit import Fit
from .integrals import integrate_errors
from .joint import JointDistribution
from .peaks import PeakTable, locate_peaks
from .piecewise import Piecewise, Tolerance, approximate_curve
from .prediction import INTERVAL, Query
from .simultaneous import compute_t_quantile

# These tolerances are fractions of the curve's range.
_EXPORT_TOLERANCE = 1e-4  # This is the default for `to_ppoly`.
_FEATURE_TOLERANCE = 1e-7  # Peaks, crossings and integrals use this one.
# They resolve a jump, as of a uniform kernel, to this fraction of the shortest span of one df.
_JUMP_RESOLUTION = 1e-3
# Quadrature of the errors uses this many nodes that are even in x, and as many even in rank.
_NODES_PER_DF, _MIN_NODE_COUNT = 8, 256


class UnivariateFit(Fit):
    """A fit that may have a single numeric predictor."""

    # Hooks for subclasses, in internal units.

    @property
    def _period(self) -> float | None:
        """The period of the curve, or None."""
        return None

    @property
    def _curve_axis(self) -> Axis:
        """The axis of the x in these hooks. It has the period, if there is one."""
        return self._sample.axis

    def _count_df(self, span: Floats) -> float:
        """Return about how many degrees of freedom the curve and its errors have over `span`."""
        return self.df

    @cached_property
    def _sorted_x(self) -> Floats:
        """Ascending points that span the rows, and are densest where the rows are."""
        return np.sort(self._sample.x[:, 0])

    def _list_check_points(self) -> Floats:
        """Return any x besides `_sorted_x` at which the curve may have a narrow feature."""
        return np.empty(0)

    def _get_export_limits(self) -> Floats:
        """Return the two x beyond which the exported curve is a single polynomial."""
        return self._sorted_x[[0, -1]]

    def _get_end_tangents(self) -> Floats | None:
        """Return the (k, 2) derivatives of orders 0 to k − 1 beyond both limits, in user units.

        None continues the outermost pieces as lines, and NaN leaves the curve undefined there.
        """
        return None

    # The curve as a piecewise polynomial.

    def _check_univariate(self, method_name: str) -> None:
        sample = self._sample
        if sample.x.shape[1] > 1 or sample.axis.levels:
            cause = f"{sample.x.shape[1]} predictors" if sample.x.shape[1] > 1 else "labels for x"
            raise ValueError(
                f"{method_name} needs a single predictor of numbers or times, but this fit has "
                f"{cause}; use predict, compute_contrast or sample_curves"
            )

    def _approximate_intervals(self, intervals: Floats, tolerance: Tolerance) -> Piecewise:
        """Approximate the curve over the (2, m) internal starts and stops of `intervals`."""
        axis, x, check_points = self._curve_axis, self._sorted_x, self._list_check_points()
        return approximate_curve(
            self._predict_unrolled, axis, intervals, x, check_points, tolerance
        )

    def _make_piecewise(self, tolerance: float | None) -> Piecewise:
        limits = np.array([0, self._period]) if self._period else self._get_export_limits()
        return self._approximate_intervals(limits[:, None], Tolerance(tolerance, _EXPORT_TOLERANCE))

    def to_ppoly(self, tolerance: float | None = None) -> PPoly:
        """The curve as a SciPy piecewise polynomial: to serve it, integrate it or find its roots.

        Parameters
        ----------
        tolerance : float, optional
            The maximum difference from `predict`, in the units of y. By default a spline is exact
            among the rows, with a piece between each two distinct x, and is met to 1e-9 of its
            range where it is damped. Any other curve is met to 1e-4 of its own range.

        Returns
        -------
        scipy.interpolate.PPoly
            Its pieces are cubic, or of a spline's own degree. It is continuous, and does not depend
            on fastsmooth. It takes datetimes as seconds since 1970 (in UTC, if they have a zone),
            and timedeltas as seconds. It follows `extrapolation` beyond the ends, for at least 100
            times the range of x. Under "model", one more piece at each end continues it: as
            `predict` does for a spline, and otherwise as a straight line. With a period, its pieces
            span one, and it repeats. If that period follows a zone's wall clock, it takes the
            seconds of that clock in place of UTC. An additive model with a link, or with both a
            trend and a season, never becomes straight. Its export is NaN beyond one range of x from
            each end with a season, and otherwise beyond 100 ranges or a thousandfold growth.

        Raises
        ------
        ValueError
            If the curve jumps by more than the tolerance, as a uniform kernel's does, or has no
            value somewhere in the range; or if it would need over a million pieces.

        Examples
        --------
        >>> import fastsmooth as fs
        >>> line = fs.smoothing_spline([0, 1, 2, 3], [1, 3, 5, 7], lam=1.0).to_ppoly()
        >>> print(f"{line.integrate(0, 10):.6g}")
        110
        >>> x = np.linspace(0, 3, 10_000)
        >>> fit = fs.local_polynomial(x, np.sin(x), bandwidth=0.1)
        >>> curve = fit.to_ppoly(1e-3)
        >>> print(len(curve.x) < 20, np.abs(curve(x) - fit.predict(x)).max() < 1e-3)
        True True
        """
        self._check_univariate("to_ppoly")
        if tolerance is not None:
            tolerance = check_number(tolerance, "tolerance", 0)
            check_positive(tolerance, "tolerance")
        pieces = self._make_piecewise(tolerance)
        if self._period:
            return pieces.to_ppoly(extrapolate="periodic")
        tangents = self._get_end_tangents()
        if tangents is not None and np.isnan(tangents).any():
            return pieces.to_ppoly(extrapolate=False)
        return pieces.to_linear_ends_ppoly(tangents)

    # Peaks, crossings and integrals.

    @property
    def _domain(self) -> Floats:
        """The ends of the rows, or of one cycle."""
        return np.array([0, self._period]) if self._period else self._sorted_x[[0, -1]]

    def _approximate_closely(self, limits: Floats) -> PPoly:
        """Return the curve between two internal x. The result takes the user's numbers."""
        x = np.unique(self._sorted_x)
        spans = np.diff(x[:: max(len(x) // math.ceil(self._count_df(self._domain) + 1), 1)])
        resolution = _JUMP_RESOLUTION * spans.min(initial=np.inf)
        tolerance = Tolerance(None, _FEATURE_TOLERANCE, resolution * self._curve_axis.unit)
        return self._approximate_intervals(limits[:, None], tolerance).to_ppoly(extrapolate=True)

    @cached_property
    def _domain_curve(self) -> PPoly:
        return self._approximate_closely(self._domain)

    @cached_property
    def _monotone_nodes(self) -> Floats:
        """Ascending x over the domain, between which the curve is monotone."""
        curve, axis = self._domain_curve, self._curve_axis
        roots = curve.derivative().roots(extrapolate=False)
        nodes = np.append(curve.x, roots[np.isfinite(roots)])
        return np.unique(((nodes - axis.origin) / axis.unit).clip(*self._domain))

    def _unroll_nodes(self, scores: Floats) -> Floats:
        """Return `_monotone_nodes`, with a cycle cut at the node that has the highest score."""
        nodes = self._monotone_nodes
        if not self._period:
            return nodes
        cut = scores[:-1].argmax()
        return np.append(nodes[cut:-1], nodes[: cut + 1] + self._period)

    def _to_points(self, x: Floats) -> Floats:
        """Return internal x in any cycle as (m, 1) points."""
        return np.ascontiguousarray(x % self._period if self._period else x).reshape(-1, 1)

    def _predict_unrolled(self, x: Floats) -> Floats:
        return self._predict_encoded(self._to_points(x))

    def _compute_unrolled_joint(self, x: Floats) -> JointDistribution:
        return self._compute_joint(self._to_points(x), 0).expand_loadings()

    def _decode_positions(self, positions: Floats) -> tuple[Floats, list[Any]]:
        """Return the internal x of (3, k) positions and limits, and all three in the user's terms.

        A periodic position moves into the cycle that plots show, and its limits move with it.
        """
        axis = self._curve_axis
        positions = positions + (axis.wrap_for_display(positions[0]) - positions[0])
        positions = positions[:, positions[0].argsort()]
        return positions[0], [_decode_with_zone(axis, row) for row in positions]

    def find_peaks(self, level: float = 0.95) -> PeakTable:
        """The curve's peaks within the range of x, each with an interval for its position.

        A local maximum is a peak only if the curve drops significantly on both sides before it
        rises higher. So an end of the range is no peak, nor is a bump that noise explains.

        Parameters
        ----------
        level : float
            The chance that an interval covers its peak. A lower level also admits weaker peaks.

        Returns
        -------
        PeakTable
            It has `x`, `height`, and the limits `lower` and `upper` for x, and may have no rows.
            With a period, the limits may extend into the neighbouring cycles.

        Examples
        --------
        >>> import numpy as np, fastsmooth as fs
        >>> x = np.linspace(0, 10, 500)
        >>> y = np.sin(x) + np.random.default_rng(0).normal(0, 0.05, 500)
        >>> fs.smoothing_spline(x, y).find_peaks().x.round(1)
        array([1.6, 7.9])
        """
        self._check_univariate("find_peaks")
        check_confidence_level(level)
        nodes = self._unroll_nodes(-self._predict_unrolled(self._monotone_nodes))
        values = self._predict_unrolled(nodes)
        positions = locate_peaks(self._compute_unrolled_joint, nodes, values, level)
        peaks, (x, lower, upper) = self._decode_positions(positions)
        return PeakTable(x, self._predict_unrolled(peaks), lower, upper)

    def find_crossings(self, value: float, level: float = 0.95) -> CrossingTable:
        """The x at which the curve crosses `value` within the range of x, each with an interval.

        The interval is the stretch of x in which the confidence band contains `value`. If it
        reaches an end of the range, the data do not bound the crossing on that side. Of several
        crossings in one stretch, the middle one is listed; or, if the curve leaves the stretch on
        the side from which it came, the first and the last.

        Parameters
        ----------
        value : float
            In the units of y.
        level : float
            The chance that an interval covers its crossing, between 0 and 1.

        Returns
        -------
        CrossingTable
            It has `x`, `lower` and `upper`, and may have no rows.

        Examples
        --------
        >>> import fastsmooth as fs
        >>> fs.linear_regression(range(6), [1, 3, 4, 8, 9, 11]).find_crossings(6)
          x   lower   upper
        2.5  2.1059  2.8941
        """
        self._check_univariate("find_crossings")
        check_confidence_level(level)
        threshold = to_floats(value, "value")
        if threshold.ndim or not np.isfinite(threshold):
            raise ValueError(f"value must be one finite number, not {value!r}")
        value = float(threshold)
        nodes = self._unroll_nodes(np.abs(self._predict_unrolled(self._monotone_nodes) - value))
        roots = find_roots(self._predict_unrolled, nodes, value)
        pipeline = self._make_pipeline(Query(INTERVAL, level=level))
        positions = invert_band(
            lambda x: pipeline.run_encoded(self._to_points(x)), nodes, roots, value
        )
        return CrossingTable(*self._decode_positions(positions)[1])

    def compute_integral(
        self, lower: ArrayLike, upper: ArrayLike, level: float = 0.95, *, per: Any = None
    ) -> Effect:
        """The area under the curve from `lower` to `upper`, with its standard error and interval.

        Parameters
        ----------
        lower, upper : array_like
            Values of x: one of each, or many. Beyond the rows, the curve follows `extrapolation`.
            With a period, they may be any number of cycles apart.
        level : float
            The chance that an interval covers its target, between 0 and 1.
        per : timedelta, optional
            With times for x, the time that y is a rate per. By default it is a second.

        Returns
        -------
        Effect
            Its `at` is the pair (lower, upper).

        Examples
        --------
        >>> import fastsmooth as fs
        >>> area = fs.linear_regression([0, 1, 2, 3], [1, 3, 4, 8]).compute_integral(0, 3)
        >>> print(f"{area.estimate:.1f} ± {area.standard_error:.1f}")
        12.0 ± 1.4
        """
        self._check_univariate("compute_integral")
        check_confidence_level(level)
        axis = self._curve_axis
        unit = axis.unit / axis.compute_rate_factor(per, 1)
        limits, shape = self._encode_limits(lower, upper)
        is_defined = np.isfinite(self._predict_unrolled(limits)).reshape(2, -1).all(axis=0)
        columns = np.full((4, len(is_defined)), np.nan)
        if is_defined.any():
            columns[:, is_defined] = unit * self._integrate_curve(limits[:, is_defined], level)
        return Effect((lower, upper), *(columns if shape else columns[:, 0]))

    def _encode_limits(self, lower: Any, upper: Any) -> tuple[Floats, tuple[int, ...]]:
        """Return (2, m) limits in internal units, without wrapping, and the result's shape."""
        predictors = self._sample.predictors._replace(
            axes=(self._curve_axis._replace(period=None),)
        )
        starts, start_shape = predictors.encode(lower, "lower")
        stops, stop_shape = predictors.encode(upper, "upper")
        if len(starts) != len(stops) and 1 not in (len(starts), len(stops)):
            raise ValueError(
                f"lower has {len(starts)} values but upper has {len(stops)}; "
                "pass as many of each, or a single value for one of them"
            )
        return np.hstack(np.broadcast_arrays(starts, stops)).T, start_shape or stop_shape

    def _integrate_curve(self, limits: Floats, level: float) -> Floats:
        """Return the (4, m) columns of the integrals over internal x between finite `limits`."""
        axis, x = self._curve_axis, self._sorted_x
        span, cycles = self._domain, np.zeros(limits.shape[1])
        if self._period:
            cycle_indices, limits = np.divmod(limits, self._period)
            cycles = cycle_indices[1] - cycle_indices[0]
        elif np.ptp(limits):
            span = np.array([limits.min(), limits.max()])
        else:
            return np.zeros((4, limits.shape[1]))
        # The approximation covers the rows too, so that it is the same for any limits among them.
        ends = np.array([min(span[0], self._domain[0]), max(span[1], self._domain[1])])
        is_within = (ends == self._domain).all()
        curve = self._domain_curve if is_within else self._approximate_closely(ends)
        areas = curve.antiderivative()(axis.to_numbers(np.column_stack([limits, span])))
        areas = areas[1] - areas[0]
        estimates = areas[:-1] + cycles * areas[-1]
        count = max(_MIN_NODE_COUNT, int(_NODES_PER_DF * self._count_df(span)))
        ranked = self._to_points(x[:: len(x) // count + 1])[:, 0]
        nodes = np.union1d(np.linspace(span[0], span[1], count), ranked.clip(*span))
        marginals = integrate_errors(
            self._compute_unrolled_joint, nodes, limits, cycles, estimates / axis.unit
        )
        return marginals.tabulate_estimates(compute_t_quantile(level, marginals.tube.dof))


def _decode_with_zone(axis: Axis, x: Floats) -> Any:
    """Return `Axis.decode`, but with zoned times as aware datetimes, which `predict` accepts."""
    decoded = axis.decode(x)
    if axis.calendar != ZONED:
        return decoded
    zone = axis.wall_clock_zone or next(iter(axis.zones), dt.UTC)
    rules = load_zone(zone) if isinstance(zone, str) else zone
    clock = rules if axis.wall_clock_zone else dt.UTC
    times = decoded.astype("M8[us]").tolist()
    return np.array([time.replace(tzinfo=clock).astimezone(rules) for time in times], object)
