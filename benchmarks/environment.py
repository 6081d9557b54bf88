"""The machine and the versions on which results are measured."""

import os
import platform
import shutil
import subprocess
from importlib import metadata

import llvmlite.binding
import numba

from .peers import find_peer_python

PACKAGES = (
    "numba",
    "numpy",
    "scipy",
    "statsmodels",
    "scikit-learn",
    "csaps",
    "fastlowess",
    "pybaselines",
)
ISOLATED_PACKAGES = ("kernelsmooth", "mgcv-rust", "gamrs")
_PRINT_PYTHON_VERSIONS = """
import importlib.metadata, platform
print(platform.python_version())
for package in importlib.metadata.distributions():
    print(package.name.replace("_", "-"), package.version)
"""
_PRINT_R_VERSIONS = (
    "cat('R', format(getRversion()), fill = TRUE); packages <- installed.packages(); "
    "for (name in intersect(c('mgcv', 'KernSmooth', 'np', 'qgam'), rownames(packages))) "
    "cat(name, packages[name, 'Version'], fill = TRUE)"
)


def describe_machine() -> str:
    processor = f"{platform.machine()} {llvmlite.binding.get_host_cpu_name()}"
    threads = numba.get_num_threads()
    return f"{processor}, {os.cpu_count()} cores, {threads} threads; {platform.system()}"


def collect_versions() -> dict[str, str]:
    installed = {package.name.lower(): package.version for package in metadata.distributions()}
    versions = {"Python": platform.python_version()}
    versions |= {name: installed[name] for name in PACKAGES if name in installed}
    if python := find_peer_python():
        output = subprocess.check_output([python, "-I", "-c", _PRINT_PYTHON_VERSIONS], text=True)
        versions["the peers' Python"], *lines = output.splitlines()
        installed = dict(map(str.split, lines))
        versions |= {name: installed[name] for name in ISOLATED_PACKAGES if name in installed}
    if shutil.which("Rscript"):
        output = subprocess.check_output(["Rscript", "-e", _PRINT_R_VERSIONS], text=True)
        versions |= dict(map(str.split, output.splitlines()))
    return versions
