"""Run many capsules in one process, which builds each program once. Usage: in_turn.py OUT DEVICE CAPSULE..."""

import runpy
import sys
from pathlib import Path


def main() -> None:
    out, device, *capsules = sys.argv[1:]
    run = runpy.run_path(str(Path(__file__).with_name("script.py")))["main"]
    for number, capsule in enumerate(capsules):
        run([capsule, f"--out={out}/{number}", "--unwritten=0", *([f"--device={device}"] if device else [])])


if __name__ == "__main__":
    main()
