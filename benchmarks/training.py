"""What each check adds to a training step on a GPU, beside its peer. Usage: training.py [--script FILE] [NAME...]

The contenders stay alive and take turns on the device, so that drift hits them alike.
"""

import argparse
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from measure import FIRSTFAULT, Command, report

PROGRAMS = Path(__file__).with_name("programs")
ROUNDS, STEPS_IN_TURN = 5, 8
SLOW_STEP = 0.5  # seconds: a contender this slow gets one short turn
UNCACHED = ("env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1")


@dataclass(frozen=True)
class Way:
    wrapper: Command = ()
    flags: Command = ()
    target: float | None = None

    def command(self, script: Path) -> Command:
        return (*self.wrapper, sys.executable, PROGRAMS / "in_turns.py", *self.flags, script, "1000000")


WAYS = {
    "run": Way((*FIRSTFAULT, "run", "--"), target=1.02),
    "sanitizer": Way(("compute-sanitizer",)),
    "guard": Way((*FIRSTFAULT, "run", "--guard", "--"), target=1.3),
    "guard-only": Way((*FIRSTFAULT, "run", "--guard-only", "vectorized_layer_norm_kernel", "--")),
    "padded-sanitizer": Way((*UNCACHED, "compute-sanitizer", "--padding", "256")),
    "numerics": Way((*FIRSTFAULT, "run", "--numerics", "--"), target=1.4),
    "trace": Way((*FIRSTFAULT, "run", "--trace", "--"), target=1.7),
    "detect_anomaly": Way(flags=("--anomaly",)),
}
# No more than these fit in 80 GB at once.
TOGETHER = (
    ["run", "guard", "guard-only"],
    ["numerics", "trace", "detect_anomaly"],
    ["sanitizer"],
    ["padded-sanitizer"],
)


@dataclass(frozen=True)
class Turn:
    step: float
    host_bytes: float
    device_bytes: float


class Contender:
    def __init__(self, command: Command) -> None:
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)

    def result(self) -> Turn:
        line = next((line for line in self._process.stdout if line.startswith("turn ")), None)
        if line is None:
            sys.exit(f"this ended early: {self._process.args}")
        return Turn(*map(float, line.split()[1:]))

    def turn(self, steps: int) -> Turn:
        print(steps, file=self._process.stdin)
        return self.result()

    def end(self) -> None:
        self._process.communicate()


def start(names: list[str], script: Path) -> dict[str, Contender]:
    contenders = {name: Contender(WAYS.get(name, Way()).command(script)) for name in ("bare", *names)}
    for contender in contenders.values():
        contender.result()
    return contenders


def time_steps(contenders: dict[str, Contender]) -> None:
    turns = {name: [each.turn(3)] for name, each in contenders.items()}
    quick = [name for name in contenders if turns[name][0].step < SLOW_STEP]
    for _ in range(ROUNDS):
        for name in quick:
            turns[name].append(contenders[name].turn(STEPS_IN_TURN))
    steps = {name: statistics.median(turn.step for turn in turns[name][-ROUNDS:]) for name in contenders}
    report("a bare step", steps["bare"] * 1e3, " ms")
    for name in list(contenders)[1:]:
        report(f"a step under {name}", steps[name] / steps["bare"], "x", WAYS[name].target if name in WAYS else None)
    for name in {"guard", "numerics"} & {*contenders}:
        ratio = turns[name][-1].device_bytes / turns["bare"][-1].device_bytes
        report(f"device memory reserved under {name}", ratio, "x", 1.15 if name == "guard" else None)


def measure_growth(tracing: Contender, steps: int) -> None:
    before, after = tracing.turn(STEPS_IN_TURN), tracing.turn(steps)
    report(f"growth of host memory over {steps} traced steps", (after.host_bytes - before.host_bytes) / 1e6, " MB")
    report("growth of device memory", (after.device_bytes - before.device_bytes) / 1e6, " MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--script", type=Path, default=PROGRAMS / "train.py")
    parser.add_argument("names", nargs="*", help=f"of {', '.join(WAYS)}; each needs 13 GB of device memory")
    given = parser.parse_args()
    if unknown := set(given.names) - set(WAYS):
        parser.error(f"unknown: {', '.join(unknown)}")
    for names in [given.names] if given.names else TOGETHER:
        contenders = start(names, given.script)
        time_steps(contenders)
        if "numerics" in contenders:
            measure_growth(contenders["numerics"], 100)
        for contender in contenders.values():
            contender.end()


if __name__ == "__main__":
    main()
