"""A random intercept for each label of one column, which is also the base of every random term."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import scipy

from ..._runtime.jit import Floats
from ..._storage.header import MIN_POSITIVE, Number
from ..._storage.schema import Array, Field, Values
from ..basis.columns import ColumnSummary
from ..basis.margins import Margin, compute_kronecker, make_level_margin
from .base import Term
from .records import FittedTerm, LevelPrior, SignificanceInputs, TermBlock

_MIN_STATISTIC = 1e-3  # A smaller likelihood-ratio statistic is zero, to the optimiser's tolerance.
_MAX_TEST_DF = 4  # A curve has three variances and a correlation.
_ERROR_FIELDS = (
    Field(
        "prior_errors",
        Array("error_count", "block_size", "block_size"),
        "fitted.prior.errors",
        optional=True,  # A fit from a version 1 file has none.
        since=2,
    ),
    Field(
        "prior_df",
        Array(minimum=1),
        "fitted.prior.df",
        when=lambda v: v["prior_errors"] is not None,
        since=2,
        default=1.0,
    ),
)
PRIOR_FIELDS = (
    Field("prior_covariance", Array("block_size", "block_size"), "fitted.prior.covariance"),
    *_ERROR_FIELDS,
)


class LevelBasis(NamedTuple):
    """The functions of one level, whose coefficients are its parameters."""

    margins: list[Margin]  # These are empty for the constant alone.
    penalties: Floats  # (functions, λ)


class Random(Term):
    """Each level's parameters are normal with mean zero, and independent of the other levels'.

    The labels are the last column. A subclass gives each level more functions than the constant.
    """

    kind = "random"
    is_centred = False
    is_random = True
    is_eliminable = True
    fits_level_means = True
    file_fields: ClassVar[tuple[Field, ...]] = (
        Field("lam", Number(MIN_POSITIVE), "fitted.lam"),
        *_ERROR_FIELDS,
    )

    @property
    def label_columns(self) -> tuple[Any, ...]:
        return self.columns[-1:]

    @property
    def key_column(self) -> Any:
        return self.columns[-1]

    def bind_model(self, terms: Sequence[Term], names: Sequence[str]) -> Self:
        """Raise ValueError if another term has all of this one's functions."""
        for term in terms:
            if term is self or not term.is_random or self.smooth_columns:
                continue
            if self.columns in (term.label_columns, term.is_correlated and term.columns):
                raise ValueError(
                    f"{term.title(names)} already contains {self.title(names)}, so their "
                    "variances cannot be told apart; remove one of them from terms"
                )
        return self

    def build_level_basis(self, summary: ColumnSummary, knots: int) -> LevelBasis:
        return LevelBasis([], np.ones((1, 1)))

    def build_block(self, summary: ColumnSummary, knots: int) -> TermBlock:
        margins, penalties = self.build_level_basis(summary, knots)
        level_map = summary.make_level_map(self.key_column)
        return TermBlock(
            [*margins, make_level_margin(self.key_column, len(level_map))],
            compute_kronecker(level_map, np.eye(len(penalties))),
            np.tile(penalties, (level_map.shape[1], 1)),
        )

    def build_eliminated_block(self, summary: ColumnSummary, knots: int) -> TermBlock:
        margins, penalties = self.build_level_basis(summary, knots)
        level_count = summary.count_levels(self.key_column)
        level_margin = make_level_margin(self.key_column, level_count)
        return TermBlock([*margins, level_margin], None, np.tile(penalties, (level_count, 1)))

    def list_components(self, fitted: FittedTerm) -> dict[str, Floats]:
        return {"": np.ones((1, 1))}

    def compute_test(self, fitted: FittedTerm, inputs: SignificanceInputs) -> tuple[float, float]:
        """The df are the number of variances and correlations."""
        return inputs.likelihood_ratio, len(self.list_components(fitted)) + self.is_correlated

    def compute_p_value(self, statistic: float, df: float, residual_df: float | None) -> float:
        """Under the null hypothesis, each of the `df` parameters is at its bound half the time.

        The statistic is then χ² with binomial degrees of freedom.
        """
        if not (statistic > _MIN_STATISTIC and df >= 1):
            return 1.0
        counts = np.arange(1, min(df, _MAX_TEST_DF) + 1)
        weights = scipy.special.binom(counts[-1], counts) / 2 ** counts[-1]
        return float(weights @ scipy.special.chdtrc(counts, statistic))

    def format_notes(self, fitted: FittedTerm, name: str) -> list[str]:
        assert fitted.prior is not None
        components, prior = self.list_components(fitted), fitted.prior
        sds = np.sqrt([fitted.reml_scale * prior.compute_variance(w) for w in components.values()])
        parts = [f"{label} {sd:.4g}".strip() for label, sd in zip(components, sds, strict=True)]
        line = f"Standard deviation of {name}: {', '.join(parts)}"
        if self.is_correlated:
            line += f"; correlation {prior.compute_correlation(*[*components.values()][:2]):.3f}"
        return [line]

    def read_prior(self, record: Values) -> LevelPrior | None:
        covariance = record.get("prior_covariance")
        if covariance is None:
            covariance = np.array([[1 / record["lam"]]])
        return LevelPrior(covariance, record["prior_errors"], float(record["prior_df"]))
