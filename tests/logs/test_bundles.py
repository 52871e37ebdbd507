"""Damaged and oversized bundles, and the scratch folder that they are unpacked in."""

import bz2
import gzip
import io
import json
import lzma
import os
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
import zipfile
from types import SimpleNamespace

import pytest
from xopen import xopen

import firstfault
from firstfault.logs import bundles, inputs, scratch
from firstfault.model.errors import InputError

ERROR = b"RuntimeError: CUDA error: an illegal memory access was encountered\n"
# Long enough for several blocks of zstd's and bzip2's, which are read whole or not at all.
FILLER = b"".join(b"cleaning up %d\n" % (n * 7919 % 1000003) for n in range(15_000))


def tar(members):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name, content in members:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", method) as archive:
        for name, content in members:
            archive.writestr(name, content)
    return packed.getvalue()


def zstd(content):
    with xopen(packed := io.BytesIO(), "wb", format="zst", threads=0) as file:
        file.write(content)
    return packed.getvalue()


def with_another(log):
    return [("ok.log", b"fine\n"), ("logs/job.log", log)]


PACKINGS = {
    "gz": gzip.compress,
    "xz": lambda log: lzma.compress(log, preset=0),
    "bz2": lambda log: bz2.compress(log, 1),
    "zst": zstd,
    "tar": lambda log: tar(with_another(log)),
    "tgz": lambda log: gzip.compress(tar(with_another(log))),
    "zip": lambda log: zipped(with_another(log)),
    "stored.zip": lambda log: zipped(with_another(log), zipfile.ZIP_STORED),
    "nested.tar": lambda log: tar([("job.log.gz", gzip.compress(log))]),
}


def explain(path, content):
    path.write_bytes(content)
    return firstfault.explain(path)


@pytest.fixture
def written(monkeypatch):
    """The size of each file in a scratch folder, as last seen."""
    sizes, append = {}, scratch.Scratch.append

    def measured(self, target, chunks):
        try:
            return append(self, target, chunks)
        finally:
            sizes[target.name] = target.stat().st_size

    monkeypatch.setattr(scratch.Scratch, "append", measured)
    return sizes


@pytest.mark.parametrize("packing", PACKINGS)
def test_the_part_before_a_cut_counts_and_a_cut_file_is_never_clean(tmp_path, packing):
    def outcome(log, share):
        packed = PACKINGS[packing](log)
        return explain(tmp_path / f"job.{packing}", packed[: int(len(packed) * share)]).outcome

    assert [outcome(ERROR + FILLER, 0.8), outcome(FILLER, 0.8), outcome(FILLER, 1)] == [
        "fault",
        "inconclusive",
        "clean",
    ]


@pytest.mark.parametrize("packing", [name for name in PACKINGS if name != "tar"])  # which has no checksum of content
def test_the_part_before_corruption_counts_and_a_corrupt_file_is_never_clean(tmp_path, packing):
    def outcome(log):
        packed = PACKINGS[packing](log)
        place = int(len(packed) * 0.8)
        return explain(tmp_path / f"job.{packing}", packed[:place] + b"x" * 30 + packed[place + 30 :]).outcome

    assert outcome(ERROR + FILLER) == "fault"
    assert outcome(FILLER) == "inconclusive" or packing == "zst"  # whose checksum is optional


@pytest.mark.parametrize("packed", [gzip.compress(ERROR)[:-5], zipped([("a.log", ERROR)])[:-30]], ids=["gz", "zip"])
def test_a_short_file_that_lost_only_its_end(tmp_path, packed):
    assert explain(tmp_path / "job", packed).fault.cause == "illegal-address"


@pytest.mark.parametrize("rest", [b"", b"x" * 512, bytes(512) + ERROR], ids=["cut", "garbled", "zeroed"])
def test_a_tar_that_stops_between_members_is_not_clean(tmp_path, rest):
    assert explain(tmp_path / "a.tar", tar(with_another(ERROR))[:1024] + rest).outcome == "inconclusive"


@pytest.mark.parametrize("content", [b"", bytes(range(256)), gzip.compress(ERROR)[:12]], ids=["empty", "noise", "cut"])
def test_an_unreadable_packed_file_in_a_folder_is_a_gap(tmp_path, content):
    (tmp_path / "rank0.log").write_text("step 1\n")
    (tmp_path / "rank1.log.gz").write_bytes(content)
    assert firstfault.explain(tmp_path).outcome == "inconclusive"


def test_members_of_one_name_are_all_read(tmp_path):
    members = [("job.log", ERROR), ("job.log", b"fine\n"), ("job.log/x", b"fine\n"), ("x" * 300, b"fine\n")]
    assert explain(tmp_path / "a.tar", tar(members)).outcome == "fault"


def test_a_log_rotated_under_its_writer_is_read_past_its_zeros(tmp_path):
    assert explain(tmp_path / "a.tar", tar(with_another(bytes(9000) + ERROR))).outcome == "fault"


