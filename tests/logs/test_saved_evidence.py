"""A saved failure stays one, however its verdict was saved again and whatever became of its folder."""

import gzip
import json
import shutil
import sys
import tarfile
from pathlib import Path

import pytest

import firstfault
from firstfault.model.errors import InputError

SAMPLES = Path(__file__).parents[1] / "formats/version-1"
VERDICT = json.loads((SAMPLES / "verdict.json").read_text())
RESAVED = {
    "utf-16": json.dumps(VERDICT, indent=4).replace("\n", "\r\n").encode("utf-16"),
    "unmarked": json.dumps(VERDICT).encode("utf-16-le"),
    "marked": json.dumps(VERDICT).encode("utf-8-sig"),
    "sorted": json.dumps(VERDICT, sort_keys=True, indent="\t").encode(),
    "reversed": json.dumps(dict(reversed(VERDICT.items())), separators=(" , ", " : ")).encode(),
    "in-an-array": b"\n" + json.dumps([VERDICT]).encode(),
    "gzip": gzip.compress(json.dumps(VERDICT).encode()),
}
DAMAGE = {
    "missing": Path.unlink,
    "emptied": lambda path: path.write_bytes(b""),
    "cut": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "garbled": lambda path: path.write_bytes(bytes(byte ^ 0x55 for byte in path.read_bytes())),
}


def outcome_of(*paths):
    try:
        return firstfault.explain(*paths).outcome
    except InputError:
        return "refused"


def unpacked(name, folder):
    shutil.unpack_archive(SAMPLES / f"{name}.tar.xz", folder)
    return folder / name


def outcomes_after(damage, folder):
    outcomes = {}
    for path in [path for path in folder.rglob("*") if path.is_file() and path.stat().st_size]:
        content = path.read_bytes()
        DAMAGE[damage](path)
        outcomes[str(path.relative_to(folder))] = outcome_of(folder)
        path.write_bytes(content)
    return outcomes


@pytest.mark.parametrize("form", RESAVED)
def test_a_verdict_saved_again_is_the_same_verdict(tmp_path, form):
    (tmp_path / "verdict").write_bytes(RESAVED[form])
    original = firstfault.explain(SAMPLES / "verdict.json")
    assert firstfault.explain(tmp_path / "verdict") == firstfault.explain(tmp_path) == original


@pytest.mark.parametrize("sort_keys", [False, True])
def test_a_cut_verdict_is_never_clean(tmp_path, sort_keys):
    text = json.dumps(VERDICT, sort_keys=sort_keys, indent=2)
    (tmp_path / "job.log").write_text("step 1\n")
    for size in (20, 60, 500, len(text) - 1):
        (tmp_path / "verdict.json").write_text(text[:size])
        assert (outcome_of(tmp_path / "verdict.json"), outcome_of(tmp_path)) == ("refused", "inconclusive")


def test_other_json_is_not_taken_for_a_verdict(tmp_path):
    (tmp_path / "settings.json").write_text('{"schema": 3, "summary": "a run"}')
    assert firstfault.explain(tmp_path).summary.startswith("no fault in 1 line of log")


def test_a_saved_fault_outranks_clean_logs_and_a_saved_clean_hides_nothing(tmp_path):
    (tmp_path / "verdict.json").write_text(json.dumps(VERDICT))
    (tmp_path / "job.log").write_text("step 1\n")
    assert firstfault.explain(tmp_path).summary == VERDICT["summary"]
    (tmp_path / "verdict.json").write_text(json.dumps({"schema": 1, "outcome": "clean", "summary": "fine"}))
    (tmp_path / "job.log").write_text("RuntimeError: CUDA out of memory.\n")
    assert firstfault.explain(tmp_path).fault.cause == "device-out-of-memory"


@pytest.mark.parametrize("form", [[], ["--markdown"], ["--json", "-"]])
def test_a_report_kept_among_other_lines_is_not_clean(cli, tmp_path, form):
    def outcome(verdict):
        (tmp_path / "verdict.json").write_text(json.dumps({"schema": 1, "summary": "the sums"} | verdict))
        (tmp_path / "kept.txt").write_text("checking\n" + cli("explain", "verdict.json", *form).stdout)
        return outcome_of(tmp_path / "kept.txt")

    assert outcome({"outcome": "fault", "fault": {"cause": "wrong-result", "summary": "the sums"}}) == "inconclusive"
    assert outcome({"outcome": "clean"}) == "clean"


@pytest.mark.parametrize("damage", DAMAGE)
def test_no_damage_to_a_run_folder_makes_it_clean(cli, tmp_path, damage):
    cli("run", "--out", "run", "--", sys.executable, "-c", "print('step 1')")
    assert outcome_of(tmp_path / "run") == "clean"
    assert set(outcomes_after(damage, tmp_path / "run").values()) == {"inconclusive"}


def test_damage_to_a_recording_that_holds_the_only_fault_is_seen(tmp_path):
    from firstfault.runfolder.folder import open_run

    run = open_run(unpacked("run", tmp_path))
    run.exit_status = 0
    (run.path / "processes/11915-0").rename(run.path / "processes/99999999-0")  # no process here has that id
    run.save()
    assert outcome_of(run.path) == "fault"
    for damage in DAMAGE:
        assert set(outcomes_after(damage, run.path).values()) <= {"fault", "inconclusive"}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_run_with_no_usable_manifest_still_shows_its_fault(tmp_path, damage):
    run = unpacked("run", tmp_path)
    cause = firstfault.explain(run).fault.cause
    DAMAGE[damage](run / "run.json")
    assert firstfault.explain(run).fault.cause == firstfault.explain(tmp_path).fault.cause == cause


def test_an_older_run_that_lost_its_recordings_is_not_clean(tmp_path):
    shutil.rmtree((run := unpacked("run", tmp_path)) / "processes")
    manifest = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(manifest | {"exit_status": 0, "contents": ["processes"]}), "utf-16")
    assert outcome_of(run) == "inconclusive"


@pytest.mark.parametrize("damage", DAMAGE)
def test_no_damage_to_a_diagnosis_makes_it_clean(tmp_path, damage):
    assert set(outcomes_after(damage, unpacked("experiment", tmp_path)).values()) == {"fault", "refused"}


@pytest.mark.parametrize("name", ["run", "experiment"])
def test_a_saved_folder_in_a_bundle_is_read_whole(tmp_path, name):
    folder = unpacked(name, tmp_path)
    for table in folder.glob("processes/*/*"):  # as long as a busy program's
        if table.is_file() and table.read_bytes().startswith(b"fftable"):
            table.write_bytes(table.read_bytes() + bytes(9000))
    with tarfile.open(tmp_path / "saved.tar", "w") as bundle:
        bundle.add(folder, name)
    assert firstfault.explain(tmp_path / "saved.tar").summary == firstfault.explain(folder).summary
