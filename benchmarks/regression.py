"""Time the working tree against a git revision or another checkout.

Both trees run the working tree's cases: the sweep, and first fits from an empty and a full cache.
A ratio is the working tree's best time over the baseline's, so a ratio above 1 is a slowdown.
"""

import argparse
import compileall
import io
import json
import os
import shutil
import statistics
import subprocess
import sys
import tarfile
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

from . import PROJECT_ROOT
from .records import SWEEP_SIZES
from .startup import FIRST_FITS, SETUP_SOURCE, ProcessRunner
from .sweep.cases import CASES
from .tables import format_duration

# These settings keep a full run under six minutes on two cores. A cold start takes about 5 s.
SWEEP_ROUND_COUNT = 4
SWEEP_ROUND_BUDGET = 0.02
COLD_ROUND_COUNT = 1
WARM_ROUND_COUNT = 2
MAX_RETRY_COUNT = 2


def copy_package(source: str, directory: Path) -> None:
    """Copy fastsmooth/ from a checkout or a git revision, and compile its bytecode."""
    if (package := Path(source, "fastsmooth")).is_dir():
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(package, directory / "fastsmooth", ignore=ignore)
    else:
        command = ["git", "archive", "--end-of-options", source, "fastsmooth"]
        process = subprocess.run(command, cwd=PROJECT_ROOT, stdout=subprocess.PIPE)
        if process.returncode:
            sys.exit(f"baseline must be a git revision or a checkout of fastsmooth; got {source!r}")
        with tarfile.open(fileobj=io.BytesIO(process.stdout)) as archive:
            archive.extractall(directory)
    compileall.compile_dir(directory, quiet=1)


