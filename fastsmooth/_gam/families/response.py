"""The summary of y and the weights from which a family is specialised. Summaries merge."""

from typing import NamedTuple

import numpy as np

from ..._runtime.jit import Floats
from .records import sum_products

# A value is whole within this fraction of itself, which allows for single precision, but never
# beyond the absolute tolerance.
_RELATIVE_TOLERANCE = 1e-6
_ABSOLUTE_TOLERANCE = 1e-3
_ORDER_STATISTIC_COUNT = 256  # for each partition


def _are_whole(values: Floats) -> bool:
    tolerances = np.minimum(_RELATIVE_TOLERANCE * abs(values), _ABSOLUTE_TOLERANCE)
    return bool((abs(values - values.round()) <= tolerances).all())


class ResponseSummary(NamedTuple):
    """Facts about some rows, in the user's units."""

    is_binary: bool  # Every y is 0 or 1.
    is_unweighted: bool  # Every weight is 1.
    has_whole_y: bool
    has_whole_weights: bool
    has_whole_events: bool  # Every w·y is whole.
    min_y: float
    max_y: float
    min_unit_distance: float  # the least min(y, 1 − y) above 0
    sums: Floats  # of 1, w, w², wy and wy²
    order_statistics: list[float]  # evenly spaced ones from each partition, if they were requested

    @classmethod
    def from_rows(cls, y: Floats, w: Floats, *, with_order: bool = False) -> ResponseSummary:
        stride = len(y) // _ORDER_STATISTIC_COUNT + 1
        with np.errstate(over="ignore", invalid="ignore"):
            events, is_unweighted = w * y, bool((w == 1).all())
            is_binary = not np.count_nonzero(y * (1 - y))
            has_whole_y = is_binary or _are_whole(y)
            sums = [len(y), w.sum(), sum_products(w, w), events.sum(), sum_products(events, y)]
            distances = np.minimum(y, 1 - y)
            return cls(
                is_binary,
                is_unweighted,
                has_whole_y,
                has_whole_weights=is_unweighted or _are_whole(w),
                has_whole_events=has_whole_y if is_unweighted else _are_whole(events),
                min_y=float(y.min(initial=np.inf)),
                max_y=float(y.max(initial=0.0)),
                min_unit_distance=float(np.where(distances > 0, distances, 1.0).min(initial=1.0)),
                sums=np.array(sums),
                order_statistics=np.sort(y)[stride // 2 :: stride].tolist() if with_order else [],
            )

    def merge_summary(self, other: ResponseSummary) -> ResponseSummary:
        return ResponseSummary(
            self.is_binary and other.is_binary,
            self.is_unweighted and other.is_unweighted,
            self.has_whole_y and other.has_whole_y,
            self.has_whole_weights and other.has_whole_weights,
            self.has_whole_events and other.has_whole_events,
            min(self.min_y, other.min_y),
            max(self.max_y, other.max_y),
            min(self.min_unit_distance, other.min_unit_distance),
            self.sums + other.sums,
            self.order_statistics + other.order_statistics,
        )

    @property
    def mean(self) -> float:
        """The weighted mean of y."""
        return float(self.sums[3] / self.sums[1])

    @property
    def mean_weight(self) -> float:
        return float(self.sums[1] / self.sums[0])

    @property
    def mean_square(self) -> float:
        """The mean over the rows of w·(y − mean)²."""
        return float((self.sums[4] - self.mean * self.sums[3]) / self.sums[0])

    @property
    def effective_weight(self) -> float:
        """Σw²/Σw. Sampling weights that are divided by this add up to Kish's effective size."""
        return float(self.sums[2] / self.sums[1])
