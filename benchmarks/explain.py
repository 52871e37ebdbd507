"""`explain` on large, flooded, unbroken, many and small logs, against grep in the same run.

python benchmarks/explain.py [large] [scaling] [small] [each] [LOG...]

`large` also repeats each LOG that you name up to 1 GB, and times that.
"""

import random
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from measure import FIRSTFAULT, Command, interleaved, median_seconds, once, report

EXPLAIN = (*FIRSTFAULT, "explain")
WORDS = "error|fail|fatal|abort|exception|traceback|timeout|killed|xid"
FAULT = "[rank3]: RuntimeError: CUDA error: an illegal memory access was encountered\n"
MEGABYTE = 1_000_000
OWN_LOGS = [Path(name) for name in sys.argv[1:] if Path(name).is_file()]
dice = random.Random(1)


def training(lines: int) -> str:
    return "".join(
        f"[rank{step % 8}]: 2026-03-01 12:{step // 60 % 60:02}:{step % 60:02},{dice.randrange(1000):03} - INFO - "
        f"step: {step} loss: {dice.uniform(2, 3):.4f} grad_norm: {dice.random():.4f} "
        f"memory: {dice.uniform(60, 70):.2f}GiB tps: {dice.randrange(9000, 9999)} mfu: {dice.uniform(40, 45):.2f}%\n"
        for step in range(lines)
    )


def errors(lines: int) -> str:
    return "".join(
        f"Indexing.cu:1284: indexSelect: block: [{line // 128},0,0], thread: [{line % 128},0,0] "
        "Assertion `srcIndex < srcSelectDimSize` failed.\n"
        for line in range(lines)
    )


def different_errors(lines: int) -> str:
    words = ("".join(dice.choices("ghijklmnopqrstuvwxyz", k=70)) for _ in range(lines))
    return "".join(f"KeyError: '{word}'\n" for word in words)


def written(path: Path, piece: str, megabytes: int) -> Path:
    with path.open("w") as log:
        for _ in range(megabytes * MEGABYTE // len(piece)):
            log.write(piece)
        log.write(FAULT)
    return path


def rank_files(folder: Path, count: int) -> Path:
    folder.mkdir()
    steps = training(60)
    for rank in range(count):
        timeout = f"[Rank {rank}] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9, OpType=ALLREDUCE)\n"
        (folder / f"rank{rank}.log").write_text(steps + (timeout if rank != 3 else ""))
    return folder


def seconds(contenders: dict[str, Command], rounds: int = 3) -> dict[str, float]:
    samples = interleaved(contenders, rounds)
    assert all(sample.status in (0, 1) for runs in samples.values() for sample in runs), samples
    return {name: median_seconds(runs) for name, runs in samples.items()}


def word() -> str:
    return "".join(dice.choices("ghijklmnopqrstuvwxyz", k=8))


# Healthy lines that hold the words of errors, or the facts that a verdict needs.
SHAPES: dict[str, Callable[[int], str]] = {
    "a plain training log": lambda _: training(1),
    "Megatron's lines": lambda n: (
        f" iteration {n:7}/ 400000 | lm loss: {dice.random():.5f}E+00 | loss scale: 1.0 | grad norm: "
        f"{dice.random():.3f} | number of skipped iterations:   0 | number of nan iterations:   0 |\n"
    ),
    "the same with a word that varies": lambda n: (
        f" iteration {n} | lm loss: {dice.random():.4f} | loss scale: 1.0 | {word()} | number of nan iterations: 0\n"
    ),
    "NCCL's debug output": lambda n: (
        f"host{n % 32}:{900 + n % 8}:{950 + n % 8} [{n % 8}] NCCL INFO AllGather: opCount {n:x} sendbuff "
        f"0x7f{dice.getrandbits(40):x} count 65536 datatype 9 op 0 root 0 comm 0x5600 [nranks=256] stream 0x5610\n"
    ),
    "JSON lines": lambda n: f'{{"step": {n}, "world_size": 256, "loss": {dice.random()}, "val_f1": NaN}}\n',
    "a progress bar": lambda n: (
        f"\r {n % 100}%|███  | {n}/80000 [02:10<31:07, 8.4it/s, loss={dice.random():.4f}, loss scale=32768]"
        + ("" if n % 2000 else "\n")
    ),
}


def large(folder: Path) -> None:
    pieces = {name: "".join(map(line, range(30_000))) for name, line in SHAPES.items()}
    pieces |= {path.name: path.read_text(errors="replace") for path in OWN_LOGS}
    for name, piece in pieces.items():
        log = written(folder / "large.log", piece, 1000)
        taken = seconds({"ours": (*EXPLAIN, log), "grep": ("grep", "-ciE", WORDS, log)})
        report(f"1 GB of {name}", taken["ours"], " s")
        report("  against grep -ciE", taken["ours"] / taken["grep"], "x", at_most=1.5)
        report("  peak memory", once((*EXPLAIN, log)).peak_megabytes, " MB", at_most=200)


def scaling(folder: Path) -> None:
    pieces = {"ordinary lines": training(5000), "every line an error": errors(5000)}
    pieces["every line a different error"] = different_errors(100_000)
    pieces["no line break"] = pieces["ordinary lines"].replace("\n", " ")
    for name, piece in pieces.items():
        tenth, whole = (written(folder / f"{size}.log", piece, size) for size in (20, 200))
        tenfold(f"200 MB, {name}", tenth, whole)
    tenfold("4,096 rank files", rank_files(folder / "few", 410), rank_files(folder / "many", 4096))


def tenfold(name: str, tenth: Path, whole: Path) -> None:
    taken = seconds({"tenth": (*EXPLAIN, tenth), "whole": (*EXPLAIN, whole)})
    report(name, taken["whole"], " s")
    report("  against a tenth of it", taken["whole"] / taken["tenth"], "x", at_most=12)
    report("  peak memory", once((*EXPLAIN, whole)).peak_megabytes, " MB", at_most=300)


def small(folder: Path) -> None:
    log = folder / "small.log"
    log.write_text(training(200) + FAULT)
    report("a small log", seconds({"ours": (*EXPLAIN, log)}, rounds=11)["ours"], " s", at_most=0.4)


def each(folder: Path) -> None:
    """Volunteers' results of about 4 KB, of which one in twenty failed."""
    for job in range(10_000):
        failed = dice.random() < 0.05
        ending = f"Cuda error in file 'pulse.cu' in line {dice.randrange(900)}: unspecified launch failure.\n"
        (folder / f"result_{job}.txt").write_text(
            f"Device 1: GeForce GTX {dice.choice((970, 980, 1080))}\nDriver version: {dice.choice((390, 418))}.87\n"
            f"WU true angle range is : {dice.uniform(0, 2):.6f}\n{training(30)}"
            + (ending if failed else f"10:41:07 ({job}): called boinc_finish(0)\n")
        )
    taken = seconds({"ours": (*EXPLAIN, "--each", folder), "grep": ("grep", "-rciE", WORDS, folder)}, rounds=5)
    report("--each on 10,000 small logs", taken["ours"], " s", at_most=round(5 * taken["grep"] + 1, 2))


def main() -> None:
    parts: dict[str, Callable[[Path], None]] = {part.__name__: part for part in (small, large, scaling, each)}
    once((*EXPLAIN, __file__))  # fills the cache of compiled patterns
    for name in [name for name in sys.argv[1:] if Path(name) not in OWN_LOGS] or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
