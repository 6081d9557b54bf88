"""After `python -m fastsmooth compile`, nothing compiles. If that fails, add a warm-up case."""

import importlib
import pkgutil
import subprocess
import sys

import pytest

import fastsmooth as fs
from tests.internals import ENTRY_POINTS, _precompile, main

from .runtime.process import PACKAGE, run_script

# This runs every warm-up case and then parallel jobs, with file writes disabled and 128 KiB stacks.
RECORD_COMPILATIONS = """
import resource, threading, numba, numpy as np, fastsmooth as fs
from concurrent.futures import ThreadPoolExecutor
from numba.core import event
from fastsmooth._precompile import WARM_UP_CASES, precompile_case
resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
threading.stack_size(128 * 1024)
x = np.random.default_rng(0).random(100_000).round(5)
with event.install_recorder("numba:compile") as compiled, ThreadPoolExecutor(1) as thread:
    list(thread.map(precompile_case, WARM_UP_CASES))
    thread.submit(lambda: [fit.interval(0.5) for fit in fs.compare(x, np.cos(x)).values()]).result()
    fs.r.locpoly(np.tile(x, 9), np.tile(x, 9), bandwidth=0.1), numba.threading_layer()
print([event.data["dispatcher"].__name__ for _, event in compiled.buffer])
"""


@pytest.mark.slow
def test_nothing_compiles_after_compile_command():
    pytest.importorskip("resource")
    command = [sys.executable, "-m", "fastsmooth", "compile"]
    result = subprocess.run(command, cwd=PACKAGE.parent, capture_output=True, text=True, check=True)
    assert "100%" in result.stderr
    assert "cached in" in result.stdout
    assert (
        run_script(RECORD_COMPILATIONS, NUMBA_NUM_THREADS="2", PYTHONDONTWRITEBYTECODE="1") == "[]"
    )


@pytest.mark.slow
def test_warm_up_cases_reach_every_entry_point(precompiled_signatures):
    for module in pkgutil.walk_packages(fs.__path__, "fastsmooth."):
        importlib.import_module(module.name)
    names = {(f.__module__, f.__name__) for f in ENTRY_POINTS}
    unreached = names - {signature[:2] for signature in precompiled_signatures}
    assert [name for name in unreached if name[0].startswith("fastsmooth.")] == []


@pytest.mark.slow
def test_compile_command_rejects_unwritable_cache(tmp_path, monkeypatch, capsys):
    (tmp_path / "file").touch()
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "file"))
    monkeypatch.setattr(_precompile, "WARM_UP_CASES", _precompile.WARM_UP_CASES[-1:])
    with pytest.raises(SystemExit, match="1"):
        main(["compile"])
    assert "set NUMBA_CACHE_DIR to a writable directory" in capsys.readouterr().err
