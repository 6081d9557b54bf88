"""The smoothing parameters λ, in the user's units."""

import numpy as np

from ..._runtime.jit import Floats
from ..basis.margins import Margin
from ..terms import Term
from .identification import PenalisedFit
from .model import TermModel

_LINE_MARGIN_SIZE = 4  # A spline on two knots has this many B-splines, and no penalty.


def _compute_penalty_units(term: Term, margins: list[Margin]) -> Floats:
    """Return the factor from each of a term's penalties in the user's units to the internal one.

    A margin's coordinate is x times its `scale`, so ∫f″²dx changes by scale⁻³, and over an area by
    scale⁻². A multiplier's scale divides f itself.
    """
    if term.is_random:
        return np.ones(1)
    smooth = [m for m in margins if m.column in term.smooth_columns]
    if term.has_rotated_axes:
        return np.array([smooth[0].scale]) ** -2
    lines = [m.scale for m in margins[len(smooth) :] if m.column in term.numeric_columns]
    scales = np.array([m.scale for m in smooth if m.size > _LINE_MARGIN_SIZE])
    return scales**-3 / np.prod(lines) ** 2


def convert_lam(model: TermModel, fit: PenalisedFit, w_unit: float) -> tuple[Floats, ...]:
    """Return the λ of each term, for the user's weights and columns."""
    result = []
    for t, term in enumerate(model.terms):
        lam = fit.lam[fit.design.get_lam_mask(t)]
        with np.errstate(over="ignore"):
            units = _compute_penalty_units(term, model.get_fitted_term(t).margins)
            result.append(lam * w_unit * model.family.deviance_unit * np.resize(units, len(lam)))
    return tuple(result)
