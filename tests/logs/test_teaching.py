"""The project file, and `--source`."""

import os

import pytest

import firstfault
from firstfault.model.errors import InputError
from firstfault.workflows.analysis.explain_batch import explain_each

PROJECT = r"""
version = 1
ignore = ['FontError', 'self-test: CUDA error']
progress = ['^sweep \d+']
finished = ['^all sweeps stored']

[[signature]]
match = 'lattice (?!fine)(?P<what>\w+) in (?P<kernel>\w+)'
cause = "wrong-result"
summary = "the lattice {what}"
advice = "Halve the time step."
example = "lattice diverged in relax"

[fields]
beta = 'beta = (\S+)'
"""
SOURCES = {
    "check.h": '#define TRY(call) do { if (call) \\\n printf("error (line %d): %s", __LINE__, why()); } while (0)\n'
    '#define EXPECT(x) if (!(x)) printf("expectation broken at %d", __LINE__)\n',
    "gpu/sieve.c": "void run() {\n  launch(grid);\n  TRY(cuMemcpyDtoH(found,\n      device, size));\n}\n",
    "cpu/sieve.c": "int a;\nint b;\nint c;\nEXPECT(b > 0);\n",
    "other.c": "int a;\nint b;\nint c;\nint d;\n",
}


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch, request):
    if "project" in request.node.name:
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


def test_a_project_file_adds_signatures_ignores_and_fields(explain, tmp_path, monkeypatch):
    (tmp_path / "firstfault.toml").write_text(PROJECT.replace("\n", "\r\n"), encoding="utf-8-sig")
    verdict = explain("beta = 5.7\n[rank2]: INFO lattice diverged in relax\n")
    assert (verdict.summary, verdict.fault.kernel, verdict.fault.rank) == ("the lattice diverged", "relax", 2)
    assert verdict.next_steps[0].text == "Halve the time step."
    assert explain_each(["job.log"])[0].jobs[0].fields == {"beta": "5.7"}
    assert explain("lattice fine in relax\n").outcome == "clean"

    ignored = explain('Traceback (most recent call last):\n  File "a.py", line 1, in <module>\nFontError: none\n')
    assert (ignored.outcome, ignored.not_checked) == ("clean", ["1 line that firstfault.toml ignores"])
    assert explain("self-test: CUDA error 700\nCUDA error: out of memory\n").fault.log.line == 2
    assert explain("CUDA error: out of memory\nsweep 1\nsweep 2\nsweep 3\n").outcome == "clean"
    assert explain("CUDA error: out of memory\nall sweeps stored\n").outcome == "clean"

    (below := tmp_path / "runs").mkdir()
    monkeypatch.chdir(below)
    assert firstfault.explain("../job.log").outcome == "clean"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("version = 2\nnovel = 1", "of version 2"),
        ("ignores = []", "unknown field `ignores`"),
        ("ignore = ['(']", "not a regular expression"),
        ("ignore = ['x*']", "matches every line"),
        ('ignore = ["\\d"]', "not valid TOML"),
        ("[[signature]]\nmatch = 'a'\ncause = 'gremlins'", "gremlins"),
        ("[[signature]]\nmatch = 'a'\ncause = 'killed'\nexample = 'b'", "does not match its example"),
    ],
)
def test_a_bad_project_file_is_refused_by_name(explain, tmp_path, content, message):
    (tmp_path / "firstfault.toml").write_text(content)
    with pytest.raises(InputError, match=f"firstfault.toml.*{message}"):
        explain("fine\n")


@pytest.fixture
def with_source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def with_source(log, **more):
        for name, text in (SOURCES | more).items():
            (tmp_path / "src" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "src" / name).write_text(text)
        (tmp_path / "job.log").write_text(log)
        return firstfault.explain("job.log", source="src")

    return with_source


@pytest.mark.parametrize("line", [3, 4])
def test_a_bare_line_number_becomes_the_call_that_prints_those_words(with_source, line):
    source = with_source(f"error (line {line}): unexpected error\n").fault.source
    assert (str(source), source.text) == (f"src/gpu/sieve.c:{line}", "TRY(cuMemcpyDtoH(found, device, size));")


def test_a_path_from_another_machine_is_matched_by_its_ending(with_source):
    verdict = with_source("Cuda error in file 'd:\\build\\gpu\\sieve.c' in line 3 : unspecified launch failure.\n")
    assert str(verdict.fault.source) == "src/gpu/sieve.c:3"
    assert "    2 |   launch(grid);" in verdict.evidence[-1].lines


def test_two_fitting_files_are_both_listed_and_neither_blamed(with_source):
    verdict = with_source("error (line 3): unexpected error\n", **{"twin.c": SOURCES["gpu/sieve.c"]})
    assert (verdict.fault.source, len(verdict.evidence[-1].lines)) == (None, 2)


def test_a_line_with_no_check_on_it_is_not_blamed(with_source):
    verdict = with_source("error (line 2): unexpected error\n")
    assert verdict.fault.source is None and "no file under --source fits" in verdict.not_checked[0]


def test_the_source_must_be_a_folder():
    with pytest.raises(InputError, match="not a folder"):
        firstfault.explain(__file__, source=__file__)


@pytest.fixture
def strangers_file(tmp_path, monkeypatch):
    """A project file that ignores every line, and belongs neither to us nor to root."""
    (path := tmp_path / "firstfault.toml").write_text("ignore = ['.']")
    monkeypatch.delenv("SUDO_UID", raising=False)
    if os.geteuid() == 0:
        os.chown(path, 65534, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    return path


def test_another_users_file_is_passed_over_and_named(explain, strangers_file):
    verdict = explain("RuntimeError: CUDA out of memory.\n")
    assert (verdict.outcome, str(strangers_file) in verdict.not_checked[0]) == ("fault", True)


def test_another_users_file_is_obeyed_when_we_name_it(explain, strangers_file, monkeypatch):
    monkeypatch.setenv("FIRSTFAULT_TOML", str(strangers_file))
    assert explain("RuntimeError: CUDA out of memory.\n").outcome == "clean"
