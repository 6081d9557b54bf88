"""`Effect`, the table of estimates with their errors and limits."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from .._data.columns import get_frame_columns
from .._data.libraries import is_dask
from .._data.options import check_choice
from .._plot.axes import Axes, set_title
from .._plot.panels import draw_panels
from .._runtime.jit import Floats
from .effect_plot import arrange_effect, read_columns
from .plotting import SCALES, Figure, Layout
from .table import Table


class _EffectColumns(NamedTuple):
    at: Any  # the points; for a term of two columns, by default a pair of arrays
    estimate: Any
    standard_error: Any
    lower: Any
    upper: Any


class Effect(Table, _EffectColumns):
    """Estimates with their standard errors and limits: a term's effect, contrasts or integrals.

    When it is printed or converted, `at` gives one column for each of its own. An effect at Dask
    points stays lazy when it is printed, and `to_frame` computes it.
    """

    # A term's effect knows its fit's axes. It maps the values and the scale to a figure.
    _plotter: Callable[[Floats, str | None], Figure] | None = None

    def _with_plotter(self, plotter: Callable[[Floats, str | None], Figure]) -> Self:
        self._plotter = plotter
        return self

    def __getstate__(self) -> None:
        """Pickle only the columns, since the plotter refers to the whole fit."""

    def plot(self, ax: Axes | None = None, *, scale: str | None = None, **style: Any) -> Axes:
        """Draw the estimates and their limits along the columns of `at` that vary.

        Many points give a curve, with one for each level of a column of labels; a few give error
        bars; and a grid of two columns gives a map.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw; by default, on a new figure.
        scale : {"link", "response", "ratio"}, optional
            For a term's effect, as in `Fit.plot`; the limits remain those of the effect. Contrasts
            and integrals are on the scale of y already.
        **style
            As for `Fit.plot`.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import fastsmooth as fs
        >>> fit = fs.linear_regression([0, 1, 2, 3], [1, 3, 4, 8])
        >>> fit.compute_contrast([1, 2, 3], 0).plot().lines[0].get_ydata()
        array([2.2, 4.4, 6.6])
        """
        if scale is not None:
            check_choice(scale, SCALES, "scale")
        values = np.array(
            [np.ravel(np.asarray(v)) for v in (self.estimate, self.lower, self.upper)]
        )
        if self._plotter is not None:
            figure = self._plotter(values, scale)
        elif scale in (None, "response"):
            points = read_columns(_split_points(self.at, values.shape[1]), values.shape[1])
            figure = Figure(arrange_effect(points, values, Layout([], "estimate", reference=0.0)))
        else:
            raise ValueError(f"scale={scale!r} is for the result of effect(term); omit it here")
        ax = draw_panels(ax, figure.panels, style)
        if figure.caption:
            set_title(ax, figure.caption, fontsize="medium")
        return ax

    def __repr__(self) -> str:
        return _EffectColumns.__repr__(self) if is_dask(self.estimate) else super().__repr__()

    def _repr_html_(self) -> str | None:
        return None if is_dask(self.estimate) else super()._repr_html_()

    def _list_columns(self) -> dict[str, Any]:
        values = {name: np.ravel(np.asarray(getattr(self, name))) for name in self._fields[1:]}
        row_count = len(values["estimate"])
        points = {
            f"at_{name}" if name in values else name: _repeat_to_length(column, row_count)
            for name, column in _split_points(self.at, row_count).items()
        }
        return points | values


def _split_points(at: Any, row_count: int) -> dict[str, Any]:
    """Return the columns of `at`, which may be in any container that holds points."""
    if at is None:
        return {}
    frame = at if isinstance(at, Mapping) else get_frame_columns(at, "at")
    if frame is not None:
        return {str(name): column for name, column in frame.items()}
    # A tuple holds columns, unless it has a scalar or a row of points for each estimate.
    if isinstance(at, tuple) and (
        len(at) != row_count or any(hasattr(column, "dtype") and np.ndim(column) for column in at)
    ):
        columns = list(at)
    else:
        array = np.asarray(at, object) if isinstance(at, list | tuple) else np.asarray(at)
        columns = list(array.reshape(row_count, -1).T) if row_count and array.size else [array]
    if len(columns) == 1:
        return {"at": columns[0]}
    return {f"at_{index}": column for index, column in enumerate(columns)}


def _repeat_to_length(column: Any, row_count: int) -> np.ndarray:
    array = np.ravel(np.asarray(column))
    return array.repeat(row_count) if len(array) == 1 else array
