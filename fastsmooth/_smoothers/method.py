"""The two interfaces that a smoother implements. The driver and the bands use nothing else."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from .._data.columns import to_floats
from .._data.curves import Curves, Design, Points
from .._data.limits import MAX_ABS_X
from .._data.options import check_choice, check_mutually_exclusive, check_number, check_positive
from .._data.periodic import round_to_grid
from .._data.statistics import CurveStatistics
from .._data.units import Predictors, Units, ceil_power_of_two
from .._results.extrapolation import Curve, Extrapolation, read_extrapolation
from .._runtime.jit import Floats
from .._runtime.records import create_record
from .._select.binning import Bins
from .._select.criteria import CRITERIA
from .._select.leave_one_out import RowResults
from .._select.search import Scorer, SearchRange

# The bracket for a target df extends the search range by these factors of the bandwidth.
_ROUGH_BRACKET_FACTOR = 100
_SMOOTH_BRACKET_FACTOR = 1000


class Fitted(NamedTuple):
    values: Floats  # one per row
    df: Floats  # the effective degrees of freedom of each curve


class Smoother(ABC):
    """The part of a fit that depends on x and the weights alone, for a batch of curves.

    All quantities are in internal units. `values` holds each curve's smoothing parameter. With one
    predictor, work on x must wait for first use, as `driver.select_smoothing` merges near ties in
    place.
    """

    design: Design

    # Required methods.

    @abstractmethod
    def score_candidates(self, y: Floats, candidates: Floats) -> Floats:
        """Return the leave-one-out sums, of shape (curves, m, SUMS), for (curves, m) candidates.

        A curve's candidates end at its first NaN.
        """

    @abstractmethod
    def solve(self, y: Floats, values: Floats) -> RowResults:
        """Return the residuals and the leverages at the rows."""

    @abstractmethod
    def make_curve(self, y: Floats, values: Floats) -> Curve:
        """Return a function that evaluates the fitted curves."""

    @abstractmethod
    def compute_variance(self, noise: Floats, values: Floats, points: Points, deriv: int) -> Floats:
        """Return the variance of one curve whose y are independent with variances `noise`."""

    # Optional fast paths.

    def compute_residuals(self, y: Floats, values: Floats) -> Floats:
        """Return the residuals alone, which is all that robust reweighting needs."""
        return self.solve(y, values).residuals

    def compute_fitted(self, y: Floats, values: Floats) -> Fitted:
        """Return the fitted values and df alone, which is all that `smooth` needs."""
        rows = self.solve(y, values)
        return Fitted(y - rows.residuals, np.add.reduceat(rows.leverage, self.design.bounds[:-1]))

    def make_scorer(self, y: Floats) -> Scorer:
        """Return `score_candidates` for this y, with all that a search can prepare once."""
        return partial(self.score_candidates, y)

    def make_bin_scorer(self, bins: Bins) -> Scorer:
        """Return `score_candidates` for the rows in `bins`, whose means are this design.

        It is required if `Method.min_bin_size` is finite.
        """
        raise NotImplementedError

    def refit_robustly(self, y: Floats, values: Floats, refit_count: int) -> Smoother:
        """Return the smoother of the last refit with the robustness weights of R's loess.

        It is required if `Method.uses_r_robustness_weights` is set.
        """
        raise NotImplementedError

    def make_linear_map(
        self, values: Floats, points: Points, deriv: int
    ) -> Callable[[Floats], Floats]:
        """Return a function from (n, k) y on one curve's design to (m, k) values at `points`.

        A non-finite y makes its whole column non-finite, and affects no other column. This method
        is required if `Method.has_linear_map` is set.
        """
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True, eq=False)
class Method(ABC):
    """A smoothing method with its validated options, in the user's units, with times in seconds.

    A subclass must set `parameter` and define the three abstract methods. All else has a default.
    At most one of `fixed_smoothing`, `df` and `candidates` is set. With none, a search runs.
    """

    parameter: ClassVar[str]  # The name of the smoothing parameter; a larger value is smoother.
    bandwidth_exponent: ClassVar[int] = (
        1  # The parameter is proportional to this power of a bandwidth.
    )
    is_length: ClassVar[bool] = False  # The parameter is a length along x, or a timedelta.
    has_linear_map: ClassVar[bool] = False  # The smoother has an O(n) `make_linear_map`.

    # The user's options.
    name: str
    criterion: str
    fixed_smoothing: Any = None  # a fixed value of the smoothing parameter
    df: float | None = None  # the target effective degrees of freedom
    candidates: Floats | None = None
    correlation: float | None = None  # the lag-one correlation of the noise; None to estimate it
    period: float | None = None
    extrapolation: str = "model"
    robust_iterations: int = 0
    outlier_side: str = "both"  # A robust fit rejects rows "above" or "below" it, or on both sides.
    adaptive: bool = False  # If the penalty varies along x, each curve is a batch of its own.

    # State that is derived from the data.
    cell_widths: Floats | None = None  # one per curve, in internal units; see `_data.cycles`
    is_shared: bool = False  # `fixed_smoothing` comes from a shared search, not from the user.
    merges_near_ties: bool = False  # That search merged near ties, as all do but for a given df.

    # Required methods.

    @abstractmethod
    def make_smoother(self, design: Design) -> Smoother:
        """Return the smoother for a batch of curves."""

    @abstractmethod
    def get_search_range(self, statistics: CurveStatistics) -> SearchRange:
        """Return the range of the search, from a global polynomial down to interpolation."""

    @abstractmethod
    def check_deriv(self, deriv: int) -> None:
        """Raise ValueError if the fit has no derivative of order `deriv`."""

    # Reading and reporting options.

    @classmethod
    def from_options(cls, name: str, predictors: Predictors, **options: Any) -> Self:
        """Validate the options of the method's function, for predictors that are not yet scaled."""
        given, df, candidates = options[cls.parameter], options.get("df"), options["candidates"]
        if (given is not None) + (df is not None) + (candidates is not None) > 1:
            check_mutually_exclusive({cls.parameter: given, "df": df, "candidates": candidates})
        fields = cls.read_options(options)
        fields["name"] = name
        fields["criterion"] = check_choice(options["criterion"], CRITERIA, "criterion")
        fields["extrapolation"] = read_extrapolation(
            options["extrapolation"], is_automatic=given is None and df is None
        )
        if options["correlation"] is not None:
            fields["correlation"] = read_correlation(options["correlation"])
        if options.get("period") is not None:
            fields["period"] = read_period(options["period"], predictors)
        if given is not None:
            fields["fixed_smoothing"] = cls.read_given(given, predictors)
        elif df is not None:
            fields["df"] = check_number(df, "df", 0)
        elif candidates is not None:
            fields["candidates"] = cls.read_candidates(candidates, predictors)
        method = create_record(cls, fields)
        if df is not None:
            check_number(df, "df", method.min_df)
        if method.period:
            method.check_window_within_period()
        return method

    @classmethod
    def read_options(cls, options: dict[str, Any]) -> dict[str, Any]:
        """Validate the subclass's own options, and return them as a new dict of fields."""
        return {}

    @classmethod
    def read_given(cls, value: Any, predictors: Predictors) -> Any:
        """Validate a fixed value of the smoothing parameter."""
        is_number = not cls.is_length or predictors.axes[0].kind == "f"
        if is_number and type(value) is float and 0 < value < math.inf:
            return value
        values = _read_smoothing(value, cls.parameter, predictors, is_length=cls.is_length)
        if values.size != 1:
            raise ValueError(
                f"{cls.parameter} must be one value; to choose among several, pass candidates"
            )
        return values.item()

    @classmethod
    def read_candidates(cls, value: Any, predictors: Predictors) -> Floats:
        """Validate the option `candidates`."""
        values = _read_smoothing(value, "candidates", predictors, is_length=cls.is_length)
        if values.ndim > 1 or not values.size:
            raise ValueError("candidates must be a non-empty list of values, in 1 dimension")
        return values.flatten()

    def check_window_within_period(self) -> None:  # noqa: B027
        """Raise ValueError if `fixed_smoothing` or a candidate is too wide for the period."""

    def get_settings(self) -> dict[str, Any]:
        """Return the options that a summary shows after the smoothing parameter."""
        return {}

    # Units.

    def compute_unit_exponent(self, units: Units) -> int:
        """Return e such that the user's parameter is the internal one times 2**e."""
        return round(math.log2(units.x)) if self.is_length else 0

    def decode(self, values: Floats, predictors: Predictors, units: Units) -> Any:
        """Convert internal values of the parameter to the user's numbers or timedeltas."""
        if self.is_length:
            return predictors.axes[0].decode_length(values)
        return values * 2.0 ** self.compute_unit_exponent(units)

    @property
    def scaled_period(self) -> float | None:
        """The period in internal units. The period itself determines the unit of x."""
        return self.period and round_to_grid(self.period / ceil_power_of_two(self.period))

    def get_x_range(self, statistics: CurveStatistics) -> Floats:
        """Return each curve's range of x, or the period, in internal units."""
        if self.period:
            return np.full(len(statistics), self.scaled_period)
        return statistics["x_range"]

    # Minimum data, and matching a target df.

    @property
    def min_df(self) -> int:
        """The effective degrees of freedom of the smoothest fit."""
        return 2

    def can_fit(self, row_count: Any, unique_x_count: Any, /) -> Any:
        """Return whether each curve has enough rows and unique x."""
        return unique_x_count >= max(self.df or 2, 2)

    def explain_unfittable(self, row_count: int, unique_x_count: int, /) -> str:
        """Return the error message for a curve that fails `can_fit`."""
        if unique_x_count < self.min_df:
            return (
                f"df cannot be met: x has {unique_x_count} distinct values, and needs {self.min_df}"
            )
        return (
            f"df must be from {self.min_df} to {unique_x_count}, the number of distinct x, "
            f"not {self.df:g}"
        )

    def get_df_bracket(self, statistics: CurveStatistics) -> tuple[Floats, Floats]:
        """Return values of the parameter between which each curve's df covers its full range."""
        search_range = self.get_search_range(statistics)
        return (
            search_range.roughest / _ROUGH_BRACKET_FACTOR**search_range.power,
            search_range.smoothest * _SMOOTH_BRACKET_FACTOR**search_range.power,
        )

    def get_interpolating_values(self, statistics: CurveStatistics) -> Floats:
        """Return values of the parameter at which each curve interpolates its mean y at each x."""
        return self.get_df_bracket(statistics)[0]

    # The curve away from the rows.

    @property
    def has_slope(self) -> bool:
        """Whether the curve has a first derivative."""
        return True

    def fit_extrapolation(self, curve: Curve, design: Design, df: Floats) -> Extrapolation:
        """Find where `curve` is away from its rows, and how it continues there."""
        rows = Points(design.x, design.bounds)
        regions = Extrapolation.from_curve(curve, rows, df, period=self.scaled_period)
        return regions.with_edges(curve, self.extrapolation, has_slope=self.has_slope)

    # Traits that selection reads.

    @property
    def extrapolates(self) -> bool:
        """Whether the fitted curve can leave the range of y."""
        return self.min_df > 1

    @property
    def is_sensitive_to_isolated_rows(self) -> bool:
        """Whether the leave-one-out error of an isolated row can be extreme or undefined."""
        return self.extrapolates

    @property
    def has_smooth_score(self) -> bool:
        """Whether a long curve's score has no jumps, so that bins can bracket its minimum."""
        return False

    @property
    def min_bin_size(self) -> float:
        """The rows per bin from which binning is faster; infinite if bins cannot be scored."""
        return math.inf

    # Robust fits, adaptive fits and bands.

    @property
    def uses_r_robustness_weights(self) -> bool:
        """Whether the robustness weights are those of R's loess; see `reweight_smoother`."""
        return False

    @property
    def tuned_parameter_count(self) -> float:
        """The number of smoothing parameters that were estimated from the data."""
        return 1

    def with_adaptive_penalty(self, curve: Curves, correlation: float, value: float) -> Self | None:
        """Return an `adaptive` method whose penalty varies along x to suit `curve`.

        `value` is the best constant smoothing. The result is None if that is adequate.
        """
        return None

    def undersmooth(self, values: Floats, factor: float, design: Design) -> Floats:
        """Scale the bandwidth by `factor`, or by as much of it as leaves enough rows per window."""
        return values * factor**self.bandwidth_exponent


def _read_smoothing(value: Any, name: str, predictors: Predictors, *, is_length: bool) -> Floats:
    """Validate positive values of a smoothing parameter, and convert timedeltas to seconds."""
    if is_length:
        return predictors.axes[0].encode_length(value, name)
    return check_positive(to_floats(value, name), name)


def read_period(value: Any, predictors: Predictors) -> float | None:
    """Validate the option `period`, and convert a timedelta to seconds."""
    if value is None:
        return None
    column_count = len(predictors.axes)
    if column_count > 1:
        raise ValueError(f"period needs a single predictor, but x has {column_count} columns")
    period = predictors.axes[0].read_duration(value, "period")
    if not 1 / MAX_ABS_X <= period <= MAX_ABS_X:
        raise ValueError(f"period is {period:.3g}, past the limit of 1e±300; rescale x")
    return period


def read_correlation(value: Any) -> float | None:
    """Validate the option `correlation`."""
    if value is not None and not (np.ndim(value) == 0 and 0 <= to_floats(value, "correlation") < 1):
        raise ValueError(f"correlation must be one number, 0 or more and below 1, not {value!r}")
    return None if value is None else float(value)