class Tree:
    """A private copy of the package, with a long-lived worker that times sweep cases."""

    def __init__(self, source: str, stack: ExitStack) -> None:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        copy_package(source, directory)
        self.runner = ProcessRunner(directory, directory / "startup_cache")
        environment = self.runner.environment | {
            "PYTHONPATH": f"{directory}{os.pathsep}{PROJECT_ROOT}",
            "NUMBA_CACHE_DIR": str(directory / "worker_cache"),
        }
        command = [sys.executable, "-m", "benchmarks.regression_worker"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.worker = stack.enter_context(
            subprocess.Popen(command, env=environment, text=True, **pipes)
        )

    def send_request(self, name: str, n: int, budget: float) -> None:
        print(json.dumps([name, n, budget]), file=self.worker.stdin, flush=True)

    def read_seconds(self) -> float | None:
        if not (line := self.worker.stdout.readline()):
            raise RuntimeError(f"the worker exited with status {self.worker.wait()}")
        return json.loads(line)

    def time_sweep_case(self, name: str, n: int) -> float | None:
        self.send_request(name, n, SWEEP_ROUND_BUDGET)
        return self.read_seconds()

    def time_first_fit(self, name: str, *, cold: bool) -> float:
        time_start = self.runner.time_cold_start if cold else self.runner.time_warm_start
        return time_start("-c", f"{SETUP_SOURCE}{FIRST_FITS[name]}.fitted")


class Comparison(NamedTuple):
    group: str
    name: str
    seconds: tuple[float, float] | None  # This holds the baseline's time, then the working tree's.

    @property
    def ratio(self) -> float:
        return self.seconds[1] / self.seconds[0]


def time_alternately(
    trees: list[Tree], time_tree: Callable[[Tree], float], round_count: int, threshold: float
) -> tuple[float, float]:
    """Return each tree's best time. The rounds are repeated while the ratio exceeds `threshold`."""
    best_seconds, order = [float("inf")] * 2, [0, 1]
    for _ in range(1 + MAX_RETRY_COUNT):
        for _ in range(round_count):
            for index in order:
                best_seconds[index] = min(best_seconds[index], time_tree(trees[index]))
            order.reverse()
        if best_seconds[1] <= threshold * best_seconds[0]:
            break
    return best_seconds[0], best_seconds[1]


def compare_sweep(trees: list[Tree], pattern: str, threshold: float) -> Iterator[Comparison]:
    for name, case in CASES.items():
        for n in SWEEP_SIZES:
            group = f"n = {n:,}"
            if n > case.max_size or pattern not in f"{name}, {group}":
                continue
            for tree in trees:  # The workers compile concurrently, in this untimed run.
                tree.send_request(name, n, budget=0)
            baseline_seconds, current_seconds = (tree.read_seconds() for tree in trees)
            if current_seconds is None:
                raise RuntimeError(f"{name}, {group} failed in the working tree")
            seconds = None
            if baseline_seconds is not None:
                time_tree = partial(Tree.time_sweep_case, name=name, n=n)
                seconds = time_alternately(trees, time_tree, SWEEP_ROUND_COUNT, threshold)
            yield Comparison(group, name, seconds)


def compare_first_fits(trees: list[Tree], pattern: str, threshold: float) -> Iterator[Comparison]:
    """Yield both starts of each matching fit, because the cold start fills the warm one's cache."""
    starts = {"cold start": COLD_ROUND_COUNT, "warm start": WARM_ROUND_COUNT}
    for name in FIRST_FITS:
        if any(pattern in f"`{name}`, {group}" for group in starts):
            for group, round_count in starts.items():
                time_tree = partial(Tree.time_first_fit, name=name, cold=group == "cold start")
                seconds = time_alternately(trees, time_tree, round_count, threshold)
                yield Comparison(group, f"`{name}`", seconds)


def format_comparison(comparison: Comparison) -> str:
    label = f"{comparison.name}, {comparison.group}"
    if comparison.seconds is None:
        return f"{'failed in the baseline':>29}  {label}"
    baseline, current = map(format_duration, comparison.seconds)
    return f"{baseline:>10} {current:>10} {comparison.ratio:7.3f}  {label}"


def print_summary(comparisons: list[Comparison], threshold: float) -> int:
    """Print geometric means and the cases above `threshold`, and return the number of those."""
    timed = [comparison for comparison in comparisons if comparison.seconds]
    ratios = defaultdict(list)
    for comparison in timed:
        ratios[comparison.group].append(comparison.ratio)
    ratios["all"] = [comparison.ratio for comparison in timed]
    print("\nGeometric means:")
    for group, values in ratios.items():
        print(f"{statistics.geometric_mean(values):7.3f}  {group} ({len(values)} cases)")
    slower = [format_comparison(comparison) for comparison in timed if comparison.ratio > threshold]
    print(f"\n{len(slower)} of {len(timed)} ratios exceed {threshold:g}.", *slower, sep="\n")
    if failure_count := len(comparisons) - len(timed):
        print(f"{failure_count} cases failed in the baseline, and were not compared.")
    return len(slower)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baseline", help="a git revision, or the directory of a checkout")
    parser.add_argument(
        "-k",
        dest="pattern",
        default="",
        help="time only cases whose label contains this text, such as loess, 'n = 30' or start",
    )
    parser.add_argument("--threshold", type=float, default=1.1, help="the largest accepted ratio")
    options = parser.parse_args()
    comparisons = []
    with ExitStack() as stack:
        trees = [Tree(source, stack) for source in (options.baseline, str(PROJECT_ROOT))]
        for tree in trees:  # A worker that is still importing would disturb the first timing.
            tree.read_seconds()
        print(f"{'baseline':>10} {'current':>10} {'ratio':>7}  case")
        for compare_cases in (compare_sweep, compare_first_fits):
            for comparison in compare_cases(trees, options.pattern, options.threshold):
                print(format_comparison(comparison), flush=True)
                comparisons.append(comparison)
    if not any(comparison.seconds for comparison in comparisons):
        parser.error(f"no case that runs in both trees matches -k {options.pattern!r}")
    sys.exit(1 if print_summary(comparisons, options.threshold) else 0)


if __name__ == "__main__":
    main()
