"""No fault is located: samples, second runs and several devices, against a driver whose kernels run on the host."""

from pathlib import Path

import firstfault
from firstfault.capsules.format import open_capsule


def notes(verdict):
    return {note.label: note.text for note in verdict.evidence}


def test_a_healthy_program_is_clean_and_gets_the_same_results_while_launches_run_twice(located, sanitizer, tmp_path):
    sanitizer()
    verdict = located(
        """
        x = filled([0] * N)
        for size in (10, 10, 10):
            launch("bump", x, x, size)
            launch("jitter", x)
        wait()
        print(first_float(x), file=open("results", "a"))
    """,
        has_budget=True,
    )
    assert (verdict.outcome, verdict.reproducer, verdict.warnings) == ("clean", None, [])
    assert notes(verdict)["sampled"].startswith("6 of 6 launches (100%) passed")
    assert notes(verdict)["run twice"].startswith("6 launches gave the same results")
    assert set((tmp_path / "results").read_text().split()) == {"3.0"}
    assert [path.name for path in (tmp_path / "work").iterdir()] == ["run-1"]


def test_the_first_launch_that_disagrees_with_itself_is_kept(located):
    verdict = located('x = filled([0] * N); launch("bump", x); [launch("flaky", x) for _ in range(5)]; wait()')
    assert (verdict.fault.cause, verdict.fault.launch.number) == ("wrong-result", 3)
    assert (verdict.comparison.first, verdict.reproducer.confirmed) == ([5], True)
    again = firstfault.replay(verdict.reproducer.path, repeat=8)
    assert notes(again)["repeats"].startswith("2 of 8 runs")
    assert firstfault.replay(verdict.reproducer.path, repeat=3).outcome == "clean"


def test_a_kernel_with_state_that_cannot_be_put_back_is_no_fault(located):
    verdict = located('os.environ["FAKE_EARLIER_STATE"] = "1"; launch("ticket", filled([0] * N)); wait()')
    assert verdict.fault is None
    assert "ticket gave another result each time in its program, and never alone" in verdict.warnings[0].text


def test_the_first_launch_on_which_devices_disagree_is_named(located):
    verdict = located(
        'x = filled([0] * N); launch("bump", x); launch("uneven", x, n=0); launch("uneven", x); wait()',
        devices=["0", "2"],
    )
    assert verdict.summary == "uneven gives different results on Fake GPU (GPU 0) and Fake GPU (GPU 2)"
    assert open_capsule(Path(verdict.reproducer.path)).launch == 3
    assert (verdict.comparison.where, verdict.comparison.count) == ("tail", 500)

    table = firstfault.replay(verdict.reproducer.path, devices=[2, 0, 1])
    rows = next(note.lines for note in table.evidence if note.label == "devices")
    assert [row.split()[4] for row in rows] == ["B", "A", "A"]
    assert firstfault.replay(verdict.reproducer.path, devices=[0, 1]).outcome == "clean"


def test_a_launch_that_comes_near_a_watchdog_is_warned_of(located):
    verdict = located('launch("bump", filled([0] * N)); launch("dawdle"); wait()')
    assert verdict.outcome == "clean"
    assert [note.text.split()[0] for note in verdict.warnings if "watchdog" in note.text] == ["dawdle"]


def test_a_program_with_no_launch_is_run_once(located, tmp_path):
    assert located('print("ran", file=open("runs", "a"))').outcome == "clean"
    assert (tmp_path / "runs").read_text() == "ran\n"
