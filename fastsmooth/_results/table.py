"""`Table`, the base class of every tabular result, and the formatting of columns as text."""

import html
from collections.abc import Iterable
from typing import Any, ClassVar, NamedTuple

import numpy as np
lazy import pandas as pd

from .._data.text import escape_controls, format_columns, format_value
from .._runtime.jit import Floats

HTML_CLASSES = "tex2jax_ignore mathjax_ignore"
_MAX_ROW_COUNT, _END_ROW_COUNT = 60, 10  # A longer table shows this many rows at each end.
_DIGIT_COUNTS = 6, 10, 15  # Numbers get more digits if most of a column would look equal.
_SIGNIFICANCE_CODES = {0.001: "***", 0.01: "**", 0.05: "*", 0.1: "."}
SIGNIFICANCE_LEGEND = "Signif. codes: " + ", ".join(
    f"{code} p < {limit}" for limit, code in _SIGNIFICANCE_CODES.items()
)


class Column(NamedTuple):
    """One column of a printed table."""

    heading: str
    values: Iterable[Any]
    format_spec: str = ""


class Table(tuple[Any, ...]):
    """A named tuple of columns of equal length, which prints as rows.

    A `NamedTuple` cannot have another base class. So a table declares its columns in a
    `NamedTuple`, and inherits from both: ``class TermTable(Table, _TermColumns)``.
    """

    __slots__ = ()
    _fields: ClassVar[Any]  # The `NamedTuple` defines these column names.

    def _list_columns(self) -> dict[str, Any]:
        """Return the columns to show, by heading."""
        return dict(zip(self._fields, self, strict=True))

    def _format_rows(self) -> tuple[list[list[str]], str]:
        """Return the headings and the cells, abridged if need be, and a caption that says so."""
        columns = self._list_columns()
        row_count = len(next(iter(columns.values())))
        indices, caption = list(range(min(row_count, _MAX_ROW_COUNT))), ""
        if not 0 < row_count <= _MAX_ROW_COUNT:
            caption = f"[{row_count:,} rows]"
        if row_count > _MAX_ROW_COUNT:
            indices = [*range(_END_ROW_COUNT), *range(row_count - _END_ROW_COUNT, row_count)]
        cells = (_format_cells([column[i] for i in indices]) for column in columns.values())
        rows = [list(row) for row in zip(*cells, strict=True)]
        if row_count > _MAX_ROW_COUNT:
            rows.insert(_END_ROW_COUNT, ["..."] * len(columns))
        return [["" if name == "name" else name for name in columns], *rows], caption

    def __repr__(self) -> str:
        rows, caption = self._format_rows()
        return f"{format_columns(rows, left=self._fields[0] == 'name')}\n{caption}".rstrip()

    def _repr_html_(self) -> str | None:
        (headings, *rows), caption = self._format_rows()

        def format_row(cells: list[str], tag: str) -> str:
            texts = (html.escape(escape_controls(cell)) for cell in cells)
            return f"<tr>{''.join(f'<{tag}>{text}</{tag}>' for text in texts)}</tr>"

        # The classes keep a notebook from typesetting labels with dollar signs as mathematics.
        return (
            f'<table class="{HTML_CLASSES}"><thead>{format_row(headings, "th")}</thead>'
            f"<tbody>{''.join(format_row(row, 'td') for row in rows)}</tbody></table>"
        ) + (caption and f"<p>{caption}</p>")

    def to_frame(self) -> pd.DataFrame:
        """The table as a pandas dataframe, with a row for each entry. It needs pandas.

        Examples
        --------
        >>> import fastsmooth as fs
        >>> frame = fs.linear_regression([0, 1, 2, 3], [1, 3, 4, 8]).coef_table().to_frame()
        >>> frame["name"].tolist(), frame.shape
        (['(Intercept)', 'x'], (2, 7))
        """
        return pd.DataFrame(self._list_columns()).infer_objects()


def _format_cells(values: list[Any]) -> list[str]:
    """Format the values of one column. Numbers and times get the digits that tell them apart."""
    if values and all(isinstance(value, np.datetime64) for value in values):
        return _format_datetimes(np.array(values))
    distinct_count = len({value for value in values if isinstance(value, float)})
    for digits in _DIGIT_COUNTS:
        cells = [format_value(value, digits) for value in values]
        if len(set(cells)) >= distinct_count / 2:
            break
    return cells


def _format_datetimes(times: np.ndarray) -> list[str]:
    """Format dates as dates, and other times to the second unless that makes any of them equal."""
    for unit in ("D", "m"):
        if (np.isnat(times) | (times == times.astype(f"M8[{unit}]"))).all():
            return np.datetime_as_string(times, unit).tolist()
    is_resolved = len(np.unique(times.astype("M8[s]"))) == len(np.unique(times))
    return np.datetime_as_string(times, "s" if is_resolved else None).tolist()


def format_table(*columns: Column) -> str:
    """Format `columns` under their headings. The first is left-aligned, and the others right."""
    cells = [
        [heading, *(format(value, format_spec) for value in values)]
        for heading, values, format_spec in columns
    ]
    return format_columns(list(zip(*cells, strict=True)))


def make_p_value_columns(heading: str, p_values: Floats) -> tuple[Column, Column]:
    """Return a column of `p_values`, and a column of their significance codes."""
    return (
        Column(heading, map(_format_p_value, p_values)),
        Column("", map(_get_significance_code, p_values), "<3"),
    )


def _format_p_value(p: float) -> str:
    """Format a p-value. It is 0 only by underflow or in an exact fit, so 0 prints as a bound."""
    return "<1e-300" if p < 1e-300 else f"{p:.3g}"


def _get_significance_code(p: float) -> str:
    return next((code for limit, code in _SIGNIFICANCE_CODES.items() if p < limit), "")
