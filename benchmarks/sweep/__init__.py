"""The cases of `bench_sweep` and `benchmarks.regression`. Importing a module registers them."""

from . import additive, inference, interfaces, series, smoothers  # noqa: F401
