"""The adaptive spline's error, against that of mgcv's adaptive smoother."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest

from tests import simulations

from .bench_shapes import create_mgcv_adaptive_timer
from .peers import NotInstalledError

# mgcv takes ten minutes on these samples and is deterministic, so its errors are stored, by a
# digest of each sample. Delete the file to compute them again with another version of mgcv.
MGCV_MSE_PATH = Path(__file__).with_name("mgcv_adaptive_mse.json")
SAMPLE_COUNT = 12


def get_mgcv_mse(sample):
    stored = json.loads(MGCV_MSE_PATH.read_text()) if MGCV_MSE_PATH.exists() else {}
    digest = hashlib.sha256(np.float32(sample).tobytes()).hexdigest()[:16]
    if digest not in stored:
        try:
            fitted = create_mgcv_adaptive_timer(sample.x, sample.y)(0).answer
        except NotInstalledError as error:
            pytest.skip(f"{error} is not installed")
        stored[digest] = np.mean((fitted - sample.truth) ** 2)
        MGCV_MSE_PATH.write_text(json.dumps(stored, indent=1) + "\n")
    return stored[digest]


@pytest.mark.parametrize("case", simulations.ADAPTIVE_CASES)
def test_adaptive_accuracy(record_measurement, case):
    rng, ratios = np.random.default_rng(0), []
    for index in range(SAMPLE_COUNT):
        n = (500, 1000, 2000)[index % 3]
        sample = simulations.simulate_adaptive_case(rng, case, n, even=index % 2 == 0)
        fit = simulations.fit_adaptive_spline(sample.x, sample.y)
        ratios.append(simulations.compute_mse(fit, sample.truth) / get_mgcv_mse(sample))
    name = f"Adaptive spline's median squared error over mgcv's. {case}"
    record_measurement(name, np.median(ratios), "×", 1.1)
