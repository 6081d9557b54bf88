"""r.ksmooth, r.ksmooth_loocv, r.locpoly and r.dpill, against R's output and dense formulas."""

import math

import numpy as np
import pytest

from fastsmooth import r

from ..conftest import read_data
from ..reference.smoothers import assert_agrees, assert_digest, make_inputs, parametrize_r_cases


@parametrize_r_cases("ksmooth")
def test_ksmooth_matches_r(data, options, expected):
    x, y = r.ksmooth(*data[:2], **options)
    assert [x[0], x[-1], x[1]] == expected["x"]
    assert_digest(y, expected["y"], 3e-15)


@pytest.mark.parametrize(("n", "per_unit"), [(60, 10), (1500, 100)])
def test_box_edges_round_as_in_r(n, per_unit):
    x, y = (np.arange(n) - n // 3) / per_unit, np.random.default_rng(0).normal(size=n)
    for bandwidth in np.arange(1, 21) / 5:
        inside = (x >= x[:, None] - bandwidth / 2) & (x <= x[:, None] + bandwidth / 2)
        fit = r.ksmooth(x, y, "box", bandwidth, x_points=x)
        assert_agrees(fit.y, inside @ y / inside.sum(axis=1), 1e-13)


def test_huge_y_leaves_no_error_in_other_boxes():
    x, y = np.arange(200.0), np.random.default_rng(0).normal(size=200)
    y[40] = 1e200
    expected = [y[max(i - 3, 0) : i + 4].mean() for i in range(200)]
    np.testing.assert_allclose(r.ksmooth(x, y, "box", 7).y, expected, 1e-12, 1e-14)


def test_ksmooth_accepts_minimal_data():
    assert r.ksmooth([1], [2], n_points=1) == ([1], [2])
    assert r.ksmooth([1, 1], [2, 3], "normal", x_points=1.5).y == [2.5]
    assert r.ksmooth([1, 2], [2, 3], x_points=[]).y.shape == (0,)


@parametrize_r_cases("ksmooth_loocv")
def test_ksmooth_loocv_matches_r(data, options, expected):
    assert_agrees(r.ksmooth_loocv(*data[:2], **options), expected, 1e-14)


def test_ksmooth_loocv_gives_the_published_scores():
    sample, published = read_data("sample_a"), read_data("loocv")
    scores = r.ksmooth_loocv(sample["x"], sample["y"], published["parameter"])
    assert np.array_equal(scores.round(8), published["ksmooth_on_a"])
    assert published["parameter"][scores.argmin()] == 0.03


@parametrize_r_cases("locpoly")
def test_locpoly_matches_r(data, options, expected):
    x, y = r.locpoly(*data[:2], **options)
    assert [x[0], x[-1], x[1]] == expected["x"]
    assert_digest(y, expected["y"], 2e-13 if options.get("drv", 0) < 2 else 1e-12)


@pytest.mark.parametrize(("drv", "degree"), [(0, 0), (0, 1), (1, 2), (2, 3), (4, 5)])
def test_locpoly_is_nan_exactly_where_the_fit_is_undetermined(drv, degree):
    x = np.array([0, 1, 2, 3, 4, 5, 6, 20, 22, 23, 39, 40])
    y = np.random.default_rng(0).normal(size=len(x))
    expected = np.full(41, np.nan)
    for node in range(41):
        in_window = abs(x - node) <= 5
        if in_window.sum() > degree:
            u = x[in_window] - node
            coef = np.polyfit(u, y[in_window], degree, w=np.exp(-((u / 1.3) ** 2) / 4))
            expected[node] = math.factorial(drv) * coef[degree - drv]
    assert_agrees(r.locpoly(x, y, drv, degree, bandwidth=1.3, gridsize=41).y, expected, 1e-9)


@parametrize_r_cases("dpill")
def test_dpill_matches_r(data, options, expected):
    # R fits its quartics in raw powers, which costs it digits when x is far from 0.
    tolerance = 1e-7 if data[0].min() > 100 else 3e-11
    assert r.dpill(*data[:2], **options) == pytest.approx(expected, rel=tolerance)


@pytest.mark.parametrize("unit", [1e-40, 1e40])
def test_dpill_is_equivariant_to_the_unit_of_x(unit):
    x, y, _ = make_inputs("uniform", 400)
    assert r.dpill(unit * x, y) / unit == pytest.approx(r.dpill(x, y))


def test_dpill_reports_the_cause_of_failure():
    x, y, _ = make_inputs("uniform", 400)
    for arguments, reason in [
        ((x + 5 * (x > 0.5), y), "too sparse near"),
        ((x, 2 * x), "no noise"),
        ((x, 0 * x), "no noise"),
        ((np.round(3 * x), y), "5 distinct x"),
        ((x[:20], y[:20], 5, 4), "need more than 25"),
        ((x, y, 5, 20, 0.01, 0.05, 2), "too coarse"),
    ]:
        with pytest.raises(ValueError, match=reason):
            r.dpill(*arguments)
