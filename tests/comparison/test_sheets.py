"""No part of a table's file is dropped unmentioned, and what pandas writes reads as the values that it holds."""

import re

import numpy as np
import pytest

from firstfault import compare

NAN = float("nan")
VALUES = np.array([[1.5, 2.5, 3.5], [4.5, 5.5, 6.5]])
BODY = "1.5,2.5,3.5\n4.5,5.5,6.5\n"


def indexed(header, *labels):
    return header + "".join(f"{label},{row}\n" for label, row in zip(labels, BODY.split(), strict=True))


PANDAS = {
    "default": (indexed(",0,1,2\n", 0, 1), VALUES),
    "named columns": (indexed(",x,y,z\n", 0, 1), VALUES),
    "filtered": (indexed(",0,1,2\n", 7, 3), VALUES),
    "words for an index": (indexed(",0,1,2\n", "a", "b"), VALUES),
    "dates for an index": (indexed(",x,y,z\n", "2024-01-01", "2024-01-02"), VALUES),
    "named index": (indexed("step,x,y,z\n", 10, 20), VALUES),
    "named index, numbered columns": (indexed("step,0,1,2\n", 10, 20), VALUES),
    "named index of words, numbered columns": (indexed("layer,0,1,2\n", "a", "b"), VALUES),
    "no index": ("0,1,2\n" + BODY, VALUES),
    "two levels of rows": (indexed(",,x,y,z\n", "a,0", "a,1"), VALUES),
    "two named levels of rows": (indexed("layer,step,x,y,z\n", "a,0", "a,1"), VALUES),
    "two levels of columns": (indexed(",A,A,B\n,0,1,0\n", 0, 1), VALUES),
    "two named levels of columns": (indexed("kind,A,A,B\nnumber,0,1,0\n", 0, 1), VALUES),
    "two levels of columns, no index": ("A,A,B\n0,1,0\n" + BODY, VALUES),
    "named levels of both": (indexed("kind,,A,A,B\nname,,u,v,u\nlayer,step,,,\n", "a,0", "a,1"), VALUES),
    "one column of integers": ("step,count\n0,2\n10,11\n", [2, 11]),
    "aggregated": (indexed(",x,x,y\n,mean,std,mean\nkey,,,\n", "a", "b"), VALUES),
    "series": (",0\n0,1.5\n1,2.5\n", [1.5, 2.5]),
    "series, no index": ('0\n1.5\n""\n2.5\n', [1.5, NAN, 2.5]),
    "integers": (",0,1\n0,5,6\n1,7,8\n", [[5, 6], [7, 8]]),
    "gaps": (",0,1,2\n0,,,\n1,4.5,,\n2,,,6.5\n", [[NAN] * 3, [4.5, NAN, NAN], [NAN, NAN, 6.5]]),
    "gaps, no index": ("x,y,z\n,,\n4.5,,\n,,6.5\n,,\n", [[NAN] * 3, [4.5, NAN, NAN], [NAN, NAN, 6.5], [NAN] * 3]),
    "gaps, no header": (",,2.5\n3.5,,4.5\n", [[NAN, NAN, 2.5], [3.5, NAN, 4.5]]),
}
OTHERS = {
    "footer": "x,y\n1.5,2.5\n3.5,4.5\n5.5,6.5\nTotal rows: 3\n",
    "padded footer": "x,y\n1.5,2.5\n3.5,4.5\nDone,\n",
    "small table first": "layer,mean\nconv1,1.5\nconv2,2.5\n\nepoch,loss,acc\n1,0.5,0.7\n2,0.4,0.8\n3,0.3,0.9\n",
    "small table last": "epoch,loss,acc\n1,0.5,0.7\n2,0.4,0.8\n3,0.3,0.9\n\nlayer,mean\nconv1,1.5\n",
    "rows that start with #": "colour,share\n#ff0000,0.5\n#00ff00,0.25\nblue,0.125\n",
    "ranks": "# 1,0.5\n# 2,0.25\n3,0.125\n",
    "one column of colours": "colour\n#ff0000\n#00ff00\n",
    "comments": "# seed 17\nx,y\n1.5,2.5\n# restarted at 4\n3.5,4.5\n# checksum 99\n",
    "title": "Results of run 7,,\nx,y,z\n" + BODY,
    "ragged levels": ",A,A\n,u,v,spare\n0,1.5,2.5\n1,3.5,4.5\n",
    "units": "x,y,z\nm,s,kg\n" + BODY,
    "size first": "2,3\n" + BODY,
    "lines inside a cell": 'note,x\n"one\n# two 2\n\nthree",1.5\nfour,2.5\n',
}


