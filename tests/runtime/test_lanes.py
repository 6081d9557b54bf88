"""Each operation on lanes against NumPy's."""

import operator
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.internals import WIDTH, entry_point, inline, lanes, load, pointer, splat, store, where

A = np.array([0.5, -3.0, 2.0, np.nan, np.inf, 0.0, 7.0, -1e-300])
B = np.array([2.0, -3.0, -0.1, 1.0, 4.0, 0.0, np.nan, 3.0])


def evaluate_in_lanes(formula, *arrays):
    out = np.empty(WIDTH)
    entry_point(formula)(out, *arrays)
    return out


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "truediv", "lt", "le", "gt", "ge", "eq", "ne"]
)
def test_operators_mix_lanes_and_scalars(name):
    function, out = getattr(operator, name), np.empty((3, WIDTH))
    arithmetic = name in ("add", "sub", "mul", "truediv")
    convert_to_lanes = splat if arithmetic else inline(lambda mask: where(mask, 1, 0))

    @entry_point
    def apply(a, b, out):
        store(out, 0, convert_to_lanes(function(load(a, 0), load(b, 0))))
        store(out, WIDTH, convert_to_lanes(function(load(a, 0), 2)))
        store(out, 2 * WIDTH, convert_to_lanes(function(0.5, load(a, 0))))

    apply(A, B, out)
    with np.errstate(all="ignore"):
        assert_array_equal(out, [function(A, B), function(A, 2), function(0.5, A)])


def test_mask_operators_match_numpy():
    def formula(out, a, b):
        small, positive = load(a, 0) < 1.0, load(b, 0) > 0.0
        bits = where(small & positive, 1, 0) + where(small | positive, 2, 0) + where(~small, 4, 0)
        store(out, 0, bits + 8 * lanes.any_of(small) + 16 * lanes.any_of(small & ~small))

    small, positive = A < 1, B > 0
    expected = (small & positive) + 2 * (small | positive) + 4 * ~small + 8
    assert_array_equal(evaluate_in_lanes(formula, A, B), expected)


def test_elementwise_functions_match_numpy():
    @entry_point
    def apply(x, y, out):
        a, b = load(x, 0), load(y, 0)
        results = (
            -a,
            abs(a),
            lanes.sqrt(a),
            lanes.maximum(a, b),
            lanes.minimum(a, b),
            lanes.lane_indices(),
        )
        for k in range(len(results)):
            store(out, k * WIDTH, results[k])

    apply(A, B, out := np.empty((6, WIDTH)))
    with np.errstate(all="ignore"):
        larger, smaller = np.where(A > B, A, B), np.where(A < B, A, B)
        assert_array_equal(out, [-A, abs(A), np.sqrt(A), larger, smaller, range(WIDTH)])


def test_reductions_fold_in_a_fixed_order():
    @entry_point
    def fold(x):
        a = load(x, 0)
        return lanes.reduce_sum(a), lanes.reduce_max(a), lanes.reduce_min(a), lanes.get_lane(a, 5)

    for x in np.random.default_rng(0).standard_normal((20, WIDTH)):
        halves = x[:4] + x[4:]
        assert fold(x) == (sum(halves[:2] + halves[2:]), x.max(), x.min(), x[5])


def test_eight_reductions_at_once_match_single_ones():
    def reduce_rows(out, rows, expected):
        vectors = lanes.stack_lanes(WIDTH)
        for k in range(WIDTH):
            vectors[k] = load(rows, k * WIDTH)
            expected[k] = lanes.reduce_sum(vectors[k])
        store(out, 0, lanes.reduce_sums(vectors))

    rows, expected = np.random.default_rng(0).standard_normal((WIDTH, WIDTH)), np.empty(WIDTH)
    assert_array_equal(evaluate_in_lanes(reduce_rows, rows, expected), expected)


def test_count_true_matches_numpy():
    assert entry_point(lambda a: lanes.count_true(load(a, 0) > 0.0))(A) == np.sum(A > 0)


def test_fma_rounds_once():
    def formula(out, a):
        store(out, 0, lanes.fma(load(a, 0), load(a, 0), -1.0))

    x = 1 + 1e-9 * np.arange(WIDTH)
    assert evaluate_in_lanes(formula, x).tolist() == [float(Fraction(a) ** 2 - 1) for a in x]


def test_exp2_matches_numpy():
    @entry_point
    def apply(x):
        for i in range(0, len(x), WIDTH):
            store(x, i, lanes.exp2(load(x, i)))

    x = np.r_[np.linspace(-999, 999, 8000), np.linspace(-1, 1, 800), np.arange(-4, 4) + 0.5]
    apply(results := x.copy())
    assert_allclose(results, np.exp2(x), rtol=6e-16)


def test_loads_need_no_alignment_and_masked_ones_stop_at_the_end():
    def formula(out, x):
        tail = lanes.load_where(lanes.lane_indices() < 3, pointer(x, 2), 6, -1.0)
        store(out, 0, load(x, 1) + 100 * tail)

    assert evaluate_in_lanes(formula, np.arange(11.0)).tolist() == [
        801,
        902,
        1003,
        *range(-96, -91),
    ]


@pytest.mark.parametrize("offset", [0, 3])
def test_workspaces_store_values_within_bounds(offset):
    def formula(out, workspace):
        pairs = lanes.view_as(workspace, (splat(0.0), splat(0.0)))
        vectors, floats, ints = lanes.stack_lanes(2), lanes.stack_floats(2), lanes.stack_ints(2)
        for k in range(2):
            pairs[k] = lanes.lane_indices(), splat(10 * k)
            vectors[k], floats[k], ints[k] = splat(100 * k), 0.5 * k, 1000 * k
        store(out, 0, pairs[0][0] + pairs[1][1] + vectors[1] + floats[1] + ints[1])

    memory = np.zeros(6 * WIDTH + offset)
    assert_array_equal(evaluate_in_lanes(formula, memory[offset:-WIDTH]), np.arange(WIDTH) + 1110.5)
    assert not memory[-WIDTH:].any()
