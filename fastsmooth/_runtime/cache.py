"""The disk cache of machine code, with one file for each function, signature and processor.

Numba's own cache numbers its files without a lock, trusts what it reads, misses changes to a
callee in another file, and cannot be read-only. Here a file is named by all that its code depends
on, is written atomically, and carries a checksum. An unreadable or corrupt file is a cache miss.
"""

import ast
import hashlib
import importlib.util
import os
import pkgutil
import re
import sys
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path

import llvmlite
import numba

_PACKAGE = __name__.partition(".")[0]
_PACKAGE_DIRECTORY = Path(__file__).absolute().parents[1]
# Only the import statements are parsed, because parsing whole modules would slow every start.
_IMPORT_STATEMENT = re.compile(
    rb"""^[ \t]* (?:lazy[ ]+)? (
        (?: from[ ]+ (?:\.|%b\b) [\w.]* [ ]+import | import (?=[ ][\w., ]*\b%b\b) )
        [ ]* (?: \( (?:\#.*|[^)])* \) | (?:\\\r?\n|.)+ )
    )"""
    % ((_PACKAGE.encode(),) * 2),
    re.MULTILINE | re.VERBOSE,
)
_SUFFIX = ".code"
_HASH_LENGTH = 16  # The unit is hexadecimal digits.


def _hash_bytes(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:_HASH_LENGTH]


@cache
def _read_source(module: str) -> bytes | None:
    """Return the source of a module or subpackage of this package, or None for any other name."""
    package, *parts = module.split(".")
    if package == _PACKAGE:
        for resource in ("/".join(parts) + ".py", "/".join([*parts, "__init__.py"])):
            with suppress(OSError):
                return pkgutil.get_data(_PACKAGE, resource)
    return None


@cache
def _find_imports(module: str) -> set[str]:
    """Return the modules of this package that `module` imports, eagerly or lazily, in any scope."""
    is_package = _read_source(f"{module}.__init__") is not None
    package = module if is_package else module.rpartition(".")[0]
    imported = set()
    for statement in _IMPORT_STATEMENT.findall(_read_source(module) or b""):
        match ast.parse(statement).body:
            case [ast.Import(names=aliases)]:
                imported |= {alias.name for alias in aliases}
            case [ast.ImportFrom(module=name, names=aliases, level=level)]:
                parent = importlib.util.resolve_name("." * level + (name or ""), package)
                if _read_source(f"{parent}.__init__") is None:
                    imported.add(parent)
                else:
                    members = (f"{parent}.{alias.name}" for alias in aliases)
                    imported |= {m if _read_source(m) is not None else parent for m in members}
    return {name for name in imported if _read_source(name) is not None}


@cache
def _hash_source(module: str) -> bytes:
    return _hash_bytes(_read_source(module) or b"").encode()


@cache
def compute_digest(module: str) -> str:
    """Return a digest of `module` and its transitive imports, or "" for another package's."""
    if _read_source(module) is None:
        return ""
    dependencies = [module]
    for dependency in dependencies:  # The list grows to the transitive closure, despite cycles.
        dependencies += sorted(_find_imports(dependency).difference(dependencies))
    versions = f"{numba.__version__} {llvmlite.__version__}".encode()
    return _hash_bytes(versions, *map(_hash_source, dependencies))


def _get_user_cache_directory() -> str:
    if sys.platform == "darwin":
        return os.path.expanduser("~/Library/Caches")
    variable = "LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME"
    return os.environ.get(variable) or os.path.expanduser("~/.cache")


def list_directories() -> list[Path]:
    """Return the cache directories. Code is read from any, and written to the first writable."""
    python = f"{sys.implementation.cache_tag}{getattr(sys, 'abiflags', '')}"
    install = f"{_PACKAGE}/{python}-{_hash_bytes(os.fsencode(_PACKAGE_DIRECTORY))}"
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, install)]
    return [_PACKAGE_DIRECTORY / "__pycache__" / python, Path(_get_user_cache_directory(), install)]


@cache
def _remove_outdated(directory: Path) -> None:
    """Remove the code that was compiled from other versions of the source."""
    for path in directory.glob(f"*-*{_SUFFIX}*"):
        function, version = path.name.split("-")[:2]
        if version != compute_digest(f"{_PACKAGE}.{function.rpartition('.')[0]}"):
            with suppress(OSError):
                path.unlink()


class DiskCache:
    """The cache files of one function. A `key` identifies signature, processor and settings."""

    failed_write_count = 0  # This counts the unwritten files of all functions.

    def __init__(self, module: str, name: str) -> None:
        # The digest is computed at import, because the source may be upgraded later.
        self._version = compute_digest(module)
        self._prefix = f"{module.partition('.')[2]}.{name}-{self._version}"

    def _get_file_name(self, key: str) -> str:
        return f"{self._prefix}-{_hash_bytes(key.encode())}{_SUFFIX}"

    def read(self, key: str) -> bytes | None:
        name = self._get_file_name(key)
        for directory in list_directories():
            with suppress(OSError):
                content = (directory / name).read_bytes()
                if (
                    content[:_HASH_LENGTH]
                    == _hash_bytes(name.encode(), content[_HASH_LENGTH:]).encode()
                ):
                    return content[_HASH_LENGTH:]
        return None

    def write(self, key: str, code: bytes) -> None:
        """Store `code`. If no directory is writable, the next process compiles again."""
        name = self._get_file_name(key)
        for directory in list_directories() if self._version else []:
            temporary_path = directory / f"{name}.{uuid.uuid4().hex[:8]}"
            try:
                directory.mkdir(parents=True, exist_ok=True)
                _remove_outdated(directory)
                temporary_path.write_bytes(_hash_bytes(name.encode(), code).encode() + code)
                temporary_path.replace(directory / name)
                return
            except OSError:
                with suppress(OSError):
                    temporary_path.unlink()
        DiskCache.failed_write_count += 1
