import json
import pickle
from fractions import Fraction
from pathlib import Path

import numba
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastsmooth as fs
from tests.internals import fit_least_squares, read_sample

from ..conftest import read_data

R_RESULTS = json.loads((Path(__file__).parents[1] / "reference" / "linear.json").read_text())
to_fractions = np.vectorize(Fraction, otypes=[object])


def solve_exactly(x, y, w=None, intercept=True):
    """Coefficients, (XᵀWX)⁻¹, residuals and leverages, in rational arithmetic."""
    x, y = to_fractions(np.reshape(x, (len(y), -1)).astype(object)), to_fractions(y)
    w = to_fractions(np.ones(len(y)) if w is None else w)
    x = np.column_stack([to_fractions(np.ones(len(y))), x]) if intercept else x
    p = x.shape[1]
    rows = np.column_stack([(x.T * w) @ x, to_fractions(np.eye(p))])
    for j in range(p):
        pivot = rows[j] / rows[j, j]
        rows -= np.outer(rows[:, j], pivot)
        rows[j] = pivot
    inverse = rows[:, p:]
    beta = inverse @ (x.T @ (w * y))
    return beta, inverse, y - x @ beta, w * (x @ inverse * x).sum(axis=1)


def simulate_plane(n=50, d=3, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, d))
    return x, 2 + x @ np.arange(1, d + 1) + rng.standard_normal(n), rng.uniform(0.1, 5, n)


def test_matches_published_coefficients():
    data = pd.DataFrame(read_data("regression"))
    fit = fs.linear_regression(data[["x1", "x2", "x3"]], data["y"])
    assert_allclose(
        [fit.intercept, *fit.coef], [12.1226798, 0.5049704, -2.7614293, 0.3932123], 1e-6
    )


@pytest.mark.parametrize("model", R_RESULTS)
def test_equals_r(model):
    air, expected_values = pd.DataFrame(read_data("airquality")), R_RESULTS[model]
    x, y = air[["SolarR", "Wind", "Temp"]], air["Ozone"]
    weights = air["Day"] if "weighted" in model else None
    options = {"intercept": "no_intercept" not in model, "weights": weights, "nan_policy": "omit"}
    fit = fs.linear_regression(x, y, **options)
    robust = fs.linear_regression(x, y, covariance="hc3", **options)
    new = pd.DataFrame({"Temp": [55, 80, 110], "SolarR": [10, 200, 500], "Wind": [20, 10, 0]})
    used = ~np.isnan(fit.residuals)
    actual = fit.coef_table(level=0.9)._asdict() | {
        "leverage": fit.leverage[used][:5],
        "residuals": fit.residuals[used][:5],
        "prediction": fit.predict(new),
        "prediction_error": fit.standard_error(new),
        "confidence_limits": fit.interval(new, 0.9),
        "prediction_limits": fit.interval(new, 0.9, "prediction", weights=1),
        "hc3_error": robust.coef_table().standard_error,
        "hc3_f": robust.f_statistic,
    }
    for name, values in expected_values.items():
        value = actual[name] if name in actual else getattr(fit, name)
        assert_allclose(np.ravel(value), values, rtol=1e-11, err_msg=name)


def make_ill_conditioned_problem(name):
    rng = np.random.default_rng(1)
    noise, u = rng.standard_normal(40), rng.random(40)
    powers = np.arange(40.0)[:, None] ** np.arange(1, 6)
    return {
        "degree 10, far from zero": lambda: ((-9 + 6 * u)[:, None] ** np.arange(1, 11), noise),
        "tiny residuals": lambda: (powers, powers @ 0.1 ** np.arange(5) + 1),
        "huge residuals": lambda: (powers, powers.sum(axis=1) + 1e9 * noise),
        "nearly equal columns": lambda: (np.c_[u, u + 1e-10 * rng.random(40)], u + noise),
        "offsets": lambda: (np.c_[1.7e9 + u, rng.random(40) - 1e6], 1e9 + u + noise),
        "small intercept": lambda: (1e6 + u, 3 * (1e6 + u)),
        "mixed scales": lambda: (np.c_[1e-120 * u, 1e120 * rng.random(40)], 1e-20 * noise),
        "huge integers": lambda: (2**62 + rng.integers(0, 1000, 40), noise),
    }[name]()


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("name", "error_tolerance"),
    [
        ("degree 10, far from zero", 1e-5),
        ("tiny residuals", 1e-11),
        ("huge residuals", 1e-11),
        ("nearly equal columns", 1e-4),
        ("offsets", 1e-13),
        ("small intercept", 1e-12),
        ("mixed scales", 1e-13),
        ("huge integers", 1e-13),
    ],
)
def test_ill_conditioned_problems_match_rational_arithmetic(name, error_tolerance, weighted):
    x, y = make_ill_conditioned_problem(name)
    w = 10 ** np.random.default_rng(2).uniform(-2, 2, 40) if weighted else np.ones(40)
    fit = fs.linear_regression(x, y, weights=w)
    beta, inverse, residuals, _ = solve_exactly(x, y, w)
    variances = inverse.diagonal() * (to_fractions(w) @ residuals**2) / fit.df_residual
    table = fit.coef_table()
    assert_allclose(table.estimate, beta.astype(float), rtol=1e-15)
    assert_allclose(table.standard_error**2, variances.astype(float), rtol=error_tolerance)
    assert_allclose(fit.residuals, residuals.astype(float), atol=1e-11 * fit.sigma)


