"""The kernels K(u): the Gaussian exp(−u²/2), and the compact (1 − |u|ᵃ)ᵇ on |u| ≤ 1."""

import math
from typing import NamedTuple

from ...._runtime.jit import inline
from ...._runtime.lanes import Lanes, exp2, splat, where


class Kernel(NamedTuple):
    """The Gaussian, or the compact kernel with the exponents `a` and `b`."""

    gaussian: bool
    a: int = 0
    b: int = 0


KERNELS = {
    "gaussian": Kernel(gaussian=True),
    "uniform": Kernel(gaussian=False, a=2, b=0),
    "triangular": Kernel(gaussian=False, a=1, b=1),
    "epanechnikov": Kernel(gaussian=False, a=2, b=1),
    "biweight": Kernel(gaussian=False, a=2, b=2),
    "triweight": Kernel(gaussian=False, a=2, b=3),
    "tricube": Kernel(gaussian=False, a=3, b=3),
}

GAUSSIAN_RATE = -0.5 / math.log(2)  # exp(−u²/2) = 2 ** (GAUSSIAN_RATE·u²)
_MAX_EXPONENT = 400.0  # Products of weights above 2 ** −400 are far from subnormal.


@inline
def evaluate_gaussian_kernel(exponent: Lanes) -> Lanes:
    """Return 2 ** exponent, or zero where |exponent| reaches `_MAX_EXPONENT`."""
    return where(abs(exponent) < _MAX_EXPONENT, exp2(exponent), 0.0)


@inline
def evaluate_compact_kernel(margin: Lanes, kernel: Kernel) -> Lanes:
    """Return (1 − |u|ᵃ)ᵇ from margin = 1 − |u|, which avoids cancellation at the window's edge."""
    base, a, b = margin, kernel.a, kernel.b
    if a == 2:
        base = margin * (2.0 - margin)
    elif a == 3:
        base = margin * (3.0 + margin * (margin - 3.0))
    if b == 3:
        return base * base * base
    if b == 2:
        return base * base
    return base if b else splat(1.0)
