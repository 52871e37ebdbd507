"""What version 1 of each format stored still opens whole. The samples are never rewritten."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import firstfault

SAMPLES = Path(__file__).with_name("version-1")


@pytest.fixture
def unpacked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def unpack(name):
        subprocess.run(["tar", "-xf", SAMPLES / f"{name}.tar.xz"], check=True)
        return tmp_path / name

    return unpack


def holds_all_of(old, new):
    if isinstance(old, dict):
        return all(key in new and holds_all_of(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(holds_all_of, old, new))
    return old == new


def test_a_verdict_keeps_every_field(cli):
    done = cli("explain", SAMPLES / "verdict.json", "--json", "-")
    assert done.returncode == 1
    assert holds_all_of(json.loads((SAMPLES / "verdict.json").read_text()), json.loads(done.stdout))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [(lambda text: text[:900], "one whole verdict"), (lambda text: text.replace(": 1,", ": 99,", 1), "later version")],
)
def test_a_cut_off_or_later_verdict_is_refused(tmp_path, spoil, message):
    (tmp_path / "verdict.json").write_text(spoil((SAMPLES / "verdict.json").read_text()))
    with pytest.raises(ValueError, match=message):
        firstfault.explain(tmp_path / "verdict.json")


def test_a_run_folder_gives_its_fault_and_capsule(unpacked):
    folder = unpacked("run")
    verdict = firstfault.explain(folder)
    fault, buffer = verdict.fault, verdict.fault.buffer
    assert (fault.cause, fault.kernel, fault.launched_from.line) == ("illegal-address", "smooth", 46)
    assert (buffer.name, buffer.size, buffer.offset, buffer.allocated_from.line) == ("smoothed", 4000, 4000, 42)
    assert (fault.launch.number, verdict.exit_status, verdict.reproducer.path) == (2, 0, str(folder / "capsule"))


def test_a_hung_runs_collectives_and_snapshot_give_the_rank_and_its_line(unpacked):
    verdict = firstfault.explain(unpacked("hang"))
    assert (verdict.fault.cause, verdict.fault.rank, verdict.fault.source.line) == ("host-hang", 1, 8)
    assert [row.calls[0] for row in verdict.side_by_side.rows] == ["all_reduce of float32 [4]"] * 3
    assert verdict.stacks[0].native_frames


def test_numerics_records_give_the_origin_and_its_history(unpacked):
    fault = firstfault.explain(unpacked("numerics")).fault
    assert (fault.cause, fault.operator, fault.step, fault.source.line) == ("non-finite", "aten.div", 3, 9)
    assert len(fault.chain) == 6
    assert fault.losses


def test_an_operators_capsule_still_runs_by_itself(unpacked):
    pytest.importorskip("torch")
    (capsule,) = (unpacked("numerics") / "capsules").iterdir()
    assert "replay.py" in firstfault.replay(capsule).next_steps[0].text
    done = subprocess.run([sys.executable, "replay.py"], cwd=capsule, capture_output=True, text=True)
    assert "16 of 128 values are not finite" in done.stdout, done.stderr


def test_a_capsule_replays_and_exports(unpacked):
    pytest.importorskip("pocl_binary_distribution")
    verdict = firstfault.replay(unpacked("capsule"), devices=["pthread"], export="arrays")
    assert (verdict.fault.buffer.name, verdict.fault.buffer.offset) == ("smoothed", 4000)
    assert verdict.reproducer.confirmed
    assert {np.load(file).shape for file in Path("arrays").iterdir()} == {(1000,)}


def test_an_experiment_record_explains_and_resumes(unpacked, tmp_path):
    folder = unpacked("experiment")
    saved = firstfault.explain(folder)
    assert saved.trigger.threshold.first_bad == 33
    design, trials = folder / "experiment.json", (folder / "trials.jsonl").read_text()
    design.write_text(design.read_text().replace("/opt/story", str(tmp_path)))  # where its command is run
    resumed = firstfault.diagnose(resume=True, out=folder)
    assert (resumed.fault.cause, resumed.trigger.threshold.first_bad) == ("misaligned-address", 33)
    assert (folder / "trials.jsonl").read_text().startswith(trials)


def test_a_projects_signatures_apply(cli, tmp_path):
    shutil.copy(SAMPLES / "firstfault.toml", tmp_path)
    (tmp_path / "job.log").write_text("self-test: CUDA error: misaligned address\nsweep 1\nlattice froze in relax\n")
    fault = json.loads(cli("explain", "job.log", "--json", "-").stdout)["fault"]
    assert (fault["cause"], fault["summary"], fault["kernel"]) == ("wrong-result", "the lattice froze", "relax")


def test_two_traces_give_the_step_and_the_reason(unpacked):
    folder = unpacked("traces")
    verdict = firstfault.compare(folder / "good", folder / "bad")
    assert (verdict.divergence.reason, verdict.fault.step, verdict.fault.source.line) == ("scalar", 2, 11)
    assert verdict.fault.source.text == "optimizer.step()"


def test_the_fingerprint_is_still_that_of_version_1(unpacked):
    pytest.importorskip("torch")
    folder = unpacked("traces")
    again = firstfault.run([sys.executable, folder / "train.py", "2"], trace=True, out=folder / "again")
    verdict = firstfault.compare(folder / "good", again)
    assert verdict.outcome == "clean"
    assert verdict.divergence.identical == verdict.divergence.compared


def test_a_trace_of_launches_gives_the_wrong_one(unpacked):
    fault = firstfault.compare(unpacked("launches")).fault
    assert (fault.kernel, fault.launch.number, fault.launched_from.line) == ("decrypt", 14, 17)


def test_replicas_fingerprints_give_the_parameter_and_step(unpacked):
    verdict = firstfault.explain(unpacked("replicas"))
    assert (verdict.fault.step, verdict.fault.source.line, verdict.not_checked) == (2, 6, [])
    assert "bias" in verdict.summary


def test_an_order_log_gives_its_race(unpacked):
    race = firstfault.explain(unpacked("races")).fault.race
    assert (race.kind, race.first.by, race.first.writes, race.second.by) == ("streams", "produce", True, "consume")
