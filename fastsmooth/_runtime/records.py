"""Fast construction of records: immutable dataclasses, and structured arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def create_record[Record](cls: type[Record], fields: dict[str, Any]) -> Record:
    """Return ``cls(**fields)`` without calling `__init__`, which guards each field separately.

    The record takes ownership of `fields`. Any that is omitted must have a default on the class.
    """
    record = object.__new__(cls)
    object.__setattr__(record, "__dict__", fields)
    return record


def allocate_records(dtype: np.dtype[Any], count: int, width: int = 0) -> NDArray[Any]:
    """Return ``np.empty(count, dtype)``, or (count, width) records, for fields of eight bytes.

    `np.empty` itself inspects every field, and takes three times as long.
    """
    buffer = np.empty(count * (width or 1) * dtype.itemsize // 8)
    return np.ndarray((count, width) if width else count, dtype, buffer)
