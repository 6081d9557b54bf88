"""Threads, forking, Numba's settings and Ctrl-C. Most cases need a separate process."""

import ast
import os
import re
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import fastsmooth as fs
from tests.internals import LAZY_PACKAGES

from .process import PACKAGE, run_script

FIT_SCRIPT = """
import hashlib, numpy as np, fastsmooth as fs
rng = np.random.default_rng(0)
x, other = rng.random((2, 60_000))
y = np.sin(6 * x) + rng.standard_normal(len(x))
def hash_fits(_=None):
    plane = np.c_[x, other]
    fits = [fs.local_polynomial(x, y), fs.smoothing_spline(x, y), fs.linear_regression(plane, y)]
    fits += [fs.loess(x, y, span=0.1), fs.nadaraya_watson(plane[:900], y[:900])]
    return hashlib.sha256(b"".join(fit.fitted.tobytes() for fit in fits)).hexdigest()
"""


SPLINE_SCRIPT = """
import numpy as np, fastsmooth as fs
x = np.linspace(0, 1, 200_000)
def compute_max_error(_=None):
    candidates = np.geomspace(1e-4, 1, 32)
    fit = fs.smoothing_spline(x, x * x + 0.01 * np.cos(1e6 * x), candidates=candidates)
    return np.abs(fit.fitted - x * x).max()
"""
requires_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


@pytest.mark.slow
@requires_fork
@pytest.mark.parametrize("layer", ["omp", "workqueue"])
def test_results_are_identical_across_threads_and_processes(layer):
    if layer == "omp":
        pytest.importorskip("numba.np.ufunc.omppool", exc_type=ImportError)
    script = """
import concurrent.futures, multiprocessing, numba
results = [hash_fits()]
assert numba.threading_layer() == numba.config.THREADING_LAYER
with concurrent.futures.ThreadPoolExecutor(3) as pool:
    running = pool.map(hash_fits, range(3))
    results += [hash_fits(), *running]
with multiprocessing.get_context("fork").Pool(2) as pool:
    results += pool.map(hash_fits, range(2))
for count in (1, 2):
    numba.set_num_threads(count)
    results.append(hash_fits())
print(len(results), len(set(results)))
"""
    assert (
        run_script(FIT_SCRIPT + script, NUMBA_THREADING_LAYER=layer, NUMBA_NUM_THREADS="3") == "9 1"
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        "numba.config.NUMBA_NUM_THREADS = 1",
        "os.environ['NUMBA_NUM_THREADS'] = '1'",
        "os.environ['NUMBA_NUM_THREADS'] = '1'; numba.config.reload_config()",
        "os.environ['NUMBA_NUM_THREADS'] = '8'; numba.config.reload_config()",
        "import fastsmooth; os.environ['NUMBA_NUM_THREADS'] = '8'",
    ],
)
def test_the_thread_count_may_change_after_numba_is_imported(change):
    script = f"import os, numba\n{change}\n{SPLINE_SCRIPT}\nresult = compute_max_error()\n"
    recompile = "numba.njit(lambda: 0)(); print(result)"  # The compiler rereads the settings.
    assert float(run_script(script + recompile, NUMBA_NUM_THREADS="3")) < 1e-3


@pytest.mark.slow
@requires_fork
def test_child_can_import_after_parent_used_numba_threads():
    script = f"""
import os, numba
@numba.njit(parallel=True)
def sum_in_parallel(n):
    total = 0
    for i in numba.prange(n):
        total += i
    return total
sum_in_parallel(1000)
if os.fork() == 0:
    exec({SPLINE_SCRIPT!r})
    print(compute_max_error(), flush=True)
    os._exit(0)
assert os.wait()[1] == 0
"""
    assert float(run_script(script, NUMBA_NUM_THREADS="2")) < 1e-3


@pytest.mark.slow
@requires_fork
def test_fork_waits_for_compilation_in_other_thread(tmp_path):
    script = """
import os, signal, threading, numpy as np
from numba.core import event
from fastsmooth._data.curves import centre_curves
compiling = threading.Event()
class Listener(event.Listener):
    on_start = on_end = lambda self, _: compiling.set()
event.register("numba:compile", Listener())
call = lambda: centre_curves(np.arange(4.0), np.array([0, 4]))[0]
threading.Thread(target=call).start()
compiling.wait()
if os.fork() == 0:
    signal.alarm(60)
    print(call(), flush=True)
    os._exit(0)
os.wait()
"""
    assert run_script(script, NUMBA_CACHE_DIR=str(tmp_path)) == "2.0"


