"""An `AdditiveFit`'s effects, offsets, plots and error messages."""

import pickle
import signal
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.colors import to_rgb
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info

import fastsmooth as fs
from fastsmooth.terms import factor, linear, random, spline, tensor

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.random((400, 4)), columns=list("abcd")).assign(
    z=RNG.integers(0, 5, 400), g=RNG.choice(["n", "$_$"], 400), id=RNG.integers(0, 20, 400)
)
ETA = np.sin(6 * X.a) + X.b * X.c + X.d**2 * (X.g == "n") + X.z / 4 + X.id % 3 / 2
Y = pd.Series(RNG.poisson(np.exp(ETA)), name="cases")
TERMS = [spline("a"), tensor("b", "c"), spline("d", by="g"), linear("z"), random("id")]


@pytest.fixture(scope="module")
def fit():
    return fs.additive_model(X, Y, terms=TERMS, family="poisson")


def test_effects_sum_to_linear_predictor(fit):
    effects = np.array([fit.effect(name, X).estimate for name in fit.terms])
    assert_allclose(fit.intercept + effects.sum(axis=0), np.log(fit.fitted), atol=1e-10)
    assert_allclose(effects[:4].mean(axis=1), 0, atol=1e-10)
    assert fit.effect("g").at.tolist() == ["$_$", "n"]
    assert fit.effect("g", "$_$")[1:] == (0, 0, 0, 0)


def test_effect_accepts_name_index_or_term(fit):
    for term in ("a", 0, spline("a"), spline(0), "spline(a)"):
        assert_array_equal(fit.effect(term).estimate, fit.effect("spline(a)").estimate)
    with pytest.raises(ValueError, match=r"no term matches 'q'; pass one of 'spline\(a\)'"):
        fit.effect("q")
    with pytest.raises(ValueError, match="has no slope"):
        fit.effect("g", deriv=1)
    with pytest.raises(ValueError, match="takes a pair"):
        fit.effect("b", deriv=1)


@pytest.mark.parametrize(
    ("term", "column", "deriv"), [("a", "a", 1), ("b", "c", (0, 1)), ("d", "d", 1), ("z", "z", 1)]
)
def test_effect_derivative_matches_finite_difference(fit, term, column, deriv):
    at = X[:50].assign(**{column: np.linspace(-0.2, 1.2, 50)})
    low, high = (fit.effect(term, at.assign(**{column: at[column] + h})) for h in (-1e-6, 1e-6))
    slope = fit.effect(term, at, deriv=deriv)
    assert_allclose(slope.estimate, (high.estimate - low.estimate) / 2e-6, atol=1e-6)
    assert (slope.lower < slope.estimate).all()


def test_effect_standard_error_excludes_intercept(wave):
    fit = fs.additive_model(*wave)
    assert_allclose(
        fit.effect(0, wave[0]).standard_error ** 2, fit.standard_error() ** 2 - fit.sigma**2 / 200
    )


def test_derivative_is_on_response_scale():
    days = np.datetime64("2020-01-01") + (X.a * 1e5).to_numpy().astype("m8[h]")
    # A damped curve's second derivative jumps at the end rows, which biases a central difference.
    fit = fs.additive_model(days, Y, family="poisson", extrapolation="model")
    day = np.timedelta64(1, "D")
    finite_difference = (fit.predict(days + day) - fit.predict(days - day)) / 2
    assert_allclose(fit.predict(deriv=1, per=day), finite_difference, atol=1e-6)
    assert_allclose(
        fit.effect(0, days, deriv=1, per=day).estimate, finite_difference / fit.fitted, atol=1e-6
    )


