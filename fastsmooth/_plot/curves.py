"""Draw curves and their bands over rows. x holds numbers, datetimes, timedeltas or level codes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from matplotlib import cbook, patheffects
lazy from matplotlib.colors import LinearSegmentedColormap, LogNorm, to_rgba_array
lazy from matplotlib.lines import Line2D

from .._data.text import escape_controls
from .._runtime.jit import Floats, Ints
from .axes import Axes, AxisFormat, AxisStyle, set_log_ticks
from .legends import add_legend

_MAX_MARKERS = 20_000  # More rows are drawn as a two-dimensional histogram.
_MIN_OUTLINED_ROWS = 500  # Over this many rows, a curve has a white outline.
_X_BIN_COUNT, _Y_BIN_COUNT = 240, 160
_MAX_COLOURS = 10  # More levels than Matplotlib has colours are drawn alike, without bands.
_BAR_WIDTH = 0.6  # Levels are 1 apart.
_JITTER_STEP = 0.6180339887  # Multiples of the golden ratio, modulo 1, fill an interval evenly.
# The y axis spans the curves and these quantiles of partial residuals, with this fraction to spare
# at each end. That shows normal noise to 3σ.
_VISIBLE_QUANTILES, _VISIBLE_PADDING = (0.05, 0.95), 0.42


class Rows(NamedTuple):
    """The data beneath the curves."""

    x: NDArray[Any]
    y: Floats
    trace_indices: Ints | None = None  # Each row takes the colour of the trace at this index.
    are_partial: bool = False  # The most extreme of partial residuals may lie beyond the axes.


class Trace(NamedTuple):
    """A curve, and its (2, m) band if it has one."""

    x: NDArray[Any]
    y: Floats
    band: Floats | None
    label: str


class CurvePanel(NamedTuple):
    """Traces along one axis. If it has levels, each point of a trace is a bar."""

    x_style: AxisStyle
    y_label: str
    traces: Sequence[Trace]
    rows: Rows | None = None
    legend_title: str | None = None  # If the traces are the levels of a column, this is its name.
    reference: float | None = None  # A thin line marks this value, which means no effect.
    is_log: bool = False
    has_separate_points: bool = False  # The points then have error bars, and are not joined.

    def draw(self, ax: Axes, style: dict[str, Any]) -> list[Any]:
        """Draw the panel, and return the line of each trace."""
        rows, traces = self.rows, self.traces
        x = np.concatenate([trace.x for trace in traces]) if rows is None else rows.x
        x_format = AxisFormat(ax.xaxis, x, self.x_style)
        is_crowded = self.legend_title is not None and len(traces) > _MAX_COLOURS
        if self.is_log:
            ax.set_yscale("log")
        style = self._choose_style(is_crowded=is_crowded) | cbook.normalize_kwargs(style, Line2D)
        limits = self._find_visible_limits() if rows is not None and rows.are_partial else None
        if limits is not None and any(
            a.has_data() for a in ax.get_shared_y_axes().get_siblings(ax)
        ):
            limits = _pad_range(np.append(limits, ax.get_ylim()), 0.0)  # Earlier curves stay whole.
        markers = None
        if rows is not None:
            x = self._jitter_rows(rows) if self.x_style.levels else x_format.convert(rows.x)
            markers = _draw_rows(ax, x, rows.y, limits)
        if self.x_style.levels:
            traces = [self._make_bars(trace, index) for index, trace in enumerate(traces)]
        traces = [trace._replace(x=x_format.convert(trace.x)) for trace in traces]
        lines = [ax.plot(t.x, t.y, **dict[str, Any](label=t.label) | style)[0] for t in traces]
        colours = [line.get_color() for line in lines]
        if not is_crowded:
            self._draw_bands(ax, traces, colours)
            if markers and rows is not None and rows.trace_indices is not None:
                markers.set_facecolor(to_rgba_array(colours)[rows.trace_indices])
        if limits is not None and ax.get_autoscaley_on():
            ax.set_ylim(*limits, auto=None)
        self._annotate_axes(ax, x_format)
        if self.legend_title is not None and not is_crowded:
            add_legend(ax, lines, self.legend_title)
        return lines

    def _choose_style(self, *, is_crowded: bool) -> dict[str, Any]:
        if is_crowded:
            return {"color": "C0", "linewidth": 0.8, "alpha": 0.5}
        if self.has_separate_points:
            return {"linestyle": "", "marker": "o", "markersize": 5 if self._is_small else 2}
        if self.rows is not None and len(self.rows.y) > _MIN_OUTLINED_ROWS:
            outline = patheffects.withStroke(linewidth=3, foreground="white", alpha=0.8)
            return {"path_effects": [outline]}
        return {}

    @property
    def _is_small(self) -> bool:
        return len(self.traces[0].y) < _MIN_OUTLINED_ROWS / 10

    def _locate_in_bars(self, codes: Floats, trace_indices: Any, fractions: Any) -> Floats:
        """Return positions across the bars. The levels of `legend_title` stand side by side."""
        if self.legend_title is not None:
            fractions = (trace_indices + 0.1 + 0.8 * fractions) / len(self.traces)
        return codes + (fractions - 0.5) * _BAR_WIDTH

    def _jitter_rows(self, rows: Rows) -> Floats:
        fractions = np.arange(len(rows.y), dtype=float) * _JITTER_STEP % 1
        return self._locate_in_bars(rows.x, rows.trace_indices, fractions)

    def _make_bars(self, trace: Trace, index: int) -> Trace:
        """Give each level three points: the ends of its bar, and a break."""
        fractions = np.tile([0, 1, np.nan], len(trace.x))
        x = self._locate_in_bars(trace.x.repeat(3), index, fractions)
        band = None if trace.band is None else trace.band.repeat(3, axis=1)
        return Trace(x, trace.y.repeat(3), band, trace.label)

    def _find_visible_limits(self) -> Floats | None:
        """Return the y limits that keep extreme rows from flattening the curves, if any do."""
        assert self.rows is not None
        forward, inverse = (np.log, np.exp) if self.is_log else (np.asarray, np.asarray)
        y = forward(self.rows.y)
        curves = forward(np.concatenate([trace.y for trace in self.traces]))
        curves = curves[np.isfinite(curves)]
        visible, everything = (
            np.append(curves, np.quantile(y, _VISIBLE_QUANTILES)),
            np.append(curves, y),
        )
        limits = _pad_range(visible, _VISIBLE_PADDING)
        if not limits[0] < limits[1] or np.ptp(everything) < 1.1 * np.ptp(limits):
            return None
        return inverse(limits.clip(*_pad_range(everything, 0.03)))

    def _draw_bands(self, ax: Axes, traces: Sequence[Trace], colours: Sequence[Any]) -> None:
        """Draw the bands. Over rows, they extend each y limit by at most half of the range.

        A band can be very wide where there are no rows, and would otherwise flatten the curve.
        """
        scale = ax.yaxis.get_transform()
        is_fixed = not ax.get_autoscaley_on()
        view = scale.transform(np.array(ax.get_ylim()))
        bands = [
            (t.x, t.band, c) for t, c in zip(traces, colours, strict=True) if t.band is not None
        ]
        for x, band, colour in bands:
            if self.has_separate_points:
                ax.vlines(
                    x, *band, color=colour, alpha=0.6, linewidth=1.5 if self._is_small else 0.5
                )
            else:
                alpha = 0.25 if self.x_style.levels else 0.3 / np.sqrt(len(bands))
                ax.fill_between(x, *band, color=colour, alpha=alpha, linewidth=0)
        if is_fixed or not bands:
            return
        limits = scale.transform(np.hstack([band for _, band, _ in bands]).ravel()).reshape(2, -1)
        limits = limits[:, np.isfinite(limits).all(axis=0)]
        if (
            self.rows is None and limits.size
        ):  # Most of the band then shows, however flat the curve.
            view = np.append(view, [np.quantile(limits[0], 0.2), np.quantile(limits[1], 0.8)])
        bottom, top = scale.inverted().transform(_pad_range(view, 0.5))
        ax.set_ylim(*np.clip(ax.get_ylim(), bottom, top), auto=None)

    def _annotate_axes(self, ax: Axes, x_format: AxisFormat) -> None:
        if self.reference is not None:
            ax.axhline(self.reference, color="0.4", linewidth=0.6, zorder=1.5)
        x_format.apply()
        ax.set_ylabel(escape_controls(self.y_label), parse_math=False)
        bottom, top = sorted(ax.get_ylim())
        if self.is_log:
            set_log_ticks(ax.yaxis, (bottom, top))
        if self.rows is not None and self.rows.are_partial:
            hidden_count = np.count_nonzero((self.rows.y < bottom) | (self.rows.y > top))
            if hidden_count:
                text = f"{hidden_count:,} off the scale"
                ax.text(1, 1.015, text, transform=ax.transAxes, ha="right", size="x-small", c="0.4")


def _pad_range(values: Floats, fraction: float) -> Floats:
    """Return the range of `values`, extended at each end by a `fraction` of its length."""
    return np.array([values.min(), values.max()]) + np.array([-1, 1]) * fraction * np.ptp(values)


def _assign_bins(values: NDArray[Any], bin_count: int) -> tuple[NDArray[np.intp], NDArray[Any]]:
    """Return the index of each value's bin, and the edges of the bins."""
    minimum, maximum = values.min(), values.max()
    extent = maximum - minimum or abs(maximum) or 1.0
    indices = np.minimum(((values - minimum) / extent * bin_count).astype(np.intp), bin_count - 1)
    return indices, minimum + extent * np.linspace(0, 1, bin_count + 1)


