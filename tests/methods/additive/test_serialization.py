"""Additive models in files.

The fixtures are never regenerated.
``python -m tests.methods.additive.test_serialization`` writes those that are missing.
"""

import io
import json
import warnings
from functools import cache

import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import BSpline

import fastsmooth as fs
from fastsmooth.terms import factor, linear, random, spline, tensor
from tests.storage.kinds import pack_file, round_trip, save_to_bytes, unpack_file
from tests.storage.test_damage import (
    UNUSUAL_VALUES,
    list_accepted_damage,
    list_paths,
    load_or_none,
    replace_value,
)
from tests.storage.test_fixtures import FIXTURE_DIRECTORY

from .models import MODELS, WEEK, D, assert_fits_close, make_arguments

EVERY_TERM = [
    random("id"), linear("few"), spline("a", k=4, by="size", monotone="decreasing"),
    spline("when", k=5, period=WEEK), tensor("b", "c", k=3), random("g"),
]  # fmt: skip
FIXTURES = {
    "additive_terms": ("count", {"terms": EVERY_TERM, "family": "negative_binomial"}),
    "additive_quantile": ("y", {"terms": [spline("a", k=6)], "quantile": 0.8, "weights": "w"}),
    "additive_correlated": ("y", {"terms": [spline("a", k=6), factor("g")], "correlation": 0.3}),
}


@cache
def fit_case(name):
    return fs.additive_model(**make_arguments(D, *(MODELS | FIXTURES)[name]))


def read_fixture():
    return unpack_file((FIXTURE_DIRECTORY / "additive_terms.npz").read_bytes())


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS | FIXTURES)
def test_loaded_fit_equals_saved_fit(name, monkeypatch):
    fit = fit_case(name)
    loaded = round_trip(fit)  # Saving estimates the noise. Nothing after it may fit anything.
    monkeypatch.delattr("fastsmooth._gam.fitting.reml._Search")
    loaded = round_trip(loaded)
    assert_fits_close(loaded, fit, D, 0)
    assert (type(loaded), loaded.theta, loaded.correlation) == (
        type(fit),
        fit.theta,
        fit.correlation,
    )
    assert save_to_bytes(loaded) == save_to_bytes(fit)


def test_saves_fit_from_dask():
    lazy = dd.from_pandas(D, npartitions=3)
    fit = fs.additive_model(**make_arguments(lazy, *MODELS["defaults"]))
    assert_fits_close(round_trip(fit), fit, D, 0)
    assert_array_equal(round_trip(fit).predict(lazy).compute(), fit.predict(D))


def test_loaded_fit_keeps_levels_time_zones_and_plots():
    fit = fit_case("additive_terms")
    loaded, new = round_trip(fit), D.assign(id=-1, when=D.when.dt.tz_convert("Asia/Tokyo"))
    assert_array_equal(loaded.interval(new, offset=D.o), fit.interval(new, offset=D.o))
    assert loaded.effect("size").at.tolist() == ["S", "L"]
    with pytest.raises(TypeError, match="no time zone"):
        loaded.predict(D.assign(when=D.when.dt.tz_localize(None)))
    with pytest.raises(ValueError, match="never saw"):
        loaded.predict(D.assign(size="M"))
    with pytest.raises(ValueError, match="holds no rows"):
        loaded.predict()
    assert len(loaded.plot().child_axes) == len(fit.terms)
    plt.close("all")


def test_saves_positional_columns_and_interpolating_fit():
    x = np.random.default_rng(0).random((12, 20))
    for terms in (None, [spline(7), linear(2)]):
        fit = fs.additive_model(x, D.y[:12], terms=terms)
        assert_fits_close(round_trip(fit), fit, x, 0)


def test_file_size_is_independent_of_row_count():
    x = np.random.default_rng(0).random(50_000)
    options = {"terms": [spline(0, k=9)], "variance": "constant"}
    few, many = (fs.additive_model(u, np.sin(u), **options) for u in (x[:50], x))
    assert len(save_to_bytes(many)) < len(save_to_bytes(few)) + 50 < 8700
    uneven = fs.additive_model(x, np.random.default_rng(1).exponential(x), terms=options["terms"])
    assert len(save_to_bytes(uneven)) < 12_000


