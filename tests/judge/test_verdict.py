"""What the verdict says besides its first fault: the outcome, what followed, and what is only a warning."""

import pytest

from firstfault.model.fault import Note
from judge_events import ERROR, HINT, SUSPECT, SYMPTOM, job, recorded, rule, system, verdict_of

LINE = [Note("a line")]


def texts(notes):
    return [note.text for note in notes]


def labels(verdict):
    return [note.label for note in verdict.evidence]


@pytest.mark.parametrize(
    ("findings", "status", "outcome", "evidence"),
    [
        ({}, None, "clean", []),
        ({}, 0, "clean", []),
        ({}, 1, "inconclusive", []),
        ({"not_checked": ["races"]}, 0, "clean", []),
        ({"gaps": ["a damaged log"]}, 0, "inconclusive", []),
        ({"failures": LINE}, None, "inconclusive", ["failure"]),
        ({"suspects": LINE}, None, "inconclusive", ["suspicious"]),
        ({"suspects": LINE, "failures": LINE}, 1, "inconclusive", ["suspicious", "failure"]),
        ({"suspects": LINE}, 0, "clean", []),
    ],
)
def test_the_outcome_without_a_fault(findings, status, outcome, evidence):
    verdict = verdict_of([], status=status, **findings)
    assert (verdict.outcome, labels(verdict), verdict.fault) == (outcome, evidence, None)


LOGGED = job("first", "non-finite", time=20)
IN_DMESG = system("first", "device-lost", device=0)


@pytest.mark.parametrize(
    ("first", "other", "place"),
    [
        (LOGGED, job("other", "host-exception catch-all", 101), "consequences"),
        (LOGGED, job("other", "build-failure", 101), "warnings"),  # later, but nothing links the two
        (LOGGED, job("other", line=1, role=SYMPTOM), "consequences"),
        (LOGGED, job("other", line=1, role=SUSPECT), "warnings"),
        (LOGGED, job("other", line=101, role=HINT), "warnings"),
        (LOGGED, job("other", line=101, outlived=True), "warnings"),
        (LOGGED, job("other", line=101, time=20_000), "warnings"),
        (LOGGED, system("other", "device-lost"), "warnings"),
        (LOGGED, recorded("other", "no-device", ERROR, time=30), "consequences"),
        (LOGGED, recorded("other", "no-device", ERROR, time=10), "warnings"),
        (LOGGED, recorded("other", "no-device", ERROR), "warnings"),
        (LOGGED, job("other", "host-exception last-resort", 101), None),
        (LOGGED, job("other", "host-exception last-resort", 1, outlived=True), None),
        (IN_DMESG, system("other", "device-hang", 101, HINT, device=0), "consequences"),
        (IN_DMESG, system("other", "device-hang", 101, HINT, device=1), "warnings"),
        (IN_DMESG, system("other", "device-hang", 99, HINT, device=0), "warnings"),
        (recorded("first", "data-race", time=20), job("other", time=10), "consequences"),
        (recorded("first", "data-race"), job("other", "data-race"), None),  # the same fault, told twice
    ],
)
def test_where_another_event_is_listed(first, other, place):
    verdict = verdict_of([first, other])
    listed = {name: texts(getattr(verdict, name)) for name in ("consequences", "warnings")}
    assert verdict.summary == "first"
    assert listed == {name: ["other"] if name == place else [] for name in listed}


def test_a_last_resort_can_be_the_fault():
    assert verdict_of([job("first", "host-exception last-resort")]).summary == "first"


@pytest.mark.parametrize(
    ("kinds", "kernel", "evidence"),
    [("asynchronous", "scale", ["detail", "surfaced"]), ("asynchronous", None, ["detail"]), ("", "scale", ["detail"])],
)
def test_what_the_programs_own_report_adds_to_the_recorders(kinds, kernel, evidence):
    notes = [Note("text", label) for label in ("detail", "surfaced", "advice")]
    echo = job("echo", f"illegal-address {kinds}", 7, evidence=notes)
    verdict = verdict_of([recorded("first", "illegal-address", kernel=kernel), echo])
    assert (labels(verdict), verdict.fault.log.line) == (evidence, 7)


@pytest.mark.parametrize("fields", [{"rank": 1}, {"role": HINT}])
def test_another_ranks_report_or_a_hint_is_no_echo(fields):
    verdict = verdict_of([recorded("first", "data-race", rank=0), job("other", "data-race", **fields)])
    assert (verdict.summary, verdict.fault.log) == ("first", None)


@pytest.mark.parametrize(("cause", "evidence"), [("no-device", ["why first"]), ("host-exception", [])])
def test_a_rule_is_cited_where_it_changes_the_cause(cause, evidence):
    verdict = verdict_of([job("first", f"{cause} a", 1, HINT), job("effect")], [rule("a", "*")])
    assert (labels(verdict), texts(verdict.consequences)) == (evidence, ["effect"])
    assert all(note.certainty == "inferred" for note in verdict.evidence)


@pytest.mark.parametrize(("same_process", "place"), [(True, (3, "own", "scale")), (False, (None, "own", None))])
def test_a_fault_takes_its_place_from_its_own_processs_later_report(same_process, place):
    events = [system("first", "device-lost", host="own"), job("effect", rank=3, host="other", kernel="scale")]
    fault = verdict_of(events, [rule("device-lost", "*", same_process=same_process)]).fault
    assert (fault.rank, fault.host, fault.kernel) == place


@pytest.mark.parametrize(
    ("again", "rank", "evidence", "consequences"),
    [
        (job("failed at 0x2f", line=101, pid=1), None, ["repeated"], 0),
        (job("failed at 0x2f", line=101, pid=1, rank=4), 4, ["repeated"], 0),
        (job("failed at 0x2f", line=101, pid=2, rank=4), None, ["repeated"], 0),
        (job("failed at 0x2f", line=101, kernel="scale"), None, [], 1),
        (job("failed otherwise", line=101), None, [], 1),
    ],
)
def test_repeats_are_folded_into_the_fault(again, rank, evidence, consequences):
    verdict = verdict_of([job("failed at 0x10", pid=1), again])
    assert (verdict.fault.rank, labels(verdict), len(verdict.consequences)) == (rank, evidence, consequences)


def test_the_ranks_that_waited_are_one_consequence_and_have_a_timeline():
    waits = [job(f"waited {n} s", "collective-timeout", log=f"{n}.log", rank=n, time=10 + n * 10) for n in (1, 2)]
    verdict = verdict_of([job("first", rank=0, time=10), *waits])
    assert [note.count for note in verdict.consequences] == [2]
    assert [(mark.lane, mark.kind, mark.seconds[0]) for mark in verdict.timeline.marks] == [
        (0, 0, 0),
        (1, 1, 10),
        (2, 1, 20),
    ]
    assert verdict_of([job("first", rank=0), job("other", line=101, rank=0)]).timeline is None
