"""The robust spline with outliers on one side."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastsmooth as fs
from fastsmooth.sklearn import SmoothingSpline

ABOVE = {"robust": True, "outlier_side": "above"}
fit_above = partial(fs.smoothing_spline, **ABOVE)
fit_below = partial(fs.smoothing_spline, robust=True, outlier_side="below")
NOISE_SD = 0.05
BASELINES = {
    "flat": np.zeros_like,
    "steep": lambda x: 20 * np.exp(-6 * x),
    "sine": lambda x: np.sin(2 * np.pi * x),
}


def simulate_spectrum(row_count=1000, baseline="sine", seed=0):
    """Return random x, y and the baseline."""
    rng = np.random.default_rng(seed)
    x = np.sort(rng.random(row_count))
    z = (x[:, None] - [0.2, 0.45, 0.48, 0.8]) / [0.005, 0.01, 0.008, 0.012]
    truth = BASELINES[baseline](x)
    return x, truth + np.exp(-(z**2) / 2) @ [4, 2, 3, 1] + rng.normal(0, NOISE_SD, len(x)), truth


def compute_error(fitted, truth):
    return np.sqrt(np.mean((fitted - truth) ** 2))


@pytest.mark.parametrize("baseline", BASELINES)
@pytest.mark.parametrize("row_count", [300, 3000])
def test_recovers_baseline_to_within_noise(baseline, row_count):
    x, y, truth = simulate_spectrum(row_count, baseline)
    fit = fit_above(x, y)
    assert compute_error(fit.fitted, truth) < NOISE_SD
    assert not fit.robustness_weights[y - truth > 10 * NOISE_SD].any()
    assert fit.sigma == pytest.approx(NOISE_SD, rel=0.2)


@pytest.mark.parametrize(
    "options",
    [{"period": 1}, {"degree": 1}, {"degree": 5}, {"degree": "auto"}, {"df": 9}, {"lam": 1e-3}],
    ids=str,
)
def test_combines_with_other_options(options):
    x, y, truth = simulate_spectrum()
    fit = fit_above(x, y, **options)
    assert compute_error(fit.fitted, truth) < NOISE_SD
    assert fit.df == pytest.approx(options.get("df", fit.df))


def test_recovers_index_with_half_of_rows_lowered():
    rng, x = np.random.default_rng(0), np.linspace(0, 3, 200)
    truth = 0.55 - 0.3 * np.cos(2 * np.pi * x)
    losses = (rng.random(200) < 0.5) * rng.uniform(0.2, 0.8, 200)
    y = truth * (1 - losses) + rng.normal(0, 0.02, 200)
    assert compute_error(fit_below(x, y).fitted, truth) < 0.02


@pytest.mark.parametrize("seed", range(3))
def test_rejects_peaks_on_exponentially_spaced_x(seed):
    u, y, truth = simulate_spectrum(baseline="steep", seed=seed)
    weights = fit_above(np.exp(6 * u), y).robustness_weights
    assert weights[y - truth > 10 * NOISE_SD].mean() < 0.05
    assert weights[(u > 0.55) & (u < 0.7)].mean() > 0.9  # No peak is near these rows.


@pytest.mark.parametrize("seed", range(3))
def test_correlated_noise_is_reported_and_not_extrapolated_under_peaks(seed):
    x = np.linspace(0, 1, 2000)
    peaks = 4 * np.exp(-(((x[:, None] - np.linspace(0.1, 0.9, 7)) / 0.005) ** 2) / 2).sum(axis=1)
    noise = np.convolve(
        np.random.default_rng(seed).normal(0, NOISE_SD, 2004), [5**-0.5] * 5, "valid"
    )
    truth = 30 * x**3 - 10 * x
    fit = fit_above(x, truth + peaks + noise)
    assert compute_error(fit.fitted, truth) < NOISE_SD
    assert fit.correlation == pytest.approx(0.8, abs=0.15)


def test_keeps_transit_depth():
    x = np.linspace(0, 20, 3000)
    is_transit = x % 3 > 2.8
    y = np.sin(x) - 0.5 * is_transit + np.random.default_rng(0).normal(0, 0.1, len(x))
    assert (fit_below(x, y).fitted - y)[is_transit].mean() == pytest.approx(0.5, rel=0.05)


@pytest.mark.parametrize("cycle_count", [0, 1, 5])
def test_is_unbiased_without_outliers(cycle_count):
    x = np.linspace(0, 1, 1000)
    y = np.sin(2 * np.pi * cycle_count * x) + np.random.default_rng(0).normal(0, 0.1, len(x))
    assert compute_error(fit_above(x, y).fitted, fs.smoothing_spline(x, y).fitted) < 0.005


def test_is_unbiased_on_low_counts():
    y = np.random.default_rng(0).poisson(0.3, 1000)
    assert fit_above(np.arange(1000), y).fitted.mean() > 0.2


def test_rejects_spike_on_constant_y():
    y = np.where(np.arange(100) == 40, 10.0, 0.0)
    assert_allclose(fit_above(np.arange(100), y).fitted, 0, atol=1e-9)


def test_far_x_leaves_baseline_unchanged():
    x, y, truth = simulate_spectrum()
    fit = fit_above(np.append(x, 1e6), np.append(y, 0))
    assert compute_error(fit.fitted[:-1], truth) < NOISE_SD


@pytest.mark.filterwarnings("error")
def test_recovers_baseline_of_bootstrap_sample():
    rows = np.random.default_rng(0).integers(0, 1000, 1000)
    x, y, truth = (values[rows] for values in simulate_spectrum())
    assert compute_error(fit_above(x, y).fitted, truth) < NOISE_SD


def test_below_mirrors_above():
    x, y, _ = simulate_spectrum()
    assert_allclose(fit_below(x, -y).fitted, -fit_above(x, y).fitted, atol=1e-12)


def test_selected_lam_reproduces_fit():
    x, y, _ = simulate_spectrum()
    fit = fit_above(x, y)
    refit = fit_above(x, y, lam=fit.lam)
    assert_allclose(refit.fitted, fit.fitted, atol=1e-12)
    assert_allclose(refit.interval(x), fit.interval(x), atol=1e-9)


def test_ignores_units_and_order_of_tied_rows():
    x, y, _ = simulate_spectrum()
    x, order = np.round(x * 400), np.random.default_rng(0).permutation(len(x))
    dates = np.datetime64("2020-01-01") + x.astype(int)
    expected = fit_above(x, y, df=9).fitted[order]
    fit = fit_above(dates[order], 1e-9 * (y[order] + 100), weights=np.full(len(x), 7.0), df=9)
    assert_allclose(1e9 * fit.fitted - 100, expected, atol=1e-6)


def test_selection_ignores_order_of_tied_rows():
    x, y, _ = simulate_spectrum()
    x, order = np.round(x * 400), np.random.default_rng(0).permutation(len(x))
    assert_allclose(fit_above(x[order], y[order]).fitted, fit_above(x, y).fitted[order], atol=1e-6)


def test_long_gap_in_x_leaves_baseline_unchanged():
    x, y, truth = simulate_spectrum()
    assert compute_error(fit_above(x + 100 * (x > 0.6), y).fitted, truth) < NOISE_SD


@pytest.mark.parametrize("seed", range(3))
def test_keeps_curved_baseline_in_tail_of_skewed_x(seed):
    u, y, _ = simulate_spectrum(baseline="flat", seed=seed)
    x = np.sort(np.random.default_rng(seed).lognormal(0, 1.5, len(u)))
    assert compute_error(fit_above(x, y + np.log1p(x)).fitted, np.log1p(x)) < NOISE_SD


def test_omits_missing_values():
    x, y, _ = simulate_spectrum()
    is_kept = (x < 0.6) | (x > 0.7)
    fit = fit_above(x, np.where(is_kept, y, np.nan), nan_policy="omit")
    assert_allclose(fit.fitted[is_kept], fit_above(x[is_kept], y[is_kept]).fitted)


def test_weights_set_each_rows_tolerance():
    rng, x = np.random.default_rng(0), np.linspace(0, 1, 600)
    sds = np.where(rng.random(600) < 0.2, 1.0, 0.05)
    fit = fit_above(x, x + rng.normal(0, sds), weights=sds**-2)
    assert fit.robustness_weights[sds == 1].mean() > 0.95


@pytest.mark.parametrize("row_count", [2, 3, 4, 5, 8, 100])
@pytest.mark.parametrize("slope", [0.0, 2.0])
def test_reproduces_exact_line(row_count, slope):
    x = np.arange(row_count, dtype=float)
    assert_allclose(fit_above(x, 1 + slope * x).fitted, 1 + slope * x)


def test_recovers_noiseless_baseline():
    x = np.linspace(0, 1, 500)
    y = x + np.exp(-(((x - 0.5) / 0.01) ** 2) / 2)
    assert_allclose(fit_above(x, y).fitted, x, atol=1e-3)


@pytest.mark.parametrize("options", [{}, {"period": 1}], ids=str)
def test_groups_equal_single_fits(options):
    samples = [simulate_spectrum(n, seed=n)[:2] for n in (5, 60, 300, 900, 2000)]
    groups = np.repeat(range(len(samples)), [len(x) for x, _ in samples])
    result = fs.smooth(*np.hstack(samples), groups=groups, **ABOVE, **options)
    expected = [fit_above(x, y, **options).fitted for x, y in samples]
    assert_allclose(result, np.concatenate(expected), atol=1e-9)


def test_columns_and_estimator_equal_single_fits():
    x, y, truth = simulate_spectrum()
    expected = np.column_stack([fit_above(x, column).fitted for column in (y, y - truth)])
    assert_allclose(fs.smooth(x, np.column_stack([y, y - truth]), **ABOVE), expected, atol=1e-9)
    estimator = SmoothingSpline(**ABOVE).fit(x[:, None], y)
    assert_allclose(estimator.predict(x[:, None]), expected[:, 0], atol=1e-9)


def test_interval_covers_baseline_and_survives_saving(tmp_path):
    x, y, truth = simulate_spectrum()
    fit = fit_below(x, -y)
    lower, upper = fit.interval(x)
    assert np.mean((lower < -truth) & (-truth < upper)) > 0.85
    fit.save(tmp_path / "fit.npz")
    loaded = fs.load(tmp_path / "fit.npz")
    assert_array_equal(loaded.robustness_weights, fit.robustness_weights)
    assert_allclose(loaded.interval(x), (lower, upper), atol=1e-12)
    assert "below" in str(loaded.summary())


def test_rejects_invalid_outlier_side():
    x, y, _ = simulate_spectrum(20)
    with pytest.raises(ValueError, match=r"outlier_side='above'.*robust=True"):
        fs.smoothing_spline(x, y, outlier_side="above")
    with pytest.raises(ValueError, match=r"outlier_side.*'upper'"):
        fs.smoothing_spline(x, y, robust=True, outlier_side="upper")
