"""Plain `run` on PoCL."""

import subprocess
from pathlib import Path

import pyopencl
import pytest

HERE = Path(__file__).parent
LOADER = next(Path(pyopencl.__file__).parent.glob(".libs/libOpenCL*"))


def test_innocent_twins_are_clean(watched):
    verdict, _ = watched("wild,large_group,much_local_memory,bad_build,huge_buffer,released,hang", "innocent")
    assert (verdict.outcome, verdict.exit_status) == ("clean", 0)


@pytest.mark.parametrize(("scenario", "number"), [("wild_with_a_handler", 5), ("wild_after_many", 9003)])
def test_a_crash_is_pinned_on_one_launch_among_several_of_its_kernel(watched, scenario, number):
    verdict, output = watched(scenario)
    fault = verdict.fault
    assert (fault.cause, fault.kernel, fault.launch.number) == ("illegal-address", "put", number)
    assert [(each.name, each.points_to or each.value) for each in fault.launch.arguments] == [
        ("out", "a buffer of 40 bytes"),
        ("at", str(1 << 38)),
    ]
    assert fault.launched_from.file.endswith("scenarios.py")
    assert verdict.exit_status == -11
    assert ("Fatal Python error" in output) == (scenario == "wild_with_a_handler")


def test_a_crash_in_host_code_is_not_blamed_on_a_running_kernel(watched):
    fault = watched("host_crash")[0].fault
    assert (fault.cause, fault.kernel, fault.address) == ("host-crash", None, 8)


@pytest.mark.parametrize(
    ("scenario", "cause", "kernel", "words"),
    [
        ("large_group", "launch-config", "put", "8,192 work-items, and the device allows 4,096"),
        ("uneven_group", "launch-config", "put", "10, is not a multiple of its local size, 4"),
        ("much_local_memory", "launch-resources", "stage", "bytes of local memory, and the device has"),
        ("unset_argument", "invalid-api-use", "put", "setting at (long) to 4 bytes had failed"),
        ("huge_buffer", "device-out-of-memory", None, "could not allocate 4 TiB"),
        ("released", "illegal-address", "put", "out, a buffer that had been released"),
    ],
)
def test_a_call_that_cannot_work_is_named_with_its_reason(watched, scenario, cause, kernel, words):
    fault = watched(scenario)[0].fault
    assert (fault.cause, fault.kernel) == (cause, kernel)
    assert words in fault.summary


def test_a_failed_build_gives_its_first_error_and_line(watched):
    fault = watched("bad_build")[0].fault
    assert (fault.cause, fault.source.line, fault.source.text) == ("build-failure", 3, "v[0] = missing;")
    assert "undeclared identifier 'missing'" in fault.summary


def test_a_late_error_is_pinned_on_the_first_launch_that_failed(watched, tmp_path, monkeypatch):
    build = ["cc", "-w", "-shared", "-fPIC", f'-DLOADER="{LOADER}"', HERE / "lost_context.c", "-o", "lost.so", "-ldl"]
    subprocess.run(build, check=True)
    monkeypatch.setenv("LD_PRELOAD", str(tmp_path / "lost.so"))
    fault = watched("wild", "innocent")[0].fault
    assert (fault.cause, fault.certainty) == ("illegal-address", "inferred")
    assert (fault.kernel, fault.launch.number) == ("put", 3)


def test_a_crash_that_leaves_no_record_lists_suspects_and_blames_none(watched):
    verdict, _ = watched("unhandled_crash")
    assert verdict.fault.kernel is None
    assert [line.split(", ")[:2] for line in verdict.evidence[0].lines] == [["launch 2", "put"]]


@pytest.mark.parametrize(("settings", "is_off"), [({}, False), ({"guard": True}, False), ({"capture": "put"}, True)])
def test_only_a_capture_turns_off_pyopencls_cache(watched, monkeypatch, settings, is_off):
    monkeypatch.delenv("PYOPENCL_NO_CACHE", raising=False)
    _, output = watched(["sh", "-c", "echo $PYOPENCL_NO_CACHE"], **settings)
    assert (output.strip() == "1") == is_off


def test_a_stuck_kernel_is_named_and_ended(watched):
    watched("hang", "innocent")  # fills PoCL's cache, since compiling a kernel counts as running it
    fault = watched("hang", hang_after=3)[0].fault
    assert (fault.cause, fault.kernel, fault.launch.number) == ("device-hang", "spin", 2)


@pytest.mark.parametrize("route", ["linked", "opened"])
def test_a_c_program_is_followed_however_it_reaches_a_renamed_loader(watched, route):
    linking = [LOADER, f"-Wl,-rpath,{LOADER.parent}"] if route == "linked" else [f'-DLOADER="{LOADER}"', "-ldl"]
    subprocess.run(["cc", "-w", HERE / "wild.c", "-o", "wild", *linking], check=True)
    verdict, _ = watched(["./wild"], variables={"OCL_ICD_VENDORS": str(next(LOADER.parent.glob("libpocl*")))})
    assert (verdict.fault.cause, verdict.fault.kernel) == ("illegal-address", "scatter")


def test_non_finite_values_are_traced_to_the_launch_that_made_them(watched):
    verdict, _ = watched("given_nan,not_finite", numerics=True)
    assert (verdict.fault.cause, verdict.fault.kernel, verdict.fault.launch.number) == ("non-finite", "logarithm", 3)
    assert "in from -1 to -1" in [note.text for note in verdict.evidence]


def test_non_finite_values_that_are_given_or_repaired_are_no_fault(watched):
    verdict, _ = watched("given_nan,not_finite", "innocent", numerics=True, guard=True)
    assert verdict.outcome == "clean"
    assert [note.text.split()[0] for note in verdict.warnings] == ["logarithm"]