def saved(folder, *texts, suffix=".csv"):
    paths = [folder / f"{number}{suffix}" for number in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    return paths


@pytest.mark.parametrize("style", PANDAS)
def test_what_pandas_writes_equals_its_values(tmp_path, style):
    text, values = PANDAS[style]
    [path], values = saved(tmp_path, text), np.array(values)
    assert compare(values, path).outcome == compare(path, values).outcome == "clean"
    wrong = values.copy()
    wrong.flat[-1] = 99
    assert compare(wrong, path).comparison.first == [length - 1 for length in values.shape]


@pytest.mark.parametrize("suffix", [".csv", ".txt"])
@pytest.mark.parametrize("text", [*(text for text, _ in PANDAS.values()), *OTHERS.values()])
def test_a_change_to_any_word_or_number_is_a_difference(tmp_path, text, suffix):
    assert compare(*saved(tmp_path, text, text, suffix=suffix)).outcome == "clean"
    for word in re.finditer(r"[\w.]+", text):
        changed = f"{text[: word.start()]}9{text[word.start() :]}"
        assert compare(*saved(tmp_path, text, changed, suffix=suffix)).outcome == "fault", changed


@pytest.mark.parametrize(
    ("expected", "actual"),
    [
        ("x,y\n1.5,2.5\n,\n3.5,4.5\n", "x,y\n1.5,2.5\n3.5,4.5\n,\n"),
        ("1.5,,2.5\n3.5,,4.5\n", "1.5,2.5,\n3.5,4.5,\n"),
        ("x,y\n1.5,2.5\n-,-\n", "x,y\n1.5,2.5\n"),
        ("x,y\n#1,2.5\n3,4.5\n", "x,y\n3,4.5\n"),
        ("x,y\n# 1,2.5\n3,4.5\n", "x,y\n3,4.5\n"),
        ("x,y,z\n" + BODY, "layer,mean\nconv1,nan\n\nx,y,z\n" + BODY),
        ("x,y,z\n" + BODY, "x,y,z\n" + BODY + "Error: the device was lost\n"),
        ("0,1\n2,3\n4,5\n", "2,3\n4,5\n"),
        ("a,b,a\n" + BODY, "a,a,b\n" + BODY),
    ],
)
def test_a_part_that_one_side_lacks_or_has_elsewhere_is_a_difference(tmp_path, expected, actual):
    paths = saved(tmp_path, expected, actual)
    assert compare(*paths).outcome == compare(*paths[::-1]).outcome == "fault"


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("Results of run 7\nx,y,z\n" + BODY, "Results of run 7"),
        ("# seed 17\n" + BODY, "seed 17"),
        (BODY + ",,\n", "1 empty row"),
        ("0,1,2\n" + BODY, "the first row"),
        (PANDAS["default"][0].replace("0,1,2", "x,y,z"), "the first column"),
    ],
)
def test_what_has_no_counterpart_is_named(tmp_path, text, named):
    plain, path = saved(tmp_path, BODY, text)
    assert not compare(VALUES, plain).not_checked
    for verdict in (compare(VALUES, path), compare(plain, path), compare(VALUES, plain, path)):
        assert verdict.outcome == "clean"
        assert named in " ".join(verdict.not_checked)


def test_data_above_a_footer_keeps_its_diagnosis(tmp_path):
    paths = saved(tmp_path, BODY + "Total rows: 2\n", BODY.replace("5.5", "nan") + "Total rows: 2\n")
    for expected in (VALUES, paths[0]):
        found = compare(expected, paths[1]).comparison
        assert (found.first, found.how) == ([1, 1], "nan")


def test_titles_may_differ_on_request_but_another_table_may_not(tmp_path):
    paths = saved(tmp_path, "# on Monday\n" + BODY, "# on Friday\n" + BODY)
    assert compare(*paths).outcome == "fault"
    verdict = compare(*paths, ignore_metadata=True)
    assert (verdict.outcome, len(verdict.not_checked)) == ("clean", 2)
    tables = OTHERS["small table first"]
    assert compare(*saved(tmp_path, tables, tables.replace("1.5", "nan")), ignore_metadata=True).outcome == "fault"


def test_levels_of_columns_pair_by_name(tmp_path):
    paths = saved(tmp_path, ",x,x\n,mean,std\n0,1.5,2.5\n", ",x,x\n,std,mean\n0,2.5,1.5\n")
    assert compare(*paths).outcome == "clean"


@pytest.mark.parametrize(
    ("suffix", "expected", "actual"),
    [
        (".csv", "# seed 1\nx,y\n1,2\n", "# seed 2\nx,y\n1,2\n"),
        (".csv", "id,y\n#1,2\n3,4\n", "id,y\n#1,5\n3,4\n"),
        (".csv", ",y\na,2\nb,4\n", ",y\nb,2\na,4\n"),
        (".csv", OTHERS["small table first"], OTHERS["small table first"].replace("1.5", "nan")),
        (".jsonl", '{"t": 1, "T": 2}\n', '{"t": 9, "T": 2}\n'),
        (".jsonl", '{"t": 1, "hits": []}\n', '{"t": 1}\n'),
    ],
)
def test_records_lose_nothing_either(tmp_path, suffix, expected, actual):
    paths = saved(tmp_path, expected, actual, suffix=suffix)
    assert compare(paths[0], paths[0], records=True).outcome == "clean"
    assert compare(*paths, records=True).outcome == "fault"


def test_row_numbers_are_no_field_of_unordered_records(tmp_path):
    assert compare(*saved(tmp_path, ",x\n0,1.5\n1,2.5\n", ",x\n0,2.5\n1,1.5\n"), records=True).outcome == "clean"
