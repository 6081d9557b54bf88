"""The guard on Numba's and llvmlite's internals is complete, and gives one clear error."""

import ast
import tomllib

import numba
import pytest
from numba.core import untyped_passes

from tests.internals import (
    REQUIRED_INTERNALS,
    TESTED_VERSIONS,
    entry_point,
    internals,
    lanes,
    lowering,
    pipeline,
)

from .process import PACKAGE, run_script

DECLARED_NAMES = {
    name
    for path, names in REQUIRED_INTERNALS.items()
    for name in f"{path} {names}".replace(":", " ").replace(".", " ").split()
}
OUR_METHODS = {"_locate_element", "_make_key", "_pack_fields"}
OUR_METHODS |= {"_advance_range", "_make_range", "_start_range"}
NODES = [
    node
    for module in ("internals", "pipeline", "lowering", "lanes", "forks")
    for node in ast.walk(ast.parse((PACKAGE / "_runtime" / f"{module}.py").read_text("utf-8")))
]


def test_tested_versions_match_pyproject():
    project = tomllib.loads((PACKAGE.parent / "pyproject.toml").read_text("utf-8"))["project"]
    requirements = [r for r in project["dependencies"] if r.startswith(("numba", "llvmlite"))]
    assert sorted(requirements) == sorted(TESTED_VERSIONS)


def test_table_declares_every_import():
    imported = {
        alias.name
        for node in NODES
        if isinstance(node, ast.ImportFrom) and str(node.module).startswith(("numba", "llvmlite"))
        for alias in node.names
    }
    # To check these at import would cost every script 40 ms, so the compiler checks them on use.
    assert imported - DECLARED_NAMES == {"arrayobj", "linalg"}


def test_table_declares_every_private_or_compiler_attribute():
    receivers = {"builder", "cgutils", "compiler", "context", "flags", "ir", "llvm", "types"}
    receivers |= {"typed_passes", "untyped_passes"}
    accessed = {
        node.attr
        for node in NODES
        if isinstance(node, ast.Attribute)
        and not node.attr.endswith("__")
        and (node.attr.startswith("_") or ast.unparse(node.value) in receivers)
    }
    our_attributes = OUR_METHODS | {"_aliases", "_disk_cache", "_exported"}
    assert accessed - DECLARED_NAMES == our_attributes


def test_table_declares_every_override():
    added_by_numba = {"_abc_impl", "_is_internal"}
    overrides = {
        name
        for module in (internals, pipeline, lowering, lanes)
        for cls in vars(module).values()
        if isinstance(cls, type)
        and cls.__module__ == module.__name__
        and cls.__base__ is not object
        for name in vars(cls)
        if not name.endswith("__") and name not in added_by_numba
    }
    assert overrides - DECLARED_NAMES == OUR_METHODS
    assert "_optimize_functions" in overrides


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "numba._dispatcher.compute_fingerprint",
        "numba.core.codegen.CPUCodeLibrary._optimize_functions",
        "numba.core.untyped_passes.ReconstructSSA",
        "numba.extending.type_callable",
        "llvmlite.ir.IRBuilder.shuffle_vector",
    ],
)
def test_missing_internal_fails_at_import_with_tested_versions(name):
    script = f"""
import llvmlite, numba, numba.extending
del {name}
try:
    import fastsmooth
except RuntimeError as error:
    print(error, error.__cause__)
"""
    message = run_script(script)
    for expected in (*TESTED_VERSIONS, numba.__version__, name.rpartition(".")[2]):
        assert expected in message


def test_failure_in_a_compiler_pass_is_reported(monkeypatch):
    monkeypatch.delattr(untyped_passes.ReconstructSSA, "_patch_locals")
    with pytest.raises(RuntimeError, match=TESTED_VERSIONS[0]) as caught:
        entry_point(lambda: 1)()
    assert "_patch_locals" in str(caught.value.__cause__)