def test_documented_format_predicts_with_scipy():
    fit = fit_case("additive_correlated")
    header, arrays = unpack_file(save_to_bytes(fit))
    knots, levels = arrays["knots_0_0"], header["columns"][1]["levels"]
    splines = BSpline.design_matrix(D.a, np.pad(knots, 3, "edge"), 3).toarray()
    x = np.c_[np.ones(len(D)), splines, D.g.to_numpy()[:, None] == levels]
    assert_allclose(x @ arrays["coefficients"] + header["y_origin"], fit.fitted, atol=1e-12)
    variances = arrays["dispersion"] * ((x @ arrays["covariance"]) * x).sum(axis=1)
    assert_allclose(np.sqrt(variances), fit.standard_error(), rtol=1e-9)


def test_manual_names_every_field_and_array():
    page, (header, _) = (
        (FIXTURE_DIRECTORY.parents[2] / "docs/methods/file-format.md").read_text("utf-8"),
        read_fixture(),
    )
    keys = {path[-1] for path in list_paths(header) if isinstance(path[-1], str)}
    assert [key for key in keys if f"`{key}`" not in page and not key.startswith("knots_")] == []


def collect_numbers(fit):
    return {
        "predict": fit.predict(D[::90]).tolist(),
        "interval": np.array(fit.interval(D[::90])).tolist(),
        "p": fit.term_table().p.tolist(),
        "figures": [fit.df, fit.sigma, fit.intercept, fit.deviance, fit.loocv, fit.correlation],
    }


@pytest.mark.parametrize("name", FIXTURES)
def test_reads_version_1_file(name):
    fit = fs.load(path := FIXTURE_DIRECTORY / f"{name}.npz")
    expected, actual = (
        json.loads(path.with_suffix(".json").read_text("utf-8")),
        collect_numbers(fit),
    )
    assert fit.extrapolation == "model"
    for key, values in expected.items():
        assert_allclose(actual[key], values, 1e-8, 1e-9, err_msg=key)


def test_version_1_file_says_what_it_lacks():
    fit = fs.load(FIXTURE_DIRECTORY / "additive_correlated.npz")
    points = {"a": [0.2, 0.6], "g": "p"}
    assert_allclose(fit.sample_curves(points, rng=0).std(axis=0), fit.standard_error(points), 0.1)
    assert_allclose(fit.coef_covariance.diagonal(), fit.coef_table().standard_error[1:] ** 2)
    for loaded in (fit, fs.load(io.BytesIO(save_to_bytes(fit)))):
        assert np.isnan(fs.compute_anova(loaded, loaded).aic).all()
        for name in ("log_likelihood", "aic", "lam"):
            with pytest.raises(ValueError, match="version 1"):
                getattr(loaded, name)


@pytest.fixture
def no_kernel(monkeypatch):
    monkeypatch.delattr("fastsmooth._runtime.threads.run_tasks")


