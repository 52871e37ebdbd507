"""`compare --each`: grouping replicas, the odd one out, and its log."""

import json

import numpy as np
import pytest

from comparison.seti_results import FLOOD, USUAL, result, signal
from firstfault.comparison import Options
from firstfault.model.errors import InputError
from firstfault.workflows.analysis import compare_batch as command

ERROR = "RuntimeError: CUDA error: an illegal memory access was encountered\n"


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def put(tmp_path):
    def written(name, content):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            file.write(content.encode()) if isinstance(content, str) else np.save(file, content)

    return written


def answer(unit, replica=0, wrong=False):
    """Replicas differ in their rounding, as those of different devices do."""
    values = np.random.default_rng(unit).standard_normal(300, "f4") * np.float32(1 + replica * 2e-7)
    values[256:] *= not wrong
    return values


def judged(unit=None):
    overview, batch = command.compare_each(["."], Options(), unit)
    return overview, {job.job: job.verdict for job in batch.jobs}


def odd_ones(verdicts):
    return [name for name, verdict in verdicts.items() if verdict.fault]


LAYOUTS = [
    "wu_{unit}_{replica}.npy",
    "wu.{unit}_{replica}_r99{replica}7_0",
    "host{replica}-wu{unit}.npy",
    "host{replica}/wu_{unit}.npy",
    "wu{unit}/run_{replica}.npy",
    "wu_{unit}_{replica}/result.npy",
    "wu{unit}/host{replica}/out/result.npy",
]


@pytest.mark.parametrize("spoiled", [None, (0, 0), (2, 1)])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_replicas_are_found_however_they_are_filed(put, layout, spoiled):
    for unit, replica in np.ndindex(4, 3):
        put(layout.format(unit=unit, replica=replica), answer(unit, replica, (unit, replica) == spoiled))
    overview, verdicts = judged()
    assert overview.summary.startswith("4 work units")
    if spoiled:
        name = layout.format(unit=spoiled[0], replica=spoiled[1])
        assert (overview.outcome, odd_ones(verdicts), verdicts[name].comparison.where) == ("fault", [name], "tail")
        assert name in overview.summary
    else:
        assert {overview.outcome, *(verdict.outcome for verdict in verdicts.values())} == {"clean"}


def test_results_that_are_not_replicas_are_not_called_wrong(put):
    for unit in range(4):
        put(f"wu_{unit}.npy", answer(unit))
    overview, verdicts = judged()
    assert (overview.outcome, odd_ones(verdicts)) == ("inconclusive", [])
    assert "--unit" in overview.next_steps[0].text


def test_a_pattern_settles_the_grouping(put):
    for unit, replica in np.ndindex(2, 2):
        put(f"{replica}a{unit}b{replica}.npy", answer(unit, wrong=(unit, replica) == (1, 1)))
    overview, verdicts = judged(r"a(\d)b")
    assert overview.summary == "2 work units: 1 in agreement, 1 with no majority"
    assert (overview.outcome, odd_ones(verdicts), verdicts["1a1b1.npy"].outcome) == ("fault", [], "inconclusive")
    with pytest.raises(InputError, match="in no result's path"):
        judged("zebra")


def test_two_against_two_names_nobody(put):
    for replica in range(4):
        put(f"wu_{replica}.npy", answer(0, wrong=replica > 1))
    overview, verdicts = judged()
    assert (overview.outcome, odd_ones(verdicts)) == ("fault", [])


@pytest.mark.parametrize(
    ("name", "log"),
    [("wu_{}.npy", "wu_{}.stderr.txt"), ("out/wu_{}.npy", "logs/wu_{}.log"), ("wu_{}/result.npy", "wu_{}/stderr.txt")],
)
def test_without_a_majority_the_logs_decide(put, name, log):
    for replica in range(2):
        put(name.format(replica), answer(0, wrong=replica == 0))
        put(log.format(replica), f"hostname: node{replica}\n" + ERROR * (replica == 0))
    _, verdicts = judged()
    assert odd_ones(verdicts) == [name.format(0)]
    fault = verdicts[name.format(0)].fault
    assert (fault.certainty, fault.host, fault.log.file, fault.log.line) == ("inferred", "node0", log.format(0), 2)


@pytest.mark.parametrize("damaged", range(3))
def test_one_unreadable_file_does_not_stop_the_batch(put, tmp_path, damaged):
    for unit, replica in np.ndindex(3, 3):
        put(f"wu{unit}_{replica}.npy", answer(unit, wrong=(unit, replica) == (2, 2)))
    (cut := tmp_path / f"wu0_{damaged}.npy").write_bytes(cut.read_bytes()[:200])
    _, verdicts = judged()
    assert odd_ones(verdicts) == ["wu2_2.npy"]
    assert [name for name, verdict in verdicts.items() if verdict.outcome == "inconclusive"] == [cut.name]
    assert "claims 1,200 bytes" in verdicts[cut.name].summary


def test_several_processes_give_the_same_answer(put, monkeypatch):
    for unit, replica in np.ndindex(4, 3):
        put(f"wu{unit}_{replica}.npy", answer(unit, wrong=(unit, replica) == (3, 0)))
    monkeypatch.setattr(command, "_WORTH_A_PROCESS", 1)
    assert odd_ones(judged()[1]) == ["wu3_0.npy"]


def test_seti_results_group_by_their_headers_and_a_bad_driver_stands_out(put, cli, tmp_path):
    for unit, replica in np.ndindex(12, 3):
        name, bad = f"r{(unit * 3 + replica) * 7 % 36}", replica == unit % 3
        put(f"{name}.sah", result(FLOOD if bad else [signal("spike", unit), USUAL[-1]], f"unit{unit}"))
        overflow = "SETI@Home Informational message -9 result_overflow\n" * bad
        put(f"{name}.stderr.txt", f"Driver version: {'19.9' if bad else '18.1'}\n{overflow}")
    put("unit0_7.sah", "")
    done = cli("compare", "--each", ".", "--json", "verdicts.jsonl")
    assert done.returncode == 1
    for words in ("12 work units: 12 with an odd one out", "r0.stderr.txt:2: the result overflowed", "driver is 19.9"):
        assert words in done.stdout
    lines = {line["job"]: line for line in map(json.loads, (tmp_path / "verdicts.jsonl").read_text().splitlines())}
    assert (len(lines), sum(line["outcome"] == "fault" for line in lines.values())) == (37, 13)
    assert lines["r0.sah"]["fields"] == {"unit": "unit0", "log": "r0.stderr.txt", "driver": "19.9"}
    assert lines["r0.sah"]["comparison"]["overflowed"]
