"""`diagnose` and `replay` on a real GPU, with the real compute-sanitizer."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).parents[1] / "programs"
CULPRIT = ([3, 0, 0], [9, 0, 0])  # thread 777
LAST = ([15, 0, 0], [255, 0, 0])
FAULTS = {
    "late": ("illegal-address", CULPRIT),
    "globals": ("illegal-address", CULPRIT),
    "structure": ("illegal-address", CULPRIT),
    "linked": ("illegal-address", CULPRIT),
    "graph": ("illegal-address", CULPRIT),
    "assertion": ("device-assert", CULPRIT),
    "stray-read": ("illegal-address", LAST),
    "stray-read-in-structure": ("illegal-address", ([3, 0, 0], [231, 0, 0])),
    "overrun-in-structure": ("illegal-address", LAST),
    "unwritten": ("uninitialized-read", LAST),
    "race": ("data-race", None),
}


@pytest.fixture
def diagnose(cli, tmp_path, program):
    def run(name, *arguments):
        done = cli(
            "diagnose", "--trials", "0", "--out", "work", "--json", "verdict.json", "--", *program(name), *arguments
        )
        print(done.stderr)
        return json.loads((tmp_path / "verdict.json").read_text())

    return run


def marked_line(name, case):
    lines = (PROGRAMS / name).read_text().splitlines()
    return next(
        n for n, line in enumerate(lines, 1) if case in line.replace("  # ", "  // ").partition("  // ")[2].split()
    )


def notes(verdict, label):
    return " ".join(
        line for note in verdict["evidence"] if note["label"] == label for line in (note["text"], *note["lines"])
    )


@pytest.mark.parametrize("case", FAULTS)
def test_a_fault_is_confirmed_with_its_line_and_thread(diagnose, case):
    verdict, (cause, place) = diagnose("capsules.cu", case), FAULTS[case]
    fault = verdict["fault"]
    assert (fault["cause"], fault["source"]["line"]) == (cause, marked_line("capsules.cu", case))
    assert verdict["reproducer"]["confirmed"]
    assert place in (None, (fault["block"], fault["thread"]))


@pytest.mark.parametrize("case", [*FAULTS, "lost-update", "unsynchronised"])
def test_its_innocent_twin_is_clean(diagnose, case):
    verdict = diagnose("capsules.cu", case, "healthy")
    assert (verdict["fault"], verdict["warnings"]) == (None, [])
    assert notes(verdict, "sampled")
    assert notes(verdict, "run twice")


def test_a_capsules_own_script_fails_without_firstfault(diagnose):
    script = Path(diagnose("capsules.cu", "linked")["reproducer"]["path"], "replay.py")
    assert subprocess.run([sys.executable, "-I", "-S", script]).returncode == 1


def test_a_race_in_global_memory_is_found_by_running_twice(diagnose):
    verdict = diagnose("capsules.cu", "lost-update")
    assert (verdict["fault"]["cause"], verdict["reproducer"]["confirmed"]) == ("wrong-result", True)


def test_a_missing_synchronisation_goes_away_when_launches_are_serialised(diagnose):
    verdict = diagnose("capsules.cu", "unsynchronised")
    # The capture holds the input as it was at that moment, so the launch may also fail alone.
    assert "slowly_mend" in notes(verdict, "inputs")
    assert "missing synchronisation" in notes(verdict, "serialised")


@pytest.mark.parametrize(
    ("case", "needs", "cause"),
    [
        ("torch-operator", "torch", "device-assert"),
        ("triton", "triton", "illegal-address"),
        ("torch-graph", "triton", "illegal-address"),
        ("cupy", "cupy", "illegal-address"),
    ],
)
def test_a_frameworks_launch_is_confirmed(diagnose, case, needs, cause):
    pytest.importorskip(needs)
    verdict = diagnose("capsules.py", case)
    fault = verdict["fault"]
    assert (fault["cause"], verdict["reproducer"]["confirmed"], fault["thread"] is not None) == (cause, True, True)
    place = fault["launched_from" if needs == "torch" else "source"]
    assert place["line"] == (3 if needs == "cupy" else marked_line("capsules.py", case))


def test_a_healthy_network_raises_no_alarm(diagnose):
    pytest.importorskip("torch")
    verdict = diagnose("capsules.py", "network")
    assert verdict["fault"] is None
    assert notes(verdict, "sampled")


@pytest.mark.parametrize(
    ("words", "kernel"),
    [
        ("overrun", "clear"),
        ("overrun healthy", "pick"),
        ("race", "mirror"),
        ("race healthy", "pick"),
        ("rare", "shift"),
        ("rare healthy", None),
    ],
)
def test_the_first_fault_is_blamed(diagnose, words, kernel):
    fault = diagnose("first_faults.cu", *words.split())["fault"]
    assert (fault and fault["kernel"].partition("(")[0]) == kernel
