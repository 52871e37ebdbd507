"""The errors of a scan, and which entry of several is shown."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from firstfault import compare
from firstfault.model.label import Label


def usual_cause(expected, actual):
    return next((note.text for note in compare(expected, actual).evidence if note.label == Label.USUAL_CAUSE), "")


def values(count, dtype, seed=0):
    return np.random.default_rng(seed).integers(1, 10, count).astype(dtype)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    block=st.sampled_from([32, 192, 256, 1000]),
    blocks=st.integers(3, 9),
    dtype=st.sampled_from(["int32", "int64", "float32", "float64"]),
    seed=st.integers(0, 99),
)
def test_blocks_that_were_scanned_alone_have_lost_their_carry(block, blocks, dtype, seed):
    data = values(block * blocks, dtype, seed)
    alone = data.reshape(-1, block).cumsum(axis=1, dtype=dtype).reshape(-1)
    assert f"each block of {block:,} is off" in usual_cause(data.cumsum(dtype=dtype), alone)


def test_one_lost_carry_keeps_its_where_and_how():
    expected = values(4101, "int32").cumsum()
    actual = np.concatenate([expected[:4096], expected[4096:] - expected[4095]])
    found = compare(expected, actual).comparison
    assert (found.where, found.how) == ("tail", "offset")
    assert "carry" in usual_cause(expected, actual)


def test_a_carry_that_only_the_last_lane_gets_and_a_scan_of_each_row_are_known():
    data = values(4096, "int32").reshape(4, 1024)
    alone = data.reshape(4, 8, 128).cumsum(axis=2).reshape(4, 1024)
    assert "each block of 128" in usual_cause(data.cumsum(axis=1), alone)
    expected = data.cumsum()
    actual = data.reshape(-1, 256).cumsum(axis=1).reshape(-1)
    actual[255::256] = expected[255::256]
    assert "each block of 256" in usual_cause(expected, actual)


@pytest.mark.parametrize(
    "spoil", [lambda tail: 0 * tail, lambda tail: 3 * tail, lambda tail: values(tail.size, "int64")]
)
def test_a_tail_that_is_wrong_in_another_way_is_no_carry(spoil):
    expected = values(1500, "int64").cumsum()
    assert "carry" not in usual_cause(expected, np.concatenate([expected[:1024], spoil(expected[1024:])]))


def test_the_worst_entry_leads_and_the_first_of_equals():
    right = np.linspace(1, 2, 1000)
    slightly, badly = right * 1.001, np.concatenate([right[:990], right[990:] + 50])
    verdict = compare({"a": right, "b": right, "c": right}, {"a": slightly, "b": badly, "c": badly})
    assert (verdict.comparison.entry, verdict.comparison.first) == ("b", [990])
    assert [entry.agrees for entry in verdict.comparison.entries] == [False] * 3
