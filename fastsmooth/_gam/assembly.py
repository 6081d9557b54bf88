"""Assemble an `AdditiveFit` from a selected model.

Fitted values need neither the covariance nor the scores. So a fit to rows in memory gets functions
for both, which it calls on first use. A fit on Dask keeps no rows, and computes both at once.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from .families import make_working_family
from .fit import AdditiveFit, RowScores
from .fitting.duplicates import MergedRows
from .fitting.links import link_groups
from .fitting.selection import Selection
from .fitting.series import Layout
from .fitting.sums import add_offset
from .inputs.data import ModelData
from .inputs.reading import make_range_sample
from .results.final_step import FinalStep
from .results.kept_rows import FittedRows, KeptRows
from .results.model import TermModel
from .results.noise import NoiseSample
from .results.scores import Scores, compute_scores
from .results.uncertainty import DeferredUncertainty, FitSummary, Uncertainty
from .rows.histograms import ColumnValues
from .rows.table import DeferredReduction, RowTable

type Merged = MergedRows | RowTable | None  # the rows without their duplicates, if they have any


class FitOptions(NamedTuple):
    """The arguments of `additive_model` that a fit records."""

    family: str
    quantile: float | None
    variance: str
    extrapolation: str


def assemble_fit(
    data: ModelData,
    merged: Merged,
    selection: Selection,
    values: ColumnValues,
    options: FitOptions,
    noise_sample: DeferredReduction[NoiseSample] | None,
    *,
    keep_rows: bool,
) -> AdditiveFit:
    """Return the fit. Only rows in memory can be kept. The others need a `noise_sample`."""
    (family, quantile, variance, extrapolation), estimate = options, selection.estimate
    sample, rows, mean = data.sample, data.rows.partition, None
    if rows is not None and (selection.eta is None or merged is not None):
        selection = selection._replace(eta=add_offset(estimate.predictor(rows.x), rows))
    build_model = partial(TermModel.from_estimate, estimate, selection.column_sums)
    score_rows = partial(_score_rows, data, merged, noise_sample, selection, quantile, variance)
    model: TermModel | partial[TermModel] = build_model
    scores: RowScores | partial[RowScores] = score_rows
    if rows is None:  # The partitions may not be there later, so nothing can wait.
        model = build_model()
        scores = score_rows(model)
    else:
        assert selection.eta is not None
        estimate.table.partition.drop_cache()
        if keep_rows:
            mean = estimate.family.link.compute_mean(selection.eta)
        else:
            sample, scores = make_range_sample(sample), partial(_detach_rows, score_rows)
    return AdditiveFit(
        "additive_model", sample, None, family, quantile, float(selection.dependence.correlation),
        model, data.used_columns, scores, variance, mean, extrapolation, values.get_support,
    )  # fmt: skip


def _detach_rows(score_rows: partial[RowScores], model: TermModel) -> RowScores:
    """Compute all that the rows of a gathered table are needed for, so that they can be freed."""
    scores, uncertainty = score_rows(model)
    return (
        Scores._make(getattr(scores, name) for name in Scores._fields),
        Uncertainty(uncertainty.model, uncertainty.noise, uncertainty.aliases),
    )


def _annotate_partitions(table: RowTable, selection: Selection, layout: Layout) -> RowTable:
    """Give the rows the fields that the fit gave them, and keep each group in one partition."""
    if selection.noise_scale is not None:
        table = table.map(selection.noise_scale.annotate_rows)
    if selection.dependence:
        return selection.dependence.annotate_table(table)
    return link_groups(layout).shuffle_table(table)


def _score_rows(
    data: ModelData,
    merged: Merged,
    noise_sample: DeferredReduction[NoiseSample] | None,
    selection: Selection,
    quantile: float | None,
    variance: str,
    model: TermModel,
) -> RowScores:
    """Score a table that is not in memory, or else keep all that scoring its rows will need."""
    estimate, rows = selection.estimate, data.rows.partition
    workings = FinalStep.from_estimate(estimate)
    summary = FitSummary.from_selection(
        selection, model, data.sample, variance, data.layout.group_count
    )
    if rows is None:
        table = _annotate_partitions(data.rows, selection, data.layout)
        if isinstance(merged, RowTable):
            merged_table = _annotate_partitions(merged, selection, data.layout)
        else:
            merged_table = None
        assert noise_sample is not None
        return compute_scores(table, merged_table, noise_sample, model, workings, summary, quantile)
    assert not isinstance(merged, RowTable)
    last_rows = estimate.table.partition.rows
    eta, noise_scale, fitted_rows = selection.eta, last_rows.noise_scale, None
    if merged is not None or estimate.is_whitened:
        positions = np.arange(len(last_rows.y))
        indices = np.empty_like(positions)
        indices[selection.dependence.order] = positions
        indices = indices if merged is None else indices[merged.indices]
        family = make_working_family(model.family) if estimate.is_whitened else model.family
        fitted_rows = FittedRows(last_rows, family, indices)
        noise_scale = None if noise_scale is None else noise_scale[indices]
    assert eta is not None
    unique_rows, merged_indices = merged or (rows, None)
    uncertainty = DeferredUncertainty(
        model, summary, unique_rows, rows.w, merged_indices, unique_rows.group, last_rows,
        selection.dependence.order,
    )  # fmt: skip
    kept_rows = KeptRows(
        model, workings, data.sample, data.offsets, noise_scale, eta, quantile, fitted_rows,
        uncertainty,
    )  # fmt: skip
    return kept_rows, uncertainty
