"""The container: a zip of ``header.json`` and a ``.npy`` for each array, as `numpy.load` reads."""

import io
import json
import math
import os
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, NamedTuple, cast

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from .._runtime.jit import Floats, Ints
from .header import Integer, Section, require

FORMAT = "fastsmooth"
VERSION = 2
MAX_BYTES = 2**32  # By default, `load` unpacks up to a smoother of 150 million weighted rows.

File = str | os.PathLike[str] | IO[bytes]
ExpectedShape = tuple[int | None, ...]  # None matches any length.

_HEADER_NAME = "header.json"
_READ_SIZE = 2**18  # zipfile copies what it reads, so it reads this many bytes at a time.
_DTYPES = {"<f8", "<i8", "<i4"}
# These are the accepted compression methods, since others decompress with no bound on memory.
# Deflate needs at least 2 bits for its longest match, of 258 bytes.
_MAX_COMPRESSION_RATIO = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 258 * 8 // 2}
# zipfile, json, NumPy and the validation of options raise these on a damaged file.
_DAMAGE_ERRORS = (
    ValueError, TypeError, ArithmeticError, RuntimeError, EOFError, OSError, SyntaxError,
    TokenError, zipfile.BadZipFile, zlib.error,
)  # fmt: skip


class UnsupportedFileError(Exception):
    """The file cannot be loaded, although it may be undamaged."""


class Contents(NamedTuple):
    """What a fit stores in a file. ``a | b`` has the header values and arrays of both."""

    header: dict[str, Any]  # The values have JSON's types, with no NaN or infinity.
    arrays: dict[str, NDArray[Any]]

    def __or__(self, other: Contents) -> Contents:
        return Contents(self.header | other.header, self.arrays | other.arrays)


def _check_stream(file: Any, operation: str) -> IO[bytes]:
    """Raise TypeError unless `file` is a binary stream that can "read" or "write"."""
    if isinstance(file, io.TextIOBase) or not hasattr(file, operation):
        raise TypeError(
            f"file must be a path, or a file opened with mode '{operation[0]}b' or an io.BytesIO, "
            f"not {type(file).__name__}"
        )
    return file


# Writing.


def write_archive(file: File, method: str, contents: Contents) -> None:
    """Write a fit. A path gets the complete file, or is left unchanged."""
    arrays = {name: _to_portable_dtype(array) for name, array in contents.arrays.items()}
    shapes = {name: array.shape for name, array in arrays.items()}
    header = {"format": FORMAT, "version": VERSION, "method": method, **contents.header}
    text = json.dumps(header | {"arrays": shapes}, allow_nan=False)
    with (
        _replace_atomically(Path(file).resolve())
        if isinstance(file, str | os.PathLike)
        else nullcontext(_check_stream(file, "write")) as stream,
        zipfile.ZipFile(cast(IO[bytes], _SequentialWriter(stream)), "w") as zip_file,
    ):
        # A bare ZipInfo has a fixed timestamp, so one fit always gives the same bytes.
        zip_file.writestr(zipfile.ZipInfo(_HEADER_NAME), text)
        for name, array in arrays.items():
            with zip_file.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                npy.write_array(member, array, (1, 0), allow_pickle=False)


class _SequentialWriter:
    """A view of a stream without `seek` and `tell`, so that zipfile writes each byte once.

    zipfile otherwise seeks back to complete each member's header. A gzip stream claims to be
    seekable but raises, and a file in append mode silently writes at its end instead.
    """

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def write(self, data: bytes) -> int:
        if isinstance(self._stream, io.RawIOBase):
            remaining = memoryview(data)
            while remaining:  # An unbuffered stream may accept only a part of the data.
                if not (count := self._stream.write(remaining)):
                    raise BlockingIOError("file accepts no more bytes; pass a blocking stream")
                remaining = remaining[count:]
        else:
            self._stream.write(data)
        return len(data)

    def flush(self) -> None:
        if hasattr(self._stream, "flush"):
            self._stream.flush()


def _to_portable_dtype(array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype.kind == "f":
        return np.asarray(array, "<f8", order="C")
    fits_int32 = array.min(initial=0) >= -(2**31) and array.max(initial=0) < 2**31
    return np.asarray(array, "<i4" if fits_int32 else "<i8", order="C")


@contextmanager
def _replace_atomically(path: Path) -> Iterator[IO[bytes]]:
    """Open a temporary file beside `path`, and rename it to `path` once it is flushed to disk."""
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is not a regular file; pass a file's path, or an open file")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"the directory {path.parent} does not exist; create it first")
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with open(temporary_path, "xb") as stream:
            if path.exists():
                shutil.copymode(path, temporary_path)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)


# Reading.