def test_each_tells_of_the_jobs_that_a_cut_took(cli, tmp_path):
    (tmp_path / "jobs.tar").write_bytes(tar([("a.log", b"fine\n"), ("b.log", FILLER), ("c.log", ERROR)])[:9000])
    jobs = map(json.loads, cli("explain", "--each", "jobs.tar", "--json", "-").stdout.splitlines())
    assert {job["job"]: job["outcome"] for job in jobs} == {
        "jobs.tar/a.log": "clean",
        "jobs.tar/b.log": "inconclusive",
        "jobs.tar": "inconclusive",
    }


@pytest.mark.parametrize("pack", [tar, zipped])
def test_binary_members_are_listed_and_not_unpacked(tmp_path, written, pack):
    weights = bytes(range(256)) * 12_000
    checkpoint = zipped([("model/data.pkl", weights)], zipfile.ZIP_STORED)
    members = [("a.bin", weights), ("b.pt", checkpoint), ("c.bin.gz", gzip.compress(weights, 0)), ("job.log", ERROR)]
    verdict = explain(tmp_path / "job", pack(members))
    assert (verdict.outcome, verdict.not_checked[0].partition(":")[0]) == ("fault", "3 binary files")
    assert max(written.values()) <= 1 << 20


@pytest.mark.parametrize("pack", [lambda members: gzip.compress(tar(members), 9), zipped], ids=["tgz", "zip"])
def test_a_bundle_past_its_limit_is_refused_before_it_is_unpacked(tmp_path, monkeypatch, written, pack):
    monkeypatch.setattr(bundles, "ALWAYS_ALLOWED", 3 << 20)
    assert explain(tmp_path / "a", pack([("fits.log", b"a\n" * (1 << 20))])).outcome == "clean"
    with pytest.raises(InputError, match="limit"):
        explain(tmp_path / "a", pack([("bomb.log", b"a\n" * (4 << 20))]))
    assert written["bomb.log"] <= 1 << 20


def test_inner_bundles_share_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(bundles, "ALWAYS_ALLOWED", 3 << 20)
    inner = zipped([("job.log", b"a\n" * (1 << 20))])
    assert explain(tmp_path / "a", zipped([("a.zip", inner), ("b.zip", inner)])).outcome == "inconclusive"


def test_too_many_members_are_refused_before_most_are_written(tmp_path, monkeypatch, written):
    monkeypatch.setattr(bundles, "MOST_FILES", 50)
    monkeypatch.setattr(bundles, "_WORTH_COUNTING", 5)
    with pytest.raises(InputError, match="50 files"):
        explain(tmp_path / "a", gzip.compress(tar([(f"{n}.log", b"a\n") for n in range(51)])))
    assert len(written) == 5
    assert explain(tmp_path / "a", tar([(f"{n}.log", b"a\n") for n in range(50)])).outcome == "clean"


def test_too_many_members_or_levels_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(bundles, "MOST_FILES", 10)
    nested = ERROR
    for _ in range(5):
        nested = zipped([("inner", nested)])
    for bundle, message in ((tar([(f"{n}.log", b"a\n") for n in range(11)]), "10 files"), (nested, "4 deep")):
        with pytest.raises(InputError, match=message):
            explain(tmp_path / "a", bundle)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_notebook_past_its_limit_is_refused(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(inputs, "LARGEST_NOTEBOOK", 1000)
    with pytest.raises(InputError, match="limit"):
        explain(tmp_path / "a.ipynb", pack(json.dumps({"cells": [{}] * 500}).encode()))


@pytest.mark.parametrize("indent", [1, None])
def test_a_cut_notebook_is_not_clean_and_a_utf16_ones_code_is_not_read(tmp_path, indent):
    text = json.dumps({"cells": [{"source": [ERROR.decode()], "outputs": []}]}, indent=indent)
    assert explain(tmp_path / "a.ipynb", text.encode("utf-16")).outcome == "clean"
    assert explain(tmp_path / "a.ipynb", text.encode()[:-8]).outcome == "inconclusive"


def test_a_small_piped_log_needs_little_room(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(scratch.shutil, "disk_usage", lambda _path: SimpleNamespace(free=64 << 10))
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BytesIO(ERROR)))
    assert firstfault.explain("-").outcome == "fault"
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BytesIO(FILLER)))
    with pytest.raises(InputError, match="no room"):
        firstfault.explain("-")
    assert (list(tmp_path.iterdir()), signal.getsignal(signal.SIGTERM)) == ([], signal.SIG_DFL)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_no_scratch_outlasts_a_signal(tmp_path, number):
    command = [sys.executable, "-m", "firstfault", "explain", "-"]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=environment, start_new_session=True) as reader:
        while not list(tmp_path.glob("*/*/stdin")):
            assert reader.poll() is None
            time.sleep(0.01)
        os.killpg(reader.pid, number)
        assert reader.wait() == -number
    while number == signal.SIGKILL and list(tmp_path.iterdir()):  # the test's timeout ends a failure
        time.sleep(0.01)
    assert list(tmp_path.iterdir()) == []
