"""The process that times sweep cases for `benchmarks.regression`, with one tree's fastsmooth.

Each line of input is the JSON list [case name, n, budget]. Each line of output is the time in
seconds, or null if the case raised an exception. An initial null signals that the worker is ready.
"""

import json
import sys
import traceback
import warnings
from contextlib import redirect_stdout
from functools import lru_cache

from .sweep.cases import CASES, SweepData
from .timing import time_call


@lru_cache(maxsize=1)
def build_call(name: str, n: int):
    return CASES[name].build(SweepData(n)).call


def serve_requests() -> None:
    warnings.simplefilter("ignore")
    print(json.dumps(None), flush=True)
    for line in sys.stdin:
        name, n, budget = json.loads(line)
        try:
            with redirect_stdout(sys.stderr):
                seconds = time_call(build_call(name, n), budget).seconds
        except Exception:  # A baseline may lack the feature that a case uses.
            traceback.print_exc()
            seconds = None
        print(json.dumps(seconds), flush=True)


if __name__ == "__main__":
    serve_requests()
