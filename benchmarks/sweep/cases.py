"""The sweep's data, and its registry of cases."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..peers import Timer, create_python_timer, create_r_timer
from ..races import Agreement, require_max_error, require_rms_error
from ..records import SWEEP_SIZES

SAME_ESTIMATOR = require_max_error(1e-9)
MAX_PAIR_COUNT = 3_000_000  # This limits the pairs of rows that a quadratic peer evaluates.
TOLERANCE_SIZES = (30, 1000, 100_000)  # A case states its tolerances at these sizes.
_R_VARIABLES = ("x", "y", "weights", "tied_x", "table", "x_new", "label", "subject")


class SweepData:
    """A damped chirp with unit noise, on a bimodal x."""

    def __init__(self, n: int) -> None:
        rng = np.random.default_rng(n)
        self.n = n
        self.x = 20 + 50 * rng.beta(*np.where(rng.random(n) < 0.6, [[2], [5]], [[5], [2]]))
        u = (self.x - 20) / 50
        self.truth = 10 * np.exp(-2 * u) * np.cos(14 * u * u)
        self.y = self.truth + rng.standard_normal(n)
        self.weights = rng.uniform(0.5, 2, n)
        self.tied_x = self.x.round(1)
        self.dates = np.datetime64("2020-01-01") + (self.x * 86400e6).astype("m8[us]")
        self.table = np.c_[self.x, rng.gamma(3, size=n), rng.standard_normal(n)]
        self.x_new = rng.uniform(self.x.min(), self.x.max(), n)
        self.label, self.subject = rng.integers(3, size=n), rng.integers(max(n // 20, 5), size=n)
        self.eta = np.exp(-2 * u) * np.cos(14 * u * u) + 0.3 * self.label
        self.days = np.datetime64("1900-01-01") + np.arange(n).astype("m8[D]")
        self.order = np.argsort(self.x)
        self.lam = n / 30
        # A quadratic peer is timed at this many points, and its time is scaled up.
        self.sample_size = min(n, MAX_PAIR_COUNT // n + 1)

    def create_r_timer(self, code, package="stats", *, sampled=False, **overrides) -> Timer:
        arrays = {name: getattr(self, name) for name in _R_VARIABLES} | overrides
        return create_r_timer(code, package, self.n / self.sample_size if sampled else 1, **arrays)

    def create_sampled_timer(self, module_name, call) -> Timer:
        return create_python_timer(module_name, call, self.n / self.sample_size)

    def select_by_size[T](self, *values: T) -> T:
        """Return the one of `values`, in the order of TOLERANCE_SIZES, that applies to n."""
        return values[min(np.searchsorted(TOLERANCE_SIZES, self.n), len(values) - 1)]

    def require_rms_error(self, *tolerances: float) -> Agreement:
        """Interpolate a tolerance in log n, because independent fits converge as n grows."""
        log_sizes = np.log(TOLERANCE_SIZES[: len(tolerances)])
        return require_rms_error(float(np.interp(np.log(self.n), log_sizes, tolerances)))


class Job(NamedTuple):
    call: Callable[[], Any]
    peers: Mapping[str, Timer] = {}
    agreement: Agreement | None = None  # A job that has peers fails without one.


class Case(NamedTuple):
    build: Callable[[SweepData], Job]
    max_size: int  # A case that reaches the largest size also has its growth measured.


CASES: dict[str, Case] = {}


def register_case(name: str, *, max_size: int = SWEEP_SIZES[-1]):
    """Return a decorator that registers a function from `SweepData` to `Job`."""

    def register(build):
        if name in CASES:
            raise ValueError(f"name must be unique; got {name!r} twice")
        CASES[name] = Case(build, max_size)
        return build

    return register
