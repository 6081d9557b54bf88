"""Turn a function of one or two predictors into the panels that `_plot` draws.

Every plot of a fit, a term or an `Effect` is a `Layout`. It chooses the points, and arranges the
values there as curves, as bars for levels, or as maps.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from scipy.spatial import KDTree

from .._data.sample import Sample
from .._data.times import ZONED
from .._data.units import Axis
from .._plot.axes import MAX_LEVEL_TICKS, AxisStyle, format_level
from .._plot.curves import CurvePanel, Rows, Trace
from .._plot.maps import MapPanel
from .._plot.panels import Panel
from .._runtime.jit import Floats, Ints

SCALES = ("link", "response", "ratio")
_CURVE_GRID_SIZE = 500
_MAX_CURVE_POINTS = 10_000  # The curves of many levels share this many even steps.
_MAX_CURVES = 200  # Of more levels, only this many are drawn.
_MAX_MAPS = 16
_MAP_GRID_SIZE = 80  # This is the number of points along each side.
# A map is blank beyond this fraction of its sides from every row. That is extended for few rows, to
# this many mean spacings; and for a column of few values, to this fraction of its median gap.
_MAP_RADIUS, _MAP_SPACINGS, _MAP_GAP_FRACTION = 0.08, 1.2, 0.75
_COLOUR_RADIUS = 0.2  # The colours follow the values this near a row, as a fringe may be wild.
_MAX_BIN_COUNT = 30

# It maps points to a (1, m) array of estimates, or a (3, m) array of estimates and their limits.
# The points are in internal units, so that they are not rounded by a conversion and its inverse.
type Function = Callable[[Floats], Floats]


class Figure(NamedTuple):
    """The panels of a plot, and a line for its title that says how to read them."""

    panels: list[Panel]
    caption: str = ""
    share_y: bool = False


class Predictor(NamedTuple):
    """One column, as an axis of a panel."""

    axis: Axis
    name: str
    x: Floats  # These are its values at the rows, in internal units.
    period: float | None = None  # If this is set, the panel shows one cycle, in internal units.

    @property
    def style(self) -> AxisStyle:
        axis, zone = self.axis, None
        if axis.calendar == ZONED and axis.wall_clock_zone is None:
            zone = axis.zones[0] if len(axis.zones) == 1 else "UTC"
        return AxisStyle(self.name, axis.levels, self.period and self.period * axis.unit, zone)

    def find_limits(self, x: Floats) -> tuple[float, float]:
        """Return the range of `x`, which holds some of the rows; or else the ends of the cycle."""
        if not self.period:
            return x.min(), x.max()
        start = self.axis.period_start / self.axis.unit if self.axis.period else self.x.min()
        return start, start + self.period

    def make_grid(self, x: Floats, size: int) -> Floats:
        """Return the points of a trace over `x`, which holds some of the rows."""
        if self.axis.levels:
            return np.unique(x)
        # Even steps resolve the gaps in x, and a subsample of the rows resolves its clusters.
        return np.union1d(np.linspace(*self.find_limits(x), size), x[:: -(-len(x) // size)])

    def compute_typical_value(self) -> float:
        """Return the median, or the most frequent level."""
        if not self.axis.levels:
            return float(np.median(self.x))
        codes, counts = np.unique(self.x, return_counts=True)
        return codes[counts.argmax()]


def list_predictors(sample: Sample) -> list[Predictor]:
    """Return the columns of `sample`. A periodic one is wrapped into the cycle that plots show."""
    columns = zip(sample.predictors.axes, sample.column_names, sample.x.T, strict=True)
    return [
        Predictor(axis, name, axis.wrap_for_display(x), axis.period and axis.period / axis.unit)
        for axis, name, x in columns
    ]


def get_y_label(sample: Sample) -> str:
    return str(sample.y_name or "y")


class RowValues(NamedTuple):
    """What a panel shows of each row."""

    values: Floats
    # If this is set, the values are residuals, and it adds them to the curve at their rows.
    combine: Callable[[Floats, Floats], Floats] | None = None
    # If these are set, the rows are replaced by their weighted means in bins along x.
    bin_weights: Floats | None = None

    def select_rows(self, mask: np.ndarray) -> RowValues:
        weights = None if self.bin_weights is None else self.bin_weights[mask]
        return RowValues(self.values[mask], self.combine, weights)


class Layout(NamedTuple):
    """The axes of one function's panels. Its points have a column for each argument, then `by`."""

    arguments: Sequence[Predictor]  # One gives curves, and two give maps.
    y_label: str
    by: Predictor | None = None  # Each of its levels has a curve or a map.
    label: str = ""  # This is the label of a curve without `by`.
    reference: float | None = None  # This value means no effect.
    is_log: bool = False
    has_rows: bool = True  # If this is false, the predictors hold only their ranges and levels.
    is_isotropic: bool = False

    def make_panels(self, function: Function, rows: RowValues | None) -> list[Panel]:
        """Evaluate `function` over the range of the rows, and arrange it over `rows`."""
        points = self._make_points()
        return self.arrange_values(points, function(points), rows)

    def arrange_values(self, points: Floats, values: Floats, rows: RowValues | None) -> list[Panel]:
        """Return the panels of `values`. For maps, each level's points must fill a grid."""
        if len(self.arguments) == 2:
            return self._arrange_maps(points, values[0], show_rows=rows is not None)
        return [self._arrange_curves(points, values, rows)]

    def _split_levels(self, codes: Floats) -> dict[int, Any]:
        """Return the indices at which each level of `by` occurs in `codes`."""
        if self.by is None:
            return {0: slice(None)}
        order = codes.argsort(kind="stable")
        levels, starts = np.unique(codes[order], return_index=True)
        return dict(zip(levels.astype(int).tolist(), np.split(order, starts[1:]), strict=True))

    def _split_rows(self) -> dict[int, Any]:
        return self._split_levels((self.by or self.arguments[0]).x)

    def _make_points(self) -> Floats:
        first, *others = self.arguments
        levels = list(self._split_rows().items())
        levels = levels[:: -(-len(levels) // (_MAX_MAPS if others else _MAX_CURVES))]
        size = min(_CURVE_GRID_SIZE, _MAX_CURVE_POINTS // len(levels))
        blocks = []
        for code, indices in levels:
            if others:
                sides = (np.linspace(*p.find_limits(p.x), _MAP_GRID_SIZE) for p in self.arguments)
                columns = [side.ravel() for side in np.meshgrid(*sides)]
            else:
                x = first.x[indices]
                is_range = not (self.has_rows or first.axis.levels)
                columns = [first.make_grid(np.array(first.find_limits(x)) if is_range else x, size)]
            if self.by is not None:
                columns.append(np.full(len(columns[0]), code))
            blocks.append(np.column_stack(columns))
        return np.vstack(blocks)

    def _arrange_curves(self, points: Floats, values: Floats, rows: RowValues | None) -> CurvePanel:
        (predictor,), by, traces = self.arguments, self.by, {}
        for code, indices in self._split_levels(points[:, -1]).items():
            x = points[indices, 0]
            order = x.argsort(kind="stable")
            estimate, *limits = values[:, indices][:, order]
            label = self.label if by is None else format_level(by.axis.levels[code])
            traces[code] = Trace(x[order], estimate, np.array(limits) if limits else None, label)
        markers = None if rows is None else self._arrange_rows(traces, rows)
        style, convert = predictor.style, predictor.axis.decode
        is_ranked = by is None and len(traces[0].x) > MAX_LEVEL_TICKS and bool(style.levels)
        if is_ranked:  # So many labels could not be read, and their order would mean nothing.
            trace = traces[0]
            order, ranks = trace.y.argsort(), np.zeros(len(style.levels))
            ranks[trace.x[order].astype(int)] = np.arange(1, len(order) + 1)
            style = AxisStyle(f"levels of {predictor.name}, in order")
            band = None if trace.band is None else trace.band[:, order]
            traces[0] = Trace(trace.x[order], trace.y[order], band, trace.label)

            def convert(x: Floats) -> NDArray[Any]:
                return ranks[x.astype(int)]

        if by is not None and len(traces) < len(by.axis.levels) > _MAX_CURVES:
            style = style._replace(label=f"{style.label}, for {len(traces)} levels of {by.name}")
        return CurvePanel(
            style,
            self.y_label,
            [trace._replace(x=convert(trace.x)) for trace in traces.values()],
            markers and markers._replace(x=convert(markers.x)),
            None if by is None else by.name,
            self.reference,
            self.is_log,
        )

    def _arrange_rows(self, traces: dict[int, Trace], rows: RowValues) -> Rows:
        """Return the rows of the levels that have `traces`. Both have x in internal units."""
        all_x, row_indices = self.arguments[0].x, self._split_rows()
        parts = []
        for index, (code, trace) in enumerate(traces.items()):
            indices = row_indices[code]
            x, y = all_x[indices], rows.values[indices]
            if rows.bin_weights is not None:
                bins = x.astype(int) if self.arguments[0].axis.levels else assign_rank_bins(x)
                x, y = average_in_bins(bins, np.array([x, y]), rows.bin_weights[indices])
                x = x.round() if self.arguments[0].axis.levels else x
            if rows.combine is not None:
                y = rows.combine(np.interp(x, trace.x, trace.y), y)
            parts.append((x, y, np.full(len(x), index)))
        x, y, trace_indices = map(np.concatenate, zip(*parts, strict=True))
        if self.by is not None and rows.bin_weights is None:
            # In their own order, the rows of the last level do not cover all the others.
            order = np.concatenate([row_indices[code] for code in traces]).argsort()
            x, y, trace_indices = x[order], y[order], trace_indices[order]
        if not (is_finite := np.isfinite(y)).all():
            x, y, trace_indices = x[is_finite], y[is_finite], trace_indices[is_finite]
        return Rows(x, y, None if self.by is None else trace_indices, rows.combine is not None)

    def _arrange_maps(self, points: Floats, values: Floats, *, show_rows: bool) -> list[Panel]:
        first, second = self.arguments
        row_indices, panels, near_values = self._split_rows(), [], []
        for code, indices in self._split_levels(points[:, -1]).items():
            u, columns = np.unique(points[indices, 0], return_inverse=True)
            v, rows = np.unique(points[indices, 1], return_inverse=True)
            image = np.full((len(v), len(u)), np.nan)
            image[rows, columns] = values[indices]
            x = np.column_stack([p.x[row_indices[code]] for p in self.arguments])
            distances = self._measure_distances(x, u, v) if self.has_rows else np.zeros(image.shape)
            distances -= distances.min()  # The nearest point always shows.
            image[distances > 1] = np.nan
            near_values.append(image[(distances < _COLOUR_RADIUS) & np.isfinite(image)])
            by = self.by
            panel = MapPanel(
                (first.style, second.style),
                (first.axis.decode(u), second.axis.decode(v)),
                image,
                (0.0, 0.0),
                self.y_label,
                (first.axis.decode(x[:, 0]), second.axis.decode(x[:, 1])) if show_rows else None,
                "" if by is None else f"{by.name} = {format_level(by.axis.levels[code])}",
                self.reference,
                self.is_log,
                self.is_isotropic,
            )
            panels.append(panel)
        limits = 1.0, 1.0
        if (near := np.concatenate(near_values)).size:
            images, margin = (
                np.concatenate([panel.values.ravel() for panel in panels]),
                np.ptp(near) / 4,
            )
            limits = (
                max(near.min() - margin, np.nanmin(images)),
                min(near.max() + margin, np.nanmax(images)),
            )
        return [panel._replace(limits=limits) for panel in panels]

    def _measure_distances(self, x: Floats, u: Floats, v: Floats) -> Floats:
        """Return the distance from the grid `u` by `v` to the nearest row of `x`, in radii."""
        fraction = max(_MAP_RADIUS, _MAP_SPACINGS / np.sqrt(len(x)))
        radii = np.ones(2)
        for j, predictor in enumerate(self.arguments):
            if len(gaps := np.diff(np.unique(predictor.x))):
                radii[j] = max(fraction * gaps.sum(), _MAP_GAP_FRACTION * np.median(gaps))
        # Rounding to a tenth of the radius leaves few distinct rows, however many there are.
        cells = np.unique(np.round(10 * x / radii) @ [1, 1j]) / 10
        grid = np.stack(np.meshgrid(u, v), axis=-1) / radii
        return KDTree(np.column_stack([cells.real, cells.imag])).query(grid)[0]


def assign_rank_bins(x: Floats, bin_count: int | None = None) -> Ints:
    """Return the index of each value's bin between quantiles. Tied values share a bin."""
    bin_count = bin_count or min(round(np.sqrt(len(x)) / 2), _MAX_BIN_COUNT)
    return np.quantile(x, np.arange(1, bin_count) / bin_count).searchsorted(x)


def average_in_bins(bins: Ints, values: Floats, weights: Floats) -> Floats:
    """Return the weighted mean of each row of `values`, in each bin that has any weight."""
    totals = np.bincount(bins, weights)
    is_filled = totals > 0
    sums = np.array([np.bincount(bins, weights * row) for row in values])
    return sums[:, is_filled] / totals[is_filled]
