"""A damaged file is rejected by name, or is the file of some other valid fit."""

import copy
import functools
import io
import operator
import pickle
import struct
import tracemalloc
import warnings
import zipfile

import numpy as np
import pytest

import fastsmooth as fs

from .kinds import KINDS, N, U, Y, get_fit, pack_file, save_to_bytes, unpack_file

REPRESENTATIVE_KINDS = [
    "nadaraya_watson", "loess", "loess_periodic", "spline_adaptive_df", "spline_laps", "surface",
    "linear_regression",
]  # fmt: skip


def unpack_fit(kind):
    return unpack_file(save_to_bytes(get_fit(kind)))


def serialise_array(array):
    np.save(member := io.BytesIO(), array)
    return member.getvalue()


def load_or_none(file):
    """The fit; or None, if it was rejected as it should be."""
    try:
        return fs.load(file)
    except ValueError as error:
        assert str(error).startswith("cannot load the file")
        return None


def list_paths(value, path=()):
    """The path to every field and item of a header."""
    keys = value if isinstance(value, dict) else range(len(value)) if type(value) is list else ()
    for key in keys:
        yield (*path, key)
        yield from list_paths(value[key], (*path, key))


def replace_value(header, path, value):
    """A copy of the header with another value at a path, or with none for `...`."""
    header = inner = copy.deepcopy(header)
    for key in path[:-1]:
        inner = inner[key]
    if value is ...:
        del inner[path[-1]]
    else:
        inner[path[-1]] = value
    return header


