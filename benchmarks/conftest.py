"""The fixtures that time calls and record results, and the hooks that print and store them."""

from collections import Counter, defaultdict
from pathlib import Path

import pytest

from .environment import collect_versions, describe_machine
from .page import write_pages
from .races import race_peer
from .records import Measurement, ModuleResults
from .tables import format_environment, format_results
from .timing import DEFAULT_BUDGET, time_warm_call

RESULTS = defaultdict(ModuleResults)
# This counts each module's benchmarks that have neither passed nor been skipped.
INCOMPLETE_COUNTS = Counter()


@pytest.fixture(scope="session")
def budget(pytestconfig):
    return pytestconfig.getoption("budget")


@pytest.fixture
def results(request):
    return RESULTS[request.path.stem]


@pytest.fixture
def measure_seconds(budget):
    """``measure_seconds(call)`` returns the best time of a warm call."""
    return lambda call: time_warm_call(call, budget).seconds


@pytest.fixture
def run_race(results, budget):
    """``run_race(job, call, *peers)`` times our call and each peer, and compares the answers."""

    def time_and_compare(job, call, *peers):
        timing = time_warm_call(call, budget)
        results.races.extend(race_peer(job, timing, peer, budget) for peer in peers)

    return time_and_compare


@pytest.fixture
def record_measurement(results):
    """``record_measurement(name, value, unit, limit=None)`` records a figure that has no peer."""

    def append_measurement(name, value, unit, limit=None):
        assert abs(value) < float("inf"), f"{name} is {value}; expected a finite number"
        results.measurements.append(Measurement(name, float(value), unit, limit))

    return append_measurement


def pytest_addoption(parser):
    parser.addoption("--write", action="store_true", help="store results and regenerate the page")
    parser.addoption(
        "--budget", type=float, default=DEFAULT_BUDGET, help="seconds for which to repeat a call"
    )


def pytest_itemcollected(item):
    INCOMPLETE_COUNTS[item.path.stem] += 1


def pytest_runtest_logreport(report):
    if report.skipped or (report.passed and report.when == "call"):
        INCOMPLETE_COUNTS[Path(report.fspath).stem] -= 1


def pytest_terminal_summary(terminalreporter, config):
    if not RESULTS:
        return
    machine, versions = describe_machine(), collect_versions()
    for module, results in RESULTS.items():
        results.machine, results.versions = machine, versions
        terminalreporter.write_line(f"\n{module}\n\n{format_results(results)}")
        if config.getoption("write"):
            if count := INCOMPLETE_COUNTS[module]:
                terminalreporter.write_line(f"\nNot stored: {count} failed or did not run.")
            else:
                results.save(module)
    terminalreporter.write_line(f"\n{format_environment(results)}")
    if config.getoption("write"):
        write_pages()
