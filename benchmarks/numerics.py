"""What `--numerics` adds to a step on a GPU, in six kinds of program, beside each framework's own check.

Usage: numerics.py [NAME...]. The contenders stay alive and take turns on the device, as in training.py.
"""

import statistics
import sys
from dataclasses import dataclass

from measure import FIRSTFAULT, Command, report
from training import PROGRAMS, ROUNDS, STEPS_IN_TURN, Contender

TRACED = (*FIRSTFAULT, "run", "--numerics", "--")


@dataclass(frozen=True)
class Program:
    arguments: Command
    target: float
    peer: str | None = "detect_anomaly"


CASES = {
    "train": Program(("train.py", "1000000"), 1.4),
    "train-compiled": Program(("train.py", "1000000", "compiled"), 1.2, None),
    "generate": Program(("small_models.py", "generate"), 2, None),
    "trainer": Program(("small_models.py", "trainer"), 2),
    "cuda-graphs": Program(("small_models.py", "cuda_graphs"), 2, None),
    "jax": Program(("train_jax.py",), 1.1, "jax_debug_nans"),
}


def commands(program: Program) -> dict[str, Command]:
    script, *rest = program.arguments
    if program.peer == "jax_debug_nans":
        bare = (sys.executable, PROGRAMS / script, *rest)
        peer = ("env", "JAX_DEBUG_NANS=1", *bare)
    else:
        driver = (sys.executable, PROGRAMS / "in_turns.py")
        bare, peer = (*driver, PROGRAMS / script, *rest), (*driver, "--anomaly", PROGRAMS / script, *rest)
    peers = {program.peer: peer} if program.peer else {}
    return {"bare": bare, "--numerics": (*TRACED, *bare), **peers}


def measure(name: str, program: Program) -> None:
    contenders = {way: Contender(command) for way, command in commands(program).items()}
    for contender in contenders.values():
        contender.result()
    turns = [{way: each.turn(STEPS_IN_TURN) for way, each in contenders.items()} for _ in range(ROUNDS)]
    steps = {way: statistics.median(turn[way].step for turn in turns) for way in contenders}
    report(f"{name}: a bare step", steps["bare"] * 1e3, " ms")
    for way in list(contenders)[1:]:
        report(f"{name}: under {way}", steps[way] / steps["bare"], "x", program.target if way == "--numerics" else None)
    last = turns[-1]
    report(f"{name}: device memory under --numerics", last["--numerics"].device_bytes / last["bare"].device_bytes, "x")
    for contender in contenders.values():
        contender.end()


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(CASES):
        sys.exit(f"unknown: {', '.join(unknown)}; choose from {', '.join(CASES)}")
    for name in sys.argv[1:] or CASES:
        measure(name, CASES[name])
