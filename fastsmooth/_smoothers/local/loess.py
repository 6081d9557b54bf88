"""LOESS: a local polynomial whose windows hold a fixed fraction of the rows."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from ..._data.curves import Design
from ..._data.options import check_integer
from ..._data.sample import read_sample
from ..._data.statistics import CurveStatistics
from ..._runtime.jit import Floats
from ..._select.search import KINKED_RESOLUTION, SearchRange
from .. import driver
from ..curve_fit import RobustFit
from ..method import Smoother
from .kernels.radii import SPAN_TOLERANCE
from .kernels.weights import KERNELS
from .kernels.windows import LocalModel
from .periodic import MAX_PERIODIC_SPAN
from .polynomial import LocalMethod

_MAX_DEGREE = 2
_MODELS = [LocalModel(KERNELS["tricube"], d, uses_span=True) for d in range(_MAX_DEGREE + 1)]


@dataclass(frozen=True, kw_only=True, eq=False)
class Loess(LocalMethod):
    """A local polynomial with the tricube kernel and nearest-neighbour radii."""

    parameter = "span"

    @classmethod
    def read_options(cls, options: dict[str, Any]) -> dict[str, Any]:
        return {
            "degree": check_integer(options["degree"], "degree", _MAX_DEGREE),
            "robust_iterations": check_integer(options["robust_iterations"], "robust_iterations"),
        }

    def get_settings(self) -> dict[str, Any]:
        robust = {"robust_iterations": self.robust_iterations} if self.robust_iterations else {}
        return {"degree": self.degree, **robust}

    @property
    def uses_r_robustness_weights(self) -> bool:
        return self.fixed_smoothing is not None and not self.is_shared

    @property
    def _min_span(self) -> float:
        return (self.fixed_smoothing or 1.0) if self.candidates is None else self.candidates.min()

    def can_fit(self, row_count: Any, unique_x_count: Any) -> Any:
        has_a_row = self._min_span * row_count + SPAN_TOLERANCE >= 1
        return super().can_fit(row_count, unique_x_count) & has_a_row

    def explain_unfittable(self, row_count: int, unique_x_count: int) -> str:
        if self.df is not None:
            return super().explain_unfittable(row_count, unique_x_count)
        name = "span" if self.candidates is None else "candidates"
        return (
            f"{name} {self._min_span:g} holds none of the {row_count} rows; "
            f"use {1 / row_count:g} or more"
        )

    def make_smoother(self, design: Design) -> Smoother:
        return self._make_local_smoother(design, _MODELS[self.degree])

    @property
    def max_periodic_smoothing(self) -> float:
        return MAX_PERIODIC_SPAN

    def get_search_range(self, statistics: CurveStatistics) -> SearchRange:
        # A span of 16 is almost a global polynomial. The smallest window has degree + 4 rows: one
        # is left out, the furthest has zero weight, and one more than the coefficients remain.
        # The default goes one row further, which a few rows with little noise need.
        row_counts = statistics["row_count"]
        smoothest = MAX_PERIODIC_SPAN if self.period else 16.0
        roughest = (self.degree + (3 if self.criterion == "auto" else 4)) / row_counts
        return SearchRange(
            np.full(len(roughest), smoothest), roughest, resolution=KINKED_RESOLUTION
        )

    def get_df_bracket(self, statistics: CurveStatistics) -> tuple[Floats, Floats]:
        max_span = MAX_PERIODIC_SPAN if self.period else 1e6
        return 1 / statistics["row_count"], np.full(len(statistics), max_span)

    def undersmooth(self, values: Floats, factor: float, design: Design) -> Floats:
        min_span = 3 * (self.degree + 1) / len(design.x)
        if self.period:  # See `PeriodicLocal.compute_variance`.
            min_span = min(min_span, 1.0)
        return np.minimum(values, np.maximum(factor * np.minimum(values, 2), min_span))


class LoessFit(RobustFit):
    """A LOESS fit. See `Fit` for the members that all fits share.

    Leverages and left-out residuals hold the radii and the robustness weights fixed.

    Attributes
    ----------
    span : float
    degree, robust_iterations : int
    """

    _method: Loess

    @property
    def span(self) -> float:
        return float(self._smoothing)

    @property
    def degree(self) -> int:
        return self._method.degree

    @property
    def robust_iterations(self) -> int:
        return self._method.robust_iterations

    def _get_breakpoints(self) -> Floats:
        """Return the kinks of the radius: the midpoints of rows that are q or q − 1 apart."""
        x, period = self._sample.x[:, 0], self._method.scaled_period
        n = len(x)
        rows = np.concatenate([x, x + period, x + 2 * period]) if period else x
        q = max(1, int(min(len(rows), n * self.span + SPAN_TOLERANCE)))
        right_ends = rows[q - 1 : q - 1 + n], rows[q : q + n]
        return np.concatenate([(x[: len(end)] + end) / 2 for end in right_ends])


def loess(
    x: ArrayLike,
    y: ArrayLike,
    *,
    span: float | None = None,
    degree: int = 2,
    robust_iterations: int = 0,
    df: float | None = None,
    period: Any = None,
    criterion: str = "auto",
    correlation: float | None = None,
    candidates: ArrayLike | None = None,
    extrapolation: str | None = None,
    weights: ArrayLike | None = None,
    nan_policy: Literal["raise", "omit"] = "raise",
    progress: bool = False,
) -> LoessFit:
    """Fit a polynomial to the rows nearest each point, exactly and with no interpolation.

    At z, the radius r is the distance to the ⌊span·n⌋-th nearest row, and a row at distance d
    has the weight wᵢ·(1 − (d/r)³)³. The numbers are those of R's ``loess(surface = "direct")``.

    Parameters
    ----------
    x : array_like, shape (n,)
        Numbers, datetimes or timedeltas, in any order.
    y : array_like, shape (n,)
    span : float, optional
        The fraction of the rows in each window. Above 1, the radius grows by √span. By default it
        is chosen from the data.
    degree : {0, 1, 2}
    robust_iterations : int
        Refits after the first. Each multiplies the weights by (1 − (e/6m)²)², where e is a row's
        residual in the fit before and m is the median of their magnitudes. R's
        ``family = "symmetric"`` is 3. With an automatic span, any positive value gives the
        weights of ``smoothing_spline(robust=True)``, which do not depend on the span.
    period : float or timedelta, optional
        The length after which x wraps around, such as 24 for hours or 360 for directions. The
        rows repeat with it, so a span of 2, the maximum, gives a radius of one period.
    df, criterion, correlation
        As for `local_polynomial`. A span holds a whole number of rows, so `df` is met only nearly.
    candidates : array_like, optional
        Spans to choose among, in place of a global search.
    extrapolation, weights, nan_policy, progress
        As for `local_polynomial`.

    Returns
    -------
    LoessFit

    Examples
    --------
    >>> x = np.arange(30.0)
    >>> y = np.where(x == 12, 50, 2 * x)
    >>> print(loess(x, y, span=0.5, degree=1, robust_iterations=3).fitted[12].round(9))
    24.0
    """
    sample = read_sample(x, y, weights, nan_policy)
    method = Loess.from_options(
        "loess",
        sample.predictors,
        span=span,
        degree=degree,
        robust_iterations=robust_iterations,
        df=df,
        period=period,
        criterion=criterion,
        correlation=correlation,
        extrapolation=extrapolation,
        candidates=candidates,
    )
    return driver.fit_curve(LoessFit, method, sample, progress=progress)
