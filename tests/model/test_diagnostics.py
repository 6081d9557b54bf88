import html
import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fastsmooth as fs
from fastsmooth.terms import spline

from .diagnostic_cases import CLEAN_FITS, FAULTY_FITS


@pytest.fixture
def rng():
    yield np.random.default_rng(0)
    plt.close("all")


@pytest.mark.slow
def test_clean_samples_rarely_warn():
    """The benchmark has the rate for each kind of fit."""
    cases = [(make_fit, n) for make_fit in CLEAN_FITS.values() for n in (30, 150)]
    fits = (make_fit(np.random.default_rng(k), n) for k, (make_fit, n) in enumerate(cases))
    assert np.mean([bool(fit.run_diagnostics().warnings) for fit in fits]) <= 0.1


@pytest.mark.parametrize("name", FAULTY_FITS)
def test_names_planted_fault(name, rng):
    make_fit, words = FAULTY_FITS[name]
    assert any(words in text for text in make_fit(rng, 600).run_diagnostics().warnings)


@pytest.mark.parametrize("method", [fs.linear_regression, fs.smoothing_spline, fs.additive_model])
def test_names_rows_by_input_position(method, rng):
    x, y, weights = rng.random(100), rng.normal(size=100), np.ones(100)
    y[3], weights[5], y[60] = np.nan, 0, 15
    report = method(x, y, weights=weights, nan_policy="omit").run_diagnostics()
    assert any("position 60 " in text for text in report.warnings)
    assert [text.get_text() for text in report.plot().child_axes[-1].texts] == ["60"]


def test_plot_shows_studentised_residuals_of_dense_formula(rng):
    x, y = rng.random((50, 2)), rng.normal(size=50)
    design = np.c_[np.ones(50), x]
    hat = design @ np.linalg.pinv(design)
    scores = (y - hat @ y) / np.sqrt(1 - hat.diagonal())
    panel = fs.linear_regression(x, y).run_diagnostics().plot().child_axes[-1]
    expected = np.c_[hat.diagonal(), scores / np.sqrt(np.mean(scores**2))]
    assert_allclose(panel.collections[0].get_offsets(), expected)


@pytest.mark.parametrize(
    "name",
    ["poisson", "0/1", "proportions", "negative binomial", "gamma", "tweedie", "beta", "student_t"],
)
def test_quantile_residuals_are_normal_and_repeatable(name, rng):
    fit = CLEAN_FITS[name](rng, 1500)
    report = fit.run_diagnostics()
    scores = report.plot().child_axes[-1].collections[0].get_offsets()[:, 1]
    assert stats.kstest(np.asarray(scores), "norm").pvalue > 0.01
    assert str(fit.run_diagnostics()) == str(report)


@pytest.mark.parametrize("unit", [1e-90, 1e90])
def test_report_does_not_depend_on_units(unit, rng):
    x = rng.random((200, 2))
    y = np.sin(5 * x[:, 0]) + rng.normal(0, 0.3, 200)
    reports = (fs.linear_regression(u * x, u * y).run_diagnostics() for u in (1, unit))
    assert len({str(report) for report in reports}) == 1


def test_names_stay_text(rng):
    name = "<b>$a\x1b{term}"
    x = pd.Series(rng.random(200), name=name)
    report = fs.linear_regression(x, np.sin(6 * x) + rng.normal(0, 0.1, 200)).run_diagnostics()
    assert "\x1b" not in str(report)
    assert "<b>" not in report._repr_html_()
    assert html.escape(report.warnings[0]) in report._repr_html_()


def test_loaded_fit_says_what_its_file_lacks(rng):
    x = rng.random(500)
    fit = fs.additive_model(x, np.sin(9 * x) + rng.normal(0, 0.1, 500), terms=[spline(0, k=4)])
    fit.save(file := io.BytesIO())
    report = fs.load(file).run_diagnostics()
    assert "holds no rows" in str(report)
    assert "of 3 for spline(x)" in " ".join(str(report).split())
    with pytest.raises(ValueError, match="holds no rows"):
        report.plot()


@pytest.mark.parametrize("method", [fs.linear_regression, fs.loess, fs.additive_model])
@pytest.mark.parametrize("y", [np.ones(40), np.arange(40.0), np.array([0, 2, 1, 3.0])])
def test_exact_or_tiny_fit_has_nothing_to_check(method, y):
    report = method(np.arange(len(y)), y).run_diagnostics()
    assert not report.warnings
    assert "to check" in " ".join(str(report).split())
