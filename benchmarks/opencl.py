"""What `run` and its checks cost an OpenCL kernel, and how much sooner `diagnose` finds an overrun than Oclgrind.

    python benchmarks/opencl.py [overhead [SIDE]] [diagnose] [healthy]

PYOPENCL_CTX chooses the device.
"""

import json
import re
import sys
import tempfile
from pathlib import Path

from measure import FIRSTFAULT, Sample, interleaved, once, report

from firstfault.platforms.opencl.replay import oclgrind

PROGRAM = (sys.executable, Path(__file__).with_name("programs") / "diffusion.py")


def per_launch(samples: list[Sample]) -> float:
    times = [re.search(r"([\d.]+) s a launch", sample.output) for sample in samples]
    assert all(times) and not any(sample.status for sample in samples), samples[0].output
    return min(float(found[1]) for found in times if found)  # other work on a CPU device's cores only adds


def overhead(side: int) -> None:
    for size, steps, target in ((side, 500, 1.2), (32, 10000, None)):
        program = (*PROGRAM, str(size), str(steps))
        modes = {"run": ("run",), "run --guard": ("run", "--guard"), "run --trace": ("run", "--trace")}
        contenders = {name: (*FIRSTFAULT, *words, "--", *program) for name, words in modes.items()}
        times = {name: per_launch(each) for name, each in interleaved({"plain": program, **contenders}, 5).items()}
        report(f"{size}×{size} stencil, a launch", times["plain"] * 1e6, " µs")
        report("  under run", times["run"] / times["plain"], "×")
        report("  under run --guard", times["run --guard"] / times["plain"], "×", target)
        report("  under run --trace", times["run --trace"] / times["plain"], "×")


def on_oclgrind(*words: str, **checks: str) -> Sample:
    with tempfile.TemporaryDirectory() as folder:
        variables = oclgrind.environment(Path(folder)) | {"PYOPENCL_CTX": "oclgrind", **checks}
        del variables["OCLGRIND_NUM_THREADS"]
        return once(("env", *(f"{name}={value}" for name, value in variables.items()), *PROGRAM, *words))


def healthy() -> None:
    """With no fault to stop at, `diagnose` goes through all of its checks."""
    sampled = on_oclgrind("512", "3", **oclgrind.RACES, **oclgrind.UNINITIALISED)
    whole = sampled.seconds + 97 * per_launch([sampled])
    report("Oclgrind on 100 healthy launches, every check (3 were timed)", whole, " s")
    ours = once((*FIRSTFAULT, "diagnose", "--trials", "0", "--", *PROGRAM, "512", "100"))
    assert ours.status == 0, ours.output
    report("diagnose --trials 0", ours.seconds, " s")
    report(f"  {whole / ours.seconds:.0f}× sooner, or as a share", ours.seconds / whole, "", 1 / 10)


def diagnose() -> None:
    # Every launch does the same work, so a tenth of them shows what minutes of waiting would.
    sampled = on_oclgrind("512", "10", "faulty")
    assert "Invalid write" in sampled.output, sampled.output
    whole = sampled.seconds + 90 * per_launch([sampled])
    report("Oclgrind on 100 launches, bounds only (10 were timed)", whole, " s")
    for options, target in ((("--trials", "0"), 1 / 20), ((), None)):
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch, "verdict.json")
            ours = once((*FIRSTFAULT, "diagnose", *options, "--json", file, "--", *PROGRAM, "512", "100", "faulty"))
            verdict = json.loads(file.read_text())
        assert verdict["fault"]["source"]["line"] == 9 and verdict["reproducer"]["confirmed"], ours.output
        report(f"diagnose {' '.join(options)}", ours.seconds, " s")
        report(f"  {whole / ours.seconds:.0f}× sooner, or as a share", ours.seconds / whole, "", target)


if __name__ == "__main__":
    asked = sys.argv[1:] or ["overhead", "diagnose", "healthy"]
    if "overhead" in asked:
        overhead(next((int(word) for word in asked if word.isdecimal()), 1024))
    if "diagnose" in asked:
        diagnose()
    if "healthy" in asked:
        healthy()
