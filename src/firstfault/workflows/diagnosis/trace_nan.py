"""Rerun training that went non-finite, tracing only the steps near the first bad one."""

import time
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from firstfault.model.cause import Cause, Certainty
from firstfault.model.fault import Note
from firstfault.model.verdict import Verdict
from firstfault.platforms import registry
from firstfault.platforms.api import StepTracer
from firstfault.runfolder.folder import SavedRun
from firstfault.runfolder.settings import Settings


def can_trace(verdict: Verdict) -> bool:
    return _tracer_for(verdict) is not None


def took_steps(run: SavedRun) -> bool:
    """Return whether the program trained a model."""
    return any(platform.step_tracer().took_steps(run) for platform in registry.PLATFORMS if platform.step_tracer)


def _tracer_for(verdict: Verdict) -> StepTracer | None:
    tracers = (platform.step_tracer() for platform in registry.PLATFORMS if platform.step_tracer)
    return next((tracer for tracer in tracers if verdict.fault and tracer.lacks_origin(verdict.fault)), None)


def trace_step(
    verdict: Verdict,
    watch: Callable[[str, Settings, float], Verdict],
    *,
    budget: float,
    say: Callable[[str], None] = lambda line: None,
) -> Verdict:
    """The traced verdict, or `verdict` with the reason why there is none. `watch` makes one named run."""
    tracer = _tracer_for(verdict)
    assert tracer
    deadline = time.monotonic() + budget

    def traced(name: str, window: Mapping[str, str]) -> Verdict | None:
        if (left := deadline - time.monotonic()) <= 0:
            return None
        found = watch(name, Settings(numerics=True, variables=dict(window)), left)
        return found if found.fault and found.fault.cause is Cause.NON_FINITE and not can_trace(found) else None

    steps = tracer.steps_near(verdict)
    say(f"tracing steps {steps[0]:,} to {steps[-1]:,}")
    found, scope = traced("traced-near", tracer.variables_for(steps)), f"steps {steps[0]:,} to {steps[-1]:,}"
    # The value is older than those steps, or the program is not seeded and fails at another.
    if found is None or (steps[0] and found.fault and found.fault.certainty is Certainty.INFERRED):
        say("its origin is not in those steps: tracing from the start")
        if whole := traced("traced-whole", {}):
            found, scope = whole, "every step"
    if found is None:
        why = "the budget ran out" if time.monotonic() >= deadline else "the traced run did not meet it"
        steps_left = [step for step in verdict.next_steps if not step.command]
        unchecked = [*verdict.not_checked, f"which operator made the value: {why}"]
        return replace(verdict, not_checked=unchecked, next_steps=steps_left)
    found.evidence.append(Note(f"{scope} of a second run; in the first, {verdict.summary}", "traced"))
    found.exit_status = verdict.exit_status
    return found
