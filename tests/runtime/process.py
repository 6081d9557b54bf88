"""Run a script in a separate process."""

import os
import subprocess
import sys
from pathlib import Path

import fastsmooth as fs

PACKAGE = Path(fs.__file__).parent


def run_script(script, cwd=PACKAGE.parent, **environment):
    """Return the standard output of `script`, which must succeed."""
    command = [sys.executable, "-c", script]
    process = subprocess.run(
        command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True, timeout=500
    )
    assert process.returncode == 0, process.stderr
    return process.stdout.strip()