def test_rejects_arrays_that_disagree_with_the_header(no_kernel):
    header, arrays = read_fixture()
    for name, array in arrays.items():
        for wrong in (array.ravel()[1:], array[None], array.astype(np.float32), array.astype(str)):
            assert not load_or_none(pack_file(header, arrays | {name: wrong})), name
        assert not load_or_none(
            pack_file(header, {k: v for k, v in arrays.items() if k != name})
        ), name


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (("terms", 1, "columns", 0), 8, r"columns\[0\].*not 8"),
        (("terms", 1, "columns", 0), -1, r"columns\[0\].*not -1"),
        (("terms", 4, "columns"), [1], "wrong columns"),
        (("terms", 0, "columns"), [0], "of the wrong kind"),
        (("terms", 0, "lam"), 0, "lam must be"),
        (("terms", 3, "period"), 1, "outside its period"),
        (("terms", 4, "sides"), [], "wrong number of sides"),
        (("terms", 4, "sides", 0, "scale"), 1e-300, "too close"),
        (("terms",), [], "from 1 to 1000 terms"),
        (("largest_random_term",), 1, "of another kind"),
        (("largest_random_term",), 5, "covariance has the shape"),
        (("columns", 4, "levels"), ["p"], "covariance has the shape"),
        (("input_columns", 0), False, "disagrees with columns"),
        (("options", "quantile"), 0.5, "both a quantile and a family"),
        (("theta",), None, "theta must be"),
        ("knots_2_0", 0.5, "do not ascend"),
        ("coefficients", np.nan, "not finite"),
        ("dispersion", -1, "dispersion.*-1"),
        ("term_df", -1, "term_df.*-1"),
        ("term_df", 500, "term_df.*500"),
        ("test_df", -1, "test_df.*-1"),
        ("test_statistic", -1, "test_statistic.*-1"),
        ("deviance", -5, "deviance.*-5"),
        ("null_deviance", -5, "null_deviance.*-5"),
        ("sigma", -1, "sigma.*-1"),
        ("loocv", -1, "loocv.*-1"),
        ("gcv", -1, "gcv.*-1"),
        ("basis_means", 2, "basis_means.*2"),
        ("covariance", -1, "covariance has no positive variance"),
        ("level_variance", -1, "level_variance.*semi-definite"),
        ("level_covariance", 1, "level_covariance.*semi-definite"),
        (("residual_df",), -1, "residual_df.*-1"),
        (("residual_df",), 901, "residual_df.*901"),
        (("correlation",), 1.5, "correlation.*1.5"),
        (("options", "family"), "poisson", "theta must be null"),
        (("terms", 3, "monotone"), "increasing", "periodic and monotone"),
    ],
)
def test_rejects_impossible_values(path, value, message, no_kernel):
    header, arrays = read_fixture()
    header["input_columns"] = [True] * 8
    header = header if isinstance(path, str) else replace_value(header, path, value)
    if isinstance(path, str):
        arrays[path][...] = value
    with pytest.raises(ValueError, match=f"which is damaged: .*{message}"):
        fs.load(pack_file(header, arrays))


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ([(1, 2)], "not symmetric"),
        ([(1, 2), (2, 1)], "not positive semi-definite"),
    ],
)
def test_rejects_impossible_covariance(entries, message):
    header, arrays = unpack_file(save_to_bytes(fit_case("additive_correlated")))
    covariance = arrays["covariance"]
    for entry in entries:
        covariance[entry] = 1.1 * np.sqrt(covariance[1, 1] * covariance[2, 2])
    with pytest.raises(ValueError, match=f"damaged: covariance is {message}"):
        fs.load(pack_file(header, arrays))


@cache
def save_fit_with_gaps():
    """Terms 0 and 1 have a gap each, and term 2 is monotone."""
    rows = D[abs(D.a - 0.5) > 0.2]
    terms = [spline("a", by="g"), spline("b", period=2), spline("c", monotone="increasing")]
    y = rows.y + np.sin(9 * rows.b) + np.sin(20 * rows.a)
    return save_to_bytes(fs.additive_model(rows, y, terms=terms, correlation=0))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"damping_lengths_0": [1, 0, 1]}, "damping_lengths_0.*0.0"),
        ({"damping_lengths_2": [np.nan]}, "damping_lengths_2.*not finite"),
        ({"damping_lengths_0": [9, 9, 9]}, "blends of term 0.*narrower"),
        ({"damping_lengths_2": [1, 1], "blends_2": [[], []]}, "term 2 must have 1 values, not 2"),
        ({"blends_1": [[1.5]]}, "blends_1.*1.5"),
        ({"blends_1": [[1, 1]]}, "blends_1 has the shape"),
        ({"gaps_0": [[0.7, 0.3]]}, "gaps of term 0 must ascend"),
        ({"gaps_0": [[0.3, 5]]}, "gaps of term 0 must ascend"),
        ({"gaps_1": [[1, 3.5]]}, "gaps of term 1 must ascend"),
        ({"gaps_2": [[0.1, 0.9]], "blends_2": [[1]]}, "term 2 cannot have gaps"),
    ],
)
def test_rejects_impossible_damping_arrays(changes, message):
    header, arrays = unpack_file(save_fit_with_gaps())
    arrays |= {name: np.array(value, float) for name, value in changes.items()}
    with pytest.raises(ValueError, match=f"damaged: .*{message}"):
        fs.load(pack_file(header, arrays))


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (("dampings", 2, "term_index"), 3, r"term_index.*not \[0, 1, 3\]"),
        (("options", "extrapolation"), "linear", "extrapolation.*linear"),
        (("options", "extrapolation"), "model", "dampings contradicts"),
    ],
)
def test_rejects_impossible_damping_header(path, value, message):
    header, arrays = unpack_file(save_fit_with_gaps())
    with pytest.raises(ValueError, match=f"damaged: .*{message}"):
        fs.load(pack_file(replace_value(header, path, value), arrays))


