"""Student's t follows a narrow peak, whose rows are neighbours, but not faulty rows."""

import numpy as np
import pandas as pd
import pytest

import fastsmooth as fs


def simulate_peak(seed, height):
    """Return x, a mean with a peak on about a dozen of 1,000 rows, and y."""
    rng = np.random.default_rng(seed)
    x = rng.random(1000)
    truth = 10 + np.sin(6 * x) + height * np.exp(-(((x - 0.5) / 0.004) ** 2))
    return x, truth, truth + rng.standard_t(4, 1000)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("height", "link"), [(30, None), (-1000, None), (100, "log")])
def test_follows_a_narrow_peak(height, link, seed):
    x, truth, y = simulate_peak(seed, height)
    fit = fs.additive_model(x, y, family="student_t", link=link)
    assert np.mean((fit.fitted - truth) ** 2) < 0.3


def test_follows_a_peak_among_outliers_and_a_level_of_one_row():
    x, truth, y = simulate_peak(1, 30)
    y[1::50] += 1e6
    table = pd.DataFrame({"x": x, "label": ["single"] + ["common"] * 999})
    fit = fs.additive_model(table, y, family="student_t")
    assert np.mean((fit.fitted - truth)[1:] ** 2) < 0.3


@pytest.mark.parametrize("run_length", [3, 4, 6])
def test_ignores_a_run_of_fill_values(run_length):
    x = np.arange(600.0)
    truth = np.sin(x / 50)
    y = np.random.default_rng(0).normal(truth)
    y[300 : 300 + run_length] = 9999
    fit = fs.additive_model(x, y, family="student_t")
    assert np.mean((fit.fitted - truth) ** 2) < 0.1
