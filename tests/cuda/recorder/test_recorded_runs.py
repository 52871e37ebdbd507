"""Version 1 run folders of tests/gpu/programs, recorded on an H100 with driver 580. Never record them again."""

import shutil
from pathlib import Path

import pytest

import firstfault


@pytest.fixture
def explained(tmp_path):
    def explain(name):
        shutil.unpack_archive(Path(__file__).with_name("recorded") / f"{name}.tar.xz", tmp_path)
        return firstfault.explain(tmp_path / name)

    return explain


def suspects(verdict):
    return next(note.lines for note in verdict.evidence if note.label == "suspects")


def test_two_concurrent_launches_are_both_suspects(explained):
    verdict = explained("rivals")
    assert (verdict.fault.kernel, verdict.fault.buffer.offset) == (None, 4004)
    assert suspects(verdict) == ["slow_put (launch 1)", "slow_read (launch 2)"]


def test_an_overrun_inside_a_graph_names_its_node_and_replay(explained):
    fault = explained("graph-overrun").fault
    assert (fault.kernel, fault.launch.number, fault.launch.in_graph) == ("put(float*, int)", 1, True)
    assert (fault.buffer.name, fault.buffer.size, fault.buffer.offset) == ("argument 0", 4004, 4004)


def test_a_dump_is_joined_to_its_graph_and_its_freed_buffer(explained):
    fault = explained("stale-graph").fault
    assert (fault.source.line, fault.launch.number, fault.launch.in_graph) == (17, 5, True)
    assert fault.launch.arguments[1].points_to == "a freed buffer of 16,777,216 bytes"


def test_with_no_dump_the_unfinished_launches_are_suspects(explained):
    verdict = explained("no-dump")
    assert (verdict.fault.cause, verdict.fault.kernel) == ("illegal-address", None)
    assert suspects(verdict) == ["poke (launch 1 and 2 more)", "touch (launch 4)"]


@pytest.mark.parametrize("damage", [Path.touch, Path.mkdir], ids=["no-folder", "no-tables"])
def test_a_damaged_recording_is_a_gap_and_the_others_are_still_read(explained, tmp_path, damage):
    whole = explained("graph-overrun")
    damage(tmp_path / "graph-overrun/processes/1-0")
    verdict = firstfault.explain(tmp_path / "graph-overrun")
    assert verdict.fault == whole.fault
    assert any("process 1 " in text for text in set(verdict.not_checked) - set(whole.not_checked))
