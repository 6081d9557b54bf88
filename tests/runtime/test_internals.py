"""The uses of Numba's internals. A new release of Numba fails here first."""

import gc
import itertools
from typing import NamedTuple

import numba
import numpy as np
import pytest
from numba.core import compiler

from tests.internals import (
    dispatch_by_type,
    entry_point,
    inline,
    inner,
    lanes,
    parallelise,
    pipeline,
)


class Line(NamedTuple):
    slope: float
    points: tuple[np.ndarray, int]


class Flat(NamedTuple):
    pass


@inline
def _shift(a, by, backwards):
    return a - by if backwards else a + by


@inner
def _evaluate_line(line, i):
    x, count = line.points
    return line.slope * x[_shift(i, backwards=False, by=count)]


@inner
def _evaluate_flat(flat, i):
    return _shift(0.0, 1, backwards=True)


_evaluate_shape = dispatch_by_type({Line: _evaluate_line, Flat: _evaluate_flat})


@entry_point
def _fill(start, stop, step, shape, out):
    for i in range(start, stop, step):
        out[i] = _evaluate_shape(shape, i)


def test_inner_functions_take_keywords_and_dispatch_by_type():
    out = np.zeros(3)
    _fill(0, 3, 1, Line(2.0, (np.arange(9.0), 4)), out)
    assert out.tolist() == [8, 10, 12]
    _fill(0, 3, 1, Flat(), out)
    assert out.tolist() == [-1, -1, -1]


def test_an_inner_function_is_compiled_once_for_all_constants_and_callers(monkeypatch):
    @inner
    def double_value(a):
        return 2 * a

    compile_extra, names = compiler.compile_extra, []

    def record_name(typing_context, target_context, function, *args, **options):
        names.append(function.__name__)
        return compile_extra(typing_context, target_context, function, *args, **options)

    monkeypatch.setattr(compiler, "compile_extra", record_name)
    assert entry_point(lambda: double_value(1) + double_value(20))() == 42
    assert entry_point(lambda a: double_value(a))(4) == 8
    assert names.count("double_value") == 1


def test_the_parallel_driver_passes_nested_arguments():
    x, out = np.arange(30.0), np.zeros(20)
    args = Line(0.5, (x, 7)), out
    parallelise(_fill, args)(3, 17, 3, *args)
    assert out.tolist() == [0] * 3 + (x[10:24] / 2).tolist() + [0] * 3


def test_read_only_arrays_share_the_code_for_writable_ones():
    x, out = np.arange(9.0), np.zeros(4)
    _fill(0, 0, 1, Line(1.0, (x, 1)), out)
    signatures, x.flags.writeable = _fill.signatures, False
    args = Line(1.0, (x, 1)), out
    _fill(0, 2, 1, *args)
    parallelise(_fill, args)(2, 4, 2, *args)
    assert (out.tolist(), _fill.signatures) == ([1, 2, 3, 4], signatures)


def test_min_max_and_int_match_python():
    def python_function(a, b, k):
        return min(a, b), max(a, b), min(k, a, b), max(k, 3), int(b), int(k > 0), min(k > 0, k < 5)

    compiled = entry_point(python_function)
    for args in [(1.5, -2.7, 9), (np.nan, 2.7, -4), (-np.inf, 0.0, 2)]:
        np.testing.assert_equal(compiled(*args), python_function(*args))


def test_ranges_match_python():
    def python_function(start, stop, step):
        checksum, i = 0, -99
        for i in range(start, stop, step):
            for j in range(i):
                checksum = (3 * checksum + j) % 1009
        indices = range(np.uint64(abs(start)), np.uint64(abs(stop)))
        for _ in range(2):
            for k in indices:
                checksum += int(k)
        return checksum, i, len(indices)

    compiled = entry_point(python_function)
    for args in itertools.product((-3, 0, 7), (-4, 0, 7, 12), (-5, -1, 1, 3)):
        assert compiled(*args) == python_function(*args)


@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray, np.flip])
def test_element_indexing_matches_numpy(layout):
    def python_function(table, flags, i, j):
        table[i, j] = table[j, -1] + table[np.uint64(1), i] + table[i][j]
        table[-1, 0] = i  # The integer is cast.
        flags[j] = not flags[i]
        return flags[-1]

    compiled = entry_point(python_function)
    for indices in itertools.product((-3, -1, 0, 2), repeat=2):
        actual, expected = (
            (layout(np.arange(12.0).reshape(3, 4) ** 2), np.arange(5) % 2 == 0) for _ in range(2)
        )
        assert compiled(*actual, *indices) == python_function(*expected, *indices)
        np.testing.assert_equal(actual, expected)


def test_record_assignment_and_get_bits_match_numpy():
    @entry_point
    def copy_last_record(records):
        records[0] = records[-1]
        return lanes.get_bits(records[0].value)

    records = np.array([(1, 2.0), (3, 4.0), (5, -6.5)], [("count", "i8"), ("value", "f8")])
    assert copy_last_record(records) == np.float64(-6.5).view(np.int64)
    assert records.tolist() == [(5, -6.5), (3, 4.0), (5, -6.5)]


def test_compilation_restores_numba_after_an_error_in_an_inner_function():
    @inner
    def read_missing_field(a):
        return a.missing_field

    def list_attributes():
        return [getattr(owner, name) for owner, name, _ in pipeline._list_shortcuts()]

    expected = list_attributes()
    with pytest.raises(RuntimeError):
        entry_point(lambda a: read_missing_field(a))(1.0)
    assert list_attributes() == expected
    assert not set(expected) & {replacement for _, _, replacement in pipeline._list_shortcuts()}


def test_conditionally_assigned_variables_keep_their_values():
    def python_function(count):
        total = 0
        for i in range(count):
            if i % 3 == 0:
                last_multiple = i
            total += last_multiple
        return total

    assert entry_point(python_function)(11) == python_function(11)


def test_compilation_preserves_gc_thresholds_and_other_functions():
    thresholds = gc.get_threshold()
    fastmath_function = numba.njit(lambda a, b: max(a, b) / b, fastmath=True)
    assert entry_point(lambda a, b: max(a, b) / b)(1.0, 0.0) == np.inf
    with pytest.raises(ZeroDivisionError):
        fastmath_function(1.0, 0.0)
    assert gc.get_threshold() == thresholds
