"""The accuracy of `outlier_side`: baselines under peaks, cloudy NDVI, transits and clean data.

python -m benchmarks.baselines [sample_count] [first_seed]

Every error is the root mean square distance from the true curve. Each peer takes the parameters
that minimise its error on that very sample, which no user can do.
"""

import itertools
import sys
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy.stats import gmean
lazy from pybaselines import Baseline

import fastsmooth as fs

from .tables import format_table, mark_missed

MAX_ERROR_RATIO = 1.5
BASELINES = {
    "flat": lambda x: 0 * x,
    "steep": lambda x: 30 * x**3 - 10 * x,
    "exponential": lambda x: 20 * np.exp(-6 * x),
    "sinusoidal": lambda x: np.sin(4 * np.pi * x + 1),
    "humped": lambda x: 3 * np.exp(-(((x - 0.45) / 0.17) ** 2) / 2) + x,
}


class Spectrum(NamedTuple):
    """Peaks of height 1 to 5, whose width is a standard deviation or a Lorentzian half width."""

    peak_count: int = 8
    width: float = 0.005
    noise_sd: float = 0.05
    row_count: int = 2000
    is_lorentzian: bool = False
    has_end_peaks: bool = False
    noise_ratio: float = 1.0  # This is the noise at the right end over that at the left.
    noise_window: int = 1  # The noise is a moving average of this many rows.
    width_ratio: float = 1.0  # The last peak is this much wider than the first.


SPECTRA = {
    "narrow": Spectrum(),
    "broad": Spectrum(3, 0.025),
    "overlapping": Spectrum(14, 0.01),
    "dense": Spectrum(60, 0.0025),
    "Lorentzian": Spectrum(is_lorentzian=True),
    "Lorentzian, low noise": Spectrum(is_lorentzian=True, noise_sd=0.005),
    "at the ends": Spectrum(5, 0.01, has_end_peaks=True),
    "high noise": Spectrum(width=0.008, noise_sd=0.4),
    "low noise": Spectrum(noise_sd=0.003),
    "uneven noise": Spectrum(noise_sd=0.1, noise_ratio=10),
    "correlated noise": Spectrum(noise_window=5),
    "mixed widths": Spectrum(7, 0.002, width_ratio=12),
    "200 rows": Spectrum(5, 0.01, row_count=200),
    "20,000 rows": Spectrum(row_count=20_000),
}
CLEAN_CURVES = {
    "line": lambda x: x,
    "sine": lambda x: np.sin(2 * np.pi * x),
    "five sines": lambda x: np.sin(10 * np.pi * x),
    "exponential": lambda x: np.exp(4 * x - 3),
    "chirp": lambda x: np.sin(5 * np.pi * x**2),
    "logistic": lambda x: 2 / (1 + np.exp(10 - 20 * x)),
}


def simulate_spectrum(spectrum: Spectrum, baseline: str, seed: int):
    """Return x, y and the true baseline."""
    rng = np.random.default_rng([seed, list(BASELINES).index(baseline), spectrum.peak_count])
    x, count = np.linspace(0, 1, spectrum.row_count), spectrum.peak_count
    centres = rng.uniform(0.05, 0.95, count)
    if spectrum.has_end_peaks:
        centres[:2] = 0.005, 0.99
    widths = spectrum.width * np.geomspace(1, spectrum.width_ratio, count)
    z = (x[:, None] - centres) / (widths * rng.uniform(0.6, 1.4, count))
    shapes = 1 / (1 + z**2) if spectrum.is_lorentzian else np.exp(-(z**2) / 2)
    kernel = np.full(spectrum.noise_window, spectrum.noise_window**-0.5)
    noise = np.convolve(rng.standard_normal(len(x)), kernel, "same")
    noise *= spectrum.noise_sd * spectrum.noise_ratio ** (x - 0.5)
    truth = BASELINES[baseline](x)
    return x, truth + shapes @ rng.uniform(1, 5, count) + noise, truth


def simulate_ndvi(year_count: int, rows_per_year: int, cloud_fraction: float, seed: int):
    """Return days, an index that clouds lower by 10% to 80%, and the true index."""
    rng = np.random.default_rng([seed, year_count, rows_per_year])
    days = np.arange(year_count * rows_per_year) * 365 / rows_per_year
    spring, autumn = days % 365 - rng.uniform(100, 140), days % 365 - rng.uniform(260, 300)
    truth = 0.25 + 0.55 * (1 / (1 + np.exp(-spring / 14)) - 1 / (1 + np.exp(-autumn / 18)))
    losses = (rng.random(len(days)) < cloud_fraction) * rng.uniform(0.1, 0.8, len(days))
    return days, truth * (1 - losses) + rng.normal(0, 0.02, len(days)), truth


def compute_error(fitted: np.ndarray, truth: np.ndarray) -> float:
    return float(np.sqrt(np.mean((fitted - truth) ** 2)))


