import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib import dates
from numpy.testing import assert_allclose, assert_array_equal

import fastsmooth as fs
from fastsmooth.terms import linear, spline

from ..runtime.process import run_script


@pytest.fixture(autouse=True)
def render_and_close_figures():
    yield
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")


@pytest.fixture
def regression_data():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.random((60, 4)) * [1, 10, 100, 1000], columns=["a", "b", "c", "d"])
    return x, (x @ [3, -0.2, 0.01, 0] + 0.1 * rng.standard_normal(60))


def get_legend_labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_plot_draws_data_curve_and_band(wave):
    x, y = wave
    fit, ax = fs.linear_regression(x, y), plt.subplots()[1]
    assert fit.plot(ax) is ax
    markers, band = ax.collections
    assert_allclose(markers.get_offsets(), np.c_[x, y])
    grid, curve = ax.lines[0].get_data()
    assert (grid[0], grid[-1]) == (x[0], x[-1])
    assert_allclose(curve, fit.predict(grid))
    band_x, band_y = band.get_paths()[0].vertices.T
    lower, upper = fit.interval(band_x)
    assert_allclose(np.where(band_y < fit.predict(band_x), lower, upper), band_y)


def test_wide_band_is_clipped():
    ax = fs.linear_regression([0, 1, 2], [0, 1, 0]).plot()
    assert np.ptp(ax.get_ylim()) < 3


def test_overlay_uses_input_units(wave):
    x, y = 5000 + 300 * wave[0], 40 + wave[1]
    fits = [fs.nadaraya_watson(x, y, bandwidth=h) for h in (3, 20)] + [fs.linear_regression(x, y)]
    ax = fs.plot_fits(iter(fits))
    titles = [f"nadaraya_watson, bandwidth {f.bandwidth:g}, df {f.df:.1f}" for f in fits[:2]]
    assert get_legend_labels(ax) == [*titles, "linear_regression"]
    assert_allclose(ax.collections[0].get_offsets(), np.c_[x, y])
    for fit, line in zip(fits, ax.lines, strict=True):
        assert_allclose(line.get_ydata(), fit.predict(line.get_xdata()))
    assert not fs.plot_fits(fits, data=False).collections
    assert len(fs.plot_fits({"line": fits[2]}, bands=True).collections) == 2


def test_grid_resolves_data_despite_outlying_x(wave):
    fit = fs.smoothing_spline(np.append(wave[0], 1e6), np.append(wave[1], 0))
    assert np.count_nonzero(fs.plot_fits([fit]).lines[0].get_xdata() < 1) >= 200


def test_overlay_rejects_invalid_or_incompatible_fits(wave, regression_data):
    for fits in ([], [wave[0]]):
        with pytest.raises(ValueError, match=r"fits.*list"):
            fs.plot_fits(fits)
    with pytest.raises(ValueError, match=r"fits.*predictors"):
        fs.plot_fits([fs.linear_regression(*wave), fs.linear_regression(*regression_data)])


def test_histogram_of_many_rows_counts_every_row():
    x, y = np.random.default_rng(0).standard_normal((2, 50_000))
    mesh = fs.linear_regression(x, y).plot().collections[0]
    assert mesh.get_array().sum() == 50_000
    assert_allclose(mesh.get_coordinates()[-1, -1], [x.max(), y.max()])
    fs.linear_regression(x.astype("m8[s]") + np.datetime64("2024"), 0 * y).plot()


def test_axes_show_datetimes_and_timedeltas(wave):
    durations, y = (wave[0] * 100 * 86400).astype("m8[s]"), wave[1]
    timestamps = np.datetime64("2024-03-01") + durations
    fit = fs.nadaraya_watson(
        pd.DataFrame({"timestamps": timestamps}), y, bandwidth=np.timedelta64(36, "h")
    )
    ax = fs.plot_fits([fit])
    assert ax.get_xlabel() == "timestamps"
    assert get_legend_labels(ax) == [f"nadaraya_watson, bandwidth 36 hours, df {fit.df:.1f}"]
    assert_allclose(ax.collections[0].get_offsets()[:, 0], dates.date2num(timestamps), rtol=1e-14)
    assert_allclose(ax.lines[0].get_ydata(), fit.predict(ax.lines[0].get_xdata()))

    ax = fs.linear_regression(durations, y).plot()
    assert ax.get_xlabel() == "x (days)"
    assert_allclose(ax.collections[0].get_offsets()[:, 0], durations / np.timedelta64(1, "D"))

    candidates = np.array([30 * 24, 3, 48], "m8[h]")
    ax = fs.nadaraya_watson(timestamps, y, candidates=candidates).selection.plot()
    assert (ax.get_xlabel(), get_legend_labels(ax)) == ("bandwidth (days)", ["chosen: 2 days"])
    assert_allclose(ax.lines[0].get_xdata(), [0.125, 2, 30])


