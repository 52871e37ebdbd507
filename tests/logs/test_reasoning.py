"""How `explain` reasons about series, endings, handled errors and bare signals. Each fault has an innocent twin."""

import pytest

from firstfault.model.cause import Certainty

OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.\n"
CAUGHT = """Traceback (most recent call last):
  File "/app/plugins.py", line 8, in load
    import extra
KeyError: 'extra'
"""
CHATTER = "".join(f"reading part {n}\n" for n in range(80))


def steps(*readings, form="step {n} loss {value}\n"):
    return "".join(form.format(n=n, value=value) for n, value in enumerate(readings, 1))


def advice(verdict):
    return " ".join(step.text for step in verdict.next_steps)


GRADIENT = "{{'loss': 1.5, 'grad_norm': {value}, 'step': {n}}}\n"
NAN = ["nan"]


@pytest.mark.parametrize(
    ("log", "line"),
    [
        (steps(2.0, 1.9, *NAN * 4) + "Training completed\n", 3),
        (steps(2.0, "nan", 1.9, 1.8, *NAN * 3), 5),
        (steps(2.0, *NAN * 3000), 2),
        (steps(0.7, *NAN * 3, form=GRADIENT), 2),
        (steps(2.0, *NAN * 3) + OOM, 2),
        (steps(2.0, *NAN * 3, form="  {n}  {value}  {value}  7\n"), 2),
        (steps(*NAN * 4, form="  {n}  {value}  {value}  7\n"), None),
        (steps(2.0, "nan", 1.9), None),
        (steps(2.0, *NAN * 3000, *[1.5] * 3000), None),
        (steps(0.7, "inf", form=GRADIENT), None),
        (steps(*NAN * 5, form="Epoch 0: {n}/9 [1.2it/s, loss={value}, train_loss=3.1]\n"), None),
        (steps(*["inf"] * 5, form="step {n} loss 2.0 best loss {value}\n"), None),
        (steps(*["inf"] * 5, form="step {n} loss 2.0 max_grad_norm: {value}\n"), None),
        (steps(0.5, *NAN * 3, form="iter {n} residual = {value}\n"), 2),
        (steps(*NAN * 4, form="iter {n} relative residual {value}\n"), None),
    ],
    ids=range(15),
)
def test_a_metric_is_a_fault_from_the_step_at_which_it_turns_non_finite_for_good(explain, log, line):
    fault = explain(log).fault
    assert (fault and (fault.cause, fault.log.line)) == (line and ("non-finite", line))


def test_a_scalers_first_skipped_steps_are_not_blamed_for_a_later_error(explain):
    assert explain(steps(*NAN * 4, form=GRADIENT) + OOM).fault.cause == "device-out-of-memory"


@pytest.mark.parametrize(
    ("ending", "outcome"),
    [
        ("Waiting for 2 more workers\n" * 3, "inconclusive"),
        ("cannot reach the store, retrying in 5 s\n", "inconclusive"),
        ("Waiting for 2 more workers\n" * 3 + steps(2.0), "clean"),
        ("Waiting for requests\n" * 3, "clean"),
    ],
)
def test_a_log_that_ends_waiting_is_not_clean(explain, ending, outcome):
    assert explain("starting\n" + ending).outcome == outcome


def test_a_clean_headline_tells_of_the_ending_and_of_a_fall_back_to_the_cpu(explain):
    work = steps(2.0, 1.9, 1.8)
    assert "no normal end" in explain(work).summary
    assert "a normal end" in explain(work + "Training completed\n").summary
    fell = explain("UserWarning: CUDA is not available, falling back to CPU\n" + work)
    assert fell.outcome == "clean" and "CPU" in fell.summary and fell.next_steps
    assert "CPU" not in explain("loading the weights on the CPU first\n" + work).summary


@pytest.mark.parametrize(
    ("after", "cause"),
    [
        (CHATTER, "host-exception"),
        ("Uvicorn running on http://0.0.0.0:8000\n", None),
        ("continuing without the plug-in\nreading the input\n", None),
        ("Uvicorn running on http://0.0.0.0:8000\n" + OOM, "device-out-of-memory"),
        (CHATTER + OOM, "device-out-of-memory"),
        ("kim@node:~$ cat old.log\n" + steps(2.0, 1.9, 1.8, 1.7), "host-exception"),
    ],
    ids=range(6),
)
def test_an_exception_is_handled_only_if_the_log_shows_it(explain, after, cause):
    fault = explain(CAUGHT + after).fault
    assert (fault and fault.cause) == cause


def test_a_caught_exception_long_before_the_end_is_neither_blamed_nor_cleared(explain):
    assert explain(CAUGHT + CHATTER * 15).outcome == "inconclusive"


def test_a_library_that_the_program_does_without_is_no_fault(explain):
    missing = "libfast.so.2: cannot open shared object file: No such file or directory\n"
    assert explain(missing + CHATTER).outcome == "clean"
    assert (
        explain(f"./solver: error while loading shared libraries: {missing}{CHATTER}").fault.cause == "library-mismatch"
    )


def test_a_failed_request_is_a_fault_though_its_server_goes_on(explain):
    served = "Prompt executed in 2.1 seconds\n"
    assert explain(OOM + served).fault is None
    assert explain("!!! Exception during processing !!!\n" + OOM + served).fault.log.line == 2


