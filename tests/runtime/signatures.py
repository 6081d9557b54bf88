"""Compare the signatures that the tests compile with those of the warm-up cases."""

import ast

from tests.internals import ENTRY_POINTS

from .process import run_script

_PRECOMPILE_SCRIPT = """
from fastsmooth._precompile import WARM_UP_CASES, precompile_case
from tests.runtime.signatures import list_loaded_signatures
for case in WARM_UP_CASES:
    precompile_case(case)
print(sorted(list_loaded_signatures()))
"""


def list_loaded_signatures():
    """Return (module, function, signature) for the package's code that this process has used."""
    return {
        (entry_point.__module__, entry_point.__name__, str(signature))
        for entry_point in ENTRY_POINTS
        if entry_point.__module__.startswith("fastsmooth.")
        for signature in entry_point.signatures
    }


def list_precompiled_signatures():
    """Return the signatures that the warm-up cases use in a new process."""
    return set(ast.literal_eval(run_script(_PRECOMPILE_SCRIPT)))
