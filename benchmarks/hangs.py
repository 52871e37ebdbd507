"""What recording a collective costs, and how soon a hang gets its verdict. Usage: hangs.py [cost] [live] [scale]"""

import json
import os
import re
import shutil
import signal
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import FIRSTFAULT, interleaved, median_seconds, once, report

PROGRAMS = Path(__file__).with_name("programs")
HANG_AFTER = 5
HEADER, PER_HOST = 1024, 8  # bytes before a table's rows; ranks


def stuck_ranks(store: Path) -> list[str | Path]:
    return [sys.executable, PROGRAMS / "stuck_ranks.py", store]


def cost(_scratch: Path) -> None:
    output = once([*FIRSTFAULT, "run", "--", sys.executable, PROGRAMS / "collectives.py"]).output
    bare, added = map(float, re.search(r"took (\S+) added (\S+)", output).groups())
    report("an all_reduce that is not recorded", bare, " us")
    report("added by recording it", added, " us", at_most=3)


def live(scratch: Path) -> None:
    ended = once([*FIRSTFAULT, "run", "--hang-after", str(HANG_AFTER), "--", *stuck_ranks(scratch / "first")])
    late = time.time() - float(re.search(r"stuck at (\S+)", ended.output)[1]) - HANG_AFTER
    assert "fault[host-hang]: rank 5" in ended.output
    report("from --hang-after expiring to the verdict", late, " s", at_most=15)
    with subprocess.Popen(stuck_ranks(scratch / "second"), stdout=subprocess.PIPE, start_new_session=True) as job:
        try:
            job.stdout.readline()
            samples = interleaved({"attach": [*FIRSTFAULT, "attach", str(job.pid)]}, rounds=3)["attach"]
        finally:
            os.killpg(job.pid, signal.SIGKILL)
    assert all("fault[host-hang]: rank 5" in sample.output for sample in samples)
    report("attach, 8 ranks", median_seconds(samples), " s", at_most=3)


def job_of(hosts: int, recorded: Path, folder: Path) -> Path:
    """Copy one host's run to many, renumbering the ranks. Only the first keeps the stuck rank."""
    snapshot = json.loads((recorded / "snapshot.json").read_text())
    pids = dict(enumerate(sorted(int(folder.name.partition("-")[0]) for folder in recorded.glob("processes/*"))))
    for host in range(hosts):
        copy = shutil.copytree(recorded, folder / f"node{host}.task{host}.7-0")
        manifest = json.loads((copy / "run.json").read_text())
        member = {"job": "7", "attempt": "7-0", "task": host, "tasks": hosts}
        (copy / "run.json").write_text(
            json.dumps(manifest | {"host": f"node{host}", "member": member, "checksums": {}})
        )
        processes = {process["pid"]: process for process in snapshot["processes"]}
        if host:
            shutil.rmtree(copy / f"processes/{pids[5]}-0")
            shutil.copytree(copy / f"processes/{pids[4]}-0", copy / f"processes/{pids[5]}-0")
            patch(copy / f"processes/{pids[5]}-0/process", 8, "i", pids[5])
            waiting = processes[pids[4]]
            processes[pids[5]] = waiting | {"pid": pids[5], "threads": [waiting["threads"][0] | {"id": pids[5]}]}
        for rank, pid in pids.items():
            for row in range(2):  # the creations, and the default group: their size and position
                patch(copy / f"processes/{pid}-0/groups", row * 72 + 40, "II", hosts * PER_HOST, host * PER_HOST + rank)
        (copy / "snapshot.json").write_text(json.dumps(snapshot | {"processes": list(processes.values())}))
    return folder


def patch(table: Path, offset: int, layout: str, *values: int) -> None:
    with table.open("r+b") as file:
        file.seek(HEADER + offset)
        file.write(struct.pack(layout, *values))


def scale(scratch: Path) -> None:
    once([*FIRSTFAULT, "run", "--out", scratch / "run", "--hang-after", "1", "--", *stuck_ranks(scratch / "store")])
    jobs = {hosts * PER_HOST: job_of(hosts, scratch / "run", scratch / str(hosts)) for hosts in (64, 512)}
    samples = interleaved({str(ranks): (*FIRSTFAULT, "explain", job) for ranks, job in jobs.items()}, rounds=3)
    assert all("rank 5 is stuck" in each.output and "6-4095" in each.output for each in samples["4096"]), samples[
        "4096"
    ]
    few, many = (median_seconds(samples[ranks]) for ranks in ("512", "4096"))
    report("explain, 512 ranks", few, " s")
    report("explain, 4,096 ranks", many, " s", at_most=10)
    report("4,096 ranks against 512", many / few, "×", at_most=9)
    report("memory for 4,096 ranks", max(sample.peak_megabytes for sample in samples["4096"]), " MB", at_most=1000)


if __name__ == "__main__":
    for name in sys.argv[1:] or ("cost", "live", "scale"):
        with tempfile.TemporaryDirectory() as scratch:
            {"cost": cost, "live": live, "scale": scale}[name](Path(scratch))
