import pytest

FILL = """
    work = kernel("work")
    {setup}
    for step in range(100):
        launch(work)
        {each}
    sys.exit({status} if not allocate(600 << 20) else 0)
"""


def note(verdict, label):
    return next(note for note in verdict["evidence"] if note["label"] == label)


@pytest.mark.parametrize("leaks", [True, False])
def test_out_of_memory_shows_the_holders_and_tells_a_leak(watch_script, leaks):
    setup, each = ("pass", "allocate(8 << 20)") if leaks else ("allocate(800 << 20)", "pass")
    verdict = watch_script(FILL.format(setup=setup, each=each, status=1))
    assert verdict["fault"]["cause"] == "device-out-of-memory"
    assert "600 MiB" in verdict["summary"]
    (holder,) = note(verdict, "memory")["lines"]
    assert "800 MiB" in holder
    assert holder.endswith("job.py:6" if leaks else "job.py:3")
    assert ("grew steadily" in note(verdict, "growth")["text"]) == leaks


def test_a_failed_allocation_is_no_fault_if_the_program_succeeds(watch_script):
    assert watch_script(FILL.format(setup="allocate(800 << 20)", each="pass", status=0))["outcome"] == "clean"


def test_a_handled_allocation_is_not_blamed_for_a_later_failure(watch_script):
    verdict = watch_script("allocate(1 << 40); launch(kernel('work'), allocate(64)); sys.exit(5)")
    assert verdict["outcome"] == "inconclusive"


@pytest.mark.parametrize(("status", "cause"), [(1, "no-device"), (0, None)])
def test_a_missing_device_matters_only_if_the_program_fails(watch_script, status, cause):
    fault = watch_script(f"cuda.cuInit(0); sys.exit({status})", env={"FAKE_NO_DEVICE": "1"})["fault"]
    assert (fault and fault["cause"]) == cause


def test_a_rejected_copy_that_ends_the_program_is_named(watch_script):
    verdict = watch_script("sys.exit(cuda.cuMemcpyHtoD_v2(c_uint64(), b'data', c_uint64(4)))")
    assert verdict["fault"]["cause"] == "invalid-api-use"
    assert "cuMemcpyHtoD" in verdict["summary"]


def test_the_fence_is_loaded_before_the_drivers_compiler_is_torn_down(watch_script, tmp_path):
    verdict = watch_script("launch(kernel('first')); launch(kernel('second'))", env={"FAKE_TELLS_OF_LOADS": "1"})
    assert (verdict["outcome"], verdict["exit_status"]) == ("clean", 0)
    assert (tmp_path / "run" / "output.log").read_text() == "loaded the fence\n"
