"""Run the benchmarks and print their tables. Arguments go to pytest, such as ``-k loess``."""

import sys
from pathlib import Path

import pytest

if __name__ == "__main__":
    overrides = ["addopts=", "python_files=bench_*.py", "filterwarnings=ignore"]
    options = [argument for override in overrides for argument in ("-o", override)]
    sys.exit(pytest.main([str(Path(__file__).parent), "-q", *options, *sys.argv[1:]]))