def fit_one_sided(x: np.ndarray, y: np.ndarray, side: str = "above") -> np.ndarray:
    return fs.smoothing_spline(x, y, robust=True, outlier_side=side).fitted


def tune_arpls(x: np.ndarray, y: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    """Return the smallest error of `arpls`, and the lam that gives it."""
    peer, errors = Baseline(x), []
    for lam in 10 ** np.arange(3.5, 12.1, 0.5) * min(len(x) / 2000, 10) ** 4:
        with suppress(np.linalg.LinAlgError):  # Its factorisation fails at a very large lam.
            errors.append((compute_error(peer.arpls(y, lam=lam)[0], truth), lam))
    return min(errors)


def compute_whittaker_errors(x: np.ndarray, y: np.ndarray, truth: np.ndarray) -> list[float]:
    """Return the errors of asymmetric least squares on a grid of its two parameters."""
    peer, grid = Baseline(x), itertools.product(np.logspace(-1, 3, 9), (0.02, 0.05, 0.1, 0.2))
    return [compute_error(-peer.asls(-y, lam=lam, p=p)[0], truth) for lam, p in grid]


def format_spectrum_table(seeds: range) -> str:
    rows = []
    for name, spectrum in SPECTRA.items():
        cells = []
        for baseline in BASELINES:
            samples = (simulate_spectrum(spectrum, baseline, seed) for seed in seeds)
            ratio = gmean(
                [
                    compute_error(fit_one_sided(x, y), truth) / tune_arpls(x, y, truth)[0]
                    for x, y, truth in samples
                ]
            )
            cells.append(mark_missed(f"{ratio:.2f}", ratio > MAX_ERROR_RATIO))
        rows.append([name, *cells])
    return format_table(["error over that of the best arpls", *BASELINES], rows)


def format_ndvi_table(seeds: range) -> str:
    """The peer takes the one pair of parameters that is best for all the samples of a row."""
    rows = []
    for design in itertools.product((1, 3), (23, 73), (0.2, 0.35, 0.5)):
        samples = [simulate_ndvi(*design, seed) for seed in seeds]
        error = np.mean([compute_error(fit_one_sided(x, y, "below"), f) for x, y, f in samples])
        best = np.mean([compute_whittaker_errors(*sample) for sample in samples], axis=0).min()
        label = "{} × {} rows, {:.0%} cloudy".format(*design)
        rows.append([label, f"{error:.3f}", f"{best:.3f}", f"{error / best:.2f}"])
    return format_table(["NDVI", "error", "best asymmetric Whittaker", "ratio"], rows)


def format_transit_table(seeds: range) -> str:
    """A star varies by 1%, with noise of 0.1%, and a planet dims it for 0.15 days in every 3.1."""
    days, rows = np.linspace(0, 27, 4000), []
    star, is_transit = 1 + 0.01 * np.sin(days * 1.1) + 0.003 * np.sin(days * 2.3), days % 3.1 > 2.95
    for depth in (0.003, 0.005, 0.01, 0.03):
        ratios = []
        for seed in seeds:
            y = star - depth * is_transit + np.random.default_rng(seed).normal(0, 1e-3, len(days))
            ratios.append((fit_one_sided(days, y, "below") - y)[is_transit].mean() / depth)
        rows.append([f"{depth:.1%}", f"{np.mean(ratios):.3f}"])
    return format_table(["depth of the transit", "fraction kept"], rows)


def format_clean_table(seeds: range) -> str:
    """Each cell has the error over the plain fit's, and the mean shift from it in noise sd."""
    rows, designs = [], list(itertools.product((50, 200, 2000), (0.05, 0.3)))
    for name, curve in CLEAN_CURVES.items():
        cells = []
        for row_count, noise_sd in designs:
            x, errors, shifts = np.linspace(0, 1, row_count), [], []
            for seed in seeds:
                y = curve(x) + np.random.default_rng(seed).normal(0, noise_sd, row_count)
                fits = fit_one_sided(x, y), fs.smoothing_spline(x, y).fitted
                errors.append([compute_error(fitted, curve(x)) for fitted in fits])
                shifts.append(np.mean(fits[0] - fits[1]) / noise_sd)
            cells.append(f"{np.divide(*np.mean(errors, axis=0)):.2f}, {np.mean(shifts):+.2f}")
        rows.append([name, *cells])
    return format_table(["no outliers", *(f"n {n}, sd {sd}" for n, sd in designs)], rows)


def main(sample_count: int = 5, first_seed: int = 300) -> None:
    print(format_spectrum_table(range(first_seed, first_seed + sample_count)), end="\n\n")
    for format_other_table in (format_ndvi_table, format_transit_table, format_clean_table):
        print(format_other_table(range(first_seed, first_seed + 4 * sample_count)), end="\n\n")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
