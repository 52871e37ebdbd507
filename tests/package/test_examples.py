"""Runs every command of examples/README.md and docs/getting-started.md as it stands there."""

import json
import os
import re
import shlex
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import jsonschema
import pytest

from firstfault.platforms.opencl.replay import oclgrind

ROOT = Path(__file__).parents[2]
README = (ROOT / "examples/README.md").read_text(encoding="utf-8")
TUTORIAL = (ROOT / "docs/getting-started.md").read_text(encoding="utf-8")
SCHEMA = json.loads((ROOT / "docs/verdict.schema.json").read_text())

needs_pocl = pytest.mark.skipif(not find_spec("pocl_binary_distribution"), reason="needs the opencl extra")


@pytest.fixture(autouse=True)
def as_a_new_user(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path, dirs_exist_ok=True)
    (tmp_path / "no-drivers").mkdir()
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path / "no-drivers"))
    monkeypatch.setenv("PYOPENCL_CTX", "portable")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)


@pytest.fixture
def story(cli, tmp_path):
    """The verdicts of the commands under a heading, each of the cause that the page shows."""

    def verdict(typed, cause):
        command, *arguments = shlex.split(typed)
        done = cli(command, "--json", "verdict.json", *arguments)
        found = json.loads((tmp_path / "verdict.json").read_text())
        jsonschema.validate(found, SCHEMA)
        assert f"fault[{cause}]" in done.stdout + done.stderr
        return found

    def follow(heading, page=README):
        section = page.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
        shown = re.findall(r"^\$ firstfault (.*)\n(?:.*\n)*?fault\[(.*?)\]", section, re.MULTILINE)
        return [verdict(*each) for each in shown]

    return follow


def fixed(path, bug, fix):
    assert bug in path.read_text()
    path.write_text(path.read_text().replace(bug, fix))
    return path


@needs_pocl
def test_a_crash(story):
    watched, diagnosed = story("A crash")
    assert (watched["fault"]["kernel"], watched["fault"]["launched_from"]["line"]) == ("look_up", 26)
    assert diagnosed["reproducer"]["confirmed"]


@needs_pocl
def test_a_silent_overrun(story, cli, tmp_path):
    [verdict] = story("A silent overrun")
    assert (verdict["exit_status"], verdict["fault"]["buffer"]["offset"]) == (0, 4000)
    assert cli("run", "--guard", "python", fixed(tmp_path / "smooth.py", "i <= n", "i < n")).returncode == 0


@needs_pocl
@pytest.mark.skipif(not oclgrind.find_library(), reason="needs Oclgrind")
def test_a_race(story):
    [verdict] = story("A race")
    assert "partial[i + half_width]" in verdict["fault"]["source"]["text"]


@needs_pocl
def test_the_races_fix_works(cli, tmp_path):
    loop = "\n        if (i < half_width)\n            partial[i] += partial[i + half_width];"
    assert cli("run", "python", "race.py").returncode == 1
    program = fixed(tmp_path / "race.py", loop, f"{{{loop} barrier(CLK_LOCAL_MEM_FENCE); }}")
    assert cli("run", "python", program).returncode == 0


@pytest.mark.skipif(not find_spec("torch"), reason="needs torch")
def test_a_nan(story):
    [verdict] = story("A NaN")
    assert (verdict["fault"]["operator"], verdict["fault"]["step"]) == ("aten.div", 3)


@needs_pocl
def test_a_threshold(story):
    [verdict] = story("A threshold")
    assert verdict["trigger"]["threshold"]["first_bad"] == 1025


def test_a_rare_wrong_answer(story):
    measured, varied = story("A rare wrong answer")
    assert 0 < measured["trigger"]["rate"] < 0.3
    assert varied["trigger"]["only_when"]["PYTHONHASHSEED"] in (["13"], ["15"])  # Python 3.11 changed its hash


def test_a_cascade_in_logs(story):
    [verdict] = story("A cascade in logs")
    assert (verdict["fault"]["host"], verdict["fault"]["log"]["line"]) == ("node-b", 2)
    assert any(
        note["log"]["file"] == "cascade/rank0.log" and note["log"]["line"] == 4 for note in verdict["consequences"]
    )


@needs_pocl
def test_the_tutorial(story, cli, tmp_path):
    diagnosed, replayed = story("Get the line and the thread", TUTORIAL)
    assert diagnosed["reproducer"]["confirmed"]
    assert replayed["fault"]["certainty"] == "confirmed"
    assert cli("run", "python", fixed(tmp_path / "crash.py", "PADDING = -100", "PADDING = 0")).returncode == 0
    # Its other commands are those of the examples.
    commands = [set(re.findall(r"^\$ firstfault .*", page, re.MULTILINE)) for page in (TUTORIAL, README)]
    assert all("crash-report" in command for command in commands[0] - commands[1])
