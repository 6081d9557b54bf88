"""The confidence limits of a batch. Each curve needs a `Fit`, which reuses the batch's search."""

from dataclasses import replace

import numpy as np

from .._data.curves import Curves, make_bounds
from .._data.sample import NUMERIC_VECTOR, Sample
from .._runtime.jit import Floats
from .._smoothers.driver import Choice
from .._smoothers.method import Method
from .._smoothers.selection_sample import SelectionSample
from .._smoothers.smooth_fit import SmoothFit


def compute_curve_limits(
    method: Method, curves: Curves, choice: Choice, index: int, z: Floats, deriv: int, level: float
) -> Floats:
    """Return the (2, m) limits of curve `index` at the ascending points `z`, in internal units."""
    one = slice(index, index + 1)
    if method.cell_widths is not None:
        method = replace(method, cell_widths=method.cell_widths[one])
    modelled = None
    # As in `fit_curve`, a one-sided fit selects on rows whose noise is not that of its own.
    if choice.sample is not None and method.outlier_side == "both":
        selected_rows, statistics = choice.sample
        modelled = SelectionSample(_slice_curve(selected_rows, index), statistics[one])
    x, y, w, _ = curve = _slice_curve(curves, index)
    sample = Sample(x[:, None], y, w, NUMERIC_VECTOR, len(y), None, None, None, None)
    smoother = method.make_smoother(curve.design)
    fit = SmoothFit.from_smoother(method, sample, choice.values[one], None, smoother, modelled)
    return np.asarray(fit._compute_interval(z[:, None], deriv, level, prediction=False))


def _slice_curve(curves: Curves, index: int) -> Curves:
    """Return a view of one curve, as a batch of one."""
    rows = slice(curves.bounds.item(index), curves.bounds.item(index + 1))
    return Curves(
        curves.x[rows], curves.y[rows], curves.w[rows], make_bounds(rows.stop - rows.start)
    )
