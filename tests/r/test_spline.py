"""r.smooth_spline and r.smooth_spline_loocv, against R's output and dense formulas."""

import pickle

import numpy as np
import pytest
from scipy.interpolate import BSpline

from fastsmooth import r

from ..conftest import read_data
from ..reference.smoothers import assert_agrees, assert_digest, make_inputs, parametrize_r_cases


@parametrize_r_cases("smooth_spline")
def test_matches_r(data, options, expected):
    fit = r.smooth_spline(*data, **options)
    searched = not options.keys() & {"spar", "lam"}
    min_tolerance = 1e-6 if options.get("spar") == 1.5 else 1e-7 if searched else 0
    assert fit.spar == pytest.approx(expected["spar"], abs=min_tolerance, nan_ok=True)
    assert fit.lam == pytest.approx(expected["lam"], rel=max(min_tolerance, 4e-15), abs=0)
    assert fit.df == pytest.approx(expected["df"], rel=max(min_tolerance, 1e-9))
    assert fit.cv_crit == pytest.approx(expected["cv_crit"], rel=max(min_tolerance, 1e-9))
    for name, tolerance in {"x": 1e-11, "w": 1e-11, "y": 3e-10, "lev": 3e-10}.items():
        assert_digest(getattr(fit, name), expected[name], max(min_tolerance, tolerance))
    points = [
        *(data[0].min() + np.ptp(data[0]) * np.array([1.2, 0.37, -0.1, 0.81])),
        *fit.x[[0, -1]],
    ]
    for deriv, values in enumerate(np.reshape(expected["predict"], (4, -1))):
        assert_agrees(fit.predict(points, deriv), values, max(min_tolerance, 2e-9))


def test_matches_the_dense_equations():
    x, y, w = make_inputs("weighted", 30)
    fit = r.smooth_spline(x, y, w, lam=1e-4)
    order = x.argsort()
    t, y, w = (x[order] - x.min()) / np.ptp(x), y[order], w[order] / w.mean()
    splines = BSpline(np.r_[0, 0, 0, t, 1, 1, 1], np.eye(32), 3)
    basis, left, h = splines(t), splines(t[:-1], 2), np.diff(t)[:, None]
    change = splines(t[1:], 2) - left
    cross = left.T @ (h * change)
    penalty = left.T @ (h * left) + (cross + cross.T) / 2 + 0.333 * change.T @ (h * change)
    solver = np.linalg.solve(basis.T * w @ basis + 1e-4 * penalty, basis.T * w)
    assert_agrees(fit.lev, np.diag(basis @ solver), 1e-9)
    for deriv in range(4):  # at the knots, where the third derivative comes from the right
        assert_agrees(
            fit.predict(deriv=deriv), splines(t, deriv) @ solver @ y / np.ptp(x) ** deriv, 1e-8
        )


def test_the_search_is_precise_when_the_noise_is_tiny():
    x = np.linspace(0, 1, 2000)
    y = np.sin(3 * x) + 1e-7 * np.random.default_rng(0).normal(size=2000)
    fit = r.smooth_spline(x, y)
    assert fit.cv_crit == pytest.approx(1e-14, rel=0.5)
    for step in (-0.01, 0.01):
        assert r.smooth_spline(x, y, spar=fit.spar + step).cv_crit > fit.cv_crit


def test_a_line_is_reproduced():
    x = make_inputs("uniform", 100)[0]
    assert_agrees(r.smooth_spline(x, 3 * x + 1, df=5).predict([-1, 0.5, 2]), [-2, 2.5, 7], 1e-8)
    assert (r.smooth_spline(x, 0 * x + 7, spar=0.5).y == 7).all()


def test_one_argument_is_smoothed_against_its_index(wave):
    assert np.array_equal(r.smooth_spline(wave[1]).y, r.smooth_spline(range(1, 201), wave[1]).y)


def test_predict_keeps_shape_and_nan(wave):
    fit = r.smooth_spline(*wave)
    assert_agrees(fit.predict(), fit.y, 1e-14)
    assert fit.predict(0.5).shape == ()
    assert fit.predict([]).shape == (0,)
    assert np.isnan(fit.predict([[0.2, np.nan], [5, 0]], 2)).tolist() == [[0, 1], [0, 0]]
    assert fit.predict(0.5, deriv=4) == 0
    with pytest.raises(ValueError, match="infinite"):
        fit.predict([np.inf])


def test_the_result_is_frozen_and_pickles(wave):
    fit = r.smooth_spline(*wave)
    copy = pickle.loads(pickle.dumps(fit))
    assert copy.predict(0.3) == fit.predict(0.3)
    for result in (fit, copy):
        with pytest.raises(ValueError, match="read-only"):
            result.y[0] = 0


@pytest.mark.parametrize(
    ("ignored", "kept"), [({"df": 201}, {}), ({"nknots": 9}, {"all_knots": True})]
)
def test_warns_about_options_that_r_ignores(wave, ignored, kept):
    with pytest.warns(UserWarning, match="ignored"):
        fit = r.smooth_spline(*wave, **ignored, **kept)
    assert fit.df == r.smooth_spline(*wave, **kept).df


def test_rejects_spar_that_breaks_the_solve(wave):
    with pytest.raises(ValueError, match="smoothing_spline"):
        r.smooth_spline(*wave, spar=3)
    with pytest.raises(ValueError, match="smoothing_spline"):
        r.smooth_spline_loocv(*wave, [0.5, 3])


@parametrize_r_cases("smooth_spline_loocv")
def test_loocv_matches_r(data, options, expected):
    assert_agrees(r.smooth_spline_loocv(*data[:2], **options), expected, 2e-9)


def test_loocv_gives_the_published_scores():
    sample, published = read_data("sample_b"), read_data("loocv")
    scores = r.smooth_spline_loocv(sample["x"], sample["y"], published["parameter"])
    assert np.array_equal(scores.round(8), published["smooth_spline_on_b"])
    assert published["parameter"][scores.argmin()] == 0.56