def test_offset_enters_linear_predictor():
    exposure, w = 1.0 + np.arange(400) % 5, np.arange(400) % 7 > 0
    fit = fs.additive_model(X.a, Y * exposure, family="poisson", offset=np.log(exposure), weights=w)
    assert_allclose([fit.predict(), fit.predict(X.a) * exposure], [fit.fitted] * 2)
    assert_allclose(fit.interval(X.a, offset=np.log(exposure)), fit.interval())
    assert_allclose(
        fit.standard_error(0.5, offset=np.log([1, 3])), fit.standard_error(0.5) * np.r_[1, 3]
    )
    with pytest.raises(ValueError, match="offset has 3"):
        fit.predict(X.a, offset=[1, 2, 3])
    for options in ({}, {"quantile": 0.7}):
        shifted = fs.additive_model(X.a, Y + exposure, offset=exposure, **options)
        assert_allclose(
            shifted.residuals, fs.additive_model(X.a, Y, **options).residuals, atol=1e-6
        )


def test_predict_gives_nan_for_missing_offset_or_point(fit):
    rows = X[:3].assign(a=[0.5, np.nan, 0.5])
    offset = np.array([np.nan, 0, np.log(2)])
    lower, upper = fit.interval(rows, kind="prediction", offset=offset)
    assert_array_equal(np.isnan([lower, upper]), [[True, True, False]] * 2)
    assert_allclose(fit.predict(rows, offset=offset), fit.predict(rows) * np.exp(offset))
    assert np.isnan(fit.standard_error(rows, offset=np.nan)).all()


def test_missing_offset_follows_nan_policy():
    offset = np.where(np.arange(400) == 7, np.nan, 0)
    with pytest.raises(ValueError, match=r"offset has 1 missing value \(first at row 7\)"):
        fs.additive_model(X.a, Y, offset=offset)
    fit = fs.additive_model(X.a, Y, offset=offset, nan_policy="omit")
    assert np.isnan(fit.fitted[7])
    assert_allclose(np.delete(fit.fitted, 7), fs.additive_model(X.a.drop(7), Y.drop(7)).fitted)


def test_columns_that_no_term_uses_are_ignored():
    x = X.assign(b=np.nan, c=[{}] * 400)
    fit = fs.additive_model(x, Y, terms=[spline("d"), spline(0)])
    expected = fs.additive_model(X[["d", "a"]], Y)
    assert fit.terms == expected.terms
    for x_new in (x, X[["d", "a"]], pl.DataFrame({"a": X.a.to_numpy(), "d": X.d.to_numpy()})):
        assert_allclose(fit.predict(x_new), expected.fitted)
    array = x[["a", "b", "d"]].to_numpy()
    fit = fs.additive_model(array, Y, terms=[spline(2), spline(0)])
    assert fit.terms == ("spline(x2)", "spline(x0)")
    for x_new in (array, pd.DataFrame(array)):
        assert_allclose(fit.predict(x_new), expected.fitted)
    assert fit.predict(array[3]) == pytest.approx(expected.fitted[3])
    assert_allclose(fit.effect(2).estimate, expected.effect("d").estimate, atol=1e-9)


def test_rejects_new_factor_level(fit):
    with pytest.raises(ValueError, match="never saw"):
        fit.predict(X.assign(g="other"))


def test_summary_and_term_table_list_every_term(fit):
    text, table = pickle.loads(pickle.dumps(fit)).summary(), fit.term_table()
    for part in (
        "Family: poisson",
        "\ngn ",
        "edf",
        "Deviance explained",
        "deviation of random(id)",
    ):
        assert part in text
    assert table.name == (*fit.terms[:5], "factor(g)")
    assert table.df.sum() + 1 == pytest.approx(fit.df)
    assert (table.p[:5] < 0.01).all()
    assert pd.DataFrame(table._asdict()).shape == (6, 5)


@pytest.mark.slow
def test_plot_draws_effects_over_partial_residuals(fit):
    ax = fit.plot(color="red")
    ax.figure.canvas.draw()
    assert len(ax.child_axes) == 6
    (line,), scatter = ax.child_axes[0].lines, ax.child_axes[0].collections[0].get_offsets()
    assert_allclose(line.get_ydata(), fit.effect("a", line.get_xdata()).estimate, atol=1e-12)
    assert_array_equal(scatter[:, 1] > fit.effect("a", X.a).estimate, fit.residuals > 0)
    assert line.get_color() == "red"
    (line,) = fs.additive_model(X.a, Y > 5, family="binomial").plot().lines
    assert 0 < line.get_ydata().min() < line.get_ydata().max() < 1
    plt.close("all")


