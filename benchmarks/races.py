"""What `run --races` costs on a GPU, beside PyTorch's stream sanitizer. Usage: races.py [LAUNCHES]"""

import subprocess
import sys
import tempfile
from pathlib import Path

import training
from measure import FIRSTFAULT, once, report

RACES = (*FIRSTFAULT, "run", "--races")


def time_steps(script: str, target: float) -> None:
    training.WAYS["races"] = training.Way((*RACES, "--"), target=target)
    training.WAYS["stream-sanitizer"] = training.Way(("env", "TORCH_CUDA_SANITIZER=1"))
    print(script)
    contenders = training.start(["races", "stream-sanitizer"], training.PROGRAMS / script)
    training.time_steps(contenders)
    for contender in contenders.values():
        contender.end()


def measure_growth(most: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "launches")
        subprocess.run(["nvcc", "-arch=native", "-O2", training.PROGRAMS / "launches.cu", "-o", program], check=True)
        for count in (most // 10, most):
            out = Path(folder, str(count))
            sample = once([*RACES, "--out", out, "--", program, str(count)])
            report(
                f"the record of {count:,} launches", sum(each.stat().st_size for each in out.rglob("*")) / 1e6, " MB"
            )
            report("peak memory", sample.peak_megabytes, " MB")


if __name__ == "__main__":
    time_steps("train.py", 1.15)
    time_steps("generate.py", 1.5)
    measure_growth(int(sys.argv[1]) if sys.argv[1:] else 10_000_000)
