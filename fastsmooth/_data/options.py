"""Validate the options that users pass."""

import math
import numbers
import reprlib
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from .._runtime.jit import Floats
from .columns import MAX_EXACT_INTEGER, to_floats

_NAN_POLICIES = "raise", "omit"


def check_choice(value: Any, valid: Collection[str], name: str) -> str:
    """Return `value`, after checking that it is one of the `valid` names."""
    if not isinstance(value, str) or value not in valid:
        raise ValueError(f"unknown {name} {value!r}; choose from {', '.join(map(repr, valid))}")
    return value


def check_nan_policy(value: Any) -> str:
    """Return the `nan_policy` of a method that cannot keep a row whose x is missing."""
    if type(value) is str and value in _NAN_POLICIES:
        return value
    if isinstance(value, str) and value == "indicator":
        raise ValueError(
            "nan_policy='indicator' gives a missing x a coefficient, which only additive_model can "
            "do; call that, or pass nan_policy='omit'"
        )
    return check_choice(value, _NAN_POLICIES, "nan_policy")


def check_integer(value: Any, name: str, maximum: float = math.inf) -> int:
    """Return `value` as an int, after checking that it is an integer from 0 to `maximum`."""
    if type(value) is int and 0 <= value <= maximum:
        return value
    if (
        not isinstance(value, int | numbers.Real)
        or not 0 <= float(value) <= maximum
        or float(value) % 1
    ):
        limits = "0 or more" if maximum == np.inf else f"from 0 to {maximum}"
        raise ValueError(f"{name} must be a whole number, {limits}, not {value!r}")
    return int(float(value))


def check_confidence_level(level: float) -> None:
    """Raise ValueError unless the confidence `level` lies strictly between 0 and 1."""
    if not (isinstance(level, numbers.Real) and 0 < level < 1):
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}")


def check_mutually_exclusive(options: Mapping[str, Any]) -> None:
    """Raise ValueError if more than one value in `options` is not None."""
    specified = [name for name in options if options[name] is not None]
    if len(specified) > 1:
        values = ", ".join(f"{name}={reprlib.repr(options[name])}" for name in specified)
        raise ValueError(
            f"{' and '.join(specified)} each set the smoothing; pass only one of them, not {values}"
        )


def check_positive(value: Any, name: str) -> Floats:
    """Return `value` as doubles, after checking that all are positive and finite."""
    array = np.asarray(value, dtype=np.float64)
    for item in array.ravel().tolist():
        if not 0 < item < math.inf:
            raise ValueError(f"{name} must be positive and finite, not {item:g}")
    return array


def check_number(value: Any, name: str, minimum: float) -> float:
    """Return `value` as a float, after checking that it is one finite number ≥ `minimum`."""
    if type(value) in (float, int) and minimum <= value < MAX_EXACT_INTEGER:
        return float(value)
    array = to_floats(value, name)
    if array.ndim or not minimum <= array < np.inf:
        raise ValueError(f"{name} must be one finite number, {minimum:g} or more, not {value!r}")
    return float(array)


def check_flag(value: Any, name: str) -> bool:
    """Return `value` as a bool, after checking that it is a boolean or an integer."""
    if not isinstance(value, (int, np.bool_)):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)