@pytest.mark.parametrize("label_first", [False, True])
def test_curves_by_level_are_drawn_over_their_own_rows(label_first):
    x = X[["g", "d"] if label_first else ["d", "g"]]
    fit = fs.additive_model(x, Y, terms=[spline("d", by="g")], family="poisson")
    ax = fit.plot()
    ax.figure.canvas.draw()
    scatter = ax.collections[0]
    assert_array_equal(scatter.get_offsets(), np.c_[X.d, Y])
    for line in ax.lines:
        level = line.get_label()
        assert_allclose(line.get_ydata(), fit.predict({"d": line.get_xdata(), "g": level}))
        assert (scatter.get_facecolor()[X.g == level, :3] == to_rgb(line.get_color())).all()
    assert (len(ax.lines), ax.get_legend().get_title().get_text()) == (2, "g")
    plt.close("all")


def test_plots_label_quantiles_and_random_levels():
    ax = fs.plot_fits([fs.additive_model(X.a, ETA, quantile=q) for q in (0.1, 0.9)])
    assert [line.get_label().split(", ")[1] for line in ax.lines] == [
        "quantile 0.1",
        "quantile 0.9",
    ]
    panel = fs.additive_model(X, ETA, terms=[spline("a"), random("g")]).plot().child_axes[1]
    assert [tick.get_text() for tick in panel.get_xticklabels()] == ["$_$", "n"]
    plt.close("all")


@pytest.mark.parametrize(("unit", "tick"), [("D", "06:00"), ("W", "Tue"), ("Y", "Jan")])
def test_calendar_period_repeats_and_ticks_omit_year(unit, tick):
    period, step = np.timedelta64(1, unit), np.timedelta64({"D": 1, "W": 5, "Y": 50}[unit], "h")
    times = np.datetime64("2024-01-01T00") + step * np.arange(400)
    model = fs.additive_model(times, ETA, terms=[spline(0), spline(0, period=period)])
    for ax in model.plot().child_axes[1], fs.smoothing_spline(times, ETA, period=period).plot():
        ticks = [label.get_text() for label in ax.get_xticklabels()]
        assert tick in ticks
        assert "2024" not in "".join(ticks)
    later = times[:5] + np.timedelta64({"D": 86400, "W": 604800, "Y": 31556952}[unit], "s")
    assert_allclose(*(model.effect(model.terms[1], at).estimate for at in (times[:5], later)))
    plt.close("all")


def test_no_p_value_is_printed_as_zero():
    y = 100 + X.a + 1e-3 * X.b
    for fit in fs.additive_model(X.a, y), fs.linear_regression(X.a, y):
        assert fit.summary().count("<1e-300  ***") == 2


def test_predict_accepts_dict(fit):
    rows = X[:3].assign(g="n")
    assert_array_equal(fit.predict(rows.to_dict("list") | {"g": "n"}), fit.predict(rows))
    assert fit.predict(rows.iloc[0].to_dict()) == pytest.approx(fit.predict(rows)[0])
    assert np.ndim(fit.predict(rows.iloc[0].to_dict())) == 0
    assert_array_equal(fit.effect("d", {"d": rows.d, "g": "n"})[1], fit.effect("d", rows)[1])
    with pytest.raises(ValueError, match="lacks the fitted column 'b'"):
        fit.predict({"a": 1})
    with pytest.raises(ValueError, match="one value, or one length"):
        fit.predict(rows.to_dict("list") | {"a": [0, 1]})


def test_progress_bar_reaches_completion(capsys):
    fs.additive_model(X.a, Y, progress=True)
    assert "100%" in capsys.readouterr().err


