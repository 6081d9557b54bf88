"""The seaborn and plotnine adapters, checked on the artists that the real libraries draw."""

import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import plotnine as p9
import pytest
import seaborn.objects as so
from matplotlib.dates import date2num
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import fastsmooth as fs
from fastsmooth.plotnine import make_smoother
from fastsmooth.seaborn import Smooth

# seaborn itself passes a deprecated keyword to pandas.
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:The copy keyword is deprecated")]


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    x, site = rng.integers(1, 200, 240), np.arange(240) % 2
    y = np.exp(np.sin(x / 20) + site + rng.normal(0, 0.2, 240))
    columns = {"x": x, "y": y, "site": np.array(["a", "b"])[site], "w": rng.uniform(0.5, 2, 240)}
    return pd.DataFrame(columns | {"region": np.repeat(["north", "south"], 120)})


def draw_seaborn(table, *, grouped=False, log=False, level=0.95, **options):
    variables = {"color": "site"} if grouped else {}
    weights = {"weight": "w"} if grouped else {}
    plot = so.Plot(table, x="x", y="y", **variables)
    for mark in (so.Line(), so.Band()):
        plot = plot.add(mark, Smooth(level=level, **options), **weights)
    plot = plot.facet("region") if grouped else plot
    figure = Figure()
    (plot.scale(x="log", y="log") if log else plot).on(figure).plot()
    convert = np.log10 if log else np.asarray
    return [
        (convert(line.get_xydata()), convert(patch.get_xy()))
        for ax in figure.axes
        for line, patch in zip(ax.lines, ax.patches, strict=True)
    ]


def draw_plotnine(table, *, grouped=False, log=False, level=0.95, layer=None, **options):
    variables = {"color": "site", "weight": "w"} if grouped else {}
    plot = p9.ggplot(table, p9.aes("x", "y", **variables))
    plot += p9.geom_smooth(method=make_smoother(**options), level=level, na_rm=True, **layer or {})
    plot += [p9.facet_wrap("region")] * grouped + [p9.scale_x_log10(), p9.scale_y_log10()] * log
    figure = plot.draw()
    plt.close(figure)
    curves = []
    for ax in figure.axes:
        bands = [path.vertices for band in ax.collections for path in band.get_paths()]
        curves += zip((line.get_xydata() for line in ax.lines), bands or [None], strict=True)
    return curves


each_library = pytest.mark.parametrize("draw", [draw_seaborn, draw_plotnine])


def assert_curve_matches(curve, fit, level=0.95, convert=np.asarray):
    line, band = curve
    assert_allclose(line[:, 1], fit.predict(convert(line[:, 0])), atol=1e-6)
    distances = np.array(fit.interval(convert(band[:, 0]), level)) - band[:, 1]
    assert np.abs(distances).min(axis=0).max() < 1e-6  # Each vertex lies on one of the limits.
    assert (np.abs(distances) < 1e-6).sum(axis=1).min() >= len(line)


@each_library
def test_groups_facets_weights_and_missing_values(draw, table):
    table.loc[::11, "y"] = np.nan
    curves = draw(table, grouped=True, level=0.8)
    for curve, (_, rows) in zip(curves, table.dropna().groupby(["region", "site"]), strict=True):
        assert_curve_matches(curve, fs.smoothing_spline(rows.x, rows.y, weights=rows.w), 0.8)
        assert_allclose(curve[0][[0, -1], 0], [rows.x.min(), rows.x.max()])


@each_library
def test_log_scales(draw, table):
    (curve,) = draw(table, log=True)
    assert_curve_matches(curve, fs.smoothing_spline(np.log10(table.x), np.log10(table.y)))


@each_library
@pytest.mark.parametrize("options", [{"family": "gamma"}, {"quantile": 0.9}])
def test_additive_models(draw, options, table):
    (curve,) = draw(table, **options)
    assert_curve_matches(curve, fs.additive_model(table.x, table.y, **options))


@each_library
def test_dates_take_timedeltas(draw, table):
    origin = pd.Timestamp("2024")
    dated = table.assign(x=origin + pd.to_timedelta(table.x, "D"))
    (curve,) = draw(dated, method="local_polynomial", bandwidth=pd.Timedelta("9D"))
    fit = fs.local_polynomial(table.x, table.y, bandwidth=9)
    assert_curve_matches(curve, fit, convert=lambda days: days - date2num(origin))


@each_library
def test_max_gap_breaks_the_line_and_the_band(draw, table):
    table = table[(table.x < 80) | (table.x > 120)]
    curves = draw(table, grouped=True, max_gap=38)
    assert len(curves) == 8
    assert all((np.ptp(np.sign(part[:, 0] - 100)) == 0) for curve in curves for part in curve)
    assert draw(table, max_gap=38)[0][0][-1, 0] == table.x[table.x < 80].max()


@each_library
def test_tiny_groups(draw, table):
    tiny = pd.DataFrame({"x": [5, 5, 9, 5, 7, 9], "y": [1, 1, 2, 1, 3, 2], "site": list("cddeee")})
    table = pd.concat([table, tiny.assign(w=1.0, region="north")], ignore_index=True)
    with pytest.warns(UserWarning, match="points"):
        curves = draw(table, grouped=True)
    assert len(curves) == 6 and all(np.isfinite(part).all() for curve in curves for part in curve)


@each_library
def test_default_points_resolve_a_fast_cycle(draw):
    x = np.arange(1500.0)
    y = np.sin(x / 3) + np.random.default_rng(0).normal(0, 0.05, 1500)
    ((line, _),) = draw(pd.DataFrame({"x": x, "y": y}))
    assert np.abs(np.interp(x, *line.T) - np.sin(x / 3)).max() < 0.2


def test_seaborn_orientation_and_gridsize(table):
    figure = Figure()
    stat = Smooth(gridsize=7, level=None)
    so.Plot(table, x="y", y="x").add(so.Line(), stat, orient="y").on(figure).plot()
    values, points = figure.axes[0].lines[0].get_xydata().T
    assert_allclose(points, np.linspace(table.x.min(), table.x.max(), 7))
    assert_allclose(values, fs.smoothing_spline(table.x, table.y).predict(points))


def test_plotnine_layer_parameters(table):
    layer = {"se": False, "n": 7, "span": 0.4, "method_args": {"degree": 1}}
    ((line, band),) = draw_plotnine(table, method="loess", layer=layer)
    assert band is None and len(line) == 7
    assert_allclose(line[:, 1], fs.loess(table.x, table.y, span=0.4, degree=1).predict(line[:, 0]))
    for line, _ in draw_plotnine(table, grouped=True, layer={"fullrange": True}):
        assert_allclose(line[[0, -1], 0], [table.x.min(), table.x.max()])


@pytest.mark.parametrize("adapter", [Smooth, make_smoother])
@pytest.mark.parametrize(
    "options",
    [{"span": 0.3}, {"method": "lowess"}, {"weights": [1]}, {"at": 1}, {"level": 95}],
    ids=str,
)
def test_invalid_options_raise_before_drawing(adapter, options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        adapter(**options)


def test_importing_fastsmooth_loads_no_plotting_library():
    code = "import sys, fastsmooth; print({'seaborn', 'plotnine', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