def _draw_rows(ax: Axes, x: NDArray[Any], y: Floats, limits: Floats | None) -> Any:
    """Draw grey markers and return them; or draw a histogram of many rows, and return None."""
    if len(x) <= _MAX_MARKERS:
        size, alpha = np.clip([250, 10] / np.sqrt(len(x)), [3, 0.2], [25, 0.7])
        return ax.scatter(x, y, s=size, color="0.45", alpha=alpha, linewidths=0)
    if limits is not None:
        is_visible = (y >= limits[0]) & (y <= limits[1])
        x, y = x[is_visible], y[is_visible]
    scale = ax.yaxis.get_transform()
    x_bins, x_edges = _assign_bins(x, _X_BIN_COUNT)
    y_bins, y_edges = _assign_bins(scale.transform(y), _Y_BIN_COUNT)
    counts = np.bincount(y_bins * _X_BIN_COUNT + x_bins, minlength=_X_BIN_COUNT * _Y_BIN_COUNT)
    image = np.ma.masked_equal(counts.reshape(_Y_BIN_COUNT, _X_BIN_COUNT), 0)
    # The scale is logarithmic and starts at a visible grey, so that a single row shows.
    greys = LinearSegmentedColormap.from_list("rows", ["0.82", "0.5"])
    y_edges = scale.inverted().transform(y_edges)
    mesh = ax.pcolormesh(x_edges, y_edges, image, cmap=greys, norm=LogNorm(), rasterized=True)
    mesh.sticky_edges.x[:] = mesh.sticky_edges.y[:] = []
    return None
