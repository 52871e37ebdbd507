"""`explain --each` with no --field: what the logs share, and results that stopped at their cap."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from firstfault.logs.shared_fields import SharedFields, labelled_values, name_of
from firstfault.report.batch import as_json_lines, as_text
from firstfault.workflows.analysis.explain_batch import explain_each

FAILURE = "Cuda error 'find_pulse_kernel' in file 'pulse.cu' in line 66 : the launch timed out and was terminated.\n"
OVERFLOW = "SETI@Home Informational message -9 result_overflow\n"


@pytest.fixture
def batch_of(tmp_path):
    def write(trouble, count=120, seed=1):
        dice = random.Random(seed)
        (folder := tmp_path / f"results-{seed}").mkdir()
        for number in range(count):
            job = {"angle": dice.random(), "planner": dice.choice(["fftw", "vendor fft", "naive"])}
            job["workers"] = dice.choice([2, 4, 8, 16])
            noise = " ".join(f"knob{n}={dice.random():.3f}" for n in range(20))
            line = trouble(job, dice)
            (folder / f"task{number}.txt").write_text(
                f"12:00:{number % 60:02} INFO: using {job['workers']} workers\nsettings {noise}\n"
                f"api_key={'sk-' + 'ab12' * 8 + job['planner'][0]}\nFFT planner: {job['planner']}\n"
                f"WU true angle range is :  {job['angle']:.4f}\n{line}"
                f"elapsed: {dice.uniform(1, 2) if line else dice.uniform(90, 99):.1f} s\n"
                + ("" if line == FAILURE else "called boinc_finish(0)\n")
            )
        return explain_each([str(folder)])[0]

    return write


@pytest.mark.parametrize(
    ("fails", "field"),
    [
        (lambda job: job["angle"] < 0.2, "WU true angle range"),
        (lambda job: job["planner"] == "vendor fft", "FFT planner"),
        (lambda job: job["workers"] == 16, 'what follows "using"'),
    ],
)
def test_the_value_that_separates_the_failures_is_found_and_not_their_effects(batch_of, fails, field):
    batch = batch_of(lambda job, dice: FAILURE if fails(job) and dice.random() < 0.9 else "")
    (factor,) = batch.factors
    assert (factor.field, factor.outside.faults, factor.rivals) == (field, 0, [])
    assert list(batch.jobs[0].fields) == list(batch.rates) == [field]
    assert b"ab12" not in as_json_lines(batch.jobs) + as_text(batch).encode()


def test_many_fields_find_no_pattern_in_random_failures(batch_of):
    batches = [batch_of(lambda job, dice: FAILURE if dice.random() < 0.2 else "", 60, seed) for seed in range(8)]
    assert all(batch.candidates > 20 for batch in batches)
    assert sum(bool(batch.factors) for batch in batches) <= 1  # each has one chance in a hundred


def test_results_that_stopped_at_their_cap_are_a_class_of_their_own(batch_of):
    batch = batch_of(lambda job, dice: OVERFLOW if job["planner"] == "naive" else FAILURE if job["angle"] < 0.3 else "")
    assert {kind.cause for kind in batch.kinds} == {"capped", "kernel-timeout"}
    found = {factor.cause: (factor.field, factor.inside.faults == factor.inside.jobs) for factor in batch.factors}
    assert found == {"capped": ("FFT planner", True), "kernel-timeout": ("WU true angle range", True)}


def test_a_result_file_that_is_full_is_capped_and_one_that_ended_is_not(tmp_path):
    for name, body in {"full": "<triplet>\n</triplet>\n" * 31, "whole": "<best_spike>\n</best_spike>\n"}.items():
        (tmp_path / name).write_text(f"<workunit_header>\n<name>u</name>\n</workunit_header>\n{body}")
    (kind,) = explain_each([str(tmp_path)])[0].kinds
    assert (kind.cause, kind.count, kind.example.rpartition("/")[2]) == ("capped", 1, "full")


def test_labels_are_read_in_the_usual_forms():
    log = b'Namespace(lr=0.1, model="vit_b")\n{"batch size": 32}\n<nfft>131072</nfft>\nrunning on node07\nTook: 3.5s\n'
    found = {}
    SharedFields(labelled_values(log)).read(log, found)
    expected = {"lr": "0.1", "model": "vit_b", "batch size": "32", "nfft": "131072", "Took": "3.5"}
    assert found == expected | {'what follows "on"': "node07"}


@settings(max_examples=60, derandomize=True)
@given(st.lists(st.sampled_from([b"a", b"rate", b" ", b"=", b":", b">", b"1.5", b"\n", b"\xff", b"'", b"-"])))
def test_every_label_that_is_found_can_be_read_again(pieces):
    log, found = b"".join(pieces), {}
    labels = labelled_values(log)
    SharedFields(labels).read(log, found)
    assert found.keys() <= set(map(name_of, labels))
    assert bool(found) == bool(labels)
