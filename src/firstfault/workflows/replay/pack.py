"""Pack the launches that a run captured into capsules."""

import math
import shlex
import shutil
from pathlib import Path

from firstfault.capsules.format import Capsule, is_capsule, open_capsule
from firstfault.capsules.request import DEFAULT_LIMIT, LIMIT_FLAG, PLAN_VARIABLE
from firstfault.capsules.taken import State, Taken, taken_in
from firstfault.model.cause import Action
from firstfault.model.fault import Fault, Note, Reproducer, Step
from firstfault.model.verdict import Verdict
from firstfault.model.wording import rounded_size
from firstfault.platforms import registry
from firstfault.platforms.api import Replayer
from firstfault.runfolder.folder import SavedRun
from firstfault.storage.private import make_private_folder

CAPSULE = "capsule"  # its name in a run's or a diagnosis's folder
FAILING = (State.FAULTED, State.RUNNING)


def replayer_of(kind: str) -> Replayer | None:
    load = registry.named(kind).replayer
    return load() if load else None


def short_name(kind: str, kernel: str) -> str:
    replayer = replayer_of(kind)
    return replayer.short_name(kernel) if replayer else kernel


def pack(taken: Taken, folder: Path, fault: Fault | None = None) -> Capsule:
    replayer, row = replayer_of(taken.kind), taken.row
    assert replayer is not None
    make_private_folder(folder, exist_ok=False)
    capsule = Capsule(
        path=folder,
        kind=taken.kind,
        kernel=taken.symbol,
        grid=row.grid,
        block=row.block,
        launch=row.launch,
        launched_from=row.site,
        in_graph=bool(row.in_graph),
        fault=fault,
    )
    replayer.pack(taken, capsule)
    return capsule.seal()


def keep(capsule: Capsule, folder: Path, expected: Path | None = None) -> None:
    """Move a capsule to `folder`, in place of any that is there, with the right results in `expected` if given."""
    if capsule.path != folder:
        shutil.rmtree(folder, ignore_errors=True)
        capsule.path = capsule.path.rename(folder)
    for buffer in capsule.buffers if expected else ():
        buffer.expected = buffer.file.removesuffix(".bin") + "-expected.bin"
        shutil.copyfile(Path(expected or "", buffer.file), folder / buffer.expected)
    capsule.seal()


def size_note(capsule: Capsule) -> Note:
    return Note(f"{rounded_size(capsule.size)}. It holds your code and data, so look before you share it", "capsule")


def why_not_taken(taken: Taken, limit: int) -> str:
    if taken.row.state == State.TOO_LARGE:
        return f"its capsule would be at least {rounded_size(taken.row.bytes)}, and the limit is {rounded_size(limit)}"
    return taken.row.why or "the program ended while it was being saved"


def raise_the_limit(size: int) -> Step:
    return Step(f"To capture it, run `firstfault diagnose` with {LIMIT_FLAG} {math.ceil(size * 1.1 / 2**30)}G.")


def attach_capsule(run: SavedRun, verdict: Verdict) -> None:
    """For `run --capture KERNEL`: the launch that failed, or else the first, becomes a capsule in the run's folder."""
    if not run.settings.capture or PLAN_VARIABLE in run.settings.variables:
        return
    folder, found = run.path / CAPSULE, taken_in(run.path)
    failing = next((taken for taken in found if taken.row.state in FAILING), None)
    failing = failing if verdict.fault else None
    if kept := failing or next((taken for taken in found if taken.row.state == State.PASSED), None):
        capsule = open_capsule(folder) if is_capsule(folder) else pack(kept, folder, verdict.fault if failing else None)
        if not failing:
            text = f"{short_name(capsule.kind, capsule.kernel)} did not fault, so its first launch was kept"
            verdict.evidence.append(Note(text, "captured"))
        verdict.reproducer = Reproducer(str(folder))
        verdict.evidence.append(size_note(capsule))
        verdict.next_steps.insert(0, check_step(capsule))
    if failing:
        return
    for refused in (taken for taken in found if not taken.is_complete):
        name = short_name(refused.kind, refused.symbol)
        verdict.not_checked.append(f"{name} could not be captured: {why_not_taken(refused, DEFAULT_LIMIT)}")
        if refused.row.state == State.TOO_LARGE:
            verdict.next_steps.append(raise_the_limit(refused.row.bytes))


def check_step(capsule: Capsule) -> Step:
    command = shlex.join(["firstfault", "replay", "--check", str(capsule.path)])
    return Step("Run that launch alone, here or on another machine:", command, Action.REPLAY)
