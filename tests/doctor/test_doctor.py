import json
import os
import subprocess
from types import SimpleNamespace

import pynvml
import pytest

from firstfault.hardware.symptoms import health_fault, health_warnings
from firstfault.platforms.cuda import health as cuda_health
from firstfault.workflows.devices import health

REFUSING_DRIVER = """
int cuInit(unsigned flags) { return RESULT; }
int cuGetErrorName(int result, const char **name) { return 1; }
"""


def doctor(cli, *options, **variables):
    finished = cli("doctor", "--json", "-", *options, env=variables)
    return finished.returncode, json.loads(finished.stdout)


def test_a_device_that_miscalculates_fails_the_command_and_a_sound_one_passes(cli):
    cl = pytest.importorskip("pyopencl")
    platforms = [device.platform.name for platform in cl.get_platforms() for device in platform.get_devices()]
    if "Portable Computing Language" not in platforms:
        pytest.skip("no PoCL")
    device = f"opencl:{platforms.index('Portable Computing Language')}"
    options = ("--test", "--device", device, "--memory", "1M")

    status, verdict = doctor(cli, *options)
    [listed] = [each for each in verdict["machine"]["devices"] if each["id"] == device]
    assert (status, listed["tests"][-1]["bytes"]) == (0, 1 << 20)
    assert listed["limits"]["work-items per group"] >= 64
    assert all(check["fix"] for check in verdict["machine"]["checks"] if not check["available"])

    # Its compiler now gets one function wrong.
    status, verdict = doctor(cli, *options, POCL_EXTRA_BUILD_FLAGS="-Dget_local_id=get_global_offset")
    assert (status, verdict["fault"]["cause"], verdict["fault"]["device"]) == (1, "wrong-result", device)


@pytest.mark.parametrize(("result", "cause"), [(803, "driver-mismatch"), (100, None)])
def test_a_driver_that_does_not_start_is_explained(tmp_path, monkeypatch, result, cause):
    from firstfault.workflows.devices.child import survey

    library = tmp_path / "libcuda.so.1"
    build = ["cc", "-shared", "-fPIC", f"-DRESULT={result}", "-xc", "-", "-o", library]
    subprocess.run(build, input=REFUSING_DRIVER, text=True, check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    found = survey("cuda")
    assert (found.fault and found.fault.cause) == cause
    assert found.machine.libraries["libcuda.so.1"] == str(library.resolve())
    assert (found.machine.checks[0].available, bool(found.machine.checks[0].fix)) == (False, True)


def test_a_driver_that_crashes_costs_only_its_own_platform(tmp_path, monkeypatch):
    from firstfault.workflows.devices.child import survey

    build = ["cc", "-shared", "-fPIC", "-DRESULT=*(volatile int *)0", "-xc", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(build, input=REFUSING_DRIVER, text=True, check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    assert "crashed" in survey("cuda").gaps[0]


def test_xids_are_read_from_the_kernel_log(monkeypatch):
    lines = [
        (100.0, b"[   10.000000] NVRM: Xid (PCI:0000:3b:00): 79, pid=0, GPU has fallen off the bus."),
        (200.0, b"[  110.000000] eth0: link is up"),
    ]
    monkeypatch.setattr(health, "KERNEL_LOG", os.devnull)
    monkeypatch.setattr(health, "read_lines", lambda log: lines)
    reading = health.take_reading(-1)
    assert [(entry.fault.cause, entry.fault.device, entry.time) for entry in reading.logged] == [
        ("device-lost", "0000:3b:00", 100)
    ]
    assert health.take_reading(reading.log_position).logged == []


@pytest.mark.parametrize("worn", [False, True])
def test_worn_memory_is_reported(monkeypatch, worn):
    def unsupported(*_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    answers = {
        "nvmlInit": None,
        "nvmlShutdown": None,
        "nvmlDeviceGetCount": 1,
        "nvmlDeviceGetHandleByIndex": "handle",
        "nvmlDeviceGetPciInfo": SimpleNamespace(domain=0, bus=59, device=0),
        "nvmlDeviceGetEccMode": [1, 1],
        "nvmlDeviceGetTotalEccErrors": 3 * worn,
        "nvmlDeviceGetRemappedRows": (0, 8 * worn, worn, worn),
    }
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer", unsupported)
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, name, lambda *_, answer=answer: answer)
    [device] = cuda_health.read()
    assert (device.bus, device.health.ecc, device.health.celsius) == ("0000:3b:00", True, None)
    assert (bool(health_fault(device)), len(list(health_warnings(device)))) == (worn, 2 * worn)
