"""Read the arguments that R's smoothers have in common."""

import math
import numbers
from typing import Any

import numpy as np

from .._data.alignment import check_aligned
from .._data.columns import to_floats
from .._data.dask_inputs import compute_together
from .._data.libraries import is_dask
from .._data.limits import check_magnitude
from .._data.options import check_integer
from .._data.sample import find_missing, read_vector
from .._runtime.jit import Floats


def read_finite_vector(value: Any, name: str, size: int | None = None) -> Floats:
    """Contiguous finite doubles. The result may be the caller's array, so never write to it."""
    # Converting an array that needs no conversion would take a third of a small fit's time.
    is_ready = type(value) is np.ndarray and value.dtype == np.float64 and value.ndim == 1
    if not is_ready or size not in (None, len(value)):
        value = np.atleast_1d(to_floats(value, name))
        value = read_vector(value, name, len(value) if size is None else size)
    if np.count_nonzero(np.isfinite(value)) < len(value):
        first_missing = np.flatnonzero(find_missing(value, name))[0]  # type: ignore[arg-type]
        raise ValueError(
            f"{name} has missing values (first at row {first_missing}); drop those rows"
        )
    return value if value.flags.c_contiguous and value.flags.aligned else value.copy()


def read_rows(x: Any, y: Any, min_row_count: int, **others: Any) -> tuple[Any, ...]:
    """x and y as finite vectors of at least `min_row_count` rows, and then any `others`.

    The `others` are in memory and aligned with x and y, but are not converted.
    """
    if not type(x) is type(y) is np.ndarray or (others and any(map(is_dask, others.values()))):
        x, y, *loaded = compute_together(x=x, y=y, **others)
        others = dict(zip(others, loaded, strict=True))
        check_aligned(x=x, y=y, **others)
    x = read_finite_vector(x, "x")
    y = read_finite_vector(y, "y", len(x))
    if len(x) < min_row_count:
        raise ValueError(f"x and y have {len(x)} rows; this needs at least {min_row_count}")
    check_magnitude(x.item(x.argmin()), x.item(x.argmax()))
    return x, y, *others.values()


def check_finite(value: Any, name: str) -> float:
    """Check an option that is one finite number."""
    if not isinstance(value, (float, int, numbers.Real)) or not math.isfinite(value):
        raise ValueError(f"{name} must be one finite number, not {value!r}")
    return float(value)


def check_positive_finite(value: Any, name: str) -> float:
    """Check an option that is one positive, finite number."""
    if check_finite(value, name) <= 0:
        raise ValueError(f"{name} must be positive and finite, not {value!r}")
    return float(value)


def check_count(value: Any, name: str, minimum: int) -> int:
    """Check an option that is an integer of at least `minimum`."""
    if check_integer(value, name) < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {value!r}")
    return int(value)


def read_range(range_x: Any) -> tuple[float, float]:
    """Check `range_x`, and return the lower and the upper end of the grid."""
    bounds = read_finite_vector(range_x, "range_x").tolist()
    if len(bounds) != 2 or bounds[0] > bounds[1]:
        raise ValueError(f"range_x must be two numbers, the lower one first, not {range_x!r}")
    check_magnitude(*bounds, name="range_x")
    return bounds[0], bounds[1]
