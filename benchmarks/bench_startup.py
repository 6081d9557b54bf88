"""The time of a whole process, with an empty cache of compiled code and with a full one."""

import pytest

from . import PROJECT_ROOT
from .races import Peer, require_max_error
from .startup import DATA_SOURCE, FIRST_FITS, SETUP_SOURCE, ProcessRunner
from .timing import Timing

STATSMODELS_SOURCE = f"""{DATA_SOURCE}
from statsmodels.nonparametric.kernel_regression import KernelReg
print(KernelReg(y, x, "c", reg_type="lc", bw="cv_ls").fit()[0][0])
"""
# Importing Numba and loading one cached function is the minimum for any library that uses it.
NUMBA_SOURCE = f"{DATA_SOURCE}\nimport numba\n@numba.njit(cache=True)\ndef f(x): return x[0]\nf(x)"
COLD_RUN_COUNT = 2
WARM_RUN_COUNT = 3


def measure_warm_start(runner, *arguments):
    return min(runner.time_warm_start(*arguments) for _ in range(WARM_RUN_COUNT))


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    return ProcessRunner(PROJECT_ROOT, tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module")
def statsmodels_seconds(runner):
    return measure_warm_start(runner, "-c", STATSMODELS_SOURCE)


@pytest.fixture(scope="module")
def numba_seconds(runner, tmp_path_factory):
    script = tmp_path_factory.mktemp("numba") / "script.py"  # Numba caches only code in a file.
    script.write_text(NUMBA_SOURCE)
    runner.run_python(script)
    return measure_warm_start(runner, script)


@pytest.fixture
def record_cold_start(record_measurement, runner):
    def measure_cold_start(job, limit, *arguments):
        """The two scripts alternate, because the machine's speed drifts over minutes."""
        pairs = [
            (runner.time_warm_start("-c", STATSMODELS_SOURCE), runner.time_cold_start(*arguments))
            for _ in range(COLD_RUN_COUNT)
        ]
        statsmodels_seconds, seconds = map(min, zip(*pairs, strict=True))
        times = f"{seconds:.2f} s over statsmodels' {statsmodels_seconds:.2f} s"
        name = f"{job}, from an empty cache: {times}"
        record_measurement(name, seconds / statsmodels_seconds, "×", limit)

    return measure_cold_start


def test_whole_script(run_race, runner, statsmodels_seconds):
    source = SETUP_SOURCE + "print(fs.nadaraya_watson(x, y, criterion='loocv').fitted[0])"
    timing = Timing(statsmodels_seconds, float(runner.run_python("-c", STATSMODELS_SOURCE)))
    run_race(
        "A whole script, n = 500, code cached",
        lambda: float(runner.run_python("-c", source)),
        # Both minimize LOOCV, to the tolerances of their searches.
        Peer("statsmodels", lambda _: timing, require_max_error(1e-4), 2),
    )


@pytest.mark.parametrize("name", FIRST_FITS)
def test_first_fit(record_cold_start, record_measurement, runner, numba_seconds, name):
    source = f"{SETUP_SOURCE}{FIRST_FITS[name]}.fitted"
    record_cold_start(f"`{name}`", 2, "-c", source)
    ratio = measure_warm_start(runner, "-c", source) / numba_seconds
    record_measurement(f"`{name}`, code cached: over Numba's own start-up", ratio, "×", 2)


@pytest.mark.parametrize("name", FIRST_FITS)
def test_first_plot(record_cold_start, name):
    source = f"{SETUP_SOURCE}{FIRST_FITS[name]}.plot()"
    record_cold_start(f"`{name}` and `plot()`", 3.5, "-c", source)


def test_study_command(record_cold_start):
    record_cold_start("`python -m fastsmooth`", 6, "-m", "fastsmooth")


def test_compile_command(record_measurement, runner):
    seconds = runner.time_cold_start("-m", "fastsmooth", "compile")
    record_measurement("`python -m fastsmooth compile`, from an empty cache", seconds, " s")
