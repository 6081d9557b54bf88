"""Kernel regression on one predictor."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._data.curves import Design
from ..._data.options import check_choice, check_integer
from ..._data.statistics import CurveStatistics
from ..._runtime.jit import Floats
from ..._select.search import KINKED_RESOLUTION, SMOOTH_RESOLUTION, SearchRange
from ..curve_fit import CurveFit
from ..method import Method, Smoother
from ..smooth_fit import SmoothFit
from .kernels.solve import MAX_DEGREE
from .kernels.weights import KERNELS
from .kernels.windows import LocalModel
from .periodic import PeriodicLocal
from .smoother import LocalSmoother


@dataclass(frozen=True, kw_only=True, eq=False)
class LocalMethod(Method):
    """The base class of kernel regression and LOESS."""

    degree: int

    def check_deriv(self, deriv: int) -> None:
        if deriv > self.degree:
            raise ValueError(
                f"deriv={deriv} needs a local polynomial of degree {deriv} or more, "
                f"but this fit has degree {self.degree}"
            )

    @property
    def has_slope(self) -> bool:
        return self.degree > 0

    @property
    def min_df(self) -> int:
        return self.degree + 1

    @property
    def min_bin_size(self) -> float:
        return 3 if self.degree else 4  # Candidates cost less to score at degree 0.

    @property
    def max_periodic_smoothing(self) -> float:
        """The smoothing, in the user's units, at which the radius is one period."""
        return self.period or np.inf

    def check_window_within_period(self) -> None:
        largest = (
            (self.fixed_smoothing or 0.0) if self.candidates is None else self.candidates.max()
        )
        limit = self.max_periodic_smoothing
        if largest > limit:
            limit_text = "the period" if self.is_length else f"{limit:g}"
            raise ValueError(
                f"with a period, a {self.parameter} is at most {limit_text}, "
                f"but this one is {largest / limit:.3g} times that"
            )

    def _make_local_smoother(self, design: Design, model: LocalModel) -> Smoother:
        if period := self.scaled_period:
            return PeriodicLocal(design, model, period)
        return LocalSmoother(design, model)


@dataclass(frozen=True, kw_only=True, eq=False)
class LocalPolynomial(LocalMethod):
    """Kernel regression with a fixed bandwidth. Nadaraya-Watson is degree 0."""

    parameter = "bandwidth"
    is_length = True

    kernel: str
    algorithm: str

    @classmethod
    def read_options(cls, options: dict[str, Any]) -> dict[str, Any]:
        return {
            "degree": check_integer(options.get("degree", 0), "degree", MAX_DEGREE),
            "kernel": check_choice(options["kernel"], KERNELS, "kernel"),
            "algorithm": check_choice(options["algorithm"], ("auto", "direct"), "algorithm"),
        }

    def get_settings(self) -> dict[str, Any]:
        return {"kernel": self.kernel, "degree": self.degree}

    def make_smoother(self, design: Design) -> Any:
        model = LocalModel(KERNELS[self.kernel], self.degree, direct=self.algorithm == "direct")
        return self._make_local_smoother(design, model)

    @property
    def min_bin_size(self) -> float:
        return super().min_bin_size if self.algorithm == "auto" else np.inf

    @property
    def is_sensitive_to_isolated_rows(self) -> bool:
        return self.extrapolates or self.kernel != "gaussian"

    @property
    def has_smooth_score(self) -> bool:
        return self.kernel != "uniform"

    def get_search_range(self, statistics: CurveStatistics) -> SearchRange:
        gaussian = self.kernel == "gaussian"
        roughest = statistics["spacing"] * (0.3 if gaussian else 0.9)
        # The extrapolation error at an isolated row can cross zero, which gives a narrow minimum.
        is_smooth = gaussian and not (self.degree and self.criterion == "loocv")
        smoothest = self.get_x_range(statistics) * (1 if self.period else 8)
        resolution = SMOOTH_RESOLUTION if is_smooth else KINKED_RESOLUTION
        return SearchRange(smoothest, roughest, resolution=resolution)

    def get_df_bracket(self, statistics: CurveStatistics) -> tuple[Floats, Floats]:
        lower, upper = super().get_df_bracket(statistics)
        return lower, self.get_x_range(statistics) if self.period else upper

    def undersmooth(self, values: Floats, factor: float, design: Design) -> Floats:
        x = design.x
        spacing = 2 * (x[3 * len(x) // 4] - x[len(x) // 4]) / len(x)
        # A window must be wide enough, in spacings, to hold the rows that the degree needs.
        gap_count = 1.25 * self.degree if self.kernel == "gaussian" else 3 * self.degree or 1.5
        min_bandwidth = spacing * gap_count
        clipped = np.minimum(values, 2 * (x[-1] - x[0]))  # Any wider fit is the same.
        if self.scaled_period:  # See `PeriodicLocal.compute_variance`.
            min_bandwidth = min(min_bandwidth, self.scaled_period / 2)
        return np.minimum(values, np.maximum(factor * clipped, min_bandwidth))


class KernelFit(SmoothFit):
    """The base class of kernel regression fits, on one predictor or several."""

    _method: LocalPolynomial

    @property
    def bandwidth(self) -> Any:
        return self._smoothing

    @property
    def kernel(self) -> str:
        return self._method.kernel

    @property
    def degree(self) -> int:
        return self._method.degree


class LocalFit(KernelFit, CurveFit):
    """A kernel regression on one predictor. See `Fit` for the members that all fits share.

    Attributes
    ----------
    bandwidth : float or numpy.timedelta64
    kernel, algorithm : str
    degree : int
    """

    @property
    def algorithm(self) -> str:
        return self._method.algorithm

    def _get_breakpoints(self) -> Floats:
        """Return each z at which a row enters or leaves a compact window, or has peak weight."""
        if self.kernel == "gaussian":
            return super()._get_breakpoints()
        x, h = self._sample.x[:, 0], self._values.item()
        offsets = [-h, 0.0, h] if self.kernel == "triangular" else [-h, h]
        if self.kernel == "uniform":  # Each jump is bracketed, beyond its rounding error.
            margin = 4 * np.spacing(np.abs(x[[0, -1]]).max() + min(h, x[-1] - x[0] + 1))
            offsets = [-h - margin, -h + margin, h - margin, h + margin]
        return np.add.outer(offsets, x).ravel()