class Archive:
    """A file open for reading. Each array is a new, validated, contiguous and writable copy."""

    def __init__(self, zip_file: zipfile.ZipFile, file_size: int, max_bytes: float) -> None:
        self._zip_file = zip_file
        self._max_bytes = max_bytes
        self._reserved_bytes = 0
        _check_member_sizes(zip_file.infolist(), file_size)
        self.reserve_bytes(sum(member.file_size for member in zip_file.infolist()))
        self.header = _read_header(zip_file)
        self.version: int = self.header.read_value("version", Integer(1))
        if self.version > VERSION:
            raise UnsupportedFileError(
                f"it has format version {self.version}, and this release reads up to {VERSION}; "
                "upgrade fastsmooth"
            )
        self._shapes = self.header.read_section("arrays")
        self.unread_arrays = set(self._shapes.fields)
        listed = [_HEADER_NAME, *(f"{name}.npy" for name in self._shapes.fields)]
        require(sorted(zip_file.namelist()) == sorted(listed), "its arrays are not those it lists")

    def reserve_bytes(self, byte_count: int) -> None:
        """Count bytes toward `max_bytes`. Call it before allocating more than the arrays take."""
        self._reserved_bytes += byte_count
        if self._reserved_bytes > self._max_bytes:
            raise UnsupportedFileError(
                f"it unpacks to {self._reserved_bytes:,} bytes or more, past the limit of "
                f"{self._max_bytes:,.0f}; if you trust it, pass a larger max_bytes"
            )

    def __contains__(self, name: str) -> bool:
        return name in self._shapes.fields

    def read_floats(self, name: str, shape: ExpectedShape, *, finite: bool = True) -> Floats:
        """Read an array of doubles."""
        array = self._read_array(name, shape, "f")
        require(not finite or np.isfinite(array).all(), f"{name} has values that are not finite")
        return array.astype(np.float64, copy=False)

    def read_integers(self, name: str, shape: ExpectedShape) -> Ints:
        """Read an array of integers."""
        return self._read_array(name, shape, "i").astype(np.int64, copy=False)

    def _read_array(self, name: str, expected: ExpectedShape, kind: str) -> NDArray[Any]:
        """Validate the ``.npy`` header first, since NumPy allocates whatever size it declares."""
        require(name in self, f"it lacks the array {name}")
        self.unread_arrays.discard(name)
        listed_shape = tuple(
            Integer().decode(length, f"header.arrays.{name}")
            for length in self._shapes.read_list(name)
        )
        member_info = self._zip_file.getinfo(f"{name}.npy")
        with self._zip_file.open(member_info) as member:
            require(npy.read_magic(member) == (1, 0), f"{name} is not in version 1.0 of .npy")
            shape, is_fortran, dtype = npy.read_array_header_1_0(member)
            require(dtype.str in _DTYPES and dtype.kind == kind, f"{name} has the type {dtype}")
            require(
                shape == listed_shape
                and len(shape) == len(expected)
                and all(e in (None, length) for e, length in zip(expected, shape, strict=True)),
                f"{name} has the shape {shape}, which disagrees with the header or other arrays",
            )
            byte_count = member.tell() + math.prod(shape) * dtype.itemsize
            require(byte_count == member_info.file_size, f"{name} is not as long as its shape says")
            # `npy.read_array` would parse the header again, which doubles a small array's time.
            buffer = np.empty(member_info.file_size - member.tell(), np.uint8)
            for start in range(0, len(buffer), _READ_SIZE):
                chunk = buffer[start : start + _READ_SIZE].data
                require(member.readinto(chunk) == len(chunk), f"{name} is cut short")  # type: ignore[attr-defined]
        array = buffer.view(dtype).reshape(shape, order="F" if is_fortran else "C")
        return np.asarray(array, order="C")


def _check_member_sizes(members: list[zipfile.ZipInfo], file_size: int) -> None:
    """Reject sizes in the zip directory that a file of `file_size` bytes cannot hold."""
    available_bytes = file_size
    for member in members:
        is_supported = member.compress_type in _MAX_COMPRESSION_RATIO
        require(is_supported, f"{member.filename} is neither stored nor deflated")
        available_bytes -= member.compress_size
        max_size = member.compress_size * _MAX_COMPRESSION_RATIO[member.compress_type]
        require(
            available_bytes >= 0 and member.file_size <= max_size,
            f"{member.filename} declares {max(member.file_size, member.compress_size):,} bytes, "
            f"which this file of {file_size:,} bytes cannot hold",
        )


def _read_header(zip_file: zipfile.ZipFile) -> Section:
    has_header = _HEADER_NAME in zip_file.namelist()
    fields = json.loads(zip_file.read(_HEADER_NAME)) if has_header else None
    if not isinstance(fields, dict) or fields.get("format") != FORMAT:
        raise UnsupportedFileError(
            "it is a zip, but not one from fit.save, as it has no fastsmooth header"
        )
    return Section(fields)


@contextmanager
def open_archive(file: File, max_bytes: float) -> Iterator[Archive]:
    """Open a file for reading. Damage found here, or in the block, raises ValueError."""
    name = repr(os.fspath(file)) if isinstance(file, str | os.PathLike) else "the file"
    with (
        open(file, "rb")
        if isinstance(file, str | os.PathLike)
        else nullcontext(_check_stream(file, "read"))
    ) as stream:
        if not (hasattr(stream, "seekable") and stream.seekable()):
            raise TypeError("file is a stream that cannot seek; pass io.BytesIO(file.read())")
        try:
            if not zipfile.is_zipfile(stream):
                raise UnsupportedFileError("it is cut short, or is not a file from fit.save")
            stream.seek(0, os.SEEK_END)
            file_size = stream.tell()
            with zipfile.ZipFile(stream) as zip_file:
                archive = Archive(zip_file, file_size, max_bytes)
                yield archive
                unread = sorted(archive.unread_arrays)
                require(not unread, f"its header has no use for {unread}")
        except UnsupportedFileError as error:
            raise ValueError(f"cannot load {name}: {error}") from None
        except _DAMAGE_ERRORS as error:
            raise ValueError(f"cannot load {name}, which is damaged: {error}") from error