@pytest.mark.slow
@requires_fork
def test_fork_waits_for_lazy_import_in_other_thread():
    script = """
import os, signal, sys, threading, time, numpy as np, fastsmooth as fs
fit, importing = fs.linear_regression(np.arange(9.0), np.arange(9.0) ** 2), threading.Event()
def delay_import(event, args):
    if event == "import" and args[0].startswith("scipy.special.") and not importing.is_set():
        importing.set(), time.sleep(0.3)
sys.addaudithook(delay_import)
threading.Thread(target=fit.interval, args=[4]).start()
assert importing.wait(60)
if os.fork() == 0:
    signal.alarm(20)
    print(np.mean(fit.interval(4)), flush=True)
    os._exit(0)
os.wait()
"""
    assert float(run_script(script)) == pytest.approx(68 / 3)


@pytest.mark.slow
def test_start_method_stays_unset():
    script = """
import multiprocessing, numba
compute_max_error(), fs.smoothing_spline(x[:99], x[:99], progress=True), numba.threading_layer()
multiprocessing.set_start_method("spawn")
fs.smoothing_spline(x[:99], x[:99], progress=True)
print(multiprocessing.get_start_method())
"""
    assert run_script(SPLINE_SCRIPT + script, NUMBA_NUM_THREADS="2") == "spawn"


@pytest.mark.slow
def test_concurrent_progress_bars_leave_start_method_unset():
    script = """
import multiprocessing, sys
from concurrent.futures import ThreadPoolExecutor
import numpy as np, fastsmooth as fs
sys.setswitchinterval(1e-5)
smooth = lambda _: fs.smooth(np.arange(9.0), np.eye(9, 2), progress=True)
with ThreadPoolExecutor(4) as pool:
    list(pool.map(smooth, range(8)))
print(multiprocessing.get_start_method(allow_none=True))
"""
    assert run_script(script) == "None"


def test_fork_handler_covers_every_lazy_import():
    packages = {
        name
        for path in PACKAGE.rglob("*.py")
        for name in re.findall(r"^lazy (?:import|from) (\w+)", path.read_text("utf-8"), re.M)
    }
    assert packages and packages - LAZY_PACKAGES == set()


@pytest.mark.slow
def test_concurrent_first_calls_resolve_lazy_imports():
    script = """
import faulthandler, sys, threading
from concurrent.futures import ThreadPoolExecutor
import numpy as np, fastsmooth as fs
faulthandler.dump_traceback_later(400, exit=True)
sys.setswitchinterval(1e-5)
x, other = np.random.default_rng(0).random((2, 100))
y = np.sin(6 * x) + other
calls = 2 * [
    lambda: fs.linear_regression(x, y).interval(0.5),
    lambda: fs.smoothing_spline(x, y, progress=True).interval(0.5),
    lambda: fs.smoothing_spline(x, y).to_ppoly()(0.5),
    lambda: fs.additive_model(x, y).interval(0.5),
    lambda: fs.local_polynomial(np.c_[x, other], y).df,
]
barrier = threading.Barrier(len(calls))
def call_together(call):
    barrier.wait()
    return call()
with ThreadPoolExecutor(len(calls)) as pool:
    results = list(pool.map(call_together, calls))
print(all(np.allclose(result, call()) for result, call in zip(results, calls)))
"""
    assert run_script(script) == "True"


WORKER_SCRIPT = """
import threading, time, numpy as np
from fastsmooth._runtime import threads
from fastsmooth._runtime.jit import entry_point
@entry_point
def record_step(start, stop, step, out):
    for task in range(start, stop, step):
        out[task] = step
def count_threads(tasks=6):
    out = np.zeros(6, np.int64)
    threads.run_tasks(record_step, tasks, 0.05, out)
    return out[0]
"""


@pytest.mark.slow
@pytest.mark.parametrize(("layer", "expected_count"), [("omp", 3), ("workqueue", 1)])
def test_secondary_thread_uses_all_cores_unless_busy(layer, expected_count):
    if layer == "omp":
        pytest.importorskip("numba.np.ufunc.omppool", exc_type=ImportError)
    script = """
def run_in_thread(name=None):
    thread = threading.Thread(target=lambda: print(count_threads()), name=name)
    thread.start(), thread.join()
run_in_thread()
time.sleep(0.1)
run_in_thread("Dask-Default-Threads-1")
time.sleep(0.1)
run_in_thread("0-Dask-Default-Threads-1")
time.sleep(0.1)
print(count_threads())
threads.run_tasks(lambda *tasks: run_in_thread(), 1, 0.05)
"""
    result = run_script(WORKER_SCRIPT + script, NUMBA_THREADING_LAYER=layer, NUMBA_NUM_THREADS="3")
    assert result.split() == [str(expected_count), "1", "1", "3", "1"]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the report of GNU OpenMP")
