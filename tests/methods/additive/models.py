"""A table with a column of each type, models of it, and a comparison of two fits."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from scipy.special import expit

from fastsmooth.terms import factor, linear, random, spline, tensor


def make_table(n=900):
    """Rows are sorted by `when` and `g`, so that partitions differ in origins and levels."""
    rng = np.random.default_rng(0)
    d = pd.DataFrame(rng.random((n, 3)), columns=list("abc"))
    seconds = np.sort(rng.integers(0, n // 3, n)) * 36000.123
    d["when"] = pd.Timestamp("2021-03-01", tz="Europe/Paris") + pd.to_timedelta(seconds, "s")
    d["g"] = np.array(["r", "q", "p"])[np.arange(n) * 3 // n]
    d["size"] = pd.Categorical.from_codes(np.arange(n) * 2 // n * 2, ["S", "M", "L"])
    d["id"], d["few"] = rng.integers(0, 30, n) + np.arange(n) // 100, rng.integers(0, 4, n)
    d["w"], d["o"] = rng.integers(1, 9, n), rng.normal(0, 0.3, n)
    eta = np.sin(6 * d.a) + d.b * d.c + (d.g == "q") / 2 + d.id % 3 / 3 + np.sin(seconds / 1e5) / 2
    d["y"], d["quick"] = rng.normal(eta, 0.3), rng.normal(np.sin(70 * d.a), 0.2)
    d["event"], d["share"] = rng.random(n) < expit(eta), rng.binomial(d.w, expit(eta)) / d.w
    d["count"] = rng.negative_binomial(3, 3 / (3 + np.exp(eta + d.o)))
    d["amount"] = rng.gamma(3, np.exp(eta))
    return d


D = make_table()
X = ["a", "b", "c", "when", "g", "size", "id", "few"]
WEEK = np.timedelta64(7, "D")
# Each model is the name of y and the options, in which weights and offset name columns.
MODELS = {
    "defaults": ("y", {}),
    "regression": ("y", {"terms": [linear("a"), linear("when"), factor("size"), factor("few")]}),
    "random": ("y", {"terms": [random("id"), spline("a"), random("g")], "weights": "w"}),
    "surface": (
        "y",
        {"terms": [factor("g"), tensor("b", "c"), spline("a", by="g")], "offset": "o"},
    ),
    "season": ("y", {"terms": [spline("when"), spline("when", period=WEEK)], "correlation": 0}),
    "monotone": ("y", {"terms": [spline("a", monotone="decreasing"), spline("b")]}),
    "growing": ("quick", {"terms": [spline("a"), linear("b")]}),
    "binary": ("event", {"terms": [spline("a"), random("id")], "family": "binomial"}),
    "share": (
        "share",
        {"terms": [spline("a")], "family": "binomial", "weights": "w", "offset": "o"},
    ),
    "poisson": ("count", {"terms": [spline("a"), factor("g")], "family": "poisson", "offset": "o"}),
    "clumped": ("count", {"terms": [spline("a"), spline("b")], "family": "negative_binomial"}),
    "gamma": ("amount", {"terms": [spline("a"), factor("g")], "family": "gamma", "weights": "w"}),
}


def make_arguments(d, y, options):
    columns = {key: d[options[key]] for key in ("weights", "offset") if key in options}
    return {"x": d[X], "y": d[y], **options, **columns}


def assert_fits_close(actual, expected, x, tolerance):
    """Compare everything that a fit without rows offers."""

    def assert_close(a, b):
        assert_allclose(a, b, rtol=tolerance, atol=tolerance)

    assert (actual.terms, repr(actual)) == (expected.terms, repr(expected))
    assert_close(actual.predict(x), expected.predict(x))
    assert_close(actual.interval(x), expected.interval(x))
    if expected.quantile is None:
        assert_close(actual.interval(x, kind="prediction"), expected.interval(x, kind="prediction"))
    for name in expected.terms:
        assert_close(actual.effect(name)[1:], expected.effect(name)[1:])
    for name in ("df", "sigma", "intercept", "deviance", "null_deviance", "loocv", "gcv", "aicc"):
        assert_close(getattr(actual, name), getattr(expected, name))
    assert_close(actual.term_table()[1:], expected.term_table()[1:])
    assert actual.summary() == expected.summary()
