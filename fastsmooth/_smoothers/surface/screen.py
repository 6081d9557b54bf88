"""The selection sample of a surface: the rules for one predictor, applied to several columns."""

import numpy as np

from ..._data.curves import Curves
from ..._data.statistics import CurveStatistics, compute_statistics
from ..._noise.screening import drop_influential_rows, merge_duplicates


def compute_response_statistics(rows: Curves) -> CurveStatistics:
    """Return the statistics of y and the weights. Those that describe x are meaningless."""
    statistics = compute_statistics(rows._replace(x=np.arange(len(rows.y), dtype=np.float64)))
    statistics["smoothness"] = 0.0  # It depends on the order of the rows.
    return statistics


def merge_surface_duplicates(rows: Curves) -> Curves:
    """Apply `merge_duplicates`, where rows are tied if they agree in every column."""
    first_column = rows.x[:, 0]
    if np.all(first_column[1:] > first_column[:-1]):
        return rows
    order = np.lexsort(rows.x.T[::-1])
    x = rows.x[order]
    is_unique = np.append(True, (x[1:] != x[:-1]).any(axis=1))
    ranked = Curves(is_unique.cumsum() - 1.0, rows.y[order], rows.w[order], rows.bounds)
    merged = merge_duplicates(ranked, compute_statistics(ranked))
    return rows if merged is ranked else merged._replace(x=x[is_unique][merged.x.astype(np.intp)])


def drop_influential_surface_rows(rows: Curves, *, drop_isolated: bool) -> Curves:
    """Apply `drop_influential_rows` along each column, unless that drops over a quarter of them."""
    keep = np.ones(len(rows.y), bool)
    for column in rows.x.T[np.ptp(rows.x, axis=0) > 0]:
        order = column.argsort(kind="stable")
        # The rule ignores y, so y carries each row's index through it.
        curve = Curves(column[order], order.astype(np.float64), rows.w[order], rows.bounds)
        kept = drop_influential_rows(curve, compute_statistics(curve), drop_isolated=drop_isolated)
        keep &= np.bincount(kept.y.astype(np.intp), minlength=len(keep)) > 0
    is_usable = 4 * np.count_nonzero(keep) >= 3 * len(keep) and np.ptp(rows.x[keep], axis=0).any()
    return rows.take(np.flatnonzero(keep)) if is_usable and not keep.all() else rows
