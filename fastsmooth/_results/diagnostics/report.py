"""`Diagnostics`, the report of `run_diagnostics`, and its plot."""

import textwrap
from collections.abc import Sequence
from typing import Any
lazy import html

import numpy as np
lazy from scipy.special import betaincinv, ndtri

from ..._data.text import escape_controls
from ..._plot.axes import Axes, AxisStyle, set_title
from ..._plot.curves import CurvePanel, Rows, Trace
from ..._plot.panels import draw_panels
from ..._runtime.jit import Floats
from ..plotting import Predictor, assign_rank_bins, average_in_bins
from ..table import HTML_CLASSES
from .checks import ResidualChecks
from .records import Finding

_LINE_WIDTH = 88
_MAX_LAG = 30
_BAND_QUANTILE = 1.96
_BAND_POINT_COUNT = 200


class Diagnostics:
    """The result of `Fit.run_diagnostics`. It prints as a report, with the warnings first.

    Attributes
    ----------
    warnings : list of str
        What the checks found, each with its cure. It is empty if they found nothing.
    """

    def __init__(self, subject: str, findings: Sequence[Finding], checks: ResidualChecks | None):
        self.warnings = [escape_controls(text) for text, is_warning in findings if is_warning]
        self._notes = [escape_controls(text) for text, is_warning in findings if not is_warning]
        count = len(self.warnings)
        self._heading = f"Diagnostics of {subject}: {count or 'no'} warning{'s' * (count != 1)}"
        self._checks = checks

    def _list_sections(self) -> list[tuple[str, list[str]]]:
        notes_heading = "Other checks" if self.warnings else "Checks"
        sections = [("Warnings", self.warnings), (notes_heading, self._notes)]
        return [(heading, texts) for heading, texts in sections if texts]

    def __repr__(self) -> str:
        wrapper = textwrap.TextWrapper(_LINE_WIDTH, "- ", "  ", break_on_hyphens=False)
        sections = (
            "\n".join([f"{heading}:", *map(wrapper.fill, texts)])
            for heading, texts in self._list_sections()
        )
        return "\n\n".join([self._heading, *sections])

    def _repr_html_(self) -> str:
        sections = "".join(
            f"<p>{heading}:</p><ul><li>{'</li><li>'.join(map(html.escape, texts))}</li></ul>"
            for heading, texts in self._list_sections()
        )
        heading = f"<p><strong>{html.escape(self._heading)}</strong></p>"
        return f'<div class="{HTML_CLASSES}">{heading}{sections}</div>'

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the residuals, and return the axes whose ``child_axes`` hold the panels.

        They show the residuals against the fitted values and the most suspect predictor, and their
        sizes, each with its means in bins; then their normal quantiles, their autocorrelation, and
        their leverages, beside which the most influential rows have their input positions.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw; by default, on a new figure.
        """
        if (checks := self._checks) is None:
            raise ValueError(f"there are no residuals to plot. {self._notes[0]}")
        rows, label = checks.rows, "studentised residual"
        if rows.quantile_residuals is not None:
            label = "quantile residual"
        scores = checks.scores[checks.tested]
        predictors = [covariate.predictor for covariate in checks.covariates]
        panels = [
            _make_binned_panel(predictors[j], scores, label)._replace(reference=0.0)
            for j in dict.fromkeys([len(predictors) - 1, checks.pattern_index])
        ]
        if rows.has_distribution:
            panels += [
                _make_binned_panel(
                    predictors[checks.spread_index], abs(scores), "absolute residual"
                ),
                _make_quantile_panel(scores, label),
            ]
        if rows.series is not None:
            along = "the input" if rows.series.predictor is None else rows.series.predictor.name
            panels.append(_make_autocorrelation_panel(checks.residuals[rows.series.order], along))
        shown = np.union1d(checks.tested, checks.influential)
        markers = Rows(rows.leverage[shown], checks.scores[shown])
        panels.append(CurvePanel(AxisStyle("leverage"), label, [], markers, reference=0.0))
        ax = draw_panels(ax, panels, {})
        last: Any = ax.child_axes[-1]
        for i in checks.influential:
            last.annotate(
                str(rows.input_indices[i]), (rows.leverage[i], checks.scores[i]), (3, 0),
                textcoords="offset points", ha="left", va="center", color="C3", fontsize="small",
            )  # fmt: skip
        set_title(ax, self._heading, fontsize="medium", pad=12)
        return ax


def _make_binned_panel(predictor: Predictor, values: Floats, label: str) -> CurvePanel:
    """Return `values` against `predictor`, with their means in bins and those means' errors."""
    x, decode = predictor.x, predictor.axis.decode
    bins = x.astype(int) if predictor.axis.levels else assign_rank_bins(x)
    centres, means, squares = average_in_bins(
        bins, np.array([x, values, values**2]), np.ones(len(x))
    )
    counts = np.unique_counts(bins).counts
    errors = np.sqrt((squares - means**2).clip(0) / (counts - 1).clip(1))
    band = means + np.outer([-1, 1], _BAND_QUANTILE * errors)
    trace = Trace(decode(centres), means, band, "mean")
    return CurvePanel(predictor.style, label, [trace], Rows(decode(x), values))


def _make_quantile_panel(scores: Floats, label: str) -> CurvePanel:
    """Return the normal quantile plot, with pointwise limits for each order statistic."""
    n = len(scores)
    quantiles = ndtri((np.arange(n) + 0.625) / (n + 0.25))  # These are Blom's positions.
    steps = np.linspace(quantiles[0], quantiles[-1], _BAND_POINT_COUNT)
    indices = np.unique(quantiles.searchsorted(steps).clip(0, n - 1))
    band = ndtri(betaincinv(indices + 1, n - indices, np.array([[0.025], [0.975]])))
    trace = Trace(quantiles[indices], quantiles[indices], band, "normal")
    return CurvePanel(
        AxisStyle("normal quantile"), label, [trace], Rows(quantiles, np.sort(scores))
    )


def _make_autocorrelation_panel(residuals: Floats, along: str) -> CurvePanel:
    e, n = residuals - residuals.mean(), len(residuals)
    lags = np.arange(1, min(_MAX_LAG, n // 3) + 1)
    correlations = np.array([e[lag:] @ e[:-lag] for lag in lags]) / (e @ e)
    band = np.outer([-1, 1], np.full(len(lags), _BAND_QUANTILE / np.sqrt(n)))
    trace = Trace(lags, correlations, band, "autocorrelation")
    return CurvePanel(AxisStyle(f"lag in rows, along {along}"), trace.label, [trace], reference=0.0)
