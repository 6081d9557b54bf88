"""Every release opens the files in version1/. They are never regenerated."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fastsmooth as fs

from .kinds import KINDS, get_fit, round_trip, save_to_bytes, unpack_file

FIXTURE_DIRECTORY = Path(__file__).parent / "version1"
# The last release that wrote version 1 gave these values at x = −0.1 and 1.1.
VERSION_1_VALUES_BEYOND_ENDS = {
    "loess_as_r": [5.166904415523847, 4.438986959695325],
    "spline_robust": [4.21660104572614, 5.692033423652125],
    "local_polynomial": [3.769063605516169, 5.88159770272725],
    "loess": [3.9199042816759837, 6.032928217598947],
}


def collect_results(fit, kind):
    scores = [] if fit.selection is None else [fit.selection.scores[fit.selection.index]]
    return {
        "predict": fit.predict(KINDS[kind][1])[::6].tolist(),
        "residuals": fit.residuals[::6].tolist(),
        "figures": [fit.df, fit.sigma, getattr(fit, "correlation", 0), *scores],
    }


@pytest.mark.parametrize("kind", KINDS)
def test_version_1_fixture_reproduces_its_results(kind):
    fit = fs.load(FIXTURE_DIRECTORY / f"{kind}.npz")
    expected, actual = (
        json.loads((FIXTURE_DIRECTORY / f"{kind}.json").read_text("utf-8")),
        collect_results(fit, kind),
    )
    assert repr(fit) == expected.pop("repr")
    for name, values in expected.items():
        assert_allclose(actual[name], values, 1e-8, 1e-9, err_msg=name)
    values, (lower, upper) = fit.predict(), fit.interval()
    assert np.all((lower <= values) & (values <= upper) | np.isnan(values))


@pytest.mark.parametrize("kind", VERSION_1_VALUES_BEYOND_ENDS)
def test_version_1_smoother_keeps_textbook_extrapolation(kind):
    fit = fs.load(FIXTURE_DIRECTORY / f"{kind}.npz")
    expected = VERSION_1_VALUES_BEYOND_ENDS[kind]
    for loaded in (fit, round_trip(fit)):
        assert loaded.extrapolation == "model"
        assert_allclose(loaded.predict([-0.1, 1.1]), expected, 1e-8)


def test_version_1_weighted_linear_fit_keeps_its_prediction_interval():
    """Version 1 gave a new row the weight 1, and not that of its neighbours."""
    fit, points = (
        fs.load(FIXTURE_DIRECTORY / "linear_regression.npz"),
        KINDS["linear_regression"][1],
    )
    errors = np.hypot(fit.standard_error(points), fit.sigma)
    expected = fit.predict(points) + np.outer(stats.t.interval(0.95, fit.df_residual), errors)
    for loaded in (fit, round_trip(fit)):
        assert_allclose(loaded.interval(points, kind="prediction"), expected)
    assert not np.allclose(
        get_fit("linear_regression").interval(points, kind="prediction"), expected, equal_nan=True
    )


def test_docs_name_every_field_and_array():
    def collect_keys(value):
        items = value.values() if isinstance(value, dict) else value
        inner = [collect_keys(item) for item in items if isinstance(item, dict | list)]
        return set(value if isinstance(value, dict) else ()).union(*inner)

    page = (FIXTURE_DIRECTORY.parents[2] / "docs/methods/file-format.md").read_text("utf-8")
    stored_keys = collect_keys([unpack_file(save_to_bytes(get_fit(kind)))[0] for kind in KINDS])
    assert [key for key in stored_keys if f"`{key}`" not in page] == []
