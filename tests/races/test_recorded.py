"""The tables that tests/gpu/programs/racing_streams.py left on an H100, with five races and with none."""

import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from firstfault.platforms.cuda.recording.races import race_findings
from firstfault.runfolder.recording import Api, Recording


@pytest.fixture
def events_of(tmp_path):
    subprocess.run(["tar", "-xf", Path(__file__).with_name("pytorch-on-h100.tar.xz"), "-C", tmp_path], check=True)
    return lambda name: race_findings(SimpleNamespace(recording=Recording(tmp_path / name, Api.CUDA))).events


def test_views_reused_blocks_pinned_memory_and_triton_are_all_seen(events_of):
    (event,) = events_of("racy")
    race = event.fault.race
    assert (race.first.source.line, race.first.writes, race.second.source.line, race.others) == (15, True, 18, 4)


def test_their_twins_are_silent(events_of):
    assert events_of("ordered") == []
