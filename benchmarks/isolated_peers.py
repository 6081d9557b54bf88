"""The peers that need Python 3.14. This module runs in their environment, without fastsmooth.

`peers.create_isolated_timer` writes a request to a directory, and runs this module on it. Each
function returns a `Timing` that excludes imports and the construction of its inputs.
"""

import importlib
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from .timing import Timing, time_call

NOT_INSTALLED_STATUS = 77
CHECK_ROW_COUNT = 50


def time_kernelsmooth(module, budget, x, y, degree):
    """The answer holds a bandwidth for each column, then predictions at the first rows."""
    estimator = module.LocalLinearRegression if degree else module.KernelRegression
    seconds, model = time_call(lambda: estimator("lscv", diag_cov=x.shape[1] > 1).fit(x, y), budget)
    bandwidths = np.ravel(model.bandwidth) * x.std(axis=0, ddof=1)  # Its unit is a column's SD.
    return Timing(seconds, np.r_[bandwidths, np.ravel(model.predict(x[:CHECK_ROW_COUNT]))])


def time_mgcv_rust(module, budget, x, y, **options):
    frame = pd.DataFrame(x).add_prefix("x")
    return time_call(lambda: module.Gam(**options).fit(frame, y).predict(frame), budget)


def time_gamrs(module, budget, x, y, k, **options):
    frame = pd.DataFrame(x).add_prefix("x")
    terms = [module.CrTerm(column, k=k) for column in frame]
    return time_call(
        lambda: module.Gam(terms=terms, **options).fit(frame, y).predict(frame), budget
    )


TIMERS = {"kernelsmooth": time_kernelsmooth, "mgcv_rust": time_mgcv_rust, "gamrs": time_gamrs}


def run_request(directory):
    request = json.loads((directory / "request.json").read_text())
    name = request["module"]
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError:
        sys.exit(NOT_INSTALLED_STATUS)
    with np.load(directory / "inputs.npz") as inputs:
        timing = TIMERS[name](module, request["budget"], **inputs, **request["options"])
    np.savez(directory / "timing.npz", **timing._asdict())


if __name__ == "__main__":
    run_request(Path(sys.argv[1]))
