"""Every signature, table row, prefix and field, checked against its own example."""

import re
from collections import Counter
from pathlib import Path

import pytest

import firstfault
from firstfault.logs import compiling, engine
from firstfault.logs.blocks import Block
from firstfault.logs.fields import FieldReader
from firstfault.logs.job import Job
from firstfault.logs.signature import error_code
from firstfault.logs.source import Source
from firstfault.logs.to_event import steps_of
from firstfault.model.event import Findings
from firstfault.platforms.ascend.kinds import NpuKind
from firstfault.workflows.analysis.logs import catalogue

CATALOGUE = catalogue()
CONTENT = CATALOGUE.content


def hits(tmp_path, text):
    log = tmp_path / "example.log"
    log.write_text(f"{text}\n", encoding="utf-8")
    sources = [Source(name=name, path=log) for name in ("one", "another")]
    return engine.scan(Job(sources=sources, findings=Findings()), CATALOGUE, lambda _block: None).logs[0].hits


def test_each_example_is_found_by_its_own_signature(tmp_path):
    wrong = {}
    for signature in CONTENT.signature:
        if signature.role not in ("noise", "progress"):
            found = hits(tmp_path, signature.example)
            mine = [hit for hit in found if hit.signature is signature]
            if not mine or (mine[0].event and re.search(r"\{\w+\}|(?<!\w)\?(?!\w)", mine[0].event.fault.summary)):
                wrong[signature.id] = [(hit.signature.id, hit.event and hit.event.fault.summary) for hit in found]
    assert not wrong


def test_examples_are_found_behind_prefixes_and_colours(tmp_path):
    lost = [
        signature.id
        for signature in CONTENT.signature
        if signature.cause
        and signature.witness == "job"
        and "^" not in (signature.unless or "")
        and not any(
            hit.signature is signature
            for hit in hits(tmp_path, f"2026-03-01T10:00:00.123Z [rank3]: \x1b[31m{signature.example}\x1b[0m\r")
        )
    ]
    assert not lost


def test_noise_and_progress_examples_match_and_raise_no_event(tmp_path):
    for index, signature in enumerate(CONTENT.signature):
        if signature.role in ("noise", "progress"):
            databases = (CATALOGUE.common, CATALOGUE.progress)
            assert any(index == n for each in databases for _, n in each.find(signature.example.encode())), signature.id
            assert not any(hit.event for hit in hits(tmp_path, signature.example)), signature.id


def test_ids_are_unique():
    assert [name for name, count in Counter(each.id for each in CONTENT.signature).items() if count > 1] == []


def test_whatever_names_a_cause_gives_advice():
    bare = [each.id for each in CONTENT.signature if each.cause and not each.advice]
    for signature in CONTENT.signature:
        rows = CONTENT.table[signature.table].rows if signature.table else []
        bare += [
            (signature.id, row.name or row.number) for row in rows if row.cause and not (row.advice or signature.advice)
        ]
    assert not bare


def test_each_declared_kind_is_read():
    read = {kind for rule in CONTENT.rule for kind in rule.cause | rule.explains} | set(NpuKind)
    assert set(NpuKind) <= set(CONTENT.kinds) <= read.union(*(remedy.kinds for remedy in CONTENT.remedy))


@pytest.mark.parametrize("remedy", CONTENT.remedy, ids=lambda remedy: remedy.example[-40:])
def test_each_remedy_is_given_for_its_own_example(explain, remedy):
    advice = re.split(r"\{\w+\}", steps_of(remedy.advice)[0].text)
    given = [step.text for step in explain(remedy.example + "\n").next_steps]
    assert any(all(part in text for part in advice) for text in given), given


@pytest.mark.parametrize(
    "entry",
    [
        '[[signature]]\nid = "a"\nmatch = "a"\nexample = "a"\nkinds = ["ours"]',
        '[[rule]]\ncause = ["ours"]\nexplains = ["vague", "network", "*"]\nbecause = "it does"',
    ],
)
def test_an_undeclared_kind_is_refused(tmp_path, entry):
    path = tmp_path / "signatures.toml"
    path.write_text(entry)
    with pytest.raises(ValueError, match="ours"):
        compiling.merged([path])
    path.write_text(f'{entry}\n[kinds]\nours = "its meaning"')
    assert list(compiling.merged([path]).kinds) == ["ours"]


@pytest.mark.parametrize(
    ("table", "key", "wrapper"),
    [
        ("cuda", "name", "solver: call failed with {}"),
        ("cuda", "text", "GPUassert: {} solver.cu 88"),
        ("cuda", "number", "CUDA error {}"),
        ("opencl", "name", "step 3 gave {}"),
        ("opencl", "number", "clFinish failed ({})"),
        ("hip", "name", "HIP call returned {}"),
        ("xid", "number", "NVRM: Xid (PCI:0000:3b:00): {}, pid=12, name=solver, details"),
        ("sxid", "number", "nvidia-nvswitch0: SXid (PCI:0000:06:00.0): {}, details"),
    ],
)
def test_every_row_of_a_vendors_table_is_found_in_a_programs_own_wrapper(tmp_path, table, key, wrapper):
    wrong = []
    for row in CONTENT.table[table].rows:
        if (code := getattr(row, key)) is not None and row.cause and row.role != "noise":
            causes = [hit.event.fault.cause for hit in hits(tmp_path, wrapper.format(code)) if hit.event]
            wrong += [] if causes == [row.cause] else [(code, causes)]
    assert not wrong


def test_prefixes_take_their_whole_example():
    for prefix in CONTENT.prefix:
        (line,) = CATALOGUE.reader.read(f"{prefix.example}KeyError".encode(), 1)
        assert line.message == "KeyError", prefix.example


def test_file_names_give_ranks():
    assert all(re.search(pattern.match, pattern.example) for pattern in CONTENT.file_name)


def test_fields_are_read_from_their_examples():
    for field in CONTENT.field:
        found, data = {}, f"{field.example}\n".encode()
        FieldReader(CATALOGUE, {}).read(Block(data, 0, len(data), 0, 1), found)
        assert found[field.name] in field.example


@pytest.mark.parametrize("platform", ["cuda", "opencl"])
def test_the_recorder_reads_the_same_rows_as_the_logs(platform):
    folder = Path(firstfault.__file__).parent / "platforms" / platform
    for row in CONTENT.table[platform].rows:
        if row.number is not None:
            read = error_code(folder, row.number)
            assert (read.name, read.cause, read.tags) == (row.name, row.cause, row.tags)
    assert error_code(folder, 123456).name is None
