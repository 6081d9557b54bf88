"""The checks of the residuals' mean, spread, tails and influence.

One fault tends to set off several tests. So each check sees the residuals without what the earlier
ones found: first the correlation, then the pattern, and then the uneven spread. A finding must be
both significant and large enough to matter, since many rows make any model's flaws significant.
"""

from itertools import starmap

import numpy as np
lazy from scipy.special import ndtr, stdtr
lazy from scipy.stats import shapiro

from ..._data.medians import compute_median
from ..._runtime.jit import Floats, Ints
from ..plotting import Predictor, assign_rank_bins
from .patterns import Pattern, centre_columns, find_pattern, make_basis, remove_projection
from .records import (
    SIGNIFICANCE_LEVEL,
    Finding,
    ResidualRows,
    format_p_value,
    join_words,
    select_tested_rows,
)
from .series import check_series, whiten_series

MAX_LEVERAGE = 0.99  # The residual of a row with more says nothing of its noise.
_MIN_EXPLAINED = 0.005  # A smaller pattern changes the residuals' standard deviation by under 0.3%.
_MIN_SPREAD_RATIO = 1.3
_MAX_SIZE = 2.5  # In the test of the spread, a residual counts as at most this many times the mean.
_ROWS_PER_SPREAD_BIN, _MAX_SPREAD_BINS = 25, 12
_SPREAD_LEVEL = 0.1  # A spread that is this significant is divided out before the tails are judged.
_MIN_SKEWNESS, _MIN_EXCESS_KURTOSIS = 0.5, 1.0
_MAX_SHAPIRO_ROWS = 5000  # Its p-value is not calibrated for more.
_MIN_SHIFT = 0.5  # An influential row moves its fitted value by this many standard errors.
_GROSS_ERROR_SIZE = 6.0  # A row this many standard deviations out is named whatever its influence.
# On 30 rows, uneven or correlated noise goes unnoticed, and at the full level 5% of samples warned.
_INFLUENCE_LEVEL = SIGNIFICANCE_LEVEL / 3
# No fit absorbs noise in these directions. At the full level, about 2% of clean samples warned.
_INTERACTION_LEVEL = SIGNIFICANCE_LEVEL / 3
_MAX_LISTED = 5
_MAX_PAIR_COUNT, _PAIR_BASIS_SIZE, _MAX_PAIR_LEVELS = 200, 2, 6


