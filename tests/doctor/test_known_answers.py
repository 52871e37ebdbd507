"""On every kind of device that this machine has: PoCL anywhere, and CUDA where there is a GPU."""

from importlib import import_module

import pytest

from faulty_devices import MEMORY_BYTES, Faulty, changing, failures
from firstfault.hardware.known_answers import run_tests
from firstfault.hardware.symptoms import wrong_answer_fault
from firstfault.hardware.workbench import DeviceFailed, Untestable
from firstfault.model.machine import Device


@pytest.fixture(scope="module", params=["opencl", "cuda"])
def bench(request):
    devices = import_module(f"firstfault.platforms.{request.param}.devices")
    if not devices.survey().machine.devices:
        pytest.skip(f"no {request.param} device")
    with devices.opened(0) as opened:
        yield opened


def only(bench, *kernels, **fault):
    faulty = Faulty(bench, **fault)
    faulty.kernels = set(kernels)
    return faulty


def test_a_sound_device_gives_every_answer(bench):
    answers = list(run_tests(Faulty(bench), MEMORY_BYTES))
    assert {answer.name for answer in answers} >= {"copies", "integer", "float32", "shared", "memory"}
    assert [answer for answer in answers if answer.wrong] == []


@pytest.mark.parametrize("stuck", [lambda words: words[777] | 1 << 13, lambda words: words[777] & 0xFFFFDFFF])
def test_a_stuck_bit_is_reported_with_its_place(bench, stuck):
    found = failures(only(bench, damage=changing("fill", 777, stuck)))
    assert list(found) == ["memory"]
    assert (found["memory"].wrong, found["memory"].bits) == (3, [13])  # half of the six patterns show it
    assert {(word.offset, word.expected ^ word.actual) for word in found["memory"].words} == {(4 * 777, 1 << 13)}
    fault = wrong_answer_fault(Device(id="d:0", name="d", tests=list(found.values())))
    assert fault.cause == "memory-hardware"
    assert "bit 13" in fault.summary


def test_two_addresses_that_share_a_cell_are_found(bench):
    found = failures(only(bench, damage=changing("fill", 512, lambda words: words[1024])))
    assert {word.offset for word in found["memory"].words} == {4 * 512}


@pytest.mark.parametrize("kernel", ["integer", "float32", "float64", "shared", "matrix"])
def test_the_lowest_bit_of_one_result_is_enough(bench, kernel):
    if kernel not in bench.kernels:
        pytest.skip(f"it has no {kernel} test")
    found = failures(only(bench, kernel, damage=changing(kernel, 4098, lambda words: words[4098] ^ 1)))
    assert [(name, answer.wrong, answer.bits) for name, answer in found.items()] == [(kernel, 1, [0])]
    assert wrong_answer_fault(Device(id="d:0", name="d", tests=list(found.values()))).cause == "wrong-result"


def test_a_device_that_runs_nothing_does_not_pass(bench):
    answers = []
    with pytest.raises(DeviceFailed, match="planted"):
        answers.extend(run_tests(only(bench, "shared", skips=bench.kernels), MEMORY_BYTES))
    assert [answer.name for answer in answers if answer.wrong] == ["shared"]


def test_more_memory_than_the_gpu_has_is_no_fault():
    from firstfault.platforms.cuda import devices

    if not devices.survey().machine.devices:
        pytest.skip("no CUDA device")
    with pytest.raises(Untestable, match="OUT_OF_MEMORY"), devices.opened(0) as opened:
        opened.allocate(1 << 42)
