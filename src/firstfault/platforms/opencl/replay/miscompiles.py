"""Find a driver's miscompile: a launch that passes Oclgrind's checks, and gives another result on the device."""

import re
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np

from firstfault.capsules.agreement import Agreement, Likeness, agreement
from firstfault.capsules.format import Capsule
from firstfault.capsules.variants import variant
from firstfault.model.cause import Cause, Certainty
from firstfault.model.event import Event, Role
from firstfault.model.fault import Fault, Note, Step
from firstfault.model.label import Label
from firstfault.platforms.api import Checked, Replayed
from firstfault.platforms.opencl.replay.details import details_of
from firstfault.platforms.opencl.replay.experiments import Experiments
from firstfault.platforms.opencl.replay.packing import SOURCE
from firstfault.platforms.opencl.replay.running import device_names

DEVICE_RESULT = "the device's result"
_UNOPTIMISED = "-cl-opt-disable"
_UNOPTIMISED_BUILD = f"the build option {_UNOPTIMISED}"
_MOST_DEVICES = 4
_COMMENT = re.compile(rb"//.*|/\*(?s:.*?)\*/")
_FLOATS = re.compile(rb"\b(float|double|half)\d*\b|\b\d+\.|\.\d")
_GROUP_SHAPE = re.compile(rb"\bget_(local|group|num_groups)")
_LOOSE_MATHS = re.compile("-cl-(fast-relaxed|unsafe-math|mad-enable|finite-math|denorms)")
_SCALAR = re.compile(r"(float|double)\d*")
_NUDGE = 8  # units in the last place, about the error that the standard allows its functions


def compare_with_device(experiments: Experiments, expected: Path, found: Checked) -> None:
    """Add to `found` what the device makes of a launch whose simulated result is `expected`."""
    capsule, code = experiments.capsule, _COMMENT.sub(b"", experiments.source)
    if capsule.missing or (capsule.block is None and _GROUP_SHAPE.search(code)):
        return  # the two would not run the same launch
    if not (run := experiments.replay(capsule, repeat=3)):
        found.not_checked.append(f"whether the device's result for {capsule.kernel} is Oclgrind's")
        return
    if run.event:
        if capsule.fault and not found.leads:
            text = "on Oclgrind the launch stays in bounds and has no race, so suspect the driver or its stack size"
            run.event.evidence.append(Note(text, "driver?", Certainty.INFERRED))
            found.events.append(run.event)
        return
    wrong = agreement(capsule, expected, run.outputs[0])
    is_exact = not _FLOATS.search(code)
    if wrong.likeness is not Likeness.DIFFERENT:
        found.checked.append(DEVICE_RESULT)
    elif why := _innocent_reason(experiments, expected, run, is_exact=is_exact):
        found.not_checked.append(f"the device's result for {capsule.kernel}, which {why}")
    else:
        found.events.append(_miscompile(experiments, expected, run, wrong, is_exact=is_exact))
        found.expected = expected


def _innocent_reason(experiments: Experiments, expected: Path, run: Replayed, *, is_exact: bool) -> str | None:
    capsule, first = experiments.capsule, run.outputs[0]
    if any(agreement(capsule, first, other).likeness is Likeness.DIFFERENT for other in run.outputs[1:]):
        return "varies from run to run"
    if not is_exact:
        nudged = experiments.on_device(_nudged(capsule, experiments.scratch))
        if not nudged or agreement(capsule, first, nudged).likeness is Likeness.DIFFERENT:
            return "is too sensitive to rounding to compare with Oclgrind's"
    depends = experiments.depends_on_order(expected)
    if depends is None:
        return "differs from Oclgrind's, with no time left to learn why"
    return "depends on the order of its work-items" if depends else None


def _nudged(capsule: Capsule, scratch: Path) -> Capsule:
    """Return a copy that rounds differently: its inputs are off by a rounding error, and no multiply-add is fused."""
    random = np.random.default_rng(0)

    def nudge(data: bytes, dtype: str) -> bytes:
        values = np.frombuffer(data, dtype)
        with np.errstate(all="ignore"):
            moved = values * (1 + np.finfo(dtype).eps * random.uniform(-_NUDGE, _NUDGE, values.size))
            return bytes(moved.astype(dtype))

    floats = [buffer for buffer in capsule.buffers if buffer.dtype in ("float16", "float32", "float64")]
    files = {buffer.file: nudge(capsule.file(buffer.file).read_bytes(), buffer.dtype or "") for buffer in floats}
    files[SOURCE] = b"#pragma OPENCL FP_CONTRACT OFF\n" + capsule.file(SOURCE).read_bytes()
    details = details_of(capsule)
    for argument in details.arguments:
        if argument.bytes and (scalar := _SCALAR.fullmatch(argument.type)):
            argument.bytes = nudge(bytes.fromhex(argument.bytes), "f4" if scalar[1] == "float" else "f8").hex()
    return variant(capsule, scratch, files, msgspec.to_builtins(details))


def _miscompile(experiments: Experiments, expected: Path, run: Replayed, wrong: Agreement, *, is_exact: bool) -> Event:
    capsule = experiments.capsule
    rows = {
        name: agreement(capsule, expected, other.outputs[0]).likeness is not Likeness.DIFFERENT
        for name, other in _other_builds(experiments, run.device)
        if other and other.outputs
    }
    is_shown = any(rows.values())
    summary = f"the driver of {run.device} computes a wrong result for {capsule.kernel}"
    fault = Fault(cause=Cause.WRONG_RESULT, summary=summary, kernel=capsule.kernel, device_name=run.device)
    fault.certainty = Certainty.CONFIRMED if is_shown else Certainty.INFERRED
    # Two correct drivers can round far apart, and the simulator has bugs too.
    by_optimiser = rows.get(_UNOPTIMISED_BUILD) and not _LOOSE_MATHS.search(details_of(capsule).options)
    event = Event(fault=fault, role=Role.FAULT if by_optimiser or (is_shown and is_exact) else Role.ERROR)
    basis = "on Oclgrind the kernel stays in bounds, and gives one result in either order of its work-items"
    event.evidence = [
        Note(basis, Label.DRIVER, fault.certainty),
        *(note for note in wrong.notes() if note.label != Label.USUAL_CAUSE),
    ]
    event.comparison = wrong.difference.comparison if wrong.difference else None
    lines = [f"{name}: {'agrees with Oclgrind' if agrees else 'wrong too'}" for name, agrees in rows.items()]
    driver = f"; the driver is {capsule.driver}" if run.device == capsule.device else ""
    event.evidence += [Note(f"other builds{driver}", "also tried", lines=lines)]
    if works := next((name for name, agrees in rows.items() if agrees), None):
        event.next_steps.append(Step(f"Until the driver is fixed, use what gives the right result: {works}."))
    advice = (
        "Try a newer driver, or send its vendor the capsule: its replay.py needs only pyopencl, and checks the result."
    )
    event.next_steps.append(Step(advice))
    return event


def _other_builds(experiments: Experiments, used: str) -> Iterator[tuple[str, Replayed | None]]:
    capsule = experiments.capsule
    yield _UNOPTIMISED_BUILD, experiments.replay(capsule, f"--options={_UNOPTIMISED}")
    others = {
        key: name for key, name in device_names(experiments.left).items() if name != used and "Oclgrind" not in name
    }
    for key, name in list(others.items())[:_MOST_DEVICES]:
        yield name, experiments.replay(capsule, device=key)
