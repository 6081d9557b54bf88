"""What a fit tells the checks about its rows, and what they find."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._runtime.jit import Floats, Ints
from ..plotting import Predictor

# Each check has at most this chance of a false alarm. Seven of them stay within one in ten.
SIGNIFICANCE_LEVEL = 0.01
MAX_TESTED_ROWS = 20_000  # These reveal any pattern that is large enough to be reported.


class Finding(NamedTuple):
    """The result of one check, in full sentences. A warning also names the cure."""

    text: str
    is_warning: bool = False


class Remedy(NamedTuple):
    """What to say if a check finds something."""

    text: str
    is_allowed: bool = False  # If the model allows for it, `text` says how, and nothing warns.

    def make_finding(self, observation: str, term: str = "") -> Finding:
        return Finding(f"{observation} {self.text.replace('{term}', term)}", not self.is_allowed)


class Covariate(NamedTuple):
    """A column along which the residuals are examined."""

    predictor: Predictor
    remedy: Remedy | None = None  # for a pattern along it; None if only the spread is examined
    has_fitted_line: bool = False  # If this is true, only the bends of a pattern count.


class Series(NamedTuple):
    """An order of the rows in which neighbours may share their noise."""

    order: Ints
    predictor: Predictor | None = None  # It gives the times. None stands for the input's order.
    # This is the model's correlation of each row in `order` with the one before.
    correlations: Floats | float = 0.0
    trend: Floats | None = (
        None  # This smooth part of the fit, at each row, may have absorbed noise.
    )


class Remedies(NamedTuple):
    """One for each check. For an interaction or a cycle, {term} stands for the missing term."""

    interaction: Remedy
    correlation: Remedy
    cycle: Remedy
    spread: Remedy
    shape: Remedy
    influence: Remedy


class ResidualRows(NamedTuple):
    """A fit's rows, with the predictors first among the `covariates`."""

    covariates: Sequence[Covariate]
    fitted: Covariate
    residuals: Floats  # These are Pearson's, up to a common factor.
    leverage: Floats
    input_indices: Ints
    remedies: Remedies
    series: Series | None = None
    clusters: Ints | None = None  # Rows of one cluster may share any noise.
    pairs: Sequence[tuple[int, int]] = ()  # These covariates have no interaction in the model.
    # These are standard normal under the model. By default they are the studentised residuals.
    quantile_residuals: Floats | None = None
    has_distribution: bool = True  # A quantile fit assumes none.
    is_used: np.ndarray | None = None  # The checks skip the other rows.
    findings: Sequence[Finding] = ()  # These come from checks that only this kind of fit has.


def select_tested_rows(row_count: int, max_count: int = MAX_TESTED_ROWS) -> Ints:
    """Return the indices of all rows, or of a fixed random sample. A stride could alias a cycle."""
    if row_count <= max_count:
        return np.arange(row_count)
    return np.sort(np.random.default_rng(0).choice(row_count, max_count, replace=False))


def format_p_value(p: float) -> str:
    return "p < 0.0001" if p < 1e-4 else f"p = {p:.2g}"


def join_words(words: Sequence[str], conjunction: str = "and") -> str:
    """Return such text as "a, b and c"."""
    return f" {conjunction} ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
