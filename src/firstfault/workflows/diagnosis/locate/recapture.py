"""Capture a faulty launch in a new run, whose addresses and launch numbers may differ.

Every launch of the kernel is saved before it runs, and the one that faults is kept, whatever its number is this time.
"""

from collections.abc import Iterator

from firstfault.capsules.request import Mode, Request
from firstfault.capsules.taken import State, Taken, kind_of, recordings
from firstfault.model.cause import Cause
from firstfault.model.fault import Fault
from firstfault.runfolder.settings import Settings
from firstfault.workflows.diagnosis.locate.session import Session, Watched
from firstfault.workflows.replay.pack import raise_the_limit, replayer_of, why_not_taken

_QUEUED_LAUNCHES = 1100  # about as many as a driver holds unfinished
_LEAST_TRIES = 2  # after the first, while they are cheap


def capture_again(session: Session, seen: Watched, fault: Fault) -> Taken | None:
    symbol, name = _symbol_of(seen, fault)
    was = seen.run.settings
    settings = Settings(guard=was.guard, hang_after=was.hang_after, dump=False, capture=symbol)
    for number, (request, step) in enumerate(_tries(session, fault, name, is_named=symbol is not None)):
        if step and not session.start(step):
            return None
        run, found = session.capture(settings, request, session.patience(0.5 if number else 0.8))
        wanted = [State.FAULTED, *([State.PASSED] if request.mode is Mode.FIRST else [])]
        # A launch that was running when we ended the program had not failed, unless hanging is its fault.
        if run.timed_out_after is None or fault.cause is Cause.DEVICE_HANG:
            wanted.append(State.RUNNING)
        if taken := next((taken for taken in found if taken.row.state in wanted), None):
            return taken
        if symbol and (refused := next((taken for taken in found if not taken.is_complete), None)):
            session.not_checked.append(f"a replay of {name}: {why_not_taken(refused, session.plan.capsule_limit)}")
            if refused.row.state == State.TOO_LARGE:
                session.next_steps.append(raise_the_limit(refused.row.bytes))
            return None
        session.discard(run)
        if run.timed_out_after and run.timed_out_after < 2 * session.first_seconds:
            session.out_of_time(f"the program came to {name} again")
            return None
    session.not_checked.append(f"a replay: {name} did not come to its fault again")
    return None


def _tries(session: Session, fault: Fault, name: str, *, is_named: bool) -> Iterator[tuple[Request, str | None]]:
    """The first skips the early launches, which costs another try if the fault comes sooner this time."""
    launch = fault.launch
    number = (launch.number or (launch.of or 0) - _QUEUED_LAUNCHES) if launch else 0
    near = max(int(0.98 * number) - 200, 0)
    yield Request(mode=Mode.FAULTING, after=near), f"running again, to capture {name} when it fails"
    yield Request(mode=Mode.FAULTING), f"trying again, with every launch of {name} saved"
    reserve = max(session.left(0.5), 10 * session.first_seconds)
    for _ in range(max(session.plan.chances, _LEAST_TRIES) - 1):
        if session.left() > reserve:
            yield Request(mode=Mode.FAULTING), None
    if is_named:
        request = Request(mode=Mode.FIRST, after=max(number - 1, 0), block=launch.block if launch else None)
        yield request, f"capturing {name} where it failed before, as it has not failed again"


def _symbol_of(seen: Watched, fault: Fault) -> tuple[str | None, str]:
    """The recorder's name for the fault's kernel, and a short one."""
    for recording in recordings(seen.run.path):
        if fault.kernel and (replayer := replayer_of(kind_of(recording))):
            for symbol in (kernel.name for kernel in recording.kernels.values() if kernel.name):
                if fault.kernel in (symbol, replayer.full_name(symbol)):
                    return symbol, replayer.short_name(symbol)
    return None, "the unknown kernel"
