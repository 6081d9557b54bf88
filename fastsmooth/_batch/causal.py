"""Smooth raw curves without look-ahead, by the filter bank of `OnlineSmoother`."""

import numpy as np

from .._data.curves import Curves
from .._series.filter_bank import Banks, run_banks
from .._series.online import compute_critical_value
from .batches import Results
from .gaps import measure_gaps
from .packing import RawCurves


def smooth_causally(raw: RawCurves, deriv: int, level: float | None) -> Results:
    """Evaluate each curve from its rows at or before each point. The smoothing and df are 0."""
    curve_count, points = len(raw.bounds) - 1, None if raw.is_at_rows else raw.points
    banks, curves = Banks.create(curve_count), Curves(*raw[:4])
    outputs = run_banks(banks, curves, points, deriv, with_errors=level is not None)
    values = outputs[0]
    if level is not None:
        row_counts, inverse = np.unique_inverse(measure_gaps(raw, causal=True).counts_before)
        half_widths = compute_critical_value(row_counts, level)[inverse] * outputs[1]
        values = np.concatenate([values, values - half_widths, values + half_widths])
    return Results(values, np.zeros(curve_count), np.zeros(curve_count))
