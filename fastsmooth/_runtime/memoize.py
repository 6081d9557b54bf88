"""Memoization of a method by the identity of its argument."""

from collections.abc import Callable
from functools import wraps

from .jit import Floats


def cache_last_call[Owner, Value](
    compute: Callable[[Owner, Floats], Value],
) -> Callable[[Owner, Floats], Value]:
    """Cache a method's result for the next call with the same array object, as in a search."""
    attribute_name = f"_last_{compute.__name__}"

    @wraps(compute)
    def method(self: Owner, y: Floats) -> Value:
        cached = getattr(self, attribute_name, None)
        if cached is None or cached[0] is not y:
            cached = y, compute(self, y)
            setattr(self, attribute_name, cached)
        return cached[1]

    return method
