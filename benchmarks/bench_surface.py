"""Kernel regression on several predictors."""

import numpy as np
import pytest

import fastsmooth as fs

from .bandwidths import (
    create_kernelsmooth_timer,
    create_r_np_timer,
    create_statsmodels_timer,
    require_loocv_excess,
    select_bandwidth,
)
from .data import TEST_DATA_DIRECTORY
from .peers import NotInstalledError
from .races import Peer


def simulate_surface(n, shape="additive"):
    """Sample three predictors on different scales, and a surface with a noise SD of 0.1."""
    rng = np.random.default_rng(0)
    u = rng.standard_normal((n, 3)) / 4 + 0.5 if shape == "normal" else rng.random((n, 3))
    a, b, c = u.T
    surface = {
        "additive": np.sin(2 * np.pi * a) + 4 * (b - 0.5) ** 2 + c,
        "irrelevant": np.sin(2 * np.pi * a**3) ** 3 + np.cos(3 * b),
        "normal": np.sin(4 * a * b) + np.exp(-8 * (c - 0.5) ** 2),
    }[shape]
    return u * [1, 10, 100], surface + 0.1 * rng.standard_normal(n)


def read_airquality():
    """Return solar radiation, wind and temperature as x, and ozone as y."""
    path = TEST_DATA_DIRECTORY / "airquality.csv"
    table = np.genfromtxt(path, delimiter=",", skip_header=1)[:, :4]
    table = table[~np.isnan(table).any(axis=1)]
    return table[:, 1:], table[:, 0]


@pytest.mark.parametrize("shape", ["additive", "irrelevant", "normal"])
@pytest.mark.parametrize(("degree", "target"), [(0, 5), (1, 10)])
def test_bandwidths_of_2000_rows(run_race, shape, degree, target):
    x, y = simulate_surface(2000, shape)
    timer, agreement = create_kernelsmooth_timer(x, y, degree), require_loocv_excess(x, y, degree)
    run_race(
        f"LOOCV bandwidths, 3 predictors ({shape}), degree {degree}, n = 2,000",
        lambda: select_bandwidth(x, y, degree=degree, criterion="loocv"),
        Peer("kernelsmooth", timer, agreement, target),
    )


def test_bandwidths_of_500_rows(run_race):
    x, y = simulate_surface(500)
    agreement = require_loocv_excess(x, y, 1, lower=-1e-5, upper=1e-5)
    run_race(
        "LOOCV bandwidths, 3 predictors (additive), degree 1, n = 500",
        lambda: select_bandwidth(x, y, criterion="loocv"),
        Peer("statsmodels", create_statsmodels_timer(x, y, 1), agreement, 100),
        Peer("R np", create_r_np_timer(x, y, 1), agreement, 100),
    )


@pytest.mark.parametrize("data", ["airquality", "additive", "irrelevant", "normal"])
@pytest.mark.parametrize("degree", [0, 1])
def test_selected_loocv(record_measurement, data, degree):
    x, y = read_airquality() if data == "airquality" else simulate_surface(150, data)
    timers = create_kernelsmooth_timer(x, y, degree), create_statsmodels_timer(x, y, degree)
    try:
        candidates = [timer(0).answer for timer in timers]
    except NotInstalledError as error:
        pytest.skip(f"{error} is not installed")
    options = {"degree": degree, "criterion": "loocv"}
    peer_loocv = fs.local_polynomial(x, y, candidates=candidates, **options).loocv
    excess = fs.local_polynomial(x, y, **options).loocv / peer_loocv - 1
    name = f"LOOCV on 3 predictors ({data}), degree {degree}: ours above the better peer's"
    record_measurement(name, 100 * excess, "%", 0.1)
