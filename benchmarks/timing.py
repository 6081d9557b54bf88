"""The best time of repeated calls. The peers' Python 3.14 environment imports this module too."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

DEFAULT_BUDGET = 0.3  # This is the time in seconds for which a call is repeated.
# A call runs MIN_RUN_COUNT times even if that exceeds the budget, because its first run may load
# code. It stops at MAX_BUDGET_MULTIPLE budgets (2.1 s by default), so a slow peer runs only once.
MIN_RUN_COUNT = 3
MAX_BUDGET_MULTIPLE = 7


class Timing(NamedTuple):
    seconds: float
    answer: Any


def time_call(call: Callable[[], Any], budget: float) -> Timing:
    """Return the shortest of repeated runs, and the last answer. A `budget` of 0 runs once."""
    best_seconds, total_seconds, run_count = float("inf"), 0.0, 0
    while True:
        start = time.perf_counter()
        answer = call()
        seconds = time.perf_counter() - start
        best_seconds, total_seconds = min(best_seconds, seconds), total_seconds + seconds
        run_count += 1
        if total_seconds >= budget * (1 if run_count >= MIN_RUN_COUNT else MAX_BUDGET_MULTIPLE):
            return Timing(best_seconds, answer)


def time_warm_call(call: Callable[[], Any], budget: float) -> Timing:
    """Time `call` after one untimed run, which compiles it."""
    call()
    return time_call(call, budget)
