"""The scale on which a series is decomposed: y itself, or its logarithm."""

from typing import NamedTuple

import numpy as np

from ..._runtime.jit import Floats

ADDITIVE, MULTIPLICATIVE = MODELS = "additive", "multiplicative"


class Transform(NamedTuple):
    """The model's y is (y or log y − origin)/unit."""

    name: str
    origin: float
    unit: float

    @classmethod
    def from_values(cls, y: Floats, name: str) -> Transform:
        values = np.log(y) if name == MULTIPLICATIVE else y
        origin = float(values[len(values) // 2])
        return cls(name, origin, float(np.abs(values - origin).max()) or abs(origin) or 1.0)

    def encode(self, y: Floats) -> Floats:
        return ((np.log(y) if self.name == MULTIPLICATIVE else y) - self.origin) / self.unit

    def decode(self, values: Floats, *, is_difference: bool = False) -> Floats:
        """Return y; or for a difference of the model's y, a difference or a ratio of y."""
        values = values * self.unit + (0.0 if is_difference else self.origin)
        if self.name == ADDITIVE:
            return values
        with np.errstate(over="ignore"):  # A remote limit of an interval may be infinite.
            return np.exp(values)