def test_two_predictors_give_contour_plot(regression_data):
    fit = fs.linear_regression(regression_data[0][["a", "b"]], regression_data[1])
    ax = fit.plot()
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("a", "b")
    contours = ax.collections[0]
    outline = fit.predict(contours.get_paths()[4].vertices)
    assert_allclose([outline.min(), outline.max()], contours.levels[4:6], atol=1e-12)
    fs.linear_regression(regression_data[0][["a", "b"]], 0 * regression_data[1]).plot()


def test_more_predictors_give_one_slice_each(regression_data):
    x, y = regression_data
    fit = fs.linear_regression(x, y)
    panels = fit.plot().child_axes
    assert [panel.get_xlabel() for panel in panels] == list(x)
    for name, panel in zip(x, panels, strict=True):
        grid, curve = panel.lines[0].get_data()
        assert_allclose(curve, fit.predict(pd.DataFrame({**x.median(), name: grid})))


@pytest.mark.parametrize("criterion", ["loocv", "aicc"])
def test_score_plot_marks_minimum(wave, criterion):
    fit = fs.smoothing_spline(*wave, criterion=criterion)
    ax = fit.selection.plot()
    curve, marker = ax.lines
    assert_array_equal(curve.get_xdata(), fit.selection.candidates)
    assert_allclose(marker.get_xydata(), [[fit.lam, getattr(fit, criterion)]])
    assert (ax.get_xscale(), ax.get_xlabel(), ax.get_ylabel().lower()) == ("log", "lam", criterion)


def test_score_plot_reports_boundary(wave):
    assert "boundary" in get_legend_labels(fs.smoothing_spline([0, 1], [0, 1]).selection.plot())[0]
    assert (
        "boundary"
        in get_legend_labels(fs.nadaraya_watson(wave[0], 0 * wave[1]).selection.plot())[0]
    )


def test_score_plot_labels_each_predictor():
    candidates = np.array([[1.0, 30.0], [2.0, 20.0], [3.0, 10.0]])
    ax = fs.Selection("bandwidth", "gcv", candidates, np.array([2, 1, np.inf]), 1, False).plot()
    assert get_legend_labels(ax) == ["x0: 2", "x1: 20"]


@pytest.mark.slow
def test_missing_matplotlib_error_gives_install_command():
    """A lazy import is resolved only once, so this needs a new process."""
    script = """
import sys, fastsmooth as fs
sys.modules["matplotlib.pyplot"] = None
try:
    fs.linear_regression([0, 1, 2], [0, 1, 0]).plot()
except ImportError as error:
    print(error)
"""
    assert "pip install matplotlib" in run_script(script)


def test_title_shows_df_and_style_applies_to_curve(wave, regression_data):
    fit = fs.smoothing_spline(1e9 * wave[0], wave[1], df=8)
    ax = fit.plot(color="red", lw=3, label="trend")
    assert ax.get_title() == get_legend_labels(fs.plot_fits([fit]))[0] == "smoothing_spline, df 8.0"
    (line,) = ax.lines
    assert (line.get_color(), line.get_linewidth(), line.get_label()) == ("red", 3, "trend")
    assert_allclose(ax.collections[1].get_facecolor()[0, :3], [1, 0, 0])
    ax = fs.linear_regression(regression_data[0][["a", "b"]], regression_data[1]).plot(
        cmap="magma", levels=3
    )
    assert ax.collections[0].get_cmap().name == "magma"


@pytest.mark.slow
def test_slices_show_partial_residuals(regression_data):
    x, y = regression_data
    fit = fs.local_polynomial(x, y, bandwidth=[1, 10, 100, 1000])
    assert "[a: 1, b: 10, c: 100, d: 1000]" in fit.summary()
    order = x["a"].argsort()
    for ax in fit.plot(), fs.plot_fits([fit]):
        for name, panel in zip(x, ax.child_axes, strict=True):
            expected = fit.predict(pd.DataFrame({**x.median(), name: x[name]})) + fit.residuals
            assert_allclose(panel.collections[0].get_offsets(), np.c_[x[name], expected][order])


