"""Designs of x that are numerically hard for smoothers."""

import numpy as np

DESIGNS = {
    "even": lambda rng, n: np.linspace(0, 1, n),
    "uniform": lambda rng, n: rng.random(n),
    "lognormal": lambda rng, n: rng.lognormal(size=n),
    "cauchy": lambda rng, n: rng.standard_cauchy(n),
    "clustered": lambda rng, n: rng.integers(0, 5, n) + 0.01 * rng.standard_normal(n),
    "tied": lambda rng, n: rng.integers(0, n // 8, n) / n,
    "lone": lambda rng, n: np.append(1e-3 * rng.random(n - 1), 0.02),
}


def simulate_design(design, n, seed, noise=0.1):
    """Return unsorted x, and a noisy sine of its rank, which has signal throughout any design."""
    rng = np.random.default_rng(seed)
    x = rng.permutation(DESIGNS[design](rng, n))
    rank = np.searchsorted(np.sort(x), x) / n
    return x, np.sin(rng.uniform(3, 15) * rank) + noise * rng.standard_normal(n)
