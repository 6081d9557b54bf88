"""The smoothing spline as a `Method`: its options, its units and its search range."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..._data.curves import Curves, Design
from ..._data.limits import check_lam_unit
from ..._data.options import check_choice, check_flag, check_mutually_exclusive, check_number
from ..._data.statistics import CurveStatistics
from ..._data.units import Predictors, Units
from ..._results.extrapolation import Curve, Extrapolation
from ..._runtime.jit import Floats
from ..._runtime.lanes import WIDTH
from ..._select.search import SMOOTH_RESOLUTION, SearchRange
from ..method import Method, Smoother
from .adaptive import VaryingPenalty, estimate_penalty
from .degrees import (
    DF_PENALTY,
    SEARCH_LIMITS,
    fit_degree_extrapolation,
    limit_band_lam,
    read_degree,
)
from .kernels.information_filter import MAX_LAM
from .kernels.lam_range import fill_lam_ranges
from .kernels.square_root_sweep import get_min_lam
from .periodic import PeriodicSpline
from .smoother import CONSTANT_VARIANCE, SplineSmoother
from .square_root_smoother import SquareRootSmoother

_ROBUST_ITERATIONS = 3
_OUTLIER_SIDES = ("both", "above", "below")
# An adaptive fit's band is undersmoothed by this further factor, because lam(x) is itself
# uncertain. Without it, coverage is 88%.
_ADAPTIVE_UNDERSMOOTHING = 0.6


@dataclass(frozen=True, kw_only=True, eq=False)
class Spline(Method):
    parameter = "lam"

    degree: int = 3
    selects_degree: bool = False  # Each curve takes the best of `degrees.list_variants`.
    penalty: VaryingPenalty | None = None  # An adaptive fit sets this once it is estimated.

    @classmethod
    def read_options(cls, options: dict[str, Any]) -> dict[str, Any]:
        robust = check_flag(options["robust"], "robust")
        adaptive = check_flag(options["adaptive"], "adaptive")
        if adaptive:
            lam, candidates = options["lam"], options["candidates"]
            check_mutually_exclusive({"adaptive": True, "lam": lam, "candidates": candidates})
        degree = read_degree(options)
        outlier_side = check_choice(options["outlier_side"], _OUTLIER_SIDES, "outlier_side")
        if outlier_side != "both" and not robust:
            raise ValueError(
                f"outlier_side={outlier_side!r} has no effect with robust=False; pass robust=True"
            )
        return {
            "robust_iterations": _ROBUST_ITERATIONS * robust,
            "outlier_side": outlier_side,
            "adaptive": adaptive,
            "degree": degree or 3,
            "selects_degree": degree is None,
        }

    @property
    def order(self) -> int:
        """The order of the derivative that is penalised."""
        return (self.degree + 1) // 2

    @property
    def bandwidth_exponent(self) -> int:  # type: ignore[override]
        return self.degree + 1

    @property
    def has_linear_map(self) -> bool:  # type: ignore[override]
        return self.degree == 3 and not self.selects_degree

    def get_settings(self) -> dict[str, Any]:
        settings = {
            "degree": self.degree != 3 and self.degree,
            "robust": bool(self.robust_iterations),
            "outlier_side": self.outlier_side != "both" and self.outlier_side,
            "adaptive": self.adaptive,
        }
        return {name: value for name, value in settings.items() if value}

    def with_adaptive_penalty(self, curve: Curves, correlation: float, value: float) -> Self | None:
        penalty = estimate_penalty(curve, correlation, value)
        return penalty and replace(self, penalty=penalty._replace(period=self.scaled_period))

    @property
    def has_smooth_score(self) -> bool:
        return True

    @property
    def min_bin_size(self) -> float:
        # An adaptive fit is never binned, because its df does not bound its finest detail.
        return math.inf if self.penalty else 4

    @property
    def tuned_parameter_count(self) -> float:
        return self.penalty.knot_count if self.penalty else 1

    @classmethod
    def read_given(cls, value: Any, predictors: Predictors) -> float:
        return check_number(value, "lam", 0)

    def compute_unit_exponent(self, units: Units) -> int:
        exponent = round(self.degree * math.log2(units.x) + math.log2(units.w))
        check_lam_unit(exponent, self.degree)
        return exponent

    @property
    def min_df(self) -> int:
        return 1 if self.period else self.order

    def can_fit(self, row_count: Any, unique_x_count: Any, /) -> Any:
        return unique_x_count >= max(self.df or 2, 2, self.order)

    def explain_unfittable(self, row_count: int, unique_x_count: int, /) -> str:
        if unique_x_count >= self.order:
            return super().explain_unfittable(row_count, unique_x_count)
        return (
            f"degree={self.degree} needs {self.order} distinct x, but x has {unique_x_count}; "
            "pass a lower degree"
        )

    @property
    def extrapolates(self) -> bool:
        return True

    def check_deriv(self, deriv: int) -> None:
        if deriv > self.degree:
            spline = "a cubic spline" if self.degree == 3 else f"a spline of degree {self.degree}"
            raise ValueError(
                f"{spline} has {self.degree} derivative{'s' * (self.degree > 1)}; deriv must be "
                f"0 to {self.degree}, not {deriv}, or pass a higher degree"
            )

    def fit_extrapolation(self, curve: Curve, design: Design, df: Floats) -> Extrapolation:
        if self.degree == 3:
            return super().fit_extrapolation(curve, design, df)
        return fit_degree_extrapolation(curve, design, df, self.degree, self.extrapolation)

    def make_smoother(self, design: Design) -> Smoother:
        if self.degree != 3:
            is_penalised = self.degree > 3 and self.criterion == "auto" and self.df is None
            return SquareRootSmoother(design, self.order, DF_PENALTY * is_penalised)
        process_variance = CONSTANT_VARIANCE
        if self.penalty:
            process_variance = self.penalty.compute_process_variance(design.x)
        if self.scaled_period:
            return PeriodicSpline(design, process_variance, self.scaled_period)
        return SplineSmoother(design, process_variance)

    def get_search_range(self, statistics: CurveStatistics) -> SearchRange:
        degree, limits = self.degree, SEARCH_LIMITS[self.degree]
        max_factor = 1 / limits.smooth_divisor
        min_factor = 1 / limits.rough_divisor
        if self.penalty:
            max_factor *= math.exp(self.penalty.log_variance.max())
            min_factor *= math.exp(self.penalty.log_variance.min())
        max_lams, min_lams = np.empty(len(statistics)), np.empty(len(statistics))
        fill_lam_ranges(
            statistics, degree, self.scaled_period or 0.0, max_factor, min_factor,
            get_min_lam(degree), max_lams, min_lams,
        )  # fmt: skip
        return SearchRange(max_lams, min_lams, degree + 1, SMOOTH_RESOLUTION, WIDTH)

    def undersmooth(self, values: Floats, factor: float, design: Design) -> Floats:
        if self.penalty:
            factor *= _ADAPTIVE_UNDERSMOOTHING
        lams = super().undersmooth(values, factor, design)
        return limit_band_lam(lams, self.degree, design) if self.degree > 3 else lams

    def get_df_bracket(self, statistics: CurveStatistics) -> tuple[Floats, Floats]:
        return np.full(len(statistics), get_min_lam(self.degree)), np.full(len(statistics), MAX_LAM)

    def get_interpolating_values(self, statistics: CurveStatistics) -> Floats:
        return np.zeros(len(statistics))