def test_levels_are_drawn_as_labelled_bars():
    x = pd.DataFrame({"u": [0, 1, 2, 0, 1, 2, 1], "g": list("bbbaaab")})
    ax = fs.linear_regression(x, x["u"] + 5 * (x["g"] == "b")).plot()
    line, bars = ax.child_axes
    assert [label.get_text() for label in bars.get_xticklabels()] == ["a", "b"]
    assert_allclose(bars.lines[0].get_ydata(), [1, 1, 1, 6, 6, 6])
    assert_allclose(line.lines[0].get_ydata(), line.lines[0].get_xdata() + 5)


@pytest.mark.slow
def test_labels_are_not_parsed_as_mathtext(regression_data):
    """Rendering would raise if Matplotlib parsed any of these names as mathtext."""
    names = ["gain_$_%_$", "_a $^$", "$_$"]
    x, y = (
        regression_data[0].iloc[:, :3].set_axis(names, axis=1),
        regression_data[1].rename("y $^$"),
    )
    for count in 1, 2, 3:
        fit = fs.linear_regression(x.iloc[:, :count], y)
        fit.plot()
    assert get_legend_labels(fs.plot_fits(dict.fromkeys(names, fit)).child_axes[0]) == names
    assert fs.linear_regression(names * 20, y).plot().get_ylabel() == y.name


@pytest.mark.slow
def test_signatures_do_not_import_matplotlib():
    script = """
import inspect, sys, fastsmooth as fs
functions = [fs.plot_fits, fs.Fit.plot, fs.AdditiveFit.plot, fs.Selection.plot, fs.Comparison.plot]
print(all("Axes" in str(inspect.signature(f)) for f in functions), "matplotlib" in sys.modules)
"""
    assert run_script(script) == "True False"


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((400, 2)), columns=["u", "v"])
    table["g"] = np.resize(["a", "b"], 400)
    eta = np.where(table.g == "a", 2 * table.u, 3 - table.u / 2) + table.v
    return table.assign(count=rng.poisson(np.exp(eta)), y=eta + rng.normal(0, 0.2, 400))


@pytest.fixture(scope="module")
def count_fit(table):
    terms = [spline("u", by="g"), spline("v")]
    return fs.additive_model(table, "count", terms=terms, family="poisson")


def test_curves_by_level_differ_as_predictions_do(count_fit):
    u = np.linspace(0.1, 0.9, 5)
    a, b = (np.interp(u, *line.get_data()) for line in count_fit.plot().child_axes[0].lines)
    first, second = (count_fit.predict({"u": u, "v": 0.5, "g": level}) for level in "ab")
    assert_allclose(b - a, np.log(second / first), atol=1e-4)


def test_one_term_as_effect_ratio_and_response(count_fit):
    ax = count_fit.plot(term="v", scale="ratio", data=False)
    v, ratios = ax.lines[0].get_data()
    effect = count_fit.effect("v", v)
    assert_allclose(ratios, np.exp(effect.estimate))
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert_allclose([band.min(), band.max()], np.exp([effect.lower.min(), effect.upper.max()]))
    assert ax.get_yscale() == "log"
    assert_allclose(effect.plot(scale="ratio").lines[0].get_ydata(), ratios)

    mean_eta = np.log(count_fit.fitted).mean()
    ax = count_fit.plot(term="v", scale="response", data=False, band=False)
    assert not ax.collections
    assert_allclose(ax.lines[0].get_ydata(), np.exp(mean_eta) * ratios)
    assert_allclose(effect.plot(scale="response").lines[0].get_ydata(), np.exp(mean_eta) * ratios)


def test_rates_are_drawn_without_their_offset(table):
    fit = fs.additive_model(table[["u"]], table["count"], family="poisson", offset=table.v)
    markers = fit.plot(scale="response").collections[0].get_offsets()
    assert_allclose(markers[:, 1], table["count"] / np.exp(table.v), atol=1e-5)


def test_derivative_is_per_a_suitable_time(wave, count_fit):
    days = np.datetime64("2024-03-01") + (wave[0] * 100 * 86400).astype("m8[s]")
    fit = fs.smoothing_spline(days, wave[1])
    ax = fit.plot(deriv=1)
    x, slopes = ax.lines[0].get_data()
    assert_allclose(slopes, fit.predict(x, 1, per=np.timedelta64(1, "D")), atol=1e-9)
    assert ax.get_ylabel().endswith("per day")
    v, slopes = count_fit.plot(deriv=1).child_axes[1].lines[0].get_data()
    assert_allclose(slopes, count_fit.effect("v", v, deriv=1).estimate)


def test_varying_coefficient_includes_its_mean(table):
    fit = fs.additive_model(table, "y", terms=[spline("u", multiplier="v"), linear("v")])
    u, slopes = fit.plot(term=fit.terms[0]).lines[0].get_data()
    assert_allclose(slopes, fit.predict({"u": u, "v": 1.0}) - fit.predict({"u": u, "v": 0.0}))