class ResidualChecks:
    """It runs the checks in turn, and keeps what they found for the plot."""

    def __init__(self, rows: ResidualRows):
        self.rows, self.findings = rows, list[Finding]()
        is_usable = (rows.leverage < MAX_LEVERAGE) & np.isfinite(rows.residuals)
        if rows.is_used is not None:
            is_usable &= rows.is_used
        self.usable = np.flatnonzero(is_usable)
        self.tested = self.usable[select_tested_rows(len(self.usable))]
        self.residual_df = float((1 - rows.leverage[self.usable]).sum())
        self.residuals = np.where(is_usable, rows.residuals, 0.0)
        self.unit = abs(self.residuals).max() or 1.0  # In this unit, fourth powers stay finite.
        self.residuals /= self.unit
        self.scores = self._studentise_residuals(self.residuals)
        if rows.quantile_residuals is not None:
            self.scores = np.where(is_usable, rows.quantile_residuals, 0.0)
        self.clusters = None if rows.clusters is None else rows.clusters[self.tested]
        self.covariates = [
            each._replace(predictor=each.predictor._replace(x=each.predictor.x[self.tested]))
            for each in (*rows.covariates, rows.fitted)
        ]
        self.pattern_index = 0  # These two are the covariates that come closest to a finding.
        self.spread_index = len(self.covariates) - 1
        self.influential = np.empty(0, int)

    def _studentise_residuals(self, residuals: Floats) -> Floats:
        scores = residuals / np.sqrt(1 - self.rows.leverage.clip(0, MAX_LEVERAGE))
        return scores / (np.sqrt(scores @ scores / max(len(self.usable), 1)) or 1.0)

    def run_checks(self) -> list[Finding]:
        rows, residuals, scores = self.rows, self.residuals.copy(), self.scores.copy()
        series_findings: list[Finding] = []
        if rows.series is not None:
            series = rows.series
            if series.trend is not None:
                series = series._replace(trend=series.trend / self.unit)
            series_findings, correlations = check_series(series, residuals, rows.remedies)
            for values in residuals, scores:
                values[rows.series.order] = whiten_series(values[rows.series.order], correlations)
        elif rows.clusters is not None:
            series_findings = [Finding("The errors allow for any correlation within the groups.")]
        bases = [make_basis(covariate.predictor) for covariate in self.covariates]
        missed_basis = self._check_patterns(residuals[self.tested], bases)
        self.findings += series_findings
        if rows.has_distribution:
            scores = scores[self.tested]
            if missed_basis is not None:
                scores = remove_projection(scores, missed_basis)
            scales = self._check_spread(scores, bases)
            self._check_shape(scores / scales[self.tested])
            self._check_influence(self.scores / scales)
        return self.findings

    def _check_patterns(self, residuals: Floats, bases: list[Floats]) -> Floats | None:
        """Check the mean along each covariate, and return the basis of the clearest pattern."""
        patterns, covariates = {}, self.covariates
        for j, (predictor, remedy, has_fitted_line) in enumerate(covariates):
            if remedy is not None and not predictor.axis.levels:
                basis = bases[j]
                if has_fitted_line:
                    line = (predictor.x - predictor.x.mean())[:, None]
                    basis = remove_projection(basis[:, 1:], line / (abs(line).max() or 1.0))
                patterns[j] = find_pattern(residuals, basis, self.clusters)
        found = _list_found(patterns)
        along_predictors = [j for j in found if j < len(covariates) - 1]
        self.pattern_index = min(
            patterns, key=lambda j: (j == len(covariates) - 1, patterns[j].p), default=0
        )
        # An interaction would also show along the fitted values, so it is looked for first.
        if not along_predictors and (products := self._check_interactions(residuals)) is not None:
            return products
        for j in (found := along_predictors or found)[:_MAX_LISTED]:
            predictor, remedy, _ = covariates[j]
            assert remedy is not None
            size = _describe_pattern(patterns[j], len(patterns))
            observation = f"The residuals have a pattern along {predictor.name}, {size}."
            self.findings.append(remedy.make_finding(observation))
        if found:
            return bases[found[0]][:, :_MAX_SPREAD_BINS]
        if names := [covariates[j].predictor.name for j in patterns]:
            where = join_words(names, "or") if len(names) <= _MAX_LISTED else "any column"
            self.findings.append(Finding(f"The residuals show no pattern along {where}."))
        return None

    def _check_interactions(self, residuals: Floats) -> Floats | None:
        pairs = self.rows.pairs[:_MAX_PAIR_COUNT]
        predictors = {j: self.covariates[j].predictor for pair in pairs for j in pair}
        bases = {
            j: make_basis(each, _MAX_PAIR_LEVELS if each.axis.levels else _PAIR_BASIS_SIZE)
            for j, each in predictors.items()
        }

        def make_products(first: int, second: int) -> Floats:
            products = (bases[first][:, :, None] * bases[second][:, None]).reshape(
                len(residuals), -1
            )
            return centre_columns(products)

        patterns = {
            k: find_pattern(residuals, basis, self.clusters, is_nested=False)
            for k, basis in enumerate(starmap(make_products, pairs))
        }
        if not (found := _list_found(patterns, _INTERACTION_LEVEL)):
            return None
        names = [predictors[j].name for j in pairs[found[0]]]
        size = _describe_pattern(patterns[found[0]], len(patterns))
        first, second = sorted((predictors[j] for j in pairs[found[0]]), key=_has_levels)
        function = "factor" if _has_levels(first) else "spline" if _has_levels(second) else "tensor"
        term = f"{function}({first.name!r}, {'by=' * _has_levels(second)}{second.name!r})"
        observation = f"The residuals show an interaction of {join_words(names)}, {size}."
        self.findings.append(self.rows.remedies.interaction.make_finding(observation, term))
        return make_products(*pairs[found[0]])

    def _check_spread(self, scores: Floats, bases: list[Floats]) -> Floats:
        """Check the residuals' sizes along each covariate, and return each row's local scale."""
        sizes = abs(scores - compute_median(scores))
        sizes = np.minimum(sizes, _MAX_SIZE * sizes.mean())
        patterns = [
            find_pattern(sizes, basis, self.clusters, is_nested=not covariate.predictor.axis.levels)
            for covariate, basis in zip(self.covariates, bases, strict=True)
        ]
        self.spread_index = j = min(range(len(patterns)), key=lambda j: patterns[j].p)
        p, predictor = (
            patterns[j].p * len(patterns),
            (*self.rows.covariates, self.rows.fitted)[j].predictor,
        )
        scales = np.ones(len(self.scores))
        if p < _SPREAD_LEVEL:
            scales = _estimate_local_scales(predictor, self.tested, scores)
        ratio = scales.max() / scales.min()
        if p < SIGNIFICANCE_LEVEL and ratio > _MIN_SPREAD_RATIO:
            observation = (
                f"The residuals' spread changes {ratio:.1f}-fold along {predictor.name} "
                f"({format_p_value(p)})."
            )
            self.findings.append(self.rows.remedies.spread.make_finding(observation))
        else:
            self.findings.append(Finding("The residuals' spread agrees with the model."))
        return scales

    def _check_shape(self, scores: Floats) -> None:
        z = centre_columns(scores)
        z /= np.sqrt(z @ z / len(z)) or 1.0
        squares = z * z
        skewness, kurtosis = squares @ z / len(z), squares @ squares / len(z) - 3
        faults = []
        if abs(skewness) > _MIN_SKEWNESS:
            side = "right" if skewness > 0 else "left"
            faults.append(f"are skewed to the {side} (skewness {skewness:.1f})")
        if abs(kurtosis) > _MIN_EXCESS_KURTOSIS:
            kind = "heavy" if kurtosis > 0 else "short"
            faults.append(f"have {kind} tails (excess kurtosis {kurtosis:.1f})")
        name = "residuals" if self.rows.quantile_residuals is None else "quantile residuals"
        sample = z[select_tested_rows(len(z), _MAX_SHAPIRO_ROWS)]
        if faults and np.ptp(sample) and shapiro(sample).pvalue < SIGNIFICANCE_LEVEL:
            finding = self.rows.remedies.shape.make_finding(f"The {name} {join_words(faults)}.")
        else:
            finding = Finding(f"The {name} are not clearly skewed or heavy-tailed.")
        self.findings.append(finding)

    def _check_influence(self, scores: Floats) -> None:
        """Find the rows that both disagree with the others and move the fit.

        Half of the significance level is divided evenly among the rows, and half by their leverage.
        """
        rows, df = self.rows, self.residual_df
        z, leverage = abs(scores[self.usable]), rows.leverage[self.usable].clip(0)
        if rows.quantile_residuals is None:  # The scale is estimated again without each row.
            z = z / np.sqrt(z @ z / len(z))
            z *= np.sqrt((df - 1) / (df - z**2).clip(1e-6))
        odds = leverage / (1 - leverage)
        shifts = z * np.sqrt(odds)  # This is DFFITS.
        levels = _INFLUENCE_LEVEL * (1 / len(z) + odds / (odds.sum() or 1.0)) / 2
        found = np.flatnonzero((shifts > _MIN_SHIFT) | (z > _GROSS_ERROR_SIZE))
        tails = stdtr(df - 1, -z[found]) if rows.quantile_residuals is None else ndtr(-z[found])
        found = found[2 * tails < levels[found]]
        found = found[np.argsort(-shifts[found])]
        self.influential = self.usable[found[:_MAX_LISTED] if found.size else [shifts.argmax()]]
        listed = _describe_rows(rows.input_indices[self.influential], max(len(found), 1))
        if len(found) == 1:
            finding = rows.remedies.influence.make_finding(
                f"The {listed} lies {z[found[0]]:.3g} standard deviations from what the others "
                f"predict, and moves the fit there by {shifts[found[0]]:.2g} standard errors."
            )
        elif found.size:
            finding = rows.remedies.influence.make_finding(
                f"The {listed} lie far from what the others predict, and each moves the fit "
                f"there by up to {shifts[found[0]]:.2g} standard errors."
            )
        else:
            finding = Finding(
                f"No row is both outlying and influential. The {listed} moves its own fitted "
                f"value most, by {shifts.max():.2g} standard errors."
            )
        self.findings.append(finding)
        if (unchecked := rows.input_indices[rows.leverage >= MAX_LEVERAGE]).size:
            listed = _describe_rows(np.sort(unchecked)[:_MAX_LISTED], len(unchecked))
            text = f"The fit passes through the {listed}, where no other row can check it."
            self.findings.append(Finding(text))


