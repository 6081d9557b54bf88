"""The data that the timing benchmarks share. Dask's workers import this, so it needs only NumPy."""

import numpy as np

from . import PROJECT_ROOT

TEST_DATA_DIRECTORY = PROJECT_ROOT / "tests" / "data"


def study_curve(u: np.ndarray) -> np.ndarray:
    return np.sin(2 * np.pi * u**3) ** 3


def simulate_study(n: int, seed: int = 0, design: str = "uniform") -> tuple[np.ndarray, np.ndarray]:
    """Sample the reference study's curve, with a noise SD of 0.1, at unsorted x."""
    rng = np.random.default_rng(seed)
    u = rng.random(n)
    x = {
        "uniform": lambda: u,
        "skewed": lambda: np.exp(6 * u**2),
        "clustered": lambda: np.floor(10 * u) + u % 0.1,
        "outlier": lambda: np.append(u[1:], 1e6)[np.arange(n) - 1],
    }[design]()
    return x, study_curve(u) + 0.1 * rng.standard_normal(n)


def simulate_four_terms(n: int, family: str, seed: int = 0) -> tuple[np.ndarray, ...]:
    """Return x, y and y's true mean for Gu and Wahba's four terms, of which the last is zero."""
    rng = np.random.default_rng(seed)
    x = rng.random((n, 4))
    a, b, c, _ = x.T
    third_term = 0.2 * c**11 * (10 * (1 - c)) ** 6 + 10 * (10 * c) ** 3 * (1 - c) ** 10
    eta = 2 * np.sin(np.pi * a) + np.exp(2 * b) + third_term
    if family == "gaussian":
        return x, rng.normal(eta, 2), eta
    mean = 1 / (1 + np.exp((7.8 - eta) / 2))
    return x, 1.0 * (rng.random(n) < mean), mean


def simulate_four_term_partition(n: int, seed: int) -> np.ndarray:
    """Return a Gaussian sample from `simulate_four_terms` as one array of six columns."""
    return np.column_stack(simulate_four_terms(n, "gaussian", seed))
