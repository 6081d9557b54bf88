"""Format numbers, durations and tables as text."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

SECOND = np.timedelta64(1, "s")
_UNIT_SECONDS = {"days": 86400.0, "hours": 3600.0, "minutes": 60.0, "seconds": 1.0, "ms": 1e-3}
_CONTROL_PATTERN = r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"


def escape_controls(text: str) -> str:
    """Return `text` with control characters, line breaks and direction overrides as escapes."""
    if text.isprintable():
        return text
    return re.sub(_CONTROL_PATTERN, lambda match: ascii(match[0])[1:-1], text)


def select_duration_unit(seconds: float) -> tuple[str, float]:
    """Return the name and the seconds of the largest unit that fits twice into `seconds`."""
    units = list(_UNIT_SECONDS.items())
    return next((unit for unit in units if seconds >= 2 * unit[1]), units[-1])


def format_value(value: Any, digits: int = 6) -> str:
    """Format an option or a score with `digits` significant digits."""
    if isinstance(value, float):
        return f"{value:.{digits}g}"
    if isinstance(value, (np.ndarray, tuple, list)):
        return f"[{', '.join(format_value(item, digits) for item in value)}]"
    if isinstance(value, dict):
        items = (
            f"{format_value(name)}: {format_value(item, digits)}" for name, item in value.items()
        )
        return f"[{', '.join(items)}]"
    if isinstance(value, np.timedelta64):
        seconds = value / SECOND
        unit_name, unit_seconds = select_duration_unit(abs(seconds))
        return f"{seconds / unit_seconds:.{digits}g} {unit_name}"
    return escape_controls(str(value))


def format_columns(rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """Format `rows` as a table. The first `left` columns are left-aligned, the others right."""
    rows = [[escape_controls(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    row_format = "  ".join(
        f"{{:{'<' if j < left else '>'}{width}}}" for j, width in enumerate(widths)
    )
    return "\n".join(row_format.format(*row).rstrip() for row in rows)
