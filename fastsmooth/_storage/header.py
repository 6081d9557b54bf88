"""The types of the values in a file's JSON header, and their validation."""

import math
import reprlib
import sys
from collections.abc import Collection
from typing import Any

MAX_FLOAT = sys.float_info.max
MIN_POSITIVE = math.ulp(0.0)


def require(condition: Any, message: str) -> None:
    """Reject a file unless `condition` holds. `load` reports it as damaged, with `message`."""
    if not condition:
        raise ValueError(message)


class ValueType:
    """The type and range of a header value. `path` names the value in error messages."""

    description: str

    def is_valid(self, value: Any) -> bool:
        """Whether a value from the JSON parser has this type and is in range."""
        raise NotImplementedError

    def encode(self, value: Any) -> Any:
        """Convert a fit's value, which may be a NumPy scalar, to a JSON type."""
        return value

    def decode(self, value: Any, path: str) -> Any:
        """Validate and return a value from the JSON parser."""
        if not self.is_valid(value):
            raise ValueError(f"{path} must be {self.description}, not {reprlib.repr(value)}")
        return value


class Flag(ValueType):
    description = "true or false"

    def is_valid(self, value: Any) -> bool:
        return type(value) is bool

    def encode(self, value: Any) -> bool:
        return bool(value)


class Text(ValueType):
    """A string, which must be one of `choices` if they are given."""

    def __init__(self, choices: Collection[str] | None = None) -> None:
        self.choices = choices
        self.description = "text" if choices is None else f"one of {', '.join(map(repr, choices))}"

    def is_valid(self, value: Any) -> bool:
        return isinstance(value, str) and (self.choices is None or value in self.choices)

    def encode(self, value: Any) -> str:
        return str(value)


class Integer(ValueType):
    """An integer within inclusive bounds. A boolean is not one."""

    def __init__(self, minimum: float = 0, maximum: float = math.inf) -> None:
        self.minimum, self.maximum = minimum, maximum
        self.description = f"a whole number from {minimum} to {maximum}"

    def is_valid(self, value: Any) -> bool:
        return type(value) is int and self.minimum <= value <= self.maximum

    def encode(self, value: Any) -> int:
        return int(value)


class Number(ValueType):
    """A finite number within inclusive bounds. A boolean is not one."""

    def __init__(self, minimum: float = -MAX_FLOAT, maximum: float = MAX_FLOAT) -> None:
        self.minimum, self.maximum = minimum, maximum
        self.description = f"a number from {minimum:.3g} to {maximum:.3g}"

    def is_valid(self, value: Any) -> bool:
        return type(value) in (int, float) and self.minimum <= value <= self.maximum

    def encode(self, value: Any) -> float:
        return float(value)

    def decode(self, value: Any, path: str) -> float:
        return float(super().decode(value, path))


class List(ValueType):
    """A list whose items are not validated. See `schema.ListOf` for one whose items are."""

    description = "a list"

    def is_valid(self, value: Any) -> bool:
        return isinstance(value, list)


class Section:
    """A JSON object of the header, read one key at a time. Keys that are not read are ignored."""

    def __init__(self, fields: Any, path: str = "header") -> None:
        require(isinstance(fields, dict), f"{path} must be an object")
        self.fields: dict[str, Any] = fields
        self.path = path

    def get_value(self, key: str) -> Any:
        """The value of a required key, without validation."""
        require(key in self.fields, f"{self.path} lacks {key!r}")
        return self.fields[key]

    def read_value(self, key: str, value_type: ValueType) -> Any:
        """The validated value of a required key."""
        return value_type.decode(self.get_value(key), f"{self.path}.{key}")

    def has_value(self, key: str) -> bool:
        """Whether the value of a required key is not null."""
        return self.get_value(key) is not None

    def read_text(self, key: str, choices: Collection[str] | None = None) -> str:
        return self.read_value(key, Text(choices))

    def read_list(self, key: str) -> list[Any]:
        return self.read_value(key, List())

    def read_section(self, key: str) -> Section:
        return Section(self.get_value(key), f"{self.path}.{key}")
