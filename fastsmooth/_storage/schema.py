"""Declare each stored value once. Both writing and validated reading follow from the declaration.

    FIELDS = (
        Field("y", Array("n")),
        Field("weights", Array("n", minimum=0), "w", optional=True),
        Field("period", Number(0), nullable=True),
        Field("period_start", Number(), "axis.period_start", when=lambda v: v["period"]),
    )
    contents = write_fields(FIELDS, source)
    values = read_fields(FIELDS, archive)  # {"y": ..., "n": ..., "weights": ..., ...}

Fields are processed in order. A field's type and its presence may depend on the *values* so far:
those of earlier fields in its record or an enclosing one, the lengths of named dimensions, and
the keyword arguments of `write_fields` or `read_fields`.
"""

import math
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import archive as container
from .archive import Archive, Contents
from .header import List, Section, ValueType, require

type Values = Mapping[str, Any]
type FieldType = ValueType | Array | Record | ListOf


class Field(NamedTuple):
    """One stored header value or array."""

    key: str
    type: FieldType | Callable[[Values], FieldType]
    # The value to write is this attribute path, or this function, of the object being saved. The
    # default is the attribute named `key`.
    source: str | Callable[[Any], Any] = ""
    nullable: bool = False  # None is stored as null.
    optional: bool = False  # None is stored by omitting the key.
    when: Callable[[Values], Any] | None = None  # The key is present only if this is true.
    since: int = 1  # The key is present only from this format version on.
    default: Any = None  # Reading gives this value if the key is validly absent.

    def get_type(self, values: Values) -> FieldType:
        return self.type(values) if callable(self.type) else self.type

    def get_value(self, owner: Any) -> Any:
        getter = self.source if callable(self.source) else attrgetter(self.source or self.key)
        return getter(owner)


class Record:
    """A JSON object with its own fields. Reading gives a dict.

    `variant` returns further fields, which may depend on the values of `fields`.
    """

    def __init__(
        self, *fields: Field, variant: Callable[[Values], tuple[Field, ...]] = lambda _: ()
    ) -> None:
        self.fields, self.variant = fields, variant

    def iterate_fields(self, values: Values) -> Iterator[Field]:
        """Yield the fields. The caller adds each one's value to `values` before the next."""
        yield from self.fields
        yield from self.variant(values)


class ListOf:
    """A JSON list of one type.

    The name of an array inside it ends in the item's index, so the array "knots" of
    ``terms[2].sides[0]`` is the member "knots_2_0".
    """

    def __init__(self, item_type: ValueType | Record) -> None:
        self.item_type = item_type


class Array:
    """An ``.npy`` member, of doubles or of integers, with values within inclusive bounds.

    Each dimension is a length or a name. The first array that uses a name sets its length, unless
    the values already hold it. With ``finite=False``, NaN is valid, and so is an infinity that is
    within the bounds.
    """

    def __init__(
        self,
        *dimensions: int | str,
        minimum: float = -math.inf,
        maximum: float = math.inf,
        finite: bool = True,
        integer: bool = False,
    ) -> None:
        self.dimensions = dimensions
        self.minimum, self.maximum = minimum, maximum
        self.finite, self.integer = finite, integer

    def read(self, archive: Archive, name: str, values: Values) -> NDArray[Any]:
        """Read and validate the member `name`."""
        shape = tuple(values.get(d) if isinstance(d, str) else d for d in self.dimensions)
        array: NDArray[Any]
        if self.integer:
            array = archive.read_integers(name, shape)
        else:
            array = archive.read_floats(name, shape, finite=self.finite)
        if self.minimum > -math.inf and (invalid := array[array < self.minimum]).size:
            raise ValueError(f"{name} has values below {self.minimum}, such as {invalid[0]}")
        if self.maximum < math.inf and (invalid := array[array > self.maximum]).size:
            raise ValueError(f"{name} has values above {self.maximum}, such as {invalid[0]}")
        return array

    def get_lengths(self, array: NDArray[Any]) -> dict[str, int]:
        """The length of each named dimension."""
        pairs = zip(self.dimensions, array.shape, strict=True)
        return {name: length for name, length in pairs if isinstance(name, str)}


def write_fields(fields: tuple[Field, ...], owner: Any, /, **known: Any) -> Contents:
    """Collect the header values and arrays that `fields` declare from `owner`."""
    arrays: dict[str, NDArray[Any]] = {}

    def encode(field_type: FieldType, value: Any, outer: ChainMap[str, Any], suffix: str) -> Any:
        if isinstance(field_type, ValueType):
            return field_type.encode(value)
        if isinstance(field_type, ListOf):
            item_type = field_type.item_type
            return [encode(item_type, item, outer, f"{suffix}_{j}") for j, item in enumerate(value)]
        assert isinstance(field_type, Record)
        header: dict[str, Any] = {}
        values = outer.new_child()
        for field in field_type.iterate_fields(values):
            is_in_version = field.since <= container.VERSION
            is_present = is_in_version and (field.when is None or field.when(values))
            item = field.get_value(value) if is_present else None
            if item is None:
                if is_present and not field.optional:
                    header[field.key] = None
            elif isinstance(own_type := field.get_type(values), Array):
                item = arrays[field.key + suffix] = np.asarray(
                    item, None if own_type.integer else float
                )
                values.update(own_type.get_lengths(item))
            else:
                item = header[field.key] = encode(own_type, item, values, suffix)
            values[field.key] = field.default if item is None else item
        return header

    return Contents(encode(Record(*fields), owner, ChainMap(known), ""), arrays)


def read_fields(fields: tuple[Field, ...], archive: Archive, /, **known: Any) -> dict[str, Any]:
    """Read and validate the values that `fields` declare, and the lengths of their dimensions."""
    return _read_record(Record(*fields), archive.header, archive, ChainMap(known), "")


def _read_record(
    record_type: Record,
    section: Section,
    archive: Archive,
    outer: ChainMap[str, Any],
    suffix: str,
) -> dict[str, Any]:
    record: dict[str, Any] = {}
    values = outer.new_child(record)
    for field in record_type.iterate_fields(values):
        key, path = field.key, f"{section.path}.{field.key}"
        if archive.version < field.since:
            record[key] = field.default
        elif field.when is not None and not field.when(values):
            # `open_archive` rejects an array that is never read, and this rejects a header value.
            require(key not in section.fields, f"{path} contradicts the other fields")
            record[key] = field.default
        elif field.optional and key not in section.fields and key + suffix not in archive:
            record[key] = field.default
        elif isinstance(field_type := field.get_type(values), Array):
            record[key] = field_type.read(archive, key + suffix, values)
            record |= field_type.get_lengths(record[key])
        elif field.nullable and not section.has_value(key):
            record[key] = None
        else:
            record[key] = _decode_field(
                field_type, section.get_value(key), path, archive, values, suffix
            )
    return record


def _decode_field(
    field_type: ValueType | Record | ListOf,
    value: Any,
    path: str,
    archive: Archive,
    values: ChainMap[str, Any],
    suffix: str,
) -> Any:
    if isinstance(field_type, Record):
        return _read_record(field_type, Section(value, path), archive, values, suffix)
    if isinstance(field_type, ListOf):
        return [
            _decode_field(
                field_type.item_type, item, f"{path}[{j}]", archive, values, f"{suffix}_{j}"
            )
            for j, item in enumerate(List().decode(value, path))
        ]
    return field_type.decode(value, path)
