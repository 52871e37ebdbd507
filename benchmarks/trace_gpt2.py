"""Whether traces of a pretrained GPT-2 tell a fault from rounding. Needs transformers. Usage: trace_gpt2.py [MODEL]"""

import sys
import tempfile
from pathlib import Path

import firstfault

PROGRAM = Path(__file__).with_name("programs") / "gpt2.py"
OFF = "transformer.h.3.mlp.c_fc"
# Each is compared with eager attention in float32, and has the module that the verdict must name, if any.
CASES = {"sdpa": None, "sdpa bfloat16": None, "sdpa off": OFF, "sdpa bfloat16 off": OFF}


def main() -> None:
    model = sys.argv[1] if len(sys.argv) > 1 else "openai-community/gpt2"
    with tempfile.TemporaryDirectory() as scratch:

        def traced(options: str) -> firstfault.Verdict:
            command = [sys.executable, PROGRAM, model, *options.split()]
            return firstfault.run(command, trace=True, out=Path(scratch, options))

        reference = traced("eager")
        verdicts = {options: firstfault.compare(reference, traced(options)) for options in CASES}
    wrong = 0
    for options, verdict in verdicts.items():
        right = (
            verdict.fault.module == CASES[options]
            if verdict.fault
            else verdict.outcome == "clean" and not CASES[options]
        )
        wrong += not right
        print(f"{options:<20}{'right' if right else 'WRONG':<7}{verdict.summary}")
    sys.exit(wrong)


if __name__ == "__main__":
    main()
