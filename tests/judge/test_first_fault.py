"""Events, and the first fault among them. In each row, the event that should be chosen is named "first"."""

import pytest

from judge_events import ERROR, FAULT, HINT, SUSPECT, SYMPTOM, first_of, job, recorded, rule, system

HOUR = 3600
HARDWARE = ["memory-hardware", "interconnect", "thermal-power", "device-lost"]
WAITING = ["collective-timeout", "device-hang", "kernel-timeout", "network", "killed"]


def table(rows):
    return pytest.mark.parametrize("row", rows.values(), ids=rows)


@table(
    {
        "the earlier line": [job("first", line=1), job("other", line=2, role=FAULT)],
        "lines before clocks": [job("first", line=1, time=50), job("other", line=2, time=10)],
        "an error before an earlier suspect": [job("other", line=1, role=SUSPECT), job("first")],
        "a suspect before an earlier symptom": [job("other", line=1, role=SYMPTOM), job("first", role=SUSPECT)],
        "a symptom before a hint": [job("other", line=1, role=HINT), job("first", role=SYMPTOM)],
        "not what the job outlived": [job("other", line=1, outlived=True), job("first")],
        "the job's log before the system's": [system("other", "device-lost", time=1), job("first", time=50)],
        "the system's fault before the job's symptom": [system("first", "device-lost"), job("other", role=SYMPTOM)],
        "two logs, by time": [job("first", "killed", time=10), job("other", "non-finite", log="b", time=13)],
        "within clock skew, the likelier cause": [
            job("other", "killed", time=10),
            job("first", "non-finite", log="b", time=12),
        ],
        "within clock skew, a fault before an error": [
            job("other", "non-finite", time=10),
            job("first", "killed", role=FAULT, log="b", time=11),
        ],
        "alike but for a second": [job("first", time=10), job("other", log="b", time=11)],
        "a log with no times competes": [job("other", "killed", time=10), job("first", log="b")],
        "recordings, by time alone": [
            recorded("first", "killed", ERROR, time=1),
            recorded("other", "data-race", time=2),
        ],
        "a recording with no time is last": [recorded("first", "killed", time=9), recorded("other", "data-race")],
    }
)
def test_order_without_rules(row):
    assert first_of(row) == "first"


@pytest.mark.parametrize(
    ("likelier", "effect"),
    [
        ("illegal-address", "host-exception"),
        ("host-exception", "host-crash"),
        ("host-crash", "network"),
        ("network", "collective-timeout"),
        ("collective-timeout", "killed"),
    ],
)
def test_with_no_order_the_likelier_cause_is_first(likelier, effect):
    assert first_of([job("first", likelier), job("other", effect, log="b")]) == "first"


