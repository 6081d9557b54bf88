"""Imports go one way, type-only ones included."""

import ast
import graphlib
import importlib.util
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_text("utf-8"))
    for path in sorted((ROOT / "fastsmooth").rglob("*.py"))
}
# From the top. All else in the package is what users import, and lies above these.
LAYERS = [
    "_batch",
    "_series",
    "_gam",
    "_linear",
    "_smoothers",
    "_results",
    "_storage",
    "_select",
    "_noise",
    "_plot",
    "_data",
    "_runtime",
]
ALLOWED_IMPORTERS = {
    "numba": "fastsmooth._runtime.",
    "numba.core": tuple(f"fastsmooth._runtime.{m}" for m in ("internals", "lowering", "pipeline")),
    "numba._dispatcher": "fastsmooth._runtime.internals",
    "llvmlite": "fastsmooth._runtime.",
    "matplotlib.pyplot": "fastsmooth._plot.",
    "sklearn": "fastsmooth.sklearn",
}


def list_imports(module):
    """The dotted names that a module imports, anywhere in it."""
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            relative = "." * node.level + (node.module or "")
            base = importlib.util.resolve_name(relative, module.rpartition(".")[0])
            yield from (f"{base}.{alias.name}" for alias in node.names)


def get_layer_index(name):
    part = name.split(".")[1]
    return LAYERS.index(part) if part in LAYERS else -1


@pytest.mark.parametrize("module", TREES)
def test_imports_point_down(module):
    for name in list_imports(module):
        if name.startswith("fastsmooth."):
            assert get_layer_index(name) >= get_layer_index(module), name
        for library, importer in ALLOWED_IMPORTERS.items():
            assert module.startswith(importer) or not f"{name}.".startswith(f"{library}."), name


def test_no_import_is_circular():
    graph = {
        module: {
            name if name in TREES else name.rpartition(".")[0] for name in list_imports(module)
        }
        for module in TREES
    }
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= set(TREES)


@pytest.mark.parametrize("module", TREES)
def test_flags_are_keywords(module):
    calls = [node for node in ast.walk(TREES[module]) if isinstance(node, ast.Call)]
    for call in calls:
        bare = any(isinstance(getattr(arg, "value", None), bool) for arg in call.args)
        assert not bare or ast.unparse(call.func).startswith("np."), ast.unparse(call)


@pytest.mark.slow
def test_tests_import_internals_through_one_module():
    for path in set((ROOT / "tests").rglob("*.py")) - {ROOT / "tests" / "internals.py"}:
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("fastsmooth"):
                assert not any("._" in f"{node.module}.{a.name}" for a in node.names), path
