"""The launches and failing calls of firstfault's own PyTorch checks are not the program's."""

import json

import pytest

# `own_work` stands for a check, and `wrapper` for a hook that passes the program's operator on.
HOOKS = """
    source = "def own_work(call, *args): return call(*args)\\ndef wrapper(call, *args): return call(*args)"
    exec(compile(source, "/opt/firstfault/platforms/pytorch/inside/hooks.py", "exec"))
"""


def test_own_launches_are_neither_suspects_nor_counted(watch_script):
    verdict = watch_script(f"""{HOOKS}
    own_work(launch, kernel("peaks"))
    wrapper(launch, kernel("crash"))
    wrapper(own_work, wrapper, launch, kernel("peaks"))
    sys.exit(bool(cuda.cuCtxSynchronize()))
    """)
    fault = verdict["fault"]
    assert (fault["kernel"], fault["launched_from"]["line"]) == ("crash", 6)
    assert (fault["launch"]["number"], fault["launch"]["of"]) == (1, 1)
    assert "peaks" not in json.dumps(verdict)


def test_a_function_of_the_program_with_the_same_name_is_the_programs(watch_script):
    verdict = watch_script("""
        def own_work(): launch(kernel("crash"))
        own_work()
        sys.exit(bool(cuda.cuCtxSynchronize()))
    """)
    assert verdict["fault"]["kernel"] == "crash"


@pytest.mark.parametrize("program_sees_it", [True, False])
def test_a_fault_that_our_call_met_first_is_reported_without_that_call(watch_script, program_sees_it):
    verdict = watch_script(f"""{HOOKS}
    launch(kernel("crash"))
    own_work(cuda.cuCtxSynchronize)
    os._exit({program_sees_it} and bool(cuda.cuMemFree_v2(allocate(8))))
    """)
    surfaced = [note["text"] for note in verdict["evidence"] if note["label"] == "surfaced"]
    assert (verdict["fault"]["cause"], verdict["fault"]["kernel"]) == ("illegal-address", "crash")
    assert ["cuMem" in text for text in surfaced] == [True] * program_sees_it


@pytest.mark.parametrize(("caller", "outcome"), [("own_work", "clean"), ("wrapper", "fault")])
def test_only_the_programs_refused_launch_is_an_error(watch_script, caller, outcome):
    verdict = watch_script(f"""{HOOKS}
    {caller}(launch, kernel("wide"), None, 7, (1, 1, 1), 4096)
    """)
    assert (verdict["outcome"], verdict["warnings"]) == (outcome, [])