def _has_levels(predictor: Predictor) -> bool:
    return bool(predictor.axis.levels)


def _list_found(patterns: dict[int, Pattern], level: float = SIGNIFICANCE_LEVEL) -> list[int]:
    """Return the keys of the `patterns` that are significant and matter, the largest first."""
    found = [
        key
        for key, (p, explained) in patterns.items()
        if p * len(patterns) < level and explained > _MIN_EXPLAINED
    ]
    return sorted(found, key=lambda key: -patterns[key].explained)


def _describe_pattern(pattern: Pattern, test_count: int) -> str:
    p_text = format_p_value(pattern.p * test_count)
    return f"which explains {pattern.explained:.1%} of their variance ({p_text})"


def _describe_rows(positions: Ints, count: int) -> str:
    """Name `count` rows, of which these are the first `positions` in the input."""
    if count == 1:
        return f"row at position {positions[0]}"
    others = [f"{count - len(positions):,} more"] * (count > len(positions))
    return f"rows at positions {join_words([*map(str, positions), *others])}"


def _estimate_local_scales(predictor: Predictor, tested: Ints, scores: Floats) -> Floats:
    """Return the relative size of the `scores` of the `tested` rows, near each row."""
    x, sizes = predictor.x, abs(scores - compute_median(scores))
    if predictor.axis.levels:
        bins = x[tested].astype(int)
    else:
        count = np.clip(len(tested) // _ROWS_PER_SPREAD_BIN, 2, _MAX_SPREAD_BINS)
        bins = assign_rank_bins(x[tested], count)
    counts = np.bincount(bins)
    is_filled = counts > 0
    centres = np.bincount(bins, x[tested])[is_filled] / counts[is_filled]
    # One row of the mean size joins each bin, so that no scale is zero.
    means = ((np.bincount(bins, sizes) / sizes.mean() + 1) / (counts + 1))[is_filled]
    return np.interp(x, centres, means)
