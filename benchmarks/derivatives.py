"""The accuracy of derivatives by the degree of the spline, and the coverage of their intervals.

python -m benchmarks.derivatives [sample_count]

A gain is the default cubic's squared error over that of another degree, over the whole range of x.
"""

import itertools
import sys
from functools import partial

import numpy as np
from scipy.stats import gmean

import fastsmooth as fs

from .data import study_curve
from .real import cases
from .tables import format_table, mark_missed

SMOOTH_CURVES = {
    "parabola": lambda x: 4 * (x - 0.4) ** 2,
    "exponential": lambda x: np.exp(3 * x - 3),
    "logarithm": lambda x: np.log(x + 0.2) / 2,
    "sine": lambda x: np.sin(2 * np.pi * x),
    "three sines": lambda x: np.sin(6 * np.pi * x),
    "damped cosine": lambda x: np.exp(-3 * x) * np.cos(5 * np.pi * x),
    "chirp": lambda x: np.sin(3 * np.pi * x**2),
    "Gaussian": lambda x: np.exp(-(((x - 0.5) / 0.12) ** 2) / 2),
    "logistic": lambda x: 1 / (1 + np.exp(6 - 12 * x)),
    "Runge": lambda x: 1 / (1 + 25 * (2 * x - 1) ** 2),
    "study": study_curve,
}
ROUGH_CURVES = {
    "kink": lambda x: 2 * np.abs(x - 0.4),
    "step": lambda x: 1.0 * (x > 0.5),
    "narrow peak": lambda x: np.exp(-(((x - 0.5) / 0.01) ** 2) / 2),
    "Doppler": lambda x: 2 * np.sqrt(np.abs(x * (1 - x))) * np.sin(2.1 * np.pi / (x + 0.05)),
}
X, NOISE_SDS, DEGREES = np.linspace(0, 1, 500), (0.02, 0.2), (3, 5, 7, "auto")
MIN_GAINS = (1.0, 1.8, 2.5)  # These are the targets for f, f′ and f″ with degree="auto".
DIFFERENCE_STEP = 1e-4


def differentiate_curve(curve) -> np.ndarray:
    """Return f, f′ and f″ at X, by central differences."""
    left, middle, right = (curve(X + k * DIFFERENCE_STEP) for k in (-1, 0, 1))
    slope = (right - left) / (2 * DIFFERENCE_STEP)
    return np.array([middle, slope, (left - 2 * middle + right) / DIFFERENCE_STEP**2])


def simulate_fits(curve, sample_count: int):
    """Yield the fits of every degree to each sample."""
    for noise_sd, seed in itertools.product(NOISE_SDS, range(sample_count)):
        rng = np.random.default_rng([seed, round(1e6 * abs(curve(0.3)) / noise_sd)])
        y = curve(X) + noise_sd * rng.standard_normal(len(X))
        yield [fs.smoothing_spline(X, y, degree=degree) for degree in DEGREES]


def measure_gains(curve, sample_count: int) -> np.ndarray:
    """Return the geometric mean gains of degrees 5, 7 and "auto", for f, f′ and f″."""
    truth = differentiate_curve(curve)
    estimates = [
        [[fit.predict(X, deriv) for deriv in range(3)] for fit in fits]
        for fits in simulate_fits(curve, sample_count)
    ]
    errors = np.mean((estimates - truth) ** 2, axis=-1)
    return gmean(errors[:, :1] / errors[:, 1:], axis=0)


def format_gain_table(sample_count: int) -> str:
    def format_row(name, gains, *, has_targets=False):
        cells = [", ".join(f"{gain:.2f}" for gain in row) for row in gains]
        return [
            name,
            *cells[:-1],
            mark_missed(cells[-1], has_targets and any(gains[-1] < MIN_GAINS)),
        ]

    gains = [measure_gains(curve, sample_count) for curve in SMOOTH_CURVES.values()]
    rows = list(map(format_row, SMOOTH_CURVES, gains, strict=True))
    rows.append(format_row("all smooth curves", gmean(gains), has_targets=True))
    rows.append(format_row("all but the parabola", gmean(gains[1:]), has_targets=True))
    for name, curve in ROUGH_CURVES.items():
        rows.append(format_row(f"{name} (f only)", measure_gains(curve, sample_count)[:, :1]))
    return format_table(["gain for f, f′, f″", *(f"degree {d}" for d in DEGREES[1:])], rows)


def format_coverage_table(sample_count: int) -> str:
    rows = []
    for name in ("exponential", "sine", "damped cosine", "Gaussian", "study"):
        truth, is_covered = differentiate_curve(SMOOTH_CURVES[name]), []
        for fits in simulate_fits(SMOOTH_CURVES[name], sample_count):
            limits = np.array([[fit.interval(X, deriv=k) for k in range(3)] for fit in fits])
            is_covered.append((limits[:, :, 0] <= truth) & (truth <= limits[:, :, 1]))
        coverage = 100 * np.mean(is_covered, axis=(0, -1))
        rows.append([name, *("{:.1f}, {:.1f}, {:.1f}".format(*row) for row in coverage)])
    return format_table(["95% coverage of f, f′, f″", *(f"degree {d}" for d in DEGREES)], rows)


def format_real_table() -> str:
    rows, automatic = [], partial(fs.smoothing_spline, degree="auto")
    for name, load in (("scatterplots", cases.load_scatterplots), ("series", cases.load_series)):
        ratios = [
            cases.compute_held_out_mse(automatic, *data)
            / cases.compute_held_out_mse(fs.smoothing_spline, *data)
            for _, *data in load()
        ]
        figures = gmean(ratios), np.percentile(ratios, 95), np.max(ratios)
        rows.append([f"{len(ratios)} {name}", *(f"{figure:.3f}" for figure in figures)])
    header = ['held-out error, "auto" over cubic', "mean", "95th percentile", "maximum"]
    return format_table(header, rows)


def main(sample_count: int = 20) -> None:
    print(format_gain_table(sample_count), end="\n\n")
    print(format_coverage_table(sample_count), end="\n\n")
    print(format_real_table())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
