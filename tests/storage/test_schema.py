"""One declaration drives both writing and validated reading."""

import io
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_equal

from tests.internals import (
    Array,
    Field,
    Integer,
    ListOf,
    Record,
    Text,
    archive,
    read_fields,
    write_fields,
)


def save_fields(fields, **attributes):
    archive.write_archive(
        file := io.BytesIO(), "test", write_fields(fields, SimpleNamespace(**attributes))
    )
    return file


def load_fields(fields, file):
    with archive.open_archive(file, archive.MAX_BYTES) as opened:
        return read_fields(fields, opened)


def test_field_from_later_version_has_default_in_earlier_files(monkeypatch):
    fields = (Field("extrapolation", Text(), since=2, default="model"),)
    with monkeypatch.context() as patch:
        patch.setattr(archive, "VERSION", 1)
        version_1_file = save_fields(())
    assert load_fields(fields, version_1_file) == {"extrapolation": "model"}
    assert load_fields(fields, save_fields(fields, extrapolation="nan")) == {"extrapolation": "nan"}
    with pytest.raises(ValueError, match="lacks 'extrapolation'"):
        load_fields(fields, save_fields(()))


def test_arrays_in_lists_have_indexed_names_and_local_dimensions():
    side = Record(Field("knots", Array("k"), lambda knots: knots))
    fields = (Field("terms", ListOf(Record(Field("sides", ListOf(side), lambda sides: sides)))),)
    file = save_fields(fields, terms=[[], [[0, 1], [0, 1, 2]]])
    expected_sides = [{"knots": [0, 1], "k": 2}, {"knots": [0, 1, 2], "k": 3}]
    assert_equal(load_fields(fields, file), {"terms": [{"sides": []}, {"sides": expected_sides}]})
    file.seek(0)
    assert np.load(file).files == ["header.json", "knots_1_0", "knots_1_1"]


def test_rejects_values_that_contradict_a_shared_dimension():
    fields = (
        Field("a", Array("n")),
        Field("b", Array("n")),
        Field("index", lambda values: Integer(0, values["n"] - 1)),
    )
    with pytest.raises(ValueError, match=r"b has the shape \(3,\)"):
        load_fields(fields, save_fields(fields, a=[1, 2], b=[1, 2, 3], index=0))
    with pytest.raises(ValueError, match=r"header\.index.*not 2"):
        load_fields(fields, save_fields(fields, a=[1, 2], b=[1, 2], index=2))
