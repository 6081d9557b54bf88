"""The terms of an additive model. Each subclass of `Term` has a file of its own."""

from .base import Term
from .factor import Factor
from .isotropic import Isotropic
from .linear import Linear
from .random import Random
from .random_curve import RandomCurve
from .random_slope import RandomSlope
from .spline import Spline
from .tensor import Tensor
from .varying import VaryingCoefficient

__all__ = [
    "Factor",
    "Isotropic",
    "Linear",
    "Random",
    "RandomCurve",
    "RandomSlope",
    "Spline",
    "Tensor",
    "Term",
    "VaryingCoefficient",
]
