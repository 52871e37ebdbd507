"""A real Dask scheduler and workers, all on loopback."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from firstfault import diagnose
from firstfault.model.errors import InputError
from watching import eventually

pytest.importorskip("distributed")

# Runs a module as a program, and ends it if it is about to address anything but this machine.
ON_LOOPBACK = """
import os, runpy, sys
def check(event, arguments):
    address = arguments[1] if event in ("socket.connect", "socket.bind") else None
    if isinstance(address, tuple) and address[0] != "127.0.0.1":
        import traceback
        traceback.print_stack()
        os._exit(99)
sys.addaudithook(check)
del sys.argv[0]
runpy.run_module(sys.argv[0], run_name="__main__")
"""
LOCAL = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


def module(*arguments):
    return [sys.executable, "-c", ON_LOOPBACK, *map(str, arguments)]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    contact = folder / "scheduler.json"

    def start(*arguments, **variables):
        command = module("dask", *arguments, *LOCAL, "--scheduler-file", contact)
        with (folder / f"{len(processes)}.log").open("w") as log:
            processes.append(subprocess.Popen(command, env=os.environ | variables, cwd=folder, stderr=log))

    def have_joined():
        assert all(process.poll() is None for process in processes), [f.read_text() for f in folder.glob("*.log")]
        return sum("Registered to" in log.read_text() for log in folder.glob("*.log")) == 3

    processes = []
    try:
        start("scheduler", "--port", "0")
        for name in ("gpu0", "gpu1", "gpu2"):
            start("worker", "--name", name, "--nthreads", "1", "--no-nanny", DEVICE=name)
        eventually(have_joined, 120)
        yield json.loads(contact.read_text())["address"]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def diagnose_on(cluster, script, *options):
    command = module("firstfault", "diagnose", "--cluster", cluster, "--json", "-", *options, "--", "sh", "-c", script)
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.stdout, finished.stderr
    return json.loads(finished.stdout)


def test_the_one_bad_device_of_a_fleet_is_found(cluster):
    verdict = diagnose_on(cluster, "test $DEVICE != gpu1")
    assert verdict["trigger"]["only_when"] == {"worker": ["gpu1"]}
    assert verdict["blame"]["side"] == "undecided"  # it could be that worker's driver
    assert "second device" in verdict["blame"]["deciding_test"]["text"]


def test_a_trial_that_is_lost_with_its_worker_is_neither_a_pass_nor_a_failure(cluster):
    # The trial's parent is its worker.
    script = "cd kept; echo $DEVICE >> ran; "
    script += "[ $DEVICE != gpu2 ] || [ $(grep -c gpu2 ran) != 2 ] || { kill -KILL $PPID; exit 1; }"
    verdict = diagnose_on(cluster, script, "--trials", "12")
    assert (verdict["outcome"], verdict["trigger"]["trials"], verdict["trigger"]["failures"]) == ("clean", 12, 0)
    assert "worker gpu2 was lost" in verdict["warnings"][0]["text"]
    assert len(Path("kept/ran").read_text().split()) == 13  # no retry of the lost one, and equal trials all ran


@pytest.mark.parametrize("address", ["", "127.0.0.1", "tpc://127.0.0.1:1"])
def test_what_is_not_an_address_is_refused_before_any_connection(monkeypatch, address):
    monkeypatch.setattr("distributed.Client", None)
    with pytest.raises(InputError, match="address"):
        diagnose(["true"], cluster=address)
