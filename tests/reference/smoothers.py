"""R's stored results, and the inputs that smoothers.R gave it. Both use exact arithmetic."""

import json
from pathlib import Path

import numpy as np
import pytest


def _draw_uniform(n, state):
    """n values from the MINSTD generator."""
    return np.array([state := 48271 * state % 2147483647 for _ in range(n)]) / 2147483647


def make_inputs(design, n):
    """x, y and the weights, if any."""
    u, v, noise = (
        _draw_uniform(n, 20240 + n),
        _draw_uniform(n, 77777 + n),
        _draw_uniform(n, 31415 + n) - 0.5,
    )
    x = {
        "ties": np.floor(40 * u) / 10,
        "near": np.floor(60 * u) + 0.05 * v,
        "skewed": u * u * u + u / 4,
        "offset": 1000 + 50 * u,
    }.get(design, u)
    y = 40 * u * (u - 0.3) * (u - 0.7) * (u - 1) * (u + 0.5) + noise / 2
    return x, y, {"weighted": 0.1 + 3 * v, "ties": np.floor(4 * v)}.get(design)


def parametrize_r_cases(call):
    """Parametrise a test by the inputs, the options and the result of each of R's calls."""
    rows = map(json.loads, Path(__file__).with_suffix(".jsonl").read_text().splitlines())
    parameters = [
        pytest.param(
            make_inputs(row["design"], row["n"]),
            row["options"],
            row["r"],
            id="-".join([row["design"], str(row["n"]), *row["options"]]),
        )
        for row in rows
        if row["call"] == call
    ]
    assert parameters
    return pytest.mark.parametrize(("data", "options", "expected"), parameters)


def assert_agrees(actual, expected, tolerance):
    """The same NaNs, and a largest difference within `tolerance` of the largest magnitude."""
    scale = np.nanmax(np.abs(expected), initial=0.0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)


def assert_digest(actual, digest, tolerance):
    """Compare a vector with R's digest: its length, NaN count, six entries and mean."""
    assert [len(actual), np.isnan(actual).sum()] == digest[:2]
    sampled = actual[np.arange(6) * (len(actual) - 1) // 5]
    assert_agrees([*sampled, np.nanmean(actual)], digest[2:], tolerance)
