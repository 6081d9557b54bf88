"""Timings against peers, and simulation studies. docs/performance.md describes the commands."""

import os
from pathlib import Path

PROJECT_ROOT = Path(__file__).resolve().parents[1]

# These variables restrict OpenBLAS to slow kernels, which would handicap the peers.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)
