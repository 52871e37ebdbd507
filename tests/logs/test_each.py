"""`explain --each`."""

import csv
import io
import json
import math
import os
import random
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import hypergeom

from firstfault.judge.factors import factors, log_tail
from firstfault.model.cause import Cause
from firstfault.model.errors import InputError
from firstfault.workflows.analysis.explain_batch import explain_each

ANGLE = r"angle=angle range is : +(\S+)"
FAILURE = "Cuda error 'find_pulse_kernel' in file 'pulse.cu' in line 66 : the launch timed out and was terminated.\n"


@pytest.fixture
def results(tmp_path):
    def results(count, fails):
        dice = random.Random(7)
        (folder := tmp_path / "results").mkdir()
        for number in range(count):
            job = {"host": f"pc{number % 12}", "driver": dice.choice(["390.87", "418.56"]), "angle": dice.random()}
            ending = FAILURE if fails(job, dice) else "called boinc_finish(0)\n"
            heading = "Hostname: {host}\nDevice 1 : GeForce GTX 980\nDriver version: {driver}\n".format(**job)
            (folder / f"task{number}.txt").write_text(f"{heading}WU true angle range is : {job['angle']:.4f}\n{ending}")
        return str(folder)

    return results


def test_a_threshold_in_the_users_field_is_found(results):
    batch, _ = explain_each([results(200, lambda job, dice: job["angle"] < 0.13 and dice.random() < 0.9)], [ANGLE])
    (factor,) = batch.factors
    words, _, threshold = factor.condition.rpartition(" ")
    assert words == "angle is at most" and 0.11 < float(threshold) < 0.13 and factor.outside.faults == 0
    assert [(kind.cause, kind.count) for kind in batch.kinds] == [("kernel-timeout", factor.inside.faults)]
    assert [rate.faults > 0 for rate in batch.rates["angle"]] == [True, False, False, False, False]


def test_a_bad_host_is_found_in_a_batch_that_is_shared_among_processes(results):
    batch, _ = explain_each([results(1000, lambda job, dice: dice.random() < (0.5 if job["host"] == "pc3" else 0.02))])
    assert [factor.condition for factor in batch.factors] == ["host is pc3"]
    assert batch.rates["host"][0].value == "pc3"
    assert [job.job.rpartition("/")[2] for job in batch.jobs] == [f"task{n}.txt" for n in range(1000)]


def test_random_failures_have_no_factor():
    alarms = 0
    for seed in range(200):
        dice = random.Random(seed)
        causes = [Cause.DEVICE_HANG if dice.random() < 0.1 else None for _ in range(200)]
        words = {"host": {n: f"pc{dice.randrange(40)}" for n in range(200)}}
        alarms += bool(factors(causes, words, {"angle": {n: dice.random() for n in range(200)}}))
    assert alarms <= 2


def test_what_merely_goes_along_with_the_factor_is_not_named():
    hosts = {n: f"pc{n % 10}" for n in range(400)}
    drivers = {n: "old" if n % 10 < 3 else "new" for n in range(400)}
    causes = [Cause.DEVICE_HANG if n % 10 == 0 else None for n in range(400)]
    assert [f.condition for f in factors(causes, {"driver": drivers, "host": hosts}, {})] == ["host is pc0"]


def test_factors_that_cannot_be_told_apart_are_named_together():
    columns = {name: {n: f"{name}{n % 4}" for n in range(80)} for name in ("host", "device")}
    (factor,) = factors([None if n % 4 else Cause.DEVICE_HANG for n in range(80)], columns, {})
    assert (factor.condition, factor.rivals) == ("host is host0", ["device is device0"])


def test_a_field_that_only_failed_jobs_print_separates_nothing():
    causes = [Cause.NETWORK] * 30 + [None] * 300
    assert factors(causes, {"host": dict.fromkeys(range(30), "pc1")}, {}) == []


@given(st.lists(st.integers(0, 150), min_size=4, max_size=4))
def test_the_chance_is_fishers(cells):
    bad, good, other_bad, _ = cells
    expected = hypergeom.sf(bad - 1, sum(cells), bad + other_bad, bad + good) if sum(cells) else 1
    assert math.exp(log_tail(bad, bad + good, bad + other_bad, sum(cells))) == pytest.approx(expected, rel=1e-6)


def test_the_report_and_its_files(results, cli, tmp_path):
    folder = results(60, lambda job, _dice: job["driver"] == "390.87")
    (tmp_path / "results" / "=cmd().txt").write_text("Hostname: pc1\nKeyError: \x1bc'a,\"b'\n")
    (tmp_path / "results" / "empty.txt").touch()
    (tmp_path / "results" / "broken.gz").write_bytes(b"\x1f\x8b\x08xx")
    os.mkfifo(tmp_path / "results" / "pipe")
    finished = cli(
        "explain", "--each", ".", "--field", ANGLE, "--json", "../all.json", "--csv", "../all.csv", cwd=folder
    )

    assert finished.returncode == 1 and "\x1b" not in finished.stdout
    assert finished.stdout.startswith("64 jobs: ") and "3 inconclusive" in finished.stdout
    assert "driver is 390.87: kernel-timeout in " in finished.stdout
    verdicts = {line["job"]: line for line in map(json.loads, (tmp_path / "all.json").read_text().splitlines())}
    assert len(verdicts) == 64 and verdicts["task0.txt"]["schema"] == 1
    assert verdicts["task0.txt"]["fields"]["device"] == "GeForce GTX 980"
    assert "cannot read" in verdicts["broken.gz"]["summary"]
    rows = list(csv.DictReader(io.StringIO((tmp_path / "all.csv").read_text(encoding="utf-8-sig"))))
    assert len(rows) == 64 and 0 <= float(rows[-1]["angle"]) <= 1
    assert (rows[0]["job"], rows[0]["summary"]) == ("'=cmd().txt", "KeyError: \\x1bc'a,\"b'")


def test_a_bundle_of_jobs_and_a_field_in_their_names(results, tmp_path):
    results(4, lambda job, _dice: job["host"] == "pc2")
    bundle = shutil.make_archive(tmp_path / "all", "zip", tmp_path, "results")
    batch, _ = explain_each([bundle], [r"task=task(\d+)"])
    failed = next(job for job in batch.jobs if job.verdict.fault)
    assert (len(batch.jobs), failed.fields["task"]) == (4, "2")
    assert failed.job == failed.verdict.fault.log.file == f"{bundle}/results/task2.txt"


def test_saved_runs_are_jobs_too(cli, tmp_path):
    cli("run", "--out", "runs/good", "--", "echo", "Driver version: 1.2")
    cli("run", "--out", "runs/bad", "--", "sh", "-c", "echo 'CUDA error: out of memory'; exit 1")
    bad, good = explain_each([str(tmp_path / "runs")])[0].jobs
    assert (bad.verdict.exit_status, bad.verdict.fault.cause) == (1, "device-out-of-memory")
    assert (good.verdict.outcome, good.fields["driver"], good.fields["host"]) == ("clean", "1.2", bad.fields["host"])


@pytest.mark.parametrize(
    ("field", "message"), [("angle", "not NAME=PATTERN"), ("a=(", "not a regular"), ("a=absent (.)", "in no job's")]
)
def test_a_bad_field_is_refused(results, field, message):
    with pytest.raises(InputError, match=message):
        explain_each([results(2, lambda *_: False)], [field])


def test_an_empty_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="no job"):
        explain_each([str(tmp_path)])
