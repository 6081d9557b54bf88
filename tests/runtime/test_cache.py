"""The cache gives the right code or none. Each test has its own copy of the package."""

import importlib.util
import os
import pkgutil
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.internals import cache

from .process import PACKAGE, run_script

# Each run of this small kernel prints its result and its number of compilations.
KERNEL = """
from ._runtime.jit import entry_point
from .toy_part import (
    factor,
)
@entry_point
def scale(a):
    return a * factor()
"""
DEPENDENCY = "from ._runtime.jit import inner\n@inner\ndef factor():\n    return {}\n"
CALL = """
from fastsmooth.toy import scale
print(scale({}), scale.stats.cache_misses.total())
"""


class Installation:
    def __init__(self, root):
        self.root, self.package = root, root / "fastsmooth"
        shutil.copytree(PACKAGE, self.package, ignore=shutil.ignore_patterns("__pycache__"))
        (self.package / "toy.py").write_text(KERNEL)
        self.upgrade(2)

    def upgrade(self, factor):
        (self.package / "toy_part.py").write_text(DEPENDENCY.format(factor))

    def call_kernel(self, value=3, preamble="", **environment):
        home = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "LOCALAPPDATA"], str(self.root / "home"))
        return run_script(preamble + CALL.format(value), self.root, **home, **environment)

    def list_cache_files(self):
        return sorted(self.root.rglob("*.code*"))


@pytest.fixture
def installation(tmp_path, monkeypatch):
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    return Installation(tmp_path)


@pytest.mark.slow
def test_only_dependency_change_invalidates_and_removes_code(installation):
    assert installation.call_kernel() == "6 1"
    with (installation.package / "_smoothers/spline/kernels/information_filter.py").open(
        "a"
    ) as file:
        file.write("# edited\n")
    assert installation.call_kernel() == "6 0"

    (code,) = installation.list_cache_files()
    orphan = shutil.copy(code, code.with_name(code.name.replace("toy", "gone")))
    installation.upgrade(20)
    assert installation.call_kernel() == "60 1"
    assert len(installation.list_cache_files()) == 1
    assert not any(path.exists() for path in (code, orphan))


@pytest.mark.parametrize(
    "statement",
    [
        "from .toy_part import factor",
        "lazy from .toy_part import factor",
        "from fastsmooth.toy_part import factor",
        "lazy from fastsmooth import (  # (a comment)\n    toy_part as part,\n)",
        "from . import \\\n    toy_part",
        "import math, fastsmooth.toy_part as part",
        "lazy import fastsmooth.toy_part",
        "def load():\n    from .toy_part import factor",
        "from .toy_package import factor",
        "lazy from .toy_cycle import factor",
    ],
)
def test_digest_follows_every_form_of_import(statement, monkeypatch):
    sources = {
        "__init__.py": "",
        "toy.py": statement,
        "toy_package/__init__.py": "from ..toy_part import factor",
        "toy_cycle.py": "lazy from . import toy\nfrom .toy_part import factor",
    }

    def compute_digest(edits):
        contents = sources | {"toy_part.py": "factor = 2", "unrelated.py": ""} | edits

        def get_data(package, resource):
            if resource not in contents:
                raise FileNotFoundError(resource)
            return contents[resource].encode()

        monkeypatch.setattr(pkgutil, "get_data", get_data)
        fresh_module = importlib.util.module_from_spec(cache.__spec__)
        cache.__spec__.loader.exec_module(fresh_module)
        return fresh_module.compute_digest("fastsmooth.toy")

    assert compute_digest({}) == compute_digest({"unrelated.py": "edited = True"}) != ""
    assert compute_digest({}) != compute_digest({"toy_part.py": "factor = 20"})


@pytest.mark.slow
def test_concurrent_processes_keep_signatures_separate(installation):
    values = [3, 0.25]
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(installation.call_kernel, values)) == ["6 1", "0.5 1"]
    assert list(map(installation.call_kernel, values)) == ["6 0", "0.5 0"]
    shutil.copy(*installation.list_cache_files())
    assert sorted(map(installation.call_kernel, values)) in (["0.5 0", "6 1"], ["0.5 1", "6 0"])


@pytest.mark.slow
def test_corrupt_file_is_replaced(installation):
    installation.call_kernel()
    (path,) = installation.list_cache_files()
    original = path.read_bytes()
    for damaged in (b"", original[:-100], original[:2000] + bytes(500) + original[2500:]):
        path.write_bytes(damaged)
        assert installation.call_kernel() == "6 1"
    assert installation.call_kernel() == "6 0"


LIMIT_FILE_SIZE = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs resource limits")
def test_full_disk_leaves_no_temporary_file_and_is_readable(installation):
    full = {"preamble": LIMIT_FILE_SIZE, "PYTHONDONTWRITEBYTECODE": "1"}
    assert (installation.call_kernel(**full), installation.list_cache_files()) == ("6 1", [])
    assert [installation.call_kernel(), installation.call_kernel(**full)] == ["6 1", "6 0"]


@pytest.mark.slow
def test_unwritable_directory_is_skipped(installation):
    (installation.package / "__pycache__").touch()  # A file at that path blocks even root.
    assert [installation.call_kernel(), installation.call_kernel()] == ["6 1", "6 0"]
    shutil.rmtree(installation.root / "home")
    (installation.root / "home").touch()
    assert (installation.call_kernel(), installation.list_cache_files()) == ("6 1", [])


@pytest.mark.slow
def test_zipped_installation_is_cached_until_upgrade(installation):
    preamble = "import sys; sys.path[0] = 'packed.zip'"
    for factor, results in ((2, ["6 1", "6 0"]), (20, ["60 1"])):
        installation.upgrade(factor)
        shutil.make_archive(installation.root / "packed", "zip", installation.root, "fastsmooth")
        assert [installation.call_kernel(preamble=preamble) for _ in results] == results
    assert [
        path.is_relative_to(installation.root / "home") for path in installation.list_cache_files()
    ] == [True]


@pytest.mark.slow
@pytest.mark.parametrize("setting", [{"NUMBA_BOUNDSCHECK": "1"}, {"NUMBA_CPU_NAME": "generic"}])
def test_cache_key_includes_settings_and_processor(installation, setting):
    assert [
        installation.call_kernel(),
        installation.call_kernel(**setting),
        installation.call_kernel(),
    ] == ["6 1", "6 1", "6 0"]
