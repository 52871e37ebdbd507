"""`run --numerics` on real models, on the CPU. Needs `transformers`, and downloads 900 MB from Hugging Face."""

import sys
import tempfile
from pathlib import Path

import firstfault

PROGRAM = Path(__file__).with_name("programs") / "language_model.py"
# The module whose overflow is the fault, or that the one warning names. Every T5 run computes a harmless log(0) first.
CASES = [
    ("google/flan-t5-small", "autocast", "fault", "DenseReluDense.wo"),
    ("google/flan-t5-small", "compiled", "fault", "DenseReluDense.wo"),
    ("google/flan-t5-small", "half", "clean", "DenseReluDense.wo"),
    ("google/flan-t5-small", "float32", "clean", None),
    ("google-t5/t5-small", "autocast", "clean", None),
    ("distilbert/distilgpt2", "autocast", "clean", None),
]


def is_right(model: str, precision: str, outcome: str, module: str | None) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        verdict = firstfault.run([sys.executable, PROGRAM, model, precision], numerics=True, out=folder)
    said = [verdict.summary] if verdict.fault else [note.text for note in verdict.warnings]
    right = verdict.outcome == outcome and (module in said[0] if module and said else not (module or said))
    print(f"{'right' if right else 'WRONG'}  {model} in {precision}: {verdict.outcome}", *said, sep="\n       ")
    return right


if __name__ == "__main__":
    results = [is_right(*case) for case in CASES]
    sys.exit(not all(results))
