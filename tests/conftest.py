from pathlib import Path

import matplotlib
import numpy as np
import pytest

from .runtime.signatures import list_loaded_signatures, list_precompiled_signatures

matplotlib.use("Agg")


@pytest.fixture(scope="session")
def precompiled_signatures():
    """The signatures that the warm-up cases compile.

    Its teardown follows the last test of the session, whatever the order or subset, and checks
    that no test used another signature. Runs that do not request it compile only what they use.
    """
    signatures = list_precompiled_signatures()
    yield signatures
    missing = list_loaded_signatures() - signatures
    assert not missing, f"tests used signatures that WARM_UP_CASES does not compile: {missing}"


def read_data(name):
    """Read a CSV file in tests/data, as a record array."""
    return np.genfromtxt(Path(__file__).parent / "data" / f"{name}.csv", delimiter=",", names=True)


@pytest.fixture
def wave():
    """200 sorted uniform x, and one noisy period of a sine."""
    rng = np.random.default_rng(0)
    u = np.sort(rng.random(200))
    return u, np.sin(2 * np.pi * u) + 0.1 * rng.standard_normal(200)


@pytest.fixture
def mcycle():
    data = read_data("mcycle")
    return data["times"], data["accel"]
