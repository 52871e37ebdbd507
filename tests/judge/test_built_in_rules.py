"""Each rule that the platforms declare, with events that it links and a twin that it must leave alone."""

import pytest

from firstfault.workflows.analysis.logs import catalogue
from judge_events import ERROR, HINT, SUSPECT, first_of, job, system

EFFECT_LINE = 1000


def at(lines, role=ERROR, rank=0, **fields):
    """Puts the cause this many lines after the effect. One that is earlier needs a weak role, or it would be first."""
    return lambda what: job("cause", what, EFFECT_LINE + lines, role, rank=rank, **fields)


def in_the_systems_log(what):
    return system("cause", what)


SYSTEM, PEER, HOURS_BEFORE = in_the_systems_log, at(900, rank=1), at(-900, SUSPECT, time=0)

# The cause, the effect, where the cause stands, and where it stands in the twin.
ROWS = [
    # Any platform
    ("library-mismatch", "host-crash crash-signal", at(-8, SUSPECT), at(-9, SUSPECT)),
    ("data-race checker", "host-exception", SYSTEM, at(1)),
    ("thermal-power", "illegal-address sticky", SYSTEM, at(1)),
    ("misaligned-address", "host-exception catch-all", SYSTEM, at(1)),
    ("device-hang", "no-device", SYSTEM, at(1)),
    ("device-assert", "unknown-device-error opaque", at(60), at(61)),
    ("arch-mismatch", "unknown-device-error vague", at(30), at(31)),
    ("host-exception setup", "no-device", at(-900, HINT), at(-900, HINT, rank=1)),
    ("driver-mismatch", "no-device", at(20), at(21)),
    ("device-out-of-memory", "network victim", at(900), at(-900, HINT)),
    ("host-exception", "network victim", PEER, at(1)),
    ("host-out-of-memory out-of-memory-kill", "killed sigkill", at(900), PEER),
    ("killed scheduler", "killed signalled", at(400), at(401)),
    ("build-failure compiler-error", "build-failure build-wrapper", at(400), at(401)),
    ("launch-config", "host-exception exception", at(8), at(9)),
    ("no-device", "host-crash", at(-8, SUSPECT), at(-9, SUSPECT)),
    ("host-crash kernel-crash-report", "host-crash", SYSTEM, at(1)),
    ("network fabric-error", "network mpi-error", at(20), at(21)),
    ("collective-mismatch", "host-exception", at(3), at(4)),
    # CUDA
    ("illegal-address exact-xid", "unknown-device-error bare-xid", at(200), at(201)),
    ("illegal-address sticky", "device-out-of-memory library-allocation", at(400), at(401)),
    ("network nccl-reason", "network nccl-result", at(8), at(9)),
    ("network nccl-reason", "collective-timeout", at(-200, SUSPECT), at(-201, SUSPECT)),
    ("invalid-api-use capture", "invalid-api-use capture-invalidated", at(900), PEER),
    ("device-assert assertion", "device-assert bare-assert", at(900), PEER),
    # PyTorch and XLA
    ("collective-timeout flight-record", "collective-timeout", PEER, HOURS_BEFORE),
    ("arch-mismatch unsupported-gpu", "unknown-device-error vague", at(-900, HINT), at(-900, HINT, rank=1)),
    ("device-out-of-memory memory-short", "unknown-device-error vague", at(-100, HINT), at(-101, HINT)),
    # Ascend
    ("illegal-address npu", "unknown-device-error npu-wrapper", at(900), HOURS_BEFORE),
    ("illegal-address npu", "unknown-device-error npu-vague", PEER, HOURS_BEFORE),
    ("unknown-device-error npu-vague", "unknown-device-error npu-inner", at(900), PEER),
    ("unknown-device-error npu-inner", "unknown-device-error npu-wrapper", at(900), PEER),
    ("unknown-device-error npu-heading", "host-exception", at(5), at(6)),
    ("memory-hardware npu-hardware", "illegal-address aicore", at(20), at(21)),
    ("interconnect npu-link", "collective-timeout", at(20), at(21)),
    ("device-out-of-memory", "illegal-address aicore", at(-900, SUSPECT), at(1)),
    ("killed", "illegal-address npu-remote", at(-900, SUSPECT, rank=1), at(-1, SUSPECT)),
    ("illegal-address aicore", "collective-timeout npu-victim", PEER, HOURS_BEFORE),
    ("invalid-api-use", "illegal-address aicore", at(-200, SUSPECT), at(-201, SUSPECT)),
]


def effect_of(what):
    return job("effect", what, EFFECT_LINE, rank=0, time=20_000)


@pytest.fixture(scope="module")
def rules():
    return catalogue().content.rule


@pytest.mark.parametrize(("cause", "effect", "linked", "twin"), ROWS, ids=[f"{row[0]} > {row[1]}" for row in ROWS])
def test_a_rule_links_its_events_and_not_the_twin(rules, cause, effect, linked, twin):
    events = [linked(cause), effect_of(effect)]
    assert (first_of(events, rules), first_of(events)) == ("cause", "effect")
    assert first_of([twin(cause), effect_of(effect)], rules) == "effect"


def test_every_rule_has_a_row(rules):
    def links(rule, cause, effect, linked, _):
        return first_of([linked(cause), effect_of(effect)], [rule]) == "cause"

    assert [rule.because for rule in rules if not any(links(rule, *row) for row in ROWS)] == []
