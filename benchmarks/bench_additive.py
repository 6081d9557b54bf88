"""Additive models of four splines, with default knots and fitted values, against their peers."""

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

import fastsmooth as fs

from .data import simulate_four_terms
from .memory import measure_peak_bytes
from .peers import create_fastest_timer, create_isolated_timer, create_r_timer
from .races import Peer, require_error_ratio, require_rms_error

R_TERMS = " + ".join(f"s(X{column}, bs = 'cr', k = 20)" for column in range(1, 5))


def create_mgcv_rust_timer(x, y, family):
    """The faster of its two methods counts. A million rows get only the discrete one."""
    methods = [{"method": "fREML", "discrete": True}] + ([{}] if len(y) < 10**6 else [])
    options = {"k_default": 20, "family": family}
    return create_fastest_timer(
        *(create_isolated_timer("mgcv_rust", x, y, **options, **method) for method in methods)
    )


def create_gamrs_timer(x, y, family):
    methods = ["fREML"] if family == "gaussian" else ["fREML", "REML"]
    return create_fastest_timer(
        *(create_isolated_timer("gamrs", x, y, k=10, family=family, method=m) for m in methods)
    )


@pytest.mark.parametrize(
    ("family", "n", "bam_target", "mgcv_rust_target"),
    [
        ("gaussian", 1000, 4, 2),
        ("gaussian", 10_000, 4, 2),
        ("gaussian", 1_000_000, 15, 15),
        ("binomial", 10_000, 3, 2),
        ("binomial", 1_000_000, 8, 8),
    ],
)
def test_additive_model(run_race, record_measurement, family, n, bam_target, mgcv_rust_target):
    x, y, truth = simulate_four_terms(n, family)
    job, agreement = f"Additive model, {family}, n = {n:,}", require_rms_error(0.03)

    def fit_model():
        return fs.additive_model(x, y, family=family).fitted

    def compare_with_bam(fitted, bam_fitted):
        ratio = np.mean((fitted - truth) ** 2) / np.mean((bam_fitted - truth) ** 2)
        record_measurement(f"{job}: squared error over `bam`'s", ratio, "×", 1.3)
        return agreement.compute_difference(fitted, bam_fitted)

    bam_call = f"bam(y ~ {R_TERMS}, {family}, data.frame(x, y), discrete = TRUE, nthreads = 2)"
    bam_timer = create_r_timer(f"fitted({bam_call})", "mgcv", x=x, y=y)
    run_race(
        job,
        fit_model,
        Peer(
            "R bam", bam_timer, agreement._replace(compute_difference=compare_with_bam), bam_target
        ),
        Peer("mgcv-rust", create_mgcv_rust_timer(x, y, family), agreement, mgcv_rust_target),
        # With k = 10, gamrs oversmooths the peak of the third term, so its tolerance is wider.
        Peer("gamrs", create_gamrs_timer(x, y, family), require_rms_error(0.08), 1),
    )
    if n == 1_000_000:
        peak = measure_peak_bytes(fit_model) / n
        record_measurement(f"{job}: peak memory", peak, " bytes a row", 100)


@pytest.mark.parametrize(("n", "target"), [(200, 1), (1000, 2), (10_000, 3), (100_000, 5)])
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_against_fastest_rival(run_race, family, n, target):
    """gamrs has 10 knots for each term, and so the truth is the fairer reference."""
    x, y, truth = simulate_four_terms(n, family)
    run_race(
        f"Four splines, {family}, n = {n:,}",
        lambda: fs.additive_model(x, y, family=family).fitted,
        Peer("gamrs", create_gamrs_timer(x, y, family), require_error_ratio(truth, 1.1), target),
    )


def test_one_row(measure_seconds, record_measurement):
    """The two models differ, so their answers are not comparable and this is not a race."""
    x, y, _ = simulate_four_terms(1000, "gaussian")
    fit, linear_fit, row = fs.additive_model(x, y), LinearRegression().fit(x, y), x[:1]
    seconds = measure_seconds(lambda: fit.predict(row))
    name = "Additive model, predict one row"
    record_measurement(f"{name}: time", 1e6 * seconds, " µs")
    ratio = seconds / measure_seconds(lambda: linear_fit.predict(row))
    record_measurement(f"{name}: time over scikit-learn's `LinearRegression`", ratio, "×", 1)
