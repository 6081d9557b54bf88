"""Properties of fits to small tables, over random terms, families and sizes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastsmooth as fs
from fastsmooth.terms import factor, linear, random, spline, tensor

TERMS = [
    spline("a"),
    spline("c"),
    spline("d"),
    spline("a", period=1),
    spline("b", monotone="increasing"),
    spline("a", by="g"),
    spline("a", multiplier="b"),
    linear("c"),
    linear("b", by="g"),
    factor("g"),
    random("h"),
    tensor("a", "b"),
    tensor("a", "b", isotropic=True),
    tensor("a", "d", main_effects=False),
]
RESPONSES = {
    "gaussian": lambda rng, eta: rng.normal(eta, rng.choice([0.05, 0.5])),
    "binomial": lambda rng, eta: rng.logistic(2 * eta) > 0,
    "poisson": lambda rng, eta: rng.poisson(np.exp(1 + eta)),
    "negative_binomial": lambda rng, eta: rng.poisson(rng.gamma(2, np.exp(eta))),
    "gamma": lambda rng, eta: rng.gamma(2, np.exp(eta)),
}


def simulate_table(rng, row_count):
    return pd.DataFrame(
        {
            "a": rng.random(row_count),
            "b": rng.normal(size=row_count),
            "c": rng.lognormal(0, 1.5, row_count),
            "d": rng.integers(0, 5, row_count),
            "g": rng.choice(list("uvw"), row_count),
            "h": rng.choice(list("pqrstu"), row_count),
        }
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(60))
def test_fit_is_invariant_finite_and_near_the_data(seed):
    rng = np.random.default_rng(seed)
    table = simulate_table(rng, rng.choice([10, 15, 15, 25]))
    terms = [TERMS[i] for i in rng.choice(len(TERMS), rng.integers(4), replace=False)]
    family = list(RESPONSES)[seed % len(RESPONSES)]
    y = 1.0 * RESPONSES[family](rng, (np.sin(5 * table.a) + table.b / 2).to_numpy())
    options = {"quantile": 0.8} if seed % 10 == 0 else {"family": family}
    fit = fs.additive_model(table, y, terms=terms or None, **options)

    order, y_range = rng.permutation(len(y)), np.ptp(y) or 1.0
    shuffled = fs.additive_model(table.iloc[order], y[order], terms=terms or None, **options)
    assert_allclose(shuffled.predict(table), fit.fitted, atol=1e-3 * y_range)
    assert np.isfinite(fit.interval()).all()
    assert (fit.term_table().df >= 0).all() and np.isfinite(fit.term_table().p).all()
    for column in "ab":
        moved = table.assign(**{column: table[column].to_numpy()[order]})
        assert abs(fit.predict(moved) - y.mean()).max() < 100 * y_range


def test_saturated_fit_has_a_band_as_wide_as_the_data():
    y = np.array([1.0, 5.0, 2.0])
    fit = fs.additive_model(list("abc"), y, terms=[factor(0)])
    assert_allclose(fit.standard_error(), y.std(ddof=1))