def test_rejects_known_dispersion_for_gaussian_family():
    header, arrays = unpack_file(save_to_bytes(fit_case("additive_correlated")))
    with pytest.raises(ValueError, match="damaged: known_dispersion"):
        fs.load(pack_file(header | {"known_dispersion": True}, arrays))


@pytest.mark.slow
@pytest.mark.parametrize("name", FIXTURES)
def test_rejects_every_deleted_or_mistyped_header_field(name):
    assert list_accepted_damage(save_to_bytes(fit_case(name))) == []


def test_loads_fit_whose_df_are_negative_by_rounding():
    """A numerically singular system gives such df, with variances near 1e16."""
    header, arrays = unpack_file(save_to_bytes(fit_case("additive_correlated")))
    arrays["covariance"][1, 1], arrays["term_df"][0] = 1e16, -7.3
    assert fs.load(pack_file(header, arrays)).term_table().df[0] == -7.3


def exercise_fit(fit):
    """A damaged fit that loads may have extreme numbers or other columns, but no other fault."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        assert fit.summary()
        for name in fit.terms:
            assert len(fit.effect(name).estimate)
        try:
            assert fit.interval(D[:9])[0].shape == (9,)
        except ValueError as error:
            assert "never saw" in str(error) or "lacks the fitted column" in str(error)


@pytest.mark.slow
def test_randomly_damaged_file_is_rejected_or_usable(trial_count=150):
    rng, (header, arrays) = np.random.default_rng(0), read_fixture()
    paths = [
        path for path in list_paths(header) if path[0] != "arrays" and "levels" not in path[:-1]
    ]
    intact, refused = pack_file(header, arrays).getvalue(), 0
    for _ in range(trial_count):
        name, data = rng.choice(list(arrays)), bytearray(intact)
        array = arrays[name].copy()
        array.flat[rng.integers(array.size)] = rng.choice([-1, 0, np.nan, np.inf, 1e308, 5e-324])
        wrong = replace_value(
            header,
            paths[rng.integers(len(paths))],
            UNUSUAL_VALUES[rng.integers(len(UNUSUAL_VALUES))],
        )
        for file in (pack_file(wrong, arrays), pack_file(header, arrays | {name: array})):
            if fit := load_or_none(file):
                exercise_fit(fit)
            refused += fit is None
        data[rng.integers(len(data))] ^= 1 << rng.integers(8)
        fit = load_or_none(io.BytesIO(data))
        assert fit is None or save_to_bytes(fit) == save_to_bytes(fs.load(io.BytesIO(intact)))
    assert trial_count < refused < 2 * trial_count


if __name__ == "__main__":
    for name in FIXTURES:
        if not (path := FIXTURE_DIRECTORY / f"{name}.npz").exists():
            fit_case(name).save(path)
            path.with_suffix(".json").write_text(
                json.dumps(collect_numbers(fit_case(name))) + "\n", "utf-8"
            )