LINK = "non-finite a"
# The limits of a rule by which kind a explains kind b, the cause, the effect's fields, and whether the rule applies.
RULES = {
    "earlier, at any distance": ({}, job("cause", LINK, 1, HINT), {}, True),
    "later, by default": ({}, job("cause", LINK, 101), {}, False),
    "later, at the limit": ({"later": 5}, job("cause", LINK, 105), {}, True),
    "later, past the limit": ({"later": 5}, job("cause", LINK, 106), {}, False),
    "later, at any distance": ({"later": -1}, job("cause", LINK, 9000), {}, True),
    "earlier, at the limit": ({"earlier": 3}, job("cause", LINK, 97, HINT), {}, True),
    "earlier, past the limit": ({"earlier": 3}, job("cause", LINK, 96, HINT), {}, False),
    "earlier, where none may be": ({"earlier": 0}, job("cause", LINK, 99, HINT), {}, False),
    "another kind": ({}, job("cause", "non-finite c", 1, HINT), {}, False),
    "outlived": ({}, job("cause", LINK, 1, HINT, outlived=True), {}, False),
    "system, from the system": ({"system": True}, system("cause", LINK), {}, True),
    "system, from the job": ({"system": True}, job("cause", LINK, 1, HINT), {}, False),
    "the system's clock is no evidence": ({}, system("cause", LINK, time=300), {"time": 1}, True),
    "same process, one rank": ({"same_process": True}, job("cause", LINK, 1, HINT, rank=1), {"rank": 1}, True),
    "same process, two ranks": ({"same_process": True}, job("cause", LINK, 1, HINT, rank=1), {"rank": 2}, False),
    "same process, two pids": ({"same_process": True}, job("cause", LINK, 1, HINT, pid=1), {"pid": 2}, False),
    "same process, unknown": ({"same_process": True}, job("cause", LINK, 1, HINT), {"pid": 2}, True),
    "a rank outweighs a pid": (
        {"same_process": True},
        job("cause", LINK, 1, HINT, rank=0, pid=1),
        {"rank": 0, "pid": 2},
        True,
    ),
    "the kernel's pid is not a container's": ({"same_process": True}, system("cause", LINK, pid=1), {"pid": 2}, True),
    "other process, two ranks": ({"other_process": True}, job("cause", LINK, 1, HINT, rank=1), {"rank": 2}, True),
    "other process, unknown": ({"other_process": True}, job("cause", LINK, 1, HINT), {}, False),
    "another log, no times": ({}, job("cause", LINK, 1, HINT, "b"), {}, True),
    "another log, a limit in lines": ({"earlier": 500}, job("cause", LINK, 1, HINT, "b"), {}, False),
    "another log, later": ({}, job("cause", LINK, 1, HINT, "b", time=13), {"time": 10}, False),
    "another log, within clock skew": ({}, job("cause", LINK, 1, HINT, "b", time=12), {"time": 10}, True),
    "another log, a doubtful clock": ({}, job("cause", LINK, 1, HINT, "b", time=13, time_error=5), {"time": 10}, True),
    "another log, later allowed": ({"later": -1}, job("cause", LINK, 1, HINT, "b", time=60), {"time": 10}, True),
    "two hours before": ({}, job("cause", LINK, 1, HINT, time=0), {"time": 2 * HOUR}, True),
    "three hours before": ({}, job("cause", LINK, 1, HINT, time=0), {"time": 3 * HOUR}, False),
    "another time zone": ({}, system("cause", LINK, time=0), {"time": 8 * HOUR + 30}, True),
    "no time zone's offset": ({}, system("cause", LINK, time=0), {"time": 8 * HOUR + 600}, False),
    "beyond every time zone": ({}, system("cause", LINK, time=0), {"time": 24 * HOUR}, False),
}


@table(RULES)
def test_when_a_rule_applies(row):
    limits, cause, effect_fields, applies = row
    events = [cause, job("effect", "host-exception b", **effect_fields)]
    assert first_of(events, [rule("a", "b", **limits)]) == ("cause" if applies else "effect")
    assert first_of(events) == "effect"


@pytest.mark.parametrize(
    ("role", "kinds", "by_its_cause"),
    [(FAULT, "", True), (ERROR, "", True), (SUSPECT, "", True), (SYMPTOM, "", False), (HINT, "", False)]
    + [(role, "probe", False) for role in (FAULT, ERROR)],
)
def test_a_weak_event_explains_only_by_its_kinds(role, kinds, by_its_cause):
    events = [job("effect"), job("cause", f"no-device a {kinds}", 101, role)]
    assert first_of(events, [rule("no-device", "*", later=-1)]) == ("cause" if by_its_cause else "effect")
    assert first_of(events, [rule("a", "*", later=-1)]) == "cause"


@table(
    {
        "the earlier": [job("first", LINK, 101), job("other", LINK, 102)],
        "an error before a hint": [job("other", LINK, 1, HINT), job("first", LINK, 102)],
        "the system's before the job's": [job("other", LINK, 101), system("first", LINK)],
        "the job's error before the system's hint": [job("first", LINK, 101), system("other", LINK, role=HINT)],
        "a cause's own cause": [job("other", LINK, 101), job("first", "no-device c", 102)],
        "a circle ends": [job("first", "non-finite a c", 101)],
        "the job's log never explains the system's": [system("first", LINK), job("other", "no-device c", 101)],
    }
)
def test_the_choice_among_explanations(row):
    rules = [rule("a", "b", later=-1), rule("c", "a", later=-1), rule("b", "c", later=-1)]
    assert first_of([job("effect", "host-exception b"), *row], rules) == "first"


def test_a_chain_of_explanations_is_bounded():
    events = [job(f"link {line}", LINK, line) for line in range(20)]
    assert first_of(events, [rule("a", "a", later=-1)]) == "link 8"


