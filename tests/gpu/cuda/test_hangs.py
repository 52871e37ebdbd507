"""Two NCCL ranks on one GPU that disagree or wait for each other."""

import json
import sys

import pytest


@pytest.fixture
def ranks(cli, tmp_path, program):
    def run(*arguments):
        launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
        command = [*launcher, "--nproc-per-node", "2", program("nccl_ranks.py")[1], *arguments]
        print(cli("run", "--json", "verdict.json", "--hang-after", "8", "--", *command).stderr)
        return json.loads((tmp_path / "verdict.json").read_text())

    return run


@pytest.mark.parametrize(
    ("name", "cause", "rank"),
    [
        ("direct", "collective-mismatch", 1),
        ("skipped", "collective-mismatch", 1),
        ("pipe", "host-hang", 1),
        ("receives", "deadlock", None),
        ("crossed", "deadlock", None),
        ("kernel", "device-hang", 1),
    ],
)
def test_a_hang_gets_its_cause_rank_and_line(ranks, line_of, name, cause, rank):
    verdict = ranks(name)
    assert (verdict["fault"]["cause"], verdict["fault"]["rank"]) == (cause, rank)
    line = line_of("nccl_ranks.py", name)
    assert f"nccl_ranks.py:{line}" in json.dumps(verdict) or f'"line": {line}' in json.dumps(verdict["fault"])
    assert ranks(name, "ok")["outcome"] == "clean"


def test_compiled_captured_and_split_collectives_are_clean(ranks):
    assert ranks("captured")["outcome"] == "clean"