def test_concurrent_fits_agree_and_restore_blas_limits():
    expected = fs.additive_model(X[["a", "b"]], Y).fitted
    before = threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(
            list(pool.map(lambda _: fs.additive_model(X[["a", "b"]], Y).fitted, range(12))),
            [expected] * 12,
        )
    assert threadpool_info() == before


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
def test_keyboard_interrupt_stops_long_fit():
    fs.additive_model(X.a, Y > 5, family="binomial")
    x = np.random.default_rng(0).random((100_000, 40))
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    try:
        with pytest.raises(KeyboardInterrupt):
            fs.additive_model(x, x[:, 0] > x[:, 1] ** 2, family="binomial")
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)


INVALID_INPUTS = {
    "y is 2 at row 1, but the binomial": {"y": [0, 2, 1, 0], "family": "binomial"},
    "y is -1 at row 3, but the poisson": {
        "y": [-5, 2, 1, -1],
        "family": "poisson",
        "weights": [0, 1, 1, 1],
    },
    "y is 0 at row 0, but the gamma": {"y": [0, 2, 1, 1], "family": "gamma"},
    "choose from 'gaussian', 'binomial'": {"family": "normal"},
    "quantile must lie between": {"quantile": 90},
    "drop family='poisson'": {"quantile": 0.5, "family": "poisson"},
    "correlation must be": {"correlation": 1},
    "offset has 1 infinite": {"offset": [0, -np.inf, 0, 0]},
    "terms must be a list": {"terms": ["a"]},
    "x has no column 'a'": {"terms": [spline("a")]},
    "x has no column 1": {"terms": [spline(1)]},
    r"lists linear\(x\) twice": {"terms": [linear(0), linear(0)]},
    "names one column twice": {"terms": [tensor(0, 0)]},
    "needs numbers or times": {"x": list("abab"), "terms": [spline(0)]},
    "needs more distinct values": {"terms": [spline(0, period=1)]},
    "period must be positive": {"terms": [spline(0, period=-1)]},
    "pass a timedelta": {"x": np.arange(4).astype("M8[D]"), "terms": [spline(0, period=7)]},
    "101 terms, and the limit is 100": {"x": np.eye(4, 101)},
    r"3,000 of them in factor\(x\).*or random": {
        "x": np.arange(3000),
        "y": np.arange(3000),
        "terms": [factor(0)],
    },
    "fill value": {"x": [*range(20), 1e20], "y": range(21)},
}


@pytest.mark.parametrize("message", INVALID_INPUTS)
def test_rejects_invalid_input(message):
    with pytest.raises((ValueError, TypeError), match=message):
        fs.additive_model(**{"x": [1.0, 2, 3, 4], "y": [1, 0, 2, 1]} | INVALID_INPUTS[message])


@pytest.mark.parametrize(
    "options",
    [
        {"k": 2},
        {"k": 4.5},
        {"k": 5000},
        {"monotone": "up"},
        {"monotone": "increasing", "period": 1},
    ],
)
def test_rejects_invalid_spline_options(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        spline(0, **options)


def test_deferred_results_ignore_later_changes_to_inputs():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.random(300), np.arange(300) % 10])
    y, weights, offset = rng.poisson(3.0, (3, 300)) + np.array([[0], [1], [0.0]])
    options = {"terms": [spline(0), random(1)], "weights": weights, "offset": offset}
    expected = fs.additive_model(x, y, **options).summary()
    fit = fs.additive_model(x, y, **options)
    for array in x, y, weights, offset:
        array[:] = 1.0
    assert fit.summary() == expected


def test_fit_does_not_keep_design_matrix():
    rng = np.random.default_rng(0)
    x, y = rng.random((20_000, 4)), rng.normal(size=20_000)
    fs.additive_model(x[:100], y[:100])
    tracemalloc.start()
    try:
        fit = fs.additive_model(x, y)
        size = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert len(fit.fitted) == len(y)
    assert size < 6 * x.nbytes  # The non-zeros of X and their indices alone take 6.4 times that.
