"""The reader of the recorder's tables, against rows laid out by ctypes, as a C compiler would."""

import ctypes
import struct
from contextlib import suppress

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from firstfault.runfolder.tables import FORMAT_VERSION, DamagedRecording, RecorderTable, rows_added

KINDS = {
    "uint32_t": (ctypes.c_uint32, st.integers(0, 2**32 - 1)),
    "int32_t": (ctypes.c_int32, st.integers(-(2**31), 2**31 - 1)),
    "uint64_t": (ctypes.c_uint64, st.integers(0, 2**64 - 1)),
    "int64_t": (ctypes.c_int64, st.integers(-(2**63), 2**63 - 1)),
    "double": (ctypes.c_double, st.floats(allow_nan=False)),
}


class Pair(msgspec.Struct):
    first: int
    later: int = -1


@st.composite
def fields(draw):
    """A field's declaration, its C type, and what it can hold."""
    kind, length = draw(st.sampled_from([*KINDS, "uint8_t"])), draw(st.integers(1, 5))
    if kind == "uint8_t":
        return f"uint8_t {{}}[{length}]", ctypes.c_uint8 * length, st.binary(min_size=length, max_size=length)
    c_type, values = KINDS[kind]
    if draw(st.booleans()):
        return f"{kind} {{}}", c_type, values
    return f"{kind} {{}}[{length}]", c_type * length, st.tuples(*[values] * length)


def file_of(layout, rows, *, row_size, added=None, capacity=100, version=FORMAT_VERSION):
    added = len(rows) if added is None else added
    return struct.pack("<8sIIQQQ984s", b"fftable", version, row_size, capacity, added, 0, layout.encode()) + b"".join(
        rows
    )


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "table"

    def open_table(content):
        path.write_bytes(content)
        return RecorderTable(path)

    open_table.path = path
    return open_table


@given(st.lists(fields(), min_size=1, max_size=6), st.data())
def test_any_row_reads_back_whatever_its_padding(opened, declared, data):
    names = [f"field{number}" for number in range(len(declared))]
    members = [(name, c_type) for name, (_, c_type, _) in zip(names, declared, strict=True)]
    c_row = type("Row", (ctypes.Structure,), {"_fields_": members})
    rows = data.draw(st.lists(st.tuples(*(values for *_, values in declared)), max_size=4))
    packed = [bytes(c_row(*(tuple(value) if isinstance(value, bytes) else value for value in row))) for row in rows]
    layout = " ".join(f"{text.format(name)};" for name, (text, *_) in zip(names, declared, strict=True))
    table = opened(file_of(layout, packed, row_size=ctypes.sizeof(c_row)) + bytes(64))
    assert [msgspec.structs.astuple(row) for row in table.rows(msgspec.defstruct("Row", names), str)] == rows
    assert rows_added(opened.path) == len(rows)


@given(st.integers(0, 40), st.integers(1, 8))
def test_a_ring_gives_no_more_rows_than_it_holds(opened, added, capacity):
    table = opened(file_of("uint32_t first;", [bytes(4)] * capacity, row_size=4, added=added, capacity=capacity))
    assert (len(table.rows(Pair, str)), table.added) == (min(added, capacity), added)


def test_fields_may_come_and_go_between_versions(opened):
    table = opened(file_of("uint32_t unknown; text_id first;", [struct.pack("II", 1, 2)], row_size=8))
    assert table.rows(Pair, lambda start: f"text {start}") == [Pair("text 2", -1)]


WHOLE = file_of("uint64_t first; uint32_t later[2];", [bytes(16)] * 3, row_size=16)


@given(st.integers(0, len(WHOLE) - 1))
def test_a_table_that_is_cut_off_anywhere_says_so(opened, size):
    with pytest.raises(DamagedRecording, match=r"cut off|never written"):
        opened(WHOLE[:size])


@given(st.dictionaries(st.integers(0, 80), st.integers(0, 255), min_size=1, max_size=4))
def test_damage_to_the_header_is_refused_or_harmless(opened, damage):
    with suppress(DamagedRecording):
        rows = opened(bytes(damage.get(at, byte) for at, byte in enumerate(WHOLE))).rows(Pair, str)
        assert len(rows) <= 48


def test_a_newer_format_is_refused(opened):
    with pytest.raises(DamagedRecording, match="upgrade"):
        opened(file_of("uint32_t first;", [], row_size=4, version=FORMAT_VERSION + 1))
