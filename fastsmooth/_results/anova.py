"""`compute_anova`, which compares fits to the same rows."""

from collections.abc import Sequence
from itertools import count, pairwise
from typing import NamedTuple

import numpy as np

from .._runtime.jit import Floats
from .fit import Fit
from .likelihood import UNTESTED, Likelihood, Significance
from .table import Table

_TOLERANCE = 1e-14  # Fits shift y by different offsets, so it agrees only to this relative error.


class _AnovaColumns(NamedTuple):
    name: tuple[str, ...]
    df: Floats
    deviance: Floats
    aic: Floats
    statistic: Floats  # This and `p` test the fit against the one before it.
    p: Floats


class AnovaTable(Table, _AnovaColumns):
    """The result of `compute_anova`: one entry per fit, in the order given."""

    __slots__ = ()


def compute_anova(*fits: Fit) -> AnovaTable:
    """Compare fits to the same rows, and test each against the one before it.

    Of two neighbours, the one with more degrees of freedom should contain the other, as a spline
    contains a line. The test follows the larger one's model of the noise:

    - A linear fit gives the F test of R's ``anova``, or with HC3 errors, Wald's test.
    - A smoother gives an approximate F test that allows for uneven noise, for correlated noise and
      for the choice of the smoothing. So a line and a smoother test whether a bend is real.
    - An additive model gives Wald's test of what the smaller fit lacks, with the covariance of its
      own bands. So the test allows for uneven, correlated and clustered noise, and serves
      quasi-likelihoods and quantiles too. Random terms get a likelihood-ratio test. Two unpenalised
      models of a known dispersion get the χ² test of the deviance, divided by its df.

    Parameters
    ----------
    *fits : Fit
        Two or more, with the same y and weights in the same order. Their predictors may differ.

    Returns
    -------
    AnovaTable
        It has `name`, `df`, `deviance`, `aic`, the F `statistic` and `p`. A name is the fit's
        method, with the terms, family or df that tell it from the others. The first fit
        has no test, nor have fits of equal terms or of different families, so those are NaN. So is
        the `aic` of an additive model from a version 1 file.

    Raises
    ------
    ValueError
        If the fits' rows differ, as they can when missing values are omitted.

    Examples
    --------
    >>> import fastsmooth as fs
    >>> x = np.linspace(0, 1, 200)
    >>> y = x**2 + np.random.default_rng(0).normal(0, 0.1, 200)
    >>> table = fs.compute_anova(fs.linear_regression(x, y), fs.smoothing_spline(x, y))
    >>> print(table.p[1] < 0.001)
    True
    """
    for index, fit in enumerate(fits):
        if not isinstance(fit, Fit):
            raise TypeError(
                f"fits[{index}] is a {type(fit).__name__}, not a fit; pass each as its own argument"
            )
    if len(fits) < 2:
        raise ValueError(f"fits must hold 2 or more fits to compare, not {len(fits)}")
    for index in range(1, len(fits)):
        _check_same_rows(fits[index - 1], fits[index], index)
    largest = max(fits, key=_measure_size)._likelihood
    tests = [UNTESTED, *(_test_pair(pair, largest) for pair in pairwise(fits))]
    rows = [
        (fit.df, fit._likelihood.deviance, fit._likelihood.aic, *test)
        for fit, test in zip(fits, tests, strict=True)
    ]
    return AnovaTable(_name_fits(fits), *np.array(rows).T)


def _name_fits(fits: Sequence[Fit]) -> tuple[str, ...]:
    """Return distinct names. Fits of one name get the first detail in which any of them differ."""
    names = [fit.method for fit in fits]
    for details in zip(*map(_list_details, fits, count()), strict=True):
        pairs = list(zip(names, details, strict=True))
        ambiguous = {
            name
            for name, detail in pairs
            for other in pairs
            if other[0] == name and other[1] != detail
        }
        names = [f"{name}, {detail}" if name in ambiguous else name for name, detail in pairs]
    return tuple(names)


def _list_details(fit: Fit, index: int) -> list[str]:
    terms = fit._get_settings().get("terms", fit._sample.column_names)
    return [" + ".join(terms), fit._likelihood.family, f"df {fit.df:.1f}", f"fits[{index}]"]


def _measure_size(fit: Fit) -> float:
    return fit.df + fit._likelihood.tuned_count


def _test_pair(pair: tuple[Fit, Fit], largest: Likelihood) -> Significance:
    smaller, larger = sorted(pair, key=_measure_size)
    family = larger._likelihood.family
    if smaller._likelihood.family != family:
        return UNTESTED
    return larger._test_against(
        smaller, largest if largest.family == family else larger._likelihood
    )


def _check_same_rows(previous: Fit, fit: Fit, index: int) -> None:
    """Raise ValueError unless `fit`, which is fits[index], has the rows of the fit before it."""
    names = f"fits[{index - 1}] and fits[{index}]"
    cure = "fit both to the same rows, after removing any that either omits as missing"
    if previous._row_count != fit._row_count:
        raise ValueError(
            f"{names} have different rows: {previous._row_count} and {fit._row_count}; {cure}"
        )
    expected, actual = previous._list_responses(), fit._list_responses()
    if expected is None or actual is None:
        return
    for name, first, second in zip(("y", "weights"), expected, actual, strict=True):
        differs = np.abs(first - second) > _TOLERANCE * np.abs(first).max()
        if differs.any():
            row = differs.argmax()
            raise ValueError(
                f"{names} have different rows: their {name} at row {row} are {first[row]:g} and "
                f"{second[row]:g}; {cure}"
            )
