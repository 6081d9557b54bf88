"""Recognise the containers of optional libraries, without importing those libraries."""

import sys
from collections.abc import Callable
from functools import lru_cache
from operator import attrgetter
from typing import Any

_memoise: Callable[[Callable[..., bool]], Callable[..., bool]] = lru_cache(1024)

# This is `hasattr` for a class, on which a miss takes 10 µs if the class is from polars.
has_class_attribute = _memoise(hasattr)


def is_instance(value: Any, module_name: str, *class_names: str) -> bool:
    """Whether `value` is an instance of one of a module's classes. It is false until the import."""
    return module_name in sys.modules and _is_subclass(type(value), module_name, class_names)


@_memoise
def _is_subclass(cls: type, module_name: str, class_names: tuple[str, ...]) -> bool:
    module = sys.modules[module_name]
    return module is not None and issubclass(cls, attrgetter(*class_names)(module))


def is_xarray(value: Any) -> bool:
    """Whether `value` is an xarray DataArray or Dataset."""
    return has_class_attribute(type(value), "xindexes")


def is_dask(value: Any) -> bool:
    """Whether `value` is a Dask array, series or dataframe, or an xarray object around one."""
    if not has_class_attribute(type(value), "__dask_graph__"):
        return False
    # `is_dask_collection` is slow for a dataframe, so the type is tested first.
    dask = sys.modules.get("dask")
    return is_dask_frame(value) or (dask is not None and dask.is_dask_collection(value))


def is_dask_frame(value: Any) -> bool:
    """Whether `value` is a Dask series or dataframe."""
    return has_class_attribute(type(value), "map_partitions")


def is_dask_array(value: Any) -> bool:
    """Whether `value` is a Dask array that is not wrapped by xarray."""
    return is_instance(value, "dask.array.core", "Array")