def exercise_fit(fit):
    """Run every kind of compiled code on a fit, whose numbers may be extreme."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        assert fit.predict().shape == fit.fitted.shape == fit.interval()[0].shape
        assert fit.summary()


# Damage to the bytes.


@pytest.mark.parametrize("kind", ["spline_robust", "linear_regression"])
def test_rejects_truncated_file(kind):
    data = save_to_bytes(get_fit(kind))
    for size in [*range(0, len(data), 41), len(data) - 1]:
        with pytest.raises(ValueError, match="cut short"):
            fs.load(io.BytesIO(data[:size]))


@pytest.mark.slow
@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_corrupted_bytes_never_change_the_fit(compression):
    rng, original = np.random.default_rng(0), save_to_bytes(get_fit("spline_robust"))
    data, rejected = pack_file(*unpack_file(original), compression=compression).getvalue(), 0
    for iteration in range(600):
        damaged = bytearray(data)
        # Every second corruption is in the zip directory, at the end of the file.
        start = rng.integers(len(data) - 500 if iteration % 2 else 0, len(data))
        damaged[start : start + rng.integers(1, 3)] = rng.bytes(rng.choice([1, 1, 1, 2, 0]))
        fit = load_or_none(io.BytesIO(damaged))
        assert fit is None or save_to_bytes(fit) == original
        rejected += fit is None
    assert rejected > 400


def test_rejects_foreign_files(tmp_path):
    np.savez(tmp_path / "arrays.npz", x=U)
    np.save(tmp_path / "array.npy", U)
    (tmp_path / "pickle").write_bytes(pickle.dumps(get_fit("loess")))
    (tmp_path / "other").write_bytes(pack_file({"format": "other"}, {}).getvalue())
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match=rf"cannot load .*{path.name}.* from fit\.save"):
            fs.load(path)


@pytest.mark.parametrize("change", [{"version": 3}, {"method": "wavelets"}], ids=str)
def test_rejects_file_from_later_release(change):
    header, arrays = unpack_fit("loess")
    with pytest.raises(ValueError, match="upgrade fastsmooth"):
        fs.load(pack_file(header | change, arrays))


def test_rejects_deeply_nested_header():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("header.json", "[" * 100_000)
    assert load_or_none(file) is None


# Damage with valid checksums.


@pytest.fixture
def forbid_kernels(monkeypatch):
    """Fail if a file gets as far as a smoother or a solver."""

    def fail_test(*args):
        pytest.fail("the damage reached compiled code")

    for kind in KINDS:
        get_fit(kind).summary()
    monkeypatch.setattr("fastsmooth._runtime.threads.run_tasks", fail_test)


@pytest.mark.slow
@pytest.mark.parametrize("kind", REPRESENTATIVE_KINDS)
def test_rejects_arrays_that_disagree_with_header(kind, forbid_kernels):
    header, arrays = unpack_fit(kind)
    for name, array in arrays.items():
        other_type = array.astype(float if array.dtype.kind == "i" else np.float32)
        variants = (
            array[1:],
            array[:0],
            array[None],
            other_type,
            array.astype(object),
            array.astype(str),
        )
        for invalid in variants:
            for relist in (False, True):
                assert not load_or_none(
                    pack_file(header, arrays | {name: invalid}, relist=relist)
                ), name
        other_arrays = {key: value for key, value in arrays.items() if key != name}
        assert not load_or_none(pack_file(header, other_arrays, relist=False)), name
    assert not load_or_none(pack_file(header, arrays | {"more": U}, relist=False))


def test_rejects_unused_array():
    header, arrays = unpack_fit("loess")
    with pytest.raises(ValueError, match=r"no use for \['robust_weights'\]"):
        fs.load(pack_file(replace_value(header, ("options", "robust_iterations"), 0), arrays))


@pytest.mark.parametrize(
    ("kind", "name", "index", "value", "message"),
    [
        ("loess", "x", 3, np.nan, "x has values that are not finite"),
        ("loess", "x", 3, 2.0, "x does not ascend"),
        ("loess", "x", ..., 1.0, "x is constant"),
        ("loess", "x", -1, 1e305, "past the limit"),
        ("loess", "x", -1, 1e20, "its middle half"),
        ("loess", "y", 0, np.inf, "y has values that are not finite"),
        ("loess", "y", 0, 1e200, "y has squares beyond a double"),
        ("loess", "rows", 0, N, "rows has values above 59"),
        ("loess", "rows", 0, -1, "rows has values below 0"),
        ("loess", "rows", slice(2), 0, "the same index"),
        ("loess", "robust_weights", 0, -0.5, "robust_weights has values below 0"),
        ("loess", "robust_weights", 0, 2.0, "robust_weights must not exceed"),
        ("loess", "robust_weights", ..., 0.0, "not all be 0"),
        ("loess", "candidates", 0, -1.0, "candidates has values below 0"),
        ("spline_laps", "x", -1, 60.0, "x spans more than its period"),
        ("spline_laps", "x", 0, -1.0, "not phases"),
        ("spline_adaptive_df", "lam_x", 0, 9.0, "lam_x does not ascend"),
        ("spline_adaptive_df", "log_lam_ratio", 0, 1e3, "log_lam_ratio has values above 300"),
        ("surface", "weights", 0, 0.0, "weights has values below"),
        ("surface", "weights", 0, 1e30, "times as large"),
        ("surface", "weights", 0, 5e-324, "a ratio beyond a double"),
        ("surface", "idle_rows", 0, 1, "the same index"),
        ("surface", "idle_x", 0, np.inf, "idle_x has values above"),
        ("linear_regression", "x", (0, 2), 3.0, "not among its column's levels"),
        ("linear_regression", "x", (0, 2), 0.5, "not among its column's levels"),
        ("linear_regression", "idle_x", (0, 2), -1.0, "not among its column's levels"),
    ],
)
def test_rejects_invalid_array_values(kind, name, index, value, message, forbid_kernels):
    header, arrays = unpack_fit(kind)
    arrays[name][index] = value
    with pytest.raises(ValueError, match=f"which is damaged: .*{message}"):
        fs.load(pack_file(header, arrays))


@pytest.mark.parametrize(
    ("kind", "path", "value", "message"),
    [
        ("loess", ("options", "degree"), 3, "degree.*3"),
        ("loess", ("options", "degree"), ..., "lacks 'degree'"),
        ("loess", ("options", "span"), 1e-3, "holds none of the 60 rows"),
        ("local_polynomial", ("options", "degree"), ..., "options lacks 'degree'"),
        ("spline_laps", ("options", "period"), ..., "options lacks 'period'"),
        ("spline_laps", ("options", "period"), None, "period_start contradicts"),
        ("spline_laps", ("options", "lam"), True, "options.lam.*True"),
        ("spline_laps", ("options", "robust"), 0, "options.robust.* 0"),
        ("spline_laps", ("sampling_step",), -1, "sampling_step.*-1"),
        ("spline_adaptive_df", ("lam_knots",), -3, "lam_knots.*-3"),
        ("local_polynomial", ("options", "degree"), True, "options.degree.*True"),
        ("surface", ("options", "bandwidth", 0), "1", r"bandwidth\[0\].*'1'"),
        ("loess", ("options", "extrapolation"), "linear", "extrapolation.*linear"),
        ("loess", ("options", "extrapolation"), ..., "lacks 'extrapolation'"),
        ("loess", ("cluster_sd",), -1, "cluster_sd.*-1"),
        ("loess", ("cycle_length",), ..., "lacks 'cycle_length'"),
        ("loess", ("correlation",), 1, "header.correlation must be a number"),
        ("loess", ("selection", "index"), 999, "header.selection.index must be"),
        ("loess", ("input_rows",), N - 1, "rows has values above 58"),
        ("spline_laps", ("input_rows",), 1, "input_rows.*not 1"),
        ("linear_from_zero", ("input_rows",), N - 1, "input_rows is 59"),
        ("linear_from_zero", ("input_rows",), N + 1, "lacks the array rows"),
        ("loess_periodic", ("options", "span"), 3, "a span is at most 2"),
        ("nadaraya_watson", ("options", "bandwidth"), 0, "bandwidth.* 0"),
        ("nadaraya_watson", ("options", "kernel"), "os.system", "kernel.*os.system"),
        ("nadaraya_watson", ("options", "degree"), 1, "has degree 0"),
        ("nadaraya_watson", ("columns", 0, "clock"), "lunar", r"columns\[0\].clock must be"),
        ("loess_periodic", ("options", "period"), 1e30, "x is constant"),
        ("spline_laps", ("options", "lam"), -1, "lam.*-1"),
        ("surface", ("options", "degree"), 3, "from 0 to 2 with several predictors"),
        ("surface", ("options", "bandwidth"), [1, 1, 1], "one for each of x's 2 columns"),
        ("surface", ("method",), "loess", "cannot have 2 columns"),
        ("surface", ("names", 1), "when", "two names are the same"),
        ("linear_regression", ("columns", 2, "levels", 0), {"eval": ["1"]}, "no name or level"),
    ],
)
def test_rejects_invalid_header_values(kind, path, value, message, forbid_kernels):
    header, arrays = unpack_fit(kind)
    with pytest.raises(ValueError, match=f"which is damaged: .*{message}"):
        fs.load(pack_file(replace_value(header, path, value), arrays))


def test_rejects_linear_fit_that_overflows():
    header, arrays = unpack_fit("linear_regression")
    arrays["y"][0] = 1e308
    with pytest.raises(ValueError, match=r"which is damaged: .*beyond a double"):
        fs.load(pack_file(header, arrays))


JSON_TYPE_EXAMPLES = {
    "null": [None],
    "boolean": [True, False],
    "number": [0, 1, 0.5],
    "text": ["", "1"],
    "list": [[], [1]],
    "object": [{}],
}
# The format allows these keys both null and a value of one type, with no effect on other keys.
NULLABLE_TYPES = {
    ("selection_correlation",): "number",
    ("cluster_sd",): "number",
    ("cycle_length",): "number",
    ("log_likelihood",): "number",
    ("parameter_count",): "number",
    ("lam",): "list",
    ("x_name",): "text",
    ("y_name",): "text",
    ("names",): "list",
    ("sampling_step",): "number",
    ("options", "correlation"): "number",
    ("options", "quantile"): "number",
    ("input_columns",): "list",
    ("terms", "period"): "number",
    ("terms", "wall_clock"): "object",
    ("columns", "wall_clock_zone"): "text",
    ("terms", "monotone"): "text",
}


def list_mistyped_values(header, path):
    """The values that have the wrong JSON type for `path`, and `...` to delete a key."""
    if len(path) > 1 and path[-2] in ("names", "levels"):
        return []  # A label may have any type.
    current = functools.reduce(operator.getitem, path, header)
    key = (
        path[::2] if path[0] in ("terms", "columns") and len(path) == 3 else path
    )  # This omits the index.
    valid_types = {"null", NULLABLE_TYPES[key]} if key in NULLABLE_TYPES else set()
    mistyped = [
        value
        for name, examples in JSON_TYPE_EXAMPLES.items()
        if name not in valid_types and type(current) not in map(type, examples)
        for value in examples
    ]
    return [..., *mistyped] if isinstance(path[-1], str) else mistyped


def list_accepted_damage(data):
    """Each deletion or mistyped value in the header of the file `data` that `load` accepts."""
    header, arrays = unpack_file(data)
    members = {name: serialise_array(array) for name, array in arrays.items()}
    assert save_to_bytes(fs.load(pack_file(header, members, relist=False))) == data
    return [
        (path, value)
        for path in list_paths(header)
        for value in list_mistyped_values(header, path)
        if load_or_none(pack_file(replace_value(header, path, value), members, relist=False))
    ]


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_rejects_every_deleted_or_mistyped_header_field(kind):
    assert list_accepted_damage(save_to_bytes(get_fit(kind))) == []


UNUSUAL_VALUES = [
    ...,
    None,
    True,
    -1,
    0,
    1,
    2.5,
    10**30,
    10**400,
    1e-300,
    1e300,
    np.nan,
    "a",
    [],
    [1],
    {},
]


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_fuzzed_header_is_rejected_or_usable(kind):
    rng, (header, arrays) = np.random.default_rng(1), unpack_fit(kind)
    paths = [path for path in list_paths(header) if path[0] != "arrays"]
    for _ in range(30):
        invalid = replace_value(
            header,
            paths[rng.integers(len(paths))],
            UNUSUAL_VALUES[rng.integers(len(UNUSUAL_VALUES))],
        )
        if fit := load_or_none(pack_file(invalid, arrays)):
            exercise_fit(fit)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_fuzzed_arrays_are_rejected_or_usable(kind):
    rng = np.random.default_rng(2)
    for _ in range(20):
        header, arrays = unpack_fit(kind)
        array = arrays[rng.choice(list(arrays))].reshape(-1)
        unusual_values = [-1, 0, 1, 2**31 - 1] + [np.nan, np.inf, 1e308, 1e99, 5e-324] * (
            array.dtype == float
        )
        start = rng.integers(len(array))
        array[start : start + rng.choice([1, len(array)])] = rng.choice(unusual_values)
        if fit := load_or_none(pack_file(header, arrays)):
            exercise_fit(fit)


# The limit on size.


def measure_rejection_memory(file, message, **options):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            fs.load(file, **options)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_rejects_file_that_unpacks_past_max_bytes():
    header, arrays = unpack_fit("loess")
    file = pack_file(header, arrays | {"y": np.zeros(10**6)}, compression=zipfile.ZIP_DEFLATED)
    assert len(file.getvalue()) < 20_000
    assert (
        measure_rejection_memory(file, "past the limit of 1,000,000; .* max_bytes", max_bytes=1e6)
        < 1e6
    )


def test_max_bytes_counts_member_sizes():
    file = io.BytesIO(save_to_bytes(get_fit("loess")))
    size = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
    assert fs.load(file, max_bytes=size).span == get_fit("loess").span
    with pytest.raises(ValueError, match=f"unpacks to {size:,} bytes"):
        fs.load(file, max_bytes=size - 1)
    with pytest.raises(ValueError, match="max_bytes must be a positive number"):
        fs.load(file, max_bytes="1 GB")


def test_rejects_declared_shapes_before_allocating():
    header, arrays = unpack_fit("loess")
    assert (
        measure_rejection_memory(pack_file(header | {"input_rows": 10**10}, arrays), "max_bytes")
        < 1e6
    )
    npy_header = {"descr": "<f8", "fortran_order": False, "shape": (10**10, 1)}
    np.lib.format.write_array_header_1_0(member := io.BytesIO(), npy_header)
    header["arrays"]["x"] = npy_header["shape"]
    file = pack_file(header, arrays | {"x": member.getvalue()}, relist=False)
    assert measure_rejection_memory(file, "x is not as long as its shape says") < 1e6


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("size_offsets", [[24], [20, 24]], ids=["unpacked", "packed and unpacked"])
def test_rejects_member_larger_than_file_before_allocating(compression, size_offsets):
    header, arrays = unpack_fit("loess")
    shape = header["arrays"]["x"] = (10**8, 1)
    npy_header = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(member := io.BytesIO(), npy_header)
    file = pack_file(
        header, arrays | {"x": member.getvalue()}, relist=False, compression=compression
    )
    data = bytearray(file.getvalue())
    directory_entry = data.rindex(b"x.npy") - 46  # The name follows 46 bytes of fixed fields.
    for offset in size_offsets:
        struct.pack_into("<I", data, directory_entry + offset, member.tell() + 8 * 10**8)
    assert measure_rejection_memory(io.BytesIO(data), "x.npy declares 800,000,128 bytes") < 1e6


def test_loads_highly_compressed_member():
    fit = fs.linear_regression(np.arange(200_000) == 0, np.zeros(200_000))
    file = pack_file(*unpack_file(save_to_bytes(fit)), compression=zipfile.ZIP_DEFLATED)
    assert len(file.getvalue()) < len(save_to_bytes(fit)) / 700
    assert save_to_bytes(fs.load(file)) == save_to_bytes(fit)


def test_contrasts_count_toward_max_bytes():
    header, arrays = unpack_file(save_to_bytes(fs.linear_regression(list("ab") * 30, Y)))
    header["columns"][0]["levels"] = list(range(1000))
    assert measure_rejection_memory(pack_file(header, arrays), "max_bytes", max_bytes=2e5) < 1e6


def test_rejects_unbounded_compression():
    assert fs.load(pack_file(*unpack_fit("loess"), compression=zipfile.ZIP_DEFLATED)).span
    with pytest.raises(ValueError, match="neither stored nor deflated"):
        fs.load(pack_file(*unpack_fit("loess"), compression=zipfile.ZIP_BZIP2))