@pytest.mark.parametrize("size", [1e-200, 1e200])
def test_is_invariant_to_extreme_units(size):
    x, y, w = simulate_plane()
    expected = fs.linear_regression(x, y, weights=w).coef_table()
    scaled = fs.linear_regression(x * size, y * size, weights=w / size).coef_table()
    assert_allclose(scaled.t, expected.t, rtol=1e-12)


@pytest.mark.parametrize("n", [4, 7, 8, 9, 127, 128, 129, 8192, 8193, 40_001])
@pytest.mark.parametrize("order", "CF")
def test_matches_numpy_for_every_size_and_layout(n, order):
    x, y, w = simulate_plane(n, 2)
    x[-1, 0] = 10.0
    fit = fs.linear_regression(np.array(x, order=order), y, weights=w)
    design = np.c_[np.ones(n), x] * np.sqrt(w)[:, None]
    assert_allclose([fit.intercept, *fit.coef], np.linalg.lstsq(design, y * np.sqrt(w))[0], 1e-11)
    assert_allclose(fit.leverage, (np.linalg.qr(design)[0] ** 2).sum(axis=1), rtol=1e-10)
    assert_allclose(fit.fitted, fit.predict(x), atol=1e-12)


@pytest.mark.slow
def test_is_independent_of_thread_count():
    x, y, w = simulate_plane(100_000, 10)
    parallel, thread_count = fs.linear_regression(x, y, weights=w), numba.get_num_threads()
    numba.set_num_threads(1)
    try:
        serial = fs.linear_regression(x, y, weights=w)
    finally:
        numba.set_num_threads(thread_count)
    assert_array_equal(parallel.coef_table()[1:], serial.coef_table()[1:])
    assert_array_equal(parallel.residuals, serial.residuals)


@pytest.mark.parametrize("intercept", [True, False])
def test_loocv_equals_literal_refits(intercept):
    x, y, w = simulate_plane(20)
    fit = fs.linear_regression(x, y, weights=w, intercept=intercept)
    refits = [
        fs.linear_regression(x, y, weights=w * (np.arange(20) != i), intercept=intercept)
        for i in range(20)
    ]
    errors = np.array([refit.residuals[i] for i, refit in enumerate(refits)])
    assert_allclose(fit.loo_residuals, errors, rtol=1e-11)
    assert_allclose(fit.loocv, np.average(errors**2, weights=w), rtol=1e-12)


@pytest.mark.parametrize(("x_value", "weight"), [(30.0, 1.0), (1e7, 1.0), (0.5, 1e12)])
def test_loo_residual_is_accurate_at_high_leverage(x_value, weight):
    x, y, w = simulate_plane(30, 2)
    x[4, 0], w[4] = x_value, weight
    _, _, residuals, leverage = solve_exactly(x, y, w)
    fit = fs.linear_regression(x, y, weights=w)
    assert_allclose(fit.loo_residuals, (residuals / (1 - leverage)).astype(float), rtol=1e-8)


def test_leverage_1_has_no_loo_residual():
    x, y, _ = simulate_plane()
    x[:, 1] = np.arange(50) == 7
    fit = fs.linear_regression(x, y)
    assert fit.leverage[7] == 1
    assert np.flatnonzero(np.isnan(fit.loo_residuals)).tolist() == [7]
    assert fit.loocv == np.inf
    assert np.isfinite(fit.coef_table()[1:]).all()
    with pytest.raises(ValueError, match="row 7 has leverage 1"):
        fs.linear_regression(x, y, covariance="hc3")