def test_an_unknown_exception_is_inferred_and_names_its_package(explain):
    frames = 'Traceback (most recent call last):\n  File "/env/site-packages/{}/core.py", line 3, in run\n    go()\n'
    near, far = (explain(frames.format(name) + "RuntimeError: bad plan\n") for name in ("cupy", "yaml"))
    assert near.fault.certainty is far.fault.certainty is Certainty.INFERRED
    assert [any(step.action == "run" for step in each.next_steps) for each in (near, far)] == [True, False]
    assert explain("pycuda._driver.LogicError: it went badly\n").fault.cause == "unknown-device-error"


def test_a_signal_is_the_last_resort(explain):
    bare = explain("mesh ready\nsolving block 7\nSegmentation fault (core dumped)\n")
    assert bare.fault.code == "SIGSEGV" and bare.evidence[0].lines == ["mesh ready", "solving block 7"]
    assert explain("error: cannot open mesh.bin\nSegmentation fault (core dumped)\n").fault.log.line == 1
    killed = "srun: error: n1: task 3: Aborted (core dumped)\nsrun: error: n1: tasks 0-2: Killed\n"
    assert explain(killed).fault.code == "SIGABRT"


def test_a_refusal_just_before_a_failing_exit_is_the_reason(explain):
    ended = "srun: error: n1: task 0: Exited with exit code 2\n"
    assert explain("The cell is too small\n  for this cutoff.\n" + ended).fault.log.line == 1
    assert explain("The cell has 40 atoms\n" + ended).outcome == "inconclusive"


def test_advice_follows_the_programs_family_and_skips_what_was_done(explain):
    training = steps(2.0) + OOM
    assert "checkpointing" in advice(explain(training))
    assert "checkpointing" not in advice(explain("gradient_checkpointing=True\n" + training))
    assert "checkpointing" not in advice(explain("vLLM API server version 0.9\n" + OOM))
    failed = "ncclSystemError: System call failed\n"
    assert "NCCL_DEBUG" in advice(explain(failed))
    assert "NCCL_DEBUG" not in advice(explain("n1:1:2 [0] NCCL INFO Bootstrap\n" + failed))


def test_a_message_gives_its_source_line_and_a_vague_one_the_card(explain):
    verdict = explain("Device 0: GeForce GTX 750 Ti\nsolver.cu:88: unspecified launch failure\n")
    assert (verdict.fault.source.file, verdict.fault.source.line) == ("solver.cu", 88)
    assert any(note.label == "card" and "5.0" in note.text for note in verdict.evidence)


def test_the_launch_above_a_synchronising_call_is_named(tmp_path):
    import firstfault

    (tmp_path / "a.cu").write_text("void f() {\n  fill<<<1, 1>>>(p);\n  CHECK(cudaDeviceSynchronize());\n}\n")
    (tmp_path / "job.log").write_text("a.cu:3: an illegal memory access was encountered\n")
    fault = firstfault.explain(tmp_path / "job.log", source=tmp_path).fault
    assert (fault.source.line, fault.launched_from.line) == (3, 2)


@pytest.mark.parametrize(
    "said",
    ["Test ---FAILED---", "Verification: FAILED (max error 3.2)", "Result = FAIL", "Result      : Weakly similar."],
)
def test_a_programs_own_verdict_outlasts_its_timings(explain, said):
    rest = steps(1, 2, 3, 4) + "Benchmark completed\n"
    assert explain(f"{said}\n{rest}").fault.cause == "wrong-result"
    assert explain(f"Test Passed\n{rest}").outcome == "clean"


def test_msaicerrs_report_is_read(explain):
    fault = explain(
        """
        ********1. Basic information********
        device id    : 1
        core id      : 3
        kernel name  : te_relu_0__kernel0
        ********2. AICERROR code********
        code  : 0x800000
        ********3. Instructions********
        start   pc   : 0x1000
        current pc   : 0x1040
        """
    ).fault
    assert (fault.cause, fault.kernel, fault.device, fault.pc_offset) == (
        "illegal-address",
        "te_relu_0__kernel0",
        1,
        64,
    )


@pytest.mark.parametrize(
    ("ending", "outcome"),
    [
        ("make: *** No rule to make target 'b.o', needed by 'all'.  Stop.", "inconclusive"),
        ("make: Nothing to be done for 'all'.", "clean"),
        ("50% tests passed, 1 tests failed out of 2", "inconclusive"),
        ("100% tests passed, 0 tests failed out of 2", "clean"),
        ("Test FAILED : 0", "clean"),
    ],
)
def test_a_build_or_test_tools_last_line_decides(explain, ending, outcome):
    assert explain(f"starting\n{ending}\n").outcome == outcome


@pytest.mark.parametrize(("after", "outcome"), [("Job ended at noon\n", "inconclusive"), (steps(3, 2, 1), "clean")])
def test_a_traceback_with_no_exception_is_not_clean_unless_work_follows(explain, after, outcome):
    frames = 'Traceback (most recent call last):\n  File "/app/train.py", line 5, in <module>\n    run(x)\n'
    assert explain(frames + after).outcome == outcome
