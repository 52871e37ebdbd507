"""Stored traces that are damaged, cut short or from a later version."""

import contextlib
import json
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import firstfault
from firstfault.model.errors import InputError

SAMPLE = Path(__file__).parents[1] / "formats" / "version-1" / "traces.tar.xz"


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    folder = tmp_path_factory.mktemp("traces")
    subprocess.run(["tar", "-xf", SAMPLE, "-C", folder], check=True)
    return folder / "traces"


def copy_of(run):
    shutil.rmtree(copy := run.with_name("copy"), ignore_errors=True)
    return shutil.copytree(run, copy), next(copy.glob("traces/*-*"))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.sampled_from(["rows.bin", "edges.bin", "summaries.bin", "tables.jsonl", "about.json"]), st.data())
def test_a_damaged_trace_is_refused(sample, name, data):
    run, trace = copy_of(sample / "good")
    content = bytearray((trace / name).read_bytes())
    at = data.draw(st.integers(0, len(content) - 1))
    if data.draw(st.booleans()):
        del content[at:]
    else:
        content[at] ^= data.draw(st.integers(1, 255))
    (trace / name).write_bytes(content)
    with pytest.raises(InputError, match=r"damaged|version"):
        firstfault.compare(sample / "good", run)
    # A run whose watcher was killed has no checksums. It then gets a verdict or a refusal, and no traceback.
    (run / "run.json").write_text(json.dumps({**json.loads((run / "run.json").read_text()), "checksums": {}}))
    with contextlib.suppress(InputError):
        assert firstfault.compare(sample / "bad", run).summary


def test_a_later_version_is_refused(sample):
    run, trace = copy_of(sample / "good")
    about = json.loads((trace / "about.json").read_text())
    (trace / "about.json").write_text(json.dumps({**about, "version": 2}))
    with pytest.raises(InputError, match="version 2"):
        firstfault.compare(sample / "good", run)


@pytest.mark.parametrize("options", [{"atol": 0.1}, {"ulp": 2}])
def test_tolerances_for_single_values_are_refused(sample, options):
    with pytest.raises(InputError, match="do not apply"):
        firstfault.compare(sample / "good", sample / "bad", **options)


def test_a_run_is_not_compared_with_a_file(sample):
    with pytest.raises(InputError, match="only with another"):
        firstfault.compare(sample / "good", sample / "train.py")