def test_saturated_fit_has_nan_errors():
    x, y, _ = simulate_plane(4)
    fit = fs.linear_regression(x, y)
    assert_array_equal(fit.fitted, y)
    assert_array_equal(fit.leverage, 1)
    assert fit.loocv == fit.gcv == fit.aicc == np.inf
    assert np.isnan([fit.sigma, fit.f_pvalue, fit.adjusted_r_squared, *fit.interval(x[0])]).all()
    assert np.isnan(fit.coef_table()[2:]).all()
    assert "on 0 degrees of freedom" in fit.summary()


@pytest.mark.parametrize("covariance", ["classical", "hc3"])
def test_exact_fit_has_zero_errors(covariance):
    x = np.random.default_rng(0).integers(-99, 99, (30, 2))
    fit = fs.linear_regression(3 * x, 5 + x[:, 0], covariance=covariance)
    table = fit.coef_table()
    assert table.estimate.tolist() == [5, 1 / 3, 0]
    assert table.p.tolist() == [0, 0, 1]
    assert (fit.sigma, fit.loocv, fit.r_squared, fit.f_pvalue) == (0, 0, 1, 0)
    for level in (0.0, -0.1):
        constant_fit = fs.linear_regression(x, np.full(30, level), covariance=covariance)
        assert constant_fit.interval([1, 2]) == (level, level)
        assert (constant_fit.intercept, constant_fit.f_pvalue) == (level, 1)
        assert "nan" not in constant_fit.summary()


def test_hc3_prediction_errors_match_sandwich_formula():
    x, y, w = simulate_plane()
    fit = fs.linear_regression(x, y, weights=w, covariance="hc3")
    design = np.c_[np.ones(50), x]
    shifts = np.linalg.solve((design.T * w) @ design, design.T * w * fit.loo_residuals)
    assert_allclose(fit.standard_error(x), np.linalg.norm(design @ shifts, axis=1), rtol=1e-11)
    assert "HC3" in fit.summary()


def test_the_derivative_is_the_slope():
    x, y, _ = simulate_plane(d=1)
    fit = fs.linear_regression(1000 + 7 * x, y)
    table = fit.coef_table()
    assert fit.predict(0.0, deriv=1) == fit.coef[0]
    assert_allclose(fit.standard_error([0, 5], deriv=1), table.standard_error[1])
    assert_allclose(fit.interval(3, deriv=1), [table.lower[1], table.upper[1]])
    with pytest.raises(ValueError, match="degree 2"):
        fit.predict(0.0, deriv=2)
    with pytest.raises(ValueError, match="coef"):
        fs.linear_regression(*simulate_plane()[:2]).predict([0, 0, 0], deriv=1)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("kind", ["M8[s]", "m8[s]"])
def test_times_count_in_seconds_from_zero(kind, intercept):
    x, y, w = simulate_plane(d=2)
    seconds, w[3] = (1.7e9 + 1e5 * x[:, 0]).astype(np.int64), 0
    times = pd.DataFrame({"when": seconds.astype(kind), "other": x[:, 1]})
    numbers = times.assign(when=seconds)
    actual, expected = (
        fs.linear_regression(t, y, weights=w, intercept=intercept) for t in (times, numbers)
    )
    assert_allclose(actual.coef_table()[1:], expected.coef_table()[1:], rtol=1e-11)
    assert_allclose(actual.fitted, expected.fitted, rtol=1e-11)
    assert_allclose(actual.interval(times), expected.interval(numbers), rtol=1e-11)


@pytest.mark.parametrize("n", [30, 50_000])
@pytest.mark.parametrize(
    ("column", "message"),
    [
        (lambda t: 0.1 * t.a - 0.7 * t.c, "column 'new' follows from column 'a', column 'c'"),
        (lambda t: t.b + 1e7, r"column 'new' follows from column 'b' \(and a constant"),
        (lambda t: 0.3, "column 'new' is constant"),
        (lambda t: 0.0, "column 'new' is constant"),
    ],
)
def test_dependent_columns_are_named(column, message, n):
    x, y, _ = simulate_plane(n)
    with pytest.raises(ValueError, match=message):
        fs.linear_regression(pd.DataFrame(x, columns=list("abc")).assign(new=column), y)


def test_a_full_set_of_dummies_needs_no_intercept():
    group = np.arange(300_000) % 3
    dummies, y = np.eye(3)[group], group + np.arange(300_000) % 2
    with pytest.raises(ValueError, match="column 2 follows from column 0, column 1"):
        fs.linear_regression(dummies, y)
    assert fs.linear_regression(dummies, y, intercept=False).coef.tolist() == [0.5, 1.5, 2.5]