@pytest.mark.parametrize(
    "options", [{"term": "w"}, {"scale": "log"}, {"scale": "ratio"}, {"data": "no"}, {"deriv": 3}]
)
@pytest.mark.parametrize("method", [fs.linear_regression, fs.additive_model])
def test_rejects_invalid_options(table, method, options):
    ((name, value),) = options.items()
    with pytest.raises((ValueError, TypeError), match=f"{name}|{value}"):
        method(table[["u", "v"]], table.y).plot(**options)


def test_effects_of_any_points_are_drawn(table):
    fit = fs.linear_regression(table[["u", "v", "g"]], table.y)
    treated = pd.DataFrame({"u": np.linspace(0, 1, 20), "v": 0.5, "g": "b"})
    contrast = fit.compute_contrast(treated, treated.assign(g="a"))
    ax = contrast.plot()
    assert ax.get_xlabel() == "u"
    assert_allclose(ax.lines[0].get_xydata(), np.c_[treated.u, contrast.estimate])
    for average in False, True:
        contrast = fit.compute_contrast(table, table.assign(g="a"), average=average)
        assert_allclose(contrast.plot().lines[0].get_ydata(), contrast.estimate)
    with pytest.raises(ValueError, match="scale='ratio'"):
        contrast.plot(scale="ratio")


def test_pickled_effect_omits_its_fit(count_fit):
    effect = count_fit.effect("v", [0.2, 0.4])
    restored = pickle.loads(pickle.dumps(effect))
    assert_allclose(restored.plot().lines[0].get_ydata(), effect.estimate)


def test_map_is_blank_far_from_rows(table):
    x = table[["u", "v"]][table.u + table.v < 1]
    paths = fs.linear_regression(x, table.y[x.index]).plot().collections[0].get_paths()
    assert 1 < max(path.vertices.sum(axis=1).max(initial=0) for path in paths) < 1.2


def test_outlying_partial_residual_does_not_flatten_curve(table):
    fit = fs.linear_regression(table[["u", "v", "g"]], table.y + 100 * (table.index == 0))
    panel = fit.plot(term="u")
    assert np.ptp(panel.get_ylim()) < 10
    assert panel.texts[0].get_text().startswith("1 off")


def test_legend_covers_no_curve():
    x = np.linspace(0, 1, 300)
    ax = fs.plot_fits({f"{k} cycles": fs.smoothing_spline(x, np.sin(6 * k * x)) for k in (9, 11)})
    ax.figure.canvas.draw()
    box = ax.get_legend().get_window_extent()
    assert not any(box.count_contains(ax.transData.transform(c.get_xydata())) for c in ax.lines)


def test_labels_stay_literal_in_a_later_legend(wave):
    fit = fs.linear_regression(*wave)
    ax = fs.plot_fits({"b\n": fit}, fs.plot_fits({"$5 to $10": fit, "_a": fit}))
    assert get_legend_labels(ax) == ["$5 to $10", "_a", "b\\n"]
    assert not any(text.get_parse_math() for text in ax.get_legend().get_texts())


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2024", periods=40, freq="MS"),
        pd.date_range("2024", periods=40, freq="ME"),
        pd.date_range("2024", periods=40, freq="h", tz="Asia/Tokyo"),
        pd.timedelta_range(0, periods=40, freq="D"),
    ],
)
def test_follows_the_time_axis_of_pandas(index):
    series = pd.Series(np.sin(np.arange(40) / 5), index)
    ax = fs.linear_regression(index, series).plot(series.plot())
    assert_allclose(ax.collections[0].get_offsets(), ax.lines[0].get_xydata())


def test_ticks_are_in_the_zone_of_x():
    times = pd.date_range("2024", periods=24, freq="h", tz="Asia/Tokyo")
    ax = fs.linear_regression(times, np.arange(24)).plot()
    assert ax.format_xdata(ax.lines[0].get_xydata()[0, 0]).startswith("2024-01-01 00:00")
    assert "Asia/Tokyo" in ax.get_xlabel()


def test_imputed_rows_are_left_out_of_their_panel(table):
    x = table[["u", "v"]].assign(u=table.u.where(table.index % 4 > 0))
    panels = fs.additive_model(x, table.y, nan_policy="indicator").plot().child_axes
    assert_allclose(panels[0].collections[0].get_offsets()[:, 0], x.u.dropna())
    assert len(panels[1].collections[0].get_offsets()) == len(x)