FAILED_CALL = recorded("recorded", "device-out-of-memory", ERROR, code="2")


@pytest.mark.parametrize(
    ("ending", "first"),
    [
        (job("logged"), "logged"),  # the program handled the failed call, and died of something else
        (job("logged", "non-finite", role=FAULT), "logged"),
        (job("logged", "device-out-of-memory"), "recorded"),
        (job("logged", code="2"), "recorded"),
        (job("logged", code="3"), "logged"),
        *((job("logged", role=role), "recorded") for role in (SUSPECT, SYMPTOM, HINT)),
        *((job("logged", f"host-exception {kind}"), "recorded") for kind in ("vague", "victim", "catch-all")),
        *((job("logged", f"host-exception {kind}"), "logged") for kind in ("opaque", "sticky", "exception", "probe")),
        *((job("logged", cause), "recorded") for cause in ("host-crash", "unknown-device-error", "invalid-api-use")),
    ],
)
def test_a_failed_call_is_first_only_if_it_fits_the_ending(ending, first):
    assert first_of([FAILED_CALL, ending]) == first


@table(
    {
        "a recorded fault before any line": [
            job("other", "non-finite", time=1),
            recorded("first", "data-race", time=9),
        ],
        "never a recorded hint": [job("first", role=SYMPTOM), recorded("other", "data-race", HINT)],
        "a vague ending takes the call that it matches": [
            recorded("other", "launch-config", ERROR, time=1),
            recorded("first", "invalid-api-use", ERROR, time=2),
            job("logged", "invalid-api-use"),
        ],
        "or else the earliest": [
            recorded("first", "launch-config", ERROR, time=1),
            recorded("other", "no-device", ERROR, time=2),
            job("logged", "invalid-api-use"),
        ],
    }
)
def test_the_recorder_against_the_log(row):
    assert first_of(row) == "first"


@pytest.mark.parametrize(
    ("logged", "first"),
    [
        *((system("logged", cause), "logged") for cause in HARDWARE),
        (system("logged", "illegal-instruction"), "recorded"),
        (system("logged", "device-lost", role=ERROR), "recorded"),
        (system("logged", "device-lost", time=30 * HOUR), "recorded"),
        (job("logged", "device-lost", role=FAULT), "recorded"),
    ],
)
def test_only_failing_hardware_in_the_systems_log_outranks_a_recorded_fault(logged, first):
    assert first_of([recorded("recorded", "illegal-address", time=0), logged]) == first


@pytest.mark.parametrize(
    ("cause", "peer", "first"),
    [
        ("illegal-address", job("peer", rank=1, time=10), "peer"),
        ("illegal-address", job("peer", rank=1, time=30), "recorded"),
        ("illegal-address", job("peer", rank=1), "recorded"),
        ("illegal-address", job("peer", rank=0, time=10), "recorded"),
        ("illegal-address", job("peer", "host-exception victim", rank=1, time=10), "recorded"),
        ("illegal-address", job("peer", role=SYMPTOM, rank=1, time=10), "recorded"),
        ("illegal-address", job("peer", "illegal-address", rank=1, time=10), "recorded"),
        *(("illegal-address", job("peer", cause, rank=1, time=10), "recorded") for cause in WAITING),
        *((cause, job("peer", rank=1), "peer") for cause in WAITING),
        ("device-hang", job("peer", rank=1, time=30), "recorded"),
    ],
)
def test_a_peer_that_failed_before_the_recorded_rank(cause, peer, first):
    assert first_of([recorded("recorded", cause, rank=0, time=20), peer]) == first


@pytest.mark.parametrize(
    ("event", "if_it_succeeded", "otherwise"),
    [
        (recorded("it", "data-race"), "it", "it"),
        (system("it", "device-lost"), "it", "it"),
        (recorded("it", "data-race", outlived=True), "it", None),
        (recorded("it", "no-device", ERROR), None, "it"),
        (job("it", role=FAULT), None, "it"),
        (job("it", outlived=True), None, None),
        (job("it", role=HINT), None, None),
    ],
)
def test_the_exit_status_decides_what_counts(event, if_it_succeeded, otherwise):
    assert [first_of([event], status=status) for status in (0, 1, None)] == [if_it_succeeded, otherwise, otherwise]
