"""The standard deviations of the random terms and of the noise, with 95% intervals.

A variance v is estimated as a mean square less the noise c in it. That mean square is about
(v + c)·χ²/d, where d is the effective number of levels, and its known standard error gives c. In a
balanced one-way design with known noise, the limits that follow are exact. Unlike limits on log v,
they stay finite and informative when the estimate is zero.

A correlation's interval holds each ρ for which the covariance is within its standard error, times
the critical value, of ρ·σ₁·σ₂. This is Fieller's method. Without noise it is nearly Fisher's z, and
if either variance may be zero it gives all of [−1, 1].
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from ..._results.table import Table
from ..._runtime.jit import Floats
from ..terms.records import LevelPrior
from .model import TermModel

_TAILS = np.array([0.025, 0.975])
_FREQUENCY_COUNT = 2000  # These resolve the spectrum of AR(1) noise up to a correlation of 0.99.


class _VarianceColumns(NamedTuple):
    name: tuple[str, ...]
    sd: Floats  # or the correlation, if the name says so
    lower: Floats
    upper: Floats


class VarianceTable(Table, _VarianceColumns):
    """One entry for each standard deviation or correlation, with its 95% limits."""

    __slots__ = ()


def make_variance_table(
    model: TermModel, names: Sequence[str], sigma: float | None, correlation: float, row_count: int
) -> VarianceTable:
    """Tabulate the random terms, and the noise's `sigma` unless it is None or known.

    `names` are those of all terms, and `correlation` is that of AR(1) noise.
    """
    rows: dict[str, Floats] = {}
    for t, (term, prior) in enumerate(zip(model.terms, model.priors, strict=True)):
        if prior is None:
            continue
        if prior.errors is None:
            raise ValueError(
                "variance_components needs the errors of the variances, which a version 1 file "
                "lacks; fit the model again, or read the standard deviations from summary()"
            )
        components = term.list_components(model.get_fitted_term(t))
        for index, (label, weights) in enumerate(components.items()):
            variances = model.reml_scale * _compute_variance_limits(prior, weights)
            rows[f"{names[t]}: {label}" if label else names[t]] = np.sqrt(variances)
            if term.is_correlated and index == 1:
                pair = [*components.values()][:2]
                rows[f"{names[t]}: correlation"] = _compute_correlation_limits(prior, *pair)
    if sigma is not None and not model.known_scale:
        fitted_fraction = (1 + model.df.sum()) / row_count
        df = max(model.scale_df / _compute_variance_inflation(correlation, fitted_fraction), 1.0)
        rows["residual"] = sigma * np.sqrt([1, *df / scipy.special.chdtri(df, _TAILS)])
    return VarianceTable(tuple(rows), *np.array([*rows.values()]).reshape(-1, 3).T.copy())


def _compute_variance_inflation(correlation: float, fitted_fraction: float) -> float:
    """Return the factor by which an estimated AR(1) `correlation` r multiplies Var log σ².

    By Whittle's likelihood it is 1 + mean(g)²/var(g) over the frequencies, where g is the
    derivative in r of the log spectrum. That is (1 + r²)/(1 − r²) over all of them. The terms take
    the lowest `fitted_fraction` of the frequencies, which say most about σ.
    """
    if not correlation:
        return 1.0
    cosines = np.cos(np.pi * np.linspace(min(fitted_fraction, 0.99), 1, _FREQUENCY_COUNT))
    r = correlation
    g = (cosines - r) / (1 - 2 * r * cosines + r**2) - r / (1 - r**2)
    return float(1 + g.mean() ** 2 / g.var())


def _contract_errors(prior: LevelPrior, first: Floats, second: Floats) -> Floats:
    """Return the errors of tr(first·Σ·secondᵀ), one for each independent normal."""
    assert prior.errors is not None
    return np.tensordot(prior.errors, first.T @ second)


def _compute_variance_limits(prior: LevelPrior, weights: Floats) -> Floats:
    """Return the variance over φ of `weights` times a level's parameters, and its two limits."""
    variance = prior.compute_variance(weights)
    error = float(np.linalg.norm(_contract_errors(prior, weights, weights)))
    if not error:
        return np.full(3, variance)
    df = max(prior.df, 2 * (variance / error) ** 2)  # This keeps c from being negative.
    mean_square = error * np.sqrt(df / 2)
    limits = variance + mean_square * (df / scipy.special.chdtri(df, _TAILS) - 1)
    return np.array([variance, *limits.clip(0)])


def _compute_correlation_limits(prior: LevelPrior, first: Floats, second: Floats) -> Floats:
    """Return the correlation of two combinations of a level's parameters, and its two limits."""
    estimate = prior.compute_correlation(first, second)
    variances = prior.compute_variance(first), prior.compute_variance(second)
    if not min(variances) > 0:
        return np.array([estimate, -1.0, 1.0])
    first, second = first / np.sqrt(variances[0]), second / np.sqrt(variances[1])
    covariance_errors = _contract_errors(prior, first, second)
    sd_errors = _contract_errors(prior, *[np.vstack([first, second])] * 2) / 2
    critical_value = scipy.special.ndtri(_TAILS[1])

    def compute_excess(rho: float) -> float:
        error = np.linalg.norm(covariance_errors - rho * sd_errors)
        return float(abs(estimate - rho) - critical_value * error)

    limits = (
        scipy.optimize.brentq(compute_excess, estimate, end) if compute_excess(end) > 0 else end
        for end in (-1.0, 1.0)
    )
    return np.array([estimate, *limits])
