"""Scripts that make a first fit, and a runner of fresh processes with their own Numba cache."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from .timing import time_call

DATA_SOURCE = """
import numpy as np
rng = np.random.default_rng(0)
x = rng.random(500)
y = np.sin(2 * np.pi * x**3) ** 3 + 0.1 * rng.standard_normal(500)
z = rng.random(500)
"""
SETUP_SOURCE = DATA_SOURCE + "import fastsmooth as fs\n"
FIRST_FITS = {
    "nadaraya_watson": "fs.nadaraya_watson(x, y)",
    "local_polynomial": "fs.local_polynomial(x, y)",
    "local_polynomial, 2 predictors": "fs.local_polynomial(np.c_[x, z], y)",
    "loess": "fs.loess(x, y)",
    "smoothing_spline": "fs.smoothing_spline(x, y)",
    "smoothing_spline, adaptive": "fs.smoothing_spline(x, y, adaptive=True)",
    "smoothing_spline, periodic": "fs.smoothing_spline(x, y, period=1)",
    "local_polynomial, periodic": "fs.local_polynomial(x, y, period=1)",
    "additive_model, 2 predictors": "fs.additive_model(np.c_[x, z], y)",
    "linear_regression": "fs.linear_regression(x, y)",
}


class ProcessRunner:
    """Runs Python with the fastsmooth in `source_directory`, and a cache in `cache_directory`."""

    def __init__(self, source_directory: Path, cache_directory: Path) -> None:
        self.cache_directory = cache_directory
        self.environment = os.environ | {
            "PYTHONPATH": str(source_directory),
            "PYTHONSAFEPATH": "1",  # This keeps the working directory off the import path.
            "NUMBA_CACHE_DIR": str(cache_directory),
            "MPLBACKEND": "Agg",
        }
        self.environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has bytecode.

    def run_python(self, *arguments: str | Path) -> bytes:
        return subprocess.check_output([sys.executable, *arguments], env=self.environment)

    def time_warm_start(self, *arguments: str | Path) -> float:
        return time_call(lambda: self.run_python(*arguments), budget=0).seconds

    def time_cold_start(self, *arguments: str | Path) -> float:
        shutil.rmtree(self.cache_directory, ignore_errors=True)
        return self.time_warm_start(*arguments)