@pytest.mark.parametrize(("user_policy", "expected"), [(None, "PASSIVE"), ("active", "ACTIVE")])
def test_idle_threads_sleep_unless_user_sets_policy(user_policy, expected, monkeypatch):
    pytest.importorskip("numba.np.ufunc.omppool", exc_type=ImportError)
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    script = "import os; os.dup2(1, 2); count_threads(); print(os.environ.get('OMP_WAIT_POLICY'))"
    report = run_script(
        WORKER_SCRIPT + script,
        NUMBA_THREADING_LAYER="omp",
        NUMBA_NUM_THREADS="2",
        OMP_DISPLAY_ENV="verbose",
        **({"OMP_WAIT_POLICY": user_policy} if user_policy else {}),
    )
    assert f"OMP_WAIT_POLICY = '{expected}'" in report
    assert ("GOMP_SPINCOUNT = '0'" in report) == (user_policy is None)
    assert report.endswith(str(user_policy))


@pytest.mark.slow
def test_cached_code_loads_without_the_compiler():
    script = "import sys; compute_max_error(); print('numba.np.linalg' in sys.modules)"
    run_script(SPLINE_SCRIPT + script, NUMBA_NUM_THREADS="2")  # This fills the cache.
    assert run_script(SPLINE_SCRIPT + script, NUMBA_NUM_THREADS="2") == "False"


@pytest.mark.slow
def test_distributed_worker_uses_one_core():
    pytest.importorskip("distributed")
    script = """
from distributed import Client
options = dict(processes=False, n_workers=1, threads_per_worker=1, dashboard_address=None)
with Client(**options) as client:
    print(client.submit(lambda: __import__("__main__").count_threads()).result())
time.sleep(0.1)
print(count_threads())
"""
    assert run_script(WORKER_SCRIPT + script, NUMBA_NUM_THREADS="3").split() == ["1", "3"]


@pytest.mark.slow
def test_bounds_check_error_propagates():
    script = "try:\n    count_threads(7)\nexcept IndexError as error:\n    print(error)"
    assert "out of bounds" in run_script(
        WORKER_SCRIPT + script, NUMBA_BOUNDSCHECK="1", NUMBA_NUM_THREADS="2"
    )


@pytest.mark.slow
def test_disabled_jit_raises_clear_error():
    script = "try:\n    compute_max_error()\nexcept RuntimeError as error:\n    print(error)"
    assert "unset NUMBA_DISABLE_JIT" in run_script(SPLINE_SCRIPT + script, NUMBA_DISABLE_JIT="1")


@pytest.mark.slow
def test_importing_compiles_nothing_and_loads_nothing_heavy():
    script = """
import sys
from numba.core import event
with event.install_recorder("numba:compile") as compiled:
    import fastsmooth
heavy = {"pandas", "matplotlib", "sklearn", "narwhals", "tqdm", "dask", "scipy.optimize"}
print(len(compiled.buffer), sorted(heavy & set(sys.modules)))
"""
    assert run_script(script) == "0 []"


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_ctrl_c_stops_a_job_of_many_minutes():
    script = """
import numpy as np, signal, fastsmooth as fs
signal.signal(signal.SIGINT, signal.default_int_handler)
x = np.linspace(0, 1, 2_000_000)
fs.nadaraya_watson(x[::100], x[::100], bandwidth=1, algorithm="direct").fitted
print("ready", flush=True)
fs.nadaraya_watson(x, x, bandwidth=1, algorithm="direct").fitted
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=PACKAGE.parent, **pipes) as process:
        try:
            assert process.stdout.readline() == b"ready\n"
            time.sleep(1)
            process.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in process.communicate(timeout=30)[1]
        finally:
            process.kill()


@pytest.mark.slow
def test_results_hold_without_avx_or_fused_multiply_add(tmp_path, wave):
    np.save(tmp_path / "data", wave)
    script = f"""
import numpy as np, fastsmooth as fs
x, y = np.load({str(tmp_path / "data.npy")!r})
methods = fs.local_polynomial, fs.smoothing_spline, fs.linear_regression
print([method(x, y).fitted.tolist() for method in methods])
"""
    generic = ast.literal_eval(run_script(script, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES=""))
    native = [
        m(*wave).fitted for m in (fs.local_polynomial, fs.smoothing_spline, fs.linear_regression)
    ]
    np.testing.assert_allclose(generic, native, rtol=0, atol=1e-10)


@pytest.mark.parametrize("method", [fs.nadaraya_watson, fs.loess, fs.smoothing_spline])
def test_progress_shows_a_bar_only_when_asked(method, wave, capsys):
    method(*wave)
    assert capsys.readouterr() == ("", "")
    method(*wave, progress=True)
    assert "100%" in capsys.readouterr().err
