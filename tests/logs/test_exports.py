"""A log as a console or a collector exports it gives the plain log's verdict, at the export's own line."""

import csv
import gzip
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import firstfault
from firstfault.logs.exports import Layout, reading
from firstfault.logs.exports.records import unwrapped

STEPS = [f"step {n} loss 2.{n}" for n in range(5)]
TRACEBACK = [
    "Traceback (most recent call last):",
    '  File "/app/train.py", line 51, in <module>',
    "    out = run(batch, x)",
    "KeyError: 'labels'",
]
FAILED = STEPS + TRACEBACK
HANDLED = ["RuntimeError: CUDA out of memory. Tried to allocate 2 GiB", *STEPS]


def iso(n):
    return f"2026-03-01T10:00:{n:02}.250Z"


def millis(n):
    return 1772359200000 + n


def table(header, rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows([header, *rows] if header else rows)
    return text.getvalue()


def each_line(lines):
    return "".join(f"{line}\n" for line in lines)


# Each takes (time, message) pairs.
EXPORTS = {
    "cloudwatch.csv": lambda rows: table(["timestamp", "message"], [(millis(n), text) for n, text in rows]),
    "insights.csv": lambda rows: table(
        ["@timestamp", "@message", "@log"], [(iso(n), text, "1:/aws/job") for n, text in rows], quoting=csv.QUOTE_ALL
    ),
    "azure.csv": lambda rows: (
        "sep=;\nJob logs\n\n"
        + table(
            ["TimeGenerated [UTC]", "LogMessage"],
            [(f"3/1/2026, 1:00:{n:02}.000 PM", text) for n, text in rows],
            delimiter=";",
        )
    ),
    "own-names.csv": lambda rows: table(["Date", "Pod", "Meldung"], [(iso(n), "a-1", text) for n, text in rows]),
    "unquoted.csv": lambda rows: each_line(["time,message,pod", *(f"{iso(n)},{text},a" for n, text in rows)]),
    "gcp.tsv": lambda rows: table(
        ["severity", "textPayload", "timestamp"], [("ERROR", text, iso(n)) for n, text in rows], delimiter="\t"
    ),
    "wrapped.csv": lambda rows: table(["time", "message"], [(iso(n), json.dumps({"log": text})) for n, text in rows]),
    "headless.csv": lambda rows: table(None, [(millis(n), text) for n, text in rows]),
    "stamped.txt": lambda rows: each_line(f"{iso(n)} {text}" for n, text in rows),
    "logfmt.log": lambda rows: each_line(f"ts={iso(n)} level=info msg={json.dumps(text)} pod=a" for n, text in rows),
    "docker.jsonl": lambda rows: each_line(json.dumps({"log": f"{text}\n", "time": iso(n)}) for n, text in rows),
    "splunk.jsonl": lambda rows: each_line(json.dumps({"result": {"_raw": text, "_time": iso(n)}}) for n, text in rows),
    "gcp.json": lambda rows: json.dumps(
        [{"id": "a", "jsonPayload": {"message": text}, "severity": "INFO", "timestamp": iso(n)} for n, text in rows],
        indent=2,
    ),
    "aws.json": lambda rows: json.dumps({"events": [{"timestamp": millis(n), "message": text} for n, text in rows]}),
    "pages.json": lambda rows: each_line(
        json.dumps({"events": [{"timestamp": millis(n), "message": text}]}, indent=1) for n, text in rows
    ),
    "elastic.json": lambda rows: json.dumps(
        {"hits": {"hits": [{"_id": "a", "_source": {"@timestamp": iso(n), "message": text}} for n, text in rows]}}
    ),
    "loki.json": lambda rows: json.dumps(
        {"data": {"result": [{"values": [[f"{millis(n)}000000", text] for n, text in rows]}]}}
    ),
    "query.json": lambda rows: json.dumps(
        {
            "results": [
                [{"field": "@timestamp", "value": iso(n)}, {"field": "@message", "value": text}] for n, text in rows
            ]
        }
    ),
}


def verdict_on(path, text):
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return firstfault.explain(path)


@pytest.mark.parametrize("order", [1, -1], ids=["oldest-first", "newest-first"])
@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_has_the_plain_logs_verdict(tmp_path, name, order):
    text = EXPORTS[name](list(enumerate(FAILED))[::order])
    fault = verdict_on(tmp_path / name, text).fault
    assert (fault.cause, fault.source.line, fault.source.text) == ("host-exception", 51, "out = run(batch, x)")
    assert "KeyError" in text.split("\n")[fault.log.line - 1]
    assert verdict_on(tmp_path / name, EXPORTS[name](list(enumerate(HANDLED))[::order])).outcome == "clean"


@pytest.mark.parametrize(
    "rows",
    [
        [(0, text) for text in FAILED[::-1]],
        [*((9, text) for text in TRACEBACK), *list(enumerate(STEPS))[::-1]],
        [(9, "\n".join(TRACEBACK)), *list(enumerate(STEPS))[::-1]],
        [list(enumerate(FAILED))[n] for n in (8, 2, 5, 0, 7, 3, 6, 1, 4)],
    ],
    ids=["all-at-one-time", "each-instant-in-order", "one-record", "shuffled"],
)
def test_records_are_put_in_order(tmp_path, rows):
    text = EXPORTS["cloudwatch.csv"](rows)
    fault = verdict_on(tmp_path / "job.csv", text).fault
    assert (fault.source.line, "KeyError" in text.split("\n")[fault.log.line - 1]) == (51, True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_an_export_may_be_saved_in_any_way(tmp_path, encoding, pack):
    text = EXPORTS["insights.csv"](list(enumerate(FAILED))[::-1])
    assert verdict_on(tmp_path / "job", pack(text.encode(encoding))).fault.source.line == 51


@pytest.mark.parametrize("name", ["gcp.json", "insights.csv"])
def test_rules_measure_distance_in_messages_and_not_in_the_files_lines(tmp_path, name):
    lines = [*TRACEBACK[:3], "SystemError: relu failed", "The error:", "ResourceExhaustedError: out of memory"]
    plain = verdict_on(tmp_path / "job.log", each_line(lines))
    exported = verdict_on(tmp_path / name, EXPORTS[name](list(enumerate(lines))[::-1]))
    assert exported.fault.cause == plain.fault.cause == "device-out-of-memory"


def test_rows_may_end_in_returns_and_a_document_may_be_fenced(tmp_path):
    rows = list(enumerate(FAILED))[::-1]
    for text in (EXPORTS["cloudwatch.csv"](rows).replace("\n", ""), f"```json\n{EXPORTS['gcp.json'](rows)}\n```\n"):
        assert verdict_on(tmp_path / "job", text.encode()).fault.source.line == 51


def test_an_array_of_lines(tmp_path):
    assert verdict_on(tmp_path / "job.json", json.dumps(FAILED)).fault.source.line == 51


def test_a_cut_off_export_keeps_its_fault_and_is_never_clean(tmp_path):
    def cut(lines):
        return verdict_on(tmp_path / "job.json", EXPORTS["gcp.json"](list(enumerate(lines))[::-1])[:-60])

    assert (cut(FAILED).outcome, cut(STEPS).outcome) == ("fault", "inconclusive")


def test_an_export_past_the_limit_is_never_clean(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "LARGEST", 300_000)
    rows = [(n, f"step {n} loss 2") for n in range(20_000)]
    assert verdict_on(tmp_path / "job.csv", EXPORTS["cloudwatch.csv"](rows)).outcome == "inconclusive"
    assert verdict_on(tmp_path / "job.csv", EXPORTS["cloudwatch.csv"](rows[:9000])).outcome == "clean"


@pytest.mark.parametrize(
    "start",
    ["step,loss,time\n1,2.5,0.3\n2,2.4,0.3\n", '{"lr": 0.1,\n "data": "c4"}\n', 'lr=0.1 log=out.txt msg="a b"\n'],
    ids=["table", "settings", "pairs"],
)
def test_a_plain_log_that_starts_like_an_export_loses_nothing(tmp_path, start):
    fault = verdict_on(tmp_path / "job.log", start + each_line(FAILED)).fault
    assert (fault.source.line, fault.log.line) == (51, start.count("\n") + len(FAILED))


def test_a_records_numbers_show_progress(tmp_path):
    steps = [{"msg": "trained", "step": n, "loss": 2.5} for n in range(5)]
    text = each_line(map(json.dumps, [{"msg": HANDLED[0]}, *steps]))
    assert verdict_on(tmp_path / "job.jsonl", text).outcome == "clean"


def test_each_finds_a_field_among_a_records_other_keys(cli, tmp_path):
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs/a.log").write_text(EXPORTS["logfmt.log"](list(enumerate(FAILED))))
    listed = cli("explain", "--each", "jobs", "--field", r"pod=pod=(\w+)", "--json", "-")
    assert json.loads(listed.stdout)["fields"] == {"pod": "a"}


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.text(' a,;"\\=\t[]{}:é', min_size=1).map("x y{}.".format), min_size=2, max_size=6), st.booleans())
def test_any_messages_come_back_whole_and_in_order(messages, newest_first):
    layouts = {"insights.csv": Layout.TABLE, "logfmt.log": Layout.LINES, "aws.json": Layout.JSON}
    for name, layout in layouts.items():
        saved = EXPORTS[name](list(enumerate(messages))[:: -1 if newest_first else 1])
        export = reading.read_export(io.BytesIO(saved.encode()), layout, pytest.fail)
        assert [unwrapped(line)[0] for line in export.text.decode().split("\n") if line] == messages


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.sampled_from(list(EXPORTS)), st.sampled_from(Layout), st.integers(0, 900), st.text('",\n\r[]{}:\\0', max_size=4)
)
def test_a_garbled_export_never_raises(name, layout, place, noise):
    text = EXPORTS[name](list(enumerate(FAILED)))
    garbled = (text[:place] + noise + text[place + 3 :]).encode()
    export = reading.read_export(io.BytesIO(garbled), layout, lambda _error: None)
    assert export is None or export.text.count(b"\n") == len(export.file_lines)