def test_dependent_columns_can_be_dropped():
    x, y, w = simulate_plane()
    wide = np.c_[x[:, 0], 3 * x[:, 0], np.ones(50), x[:, 1:], x.sum(axis=1)]
    actual = fit_least_squares(
        read_sample(wide, y, w, "raise"),
        intercept=True,
        covariance="classical",
        drop_dependent=True,
    )
    expected = fs.linear_regression(x, y, weights=w)
    assert_allclose(actual.coef, [expected.coef[0], 0, 0, *expected.coef[1:], 0], rtol=1e-15)
    assert_allclose(actual.interval(wide), expected.interval(x), rtol=1e-12)
    for name in ("df", "loocv", "adjusted_r_squared", "f_statistic"):
        assert_allclose(getattr(actual, name), getattr(expected, name), rtol=1e-12)

    x, y, _ = simulate_plane(10, 40)
    underdetermined = fit_least_squares(
        read_sample(x, y, None, "raise"),
        intercept=True,
        covariance="classical",
        drop_dependent=True,
    )
    assert underdetermined.df == 10
    assert_allclose(underdetermined.predict(x), y, atol=1e-11)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        ([2, 2, 2], {}, "x is constant"),
        ([0, 0, 0], {"intercept": False}, "x is constant"),
        (np.eye(3), {}, "4 coefficients need at least 4 rows"),
        ([1, 2, 3], {"covariance": "HC1"}, "'classical', 'hc3'"),
        ([1, 2, 3], {"intercept": 2.5}, "True or False"),
    ],
)
def test_rejects_invalid_input(x, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fs.linear_regression(x, [1, 2, 4], **options)


def test_the_fit_owns_its_arrays_and_pickles():
    x, y, w = simulate_plane()
    fit = fs.linear_regression(x, y, weights=w)
    copy = pickle.loads(pickle.dumps(fit))
    x[:], y[:], w[:] = 0, 0, 0
    assert_array_equal(fit.fitted, copy.fitted)
    assert_allclose(fit.loo_residuals, copy.loo_residuals, rtol=1e-14)
    assert not (copy.coef.flags.writeable or copy.residuals.flags.writeable)


def test_summary_matches_r_layout():
    air = pd.DataFrame(read_data("airquality"))
    fit = fs.linear_regression(air[["SolarR", "Wind", "Temp"]], air["Ozone"], nan_policy="omit")
    lines = [" ".join(line.split()) for line in fit.summary().splitlines()]
    assert {
        "-40.48 -14.22 -3.551 10.1 95.62",
        "(Intercept) -64.3421 23.0547 -2.791 0.00623 **",
        "Wind -3.33359 0.654407 -5.094 1.52e-06 ***",
        "Residual standard error: 21.18 on 107 degrees of freedom",
        "Multiple R-squared: 0.6059, Adjusted R-squared: 0.5948",
    } <= set(lines)
    assert repr(fit.coef_table()).splitlines()[3].split()[:2] == ["Wind", "-3.33359"]


@pytest.mark.parametrize("covariance", ["classical", "hc3"])
@pytest.mark.parametrize("constant", ["ones", "fractions", "levels"])
def test_columns_that_add_up_to_a_constant_are_tested_against_the_mean(constant, covariance):
    x, _, w = simulate_plane(200, 2)
    y, fraction = 50 + np.random.default_rng(1).standard_normal(200), w / 5
    labelled = pd.DataFrame({"u": x[:, 0], "g": np.where(x[:, 1] > 0, "a", "b")})
    without_intercept, with_intercept = {
        "ones": (np.c_[x, np.full(200, 0.1)], x),
        "fractions": (np.c_[fraction, x, 1 - fraction], np.c_[fraction, x]),
        "levels": (labelled, labelled),
    }[constant]
    fit = fs.linear_regression(
        without_intercept, y, intercept=False, weights=w, covariance=covariance
    )
    expected = fs.linear_regression(with_intercept, y, weights=w, covariance=covariance)
    for name in "r_squared", "adjusted_r_squared", "f_statistic", "f_pvalue":
        assert getattr(fit, name) == pytest.approx(getattr(expected, name), rel=1e-9)
    assert fs.linear_regression(1.7e9 + x[:, 0], y, intercept=False).r_squared > 0.999
