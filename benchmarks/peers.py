"""Timers of peers: in this process, in the peers' Python 3.14 environment, or in R.

A timer takes a budget in seconds and returns a `Timing`. Where a peer processes only a sample of
the job, `scale` multiplies its time.
"""

import atexit
import importlib
import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from . import PROJECT_ROOT
from .isolated_peers import NOT_INSTALLED_STATUS
from .timing import MAX_BUDGET_MULTIPLE, MIN_RUN_COUNT, Timing, time_call

type Timer = Callable[[float], Timing]


class NotInstalledError(Exception):
    """The peer is not installed on this machine."""


def create_python_timer(module_name: str, call: Callable[[Any], Any], scale: float = 1.0) -> Timer:
    """Return a timer of ``call(module)`` in this process."""

    def run_timer(budget: float) -> Timing:
        try:
            module = importlib.import_module(module_name)
        except ModuleNotFoundError as error:
            raise NotInstalledError(module_name) from error
        seconds, answer = time_call(lambda: call(module), budget)
        return Timing(seconds * scale, answer)

    return run_timer


def create_fastest_timer(*timers: Timer) -> Timer:
    """Return a timer that reports the fastest of one peer's alternative methods."""
    return lambda budget: min((timer(budget) for timer in timers), key=lambda t: t.seconds)


def find_peer_python() -> str | None:
    """Return the interpreter of the peers' Python 3.14 environment, if that exists."""
    directory = Path(os.environ.get("FASTSMOOTH_PEER_ENV", PROJECT_ROOT / ".venv-peers"))
    scripts = directory.absolute() / ("Scripts" if os.name == "nt" else "bin")
    return shutil.which("python", path=scripts)


def create_isolated_timer(module_name: str, x: np.ndarray, y: np.ndarray, **options: Any) -> Timer:
    """Return a timer of a peer in `isolated_peers.TIMERS`, which is timed in its own process."""

    def run_timer(budget: float) -> Timing:
        if not (python := find_peer_python()):
            raise NotInstalledError(module_name)
        with tempfile.TemporaryDirectory() as directory:
            request = {"module": module_name, "budget": budget, "options": options}
            Path(directory, "request.json").write_text(json.dumps(request))
            np.savez(Path(directory, "inputs.npz"), x=x, y=y)
            command = [python, "-E", "-m", "benchmarks.isolated_peers", directory]
            process = subprocess.run(command, cwd=PROJECT_ROOT, capture_output=True, text=True)
            if process.returncode == NOT_INSTALLED_STATUS:
                raise NotInstalledError(module_name)
            if process.returncode:
                raise RuntimeError(f"{module_name} failed:\n{process.stderr}")
            with np.load(Path(directory, "timing.npz")) as timing:
                return Timing(float(timing["seconds"]), timing["answer"])

    return run_timer


# The server runs each script whose path it reads, and prints a status line. It stays alive
# between jobs, because loading mgcv takes longer than most of them.
_R_SERVER = """
if (!require(commandArgs(TRUE), character.only = TRUE)) quit()
requests <- file("stdin", "r")
status <- "ok"
repeat {
  cat("\\nSTATUS", status, "\\n")
  flush(stdout())
  path <- readLines(requests, 1)
  if (length(path) == 0) break
  status <- tryCatch(
    { source(path, local = new.env(), chdir = TRUE); "ok" },
    error = function(error) gsub("\\n", " ", conditionMessage(error))
  )
  invisible(gc())
}
"""
# The loop has the same stopping rule as `timing.time_call`.
_R_JOB = """
{inputs}
job <- function() {{ {code} }}
times <- c()
repeat {{
  start <- Sys.time()
  answer <- job()
  times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
  if (sum(times) >= {budget} * (if (length(times) >= {min_run_count}) 1 else {multiple})) break
}}
writeBin(c(min(times), as.numeric(answer)), "timing")
"""


def _read_r_status(server: subprocess.Popen) -> str:
    statuses = (line[7:].strip() for line in server.stdout if line.startswith("STATUS "))
    return next(statuses, "the process exited")


@cache
def _start_r_server(package: str) -> subprocess.Popen | None:
    """Start the first ``Rscript`` on the path that can load `package`."""
    programs = (shutil.which("Rscript", path=directory) for directory in os.get_exec_path())
    with tempfile.TemporaryDirectory() as directory:
        (script := Path(directory, "server.R")).write_text(_R_SERVER)
        for program in dict.fromkeys(filter(None, programs)):
            server = subprocess.Popen(
                [program, script, package],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
            )
            if _read_r_status(server) == "ok":
                atexit.register(server.communicate)  # The server exits at the end of its input.
                return server
            server.communicate()
    return None


def create_r_timer(
    code: str, package: str = "stats", scale: float = 1.0, **arrays: np.ndarray
) -> Timer:
    """Return a timer of R `code` with a numeric result. `arrays` become vectors or matrices."""

    def run_timer(budget: float) -> Timing:
        if not (server := _start_r_server(package)):
            raise NotInstalledError(f"R with {package}")
        with tempfile.TemporaryDirectory() as directory:
            inputs = []
            for name, array in arrays.items():
                array.astype(float).T.tofile(Path(directory, name))
                inputs.append(f'{name} <- readBin("{name}", "double", {array.size})')
                if array.ndim == 2:
                    inputs.append(f"dim({name}) <- c{array.shape}")
            job = _R_JOB.format(
                inputs="\n".join(inputs),
                code=code,
                budget=budget,
                min_run_count=MIN_RUN_COUNT,
                multiple=MAX_BUDGET_MULTIPLE,
            )
            (script := Path(directory, "job.R")).write_text(job)
            print(script, file=server.stdin, flush=True)
            if (status := _read_r_status(server)) != "ok":
                raise RuntimeError(f"R failed on {code!r}: {status}")
            output = np.fromfile(Path(directory, "timing"))
        return Timing(float(output[0] * scale), output[1:])

    return run_timer
