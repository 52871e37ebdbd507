"""Tables as people and spreadsheets save them, and the lines that programs print."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from comparison.printed import compare_outputs
from firstfault import compare
from firstfault.model.errors import InputError

TABLE = np.array([[1, 1234.5, -0.25], [2, 0.125, 3.0], [3, -7.75, 1e-7]])
SAVED = {
    "plain": "n,x,y\n1,1234.5,-0.25\n2,0.125,3.0\n3,-7.75,1e-07\n",
    "no header": "1,1234.5,-0.25\n2,0.125,3.0\n3,-7.75,1e-07",
    "european": "n;x;y\r\n1;1.234,5;-0,25\r\n2;0,125;3\r\n3;-7,75;1,00E-07\r\n",
    "titled": "Results of run 7,,\n,,\nn,x,y\n1,1234.5,-0.25\n\n2,0.125,3.0\n3,-7.75,1e-07\n,,\n",
    "quoted": '"n","x","y"\n"1","1,234.5","-0.25"\n"2","0.125","3.0"\n"3","-7.75","1e-07"\n',
    "pandas": ",n,x,y\n0,1,1234.5,-0.25\n1,2,0.125,3.0\n2,3,-7.75,1e-07\n",
    "pasted": "```csv\nn,x,y\n1,1234.5,-0.25\n2,0.125,3.0\n3,-7.75,1e-07\n```\n",
    "tabs": "n\tx\ty\n1\t1234.5\t-0.25\n2\t0.125\t3.0\n3\t-7.75\t1e-07\n",
    "fortran": "# n x y\n  1  1.2345D+03 -2.5D-01\n  2  1.25D-01  3.0D+00\n  3 -7.75D+00  1.0D-07\n",
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("style", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, style, encoding):
    (saved := tmp_path / "saved.csv").write_bytes(SAVED[style].encode(encoding))
    (plain := tmp_path / "plain.csv").write_text(SAVED["plain"])
    assert compare(TABLE, saved).outcome == compare(plain, saved).outcome == "clean"
    plain.write_text(SAVED["plain"].replace("0.125", "0.135"))
    assert compare(plain, saved).comparison.first == [1, 1]


@given(st.integers(0, 2**32), st.sampled_from(["%.18e", "%.6f", "%g", "%.4f"]), st.sampled_from([",", ";", " ", "\t"]))
def test_printing_rounds_but_hides_no_larger_error(tmp_path_factory, seed, spelling, separator):
    array = np.random.default_rng(seed).standard_normal((30, 4), "f4")
    np.savetxt(path := tmp_path_factory.mktemp("table") / "x.txt", array, spelling, separator)
    assert compare(array, path).outcome == "clean"
    array[11, 2] += 0.001
    found = compare(array, path).comparison
    assert (found.count, found.first) == (1, [11, 2])


def test_columns_pair_by_name_and_keep_their_own_scale(tmp_path):
    (tmp_path / "a.csv").write_text("id,big,small\n1,1000000.5,0.00001234\n2,2000000.5,0.00002345\n")
    (tmp_path / "b.csv").write_text("small,id,big\n0.00001234,1,1000000.6\n0.00002345,2,2000000.5\n")
    (tmp_path / "c.csv").write_text("small,id,big\n0.00001234,1,1000000.6\n0.00002945,2,2000000.5\n")
    (tmp_path / "d.csv").write_text("id,big,tiny\n1,1000000.5,0.00001234\n2,2000000.5,0.00002345\n")
    assert compare(tmp_path / "a.csv", tmp_path / "b.csv").outcome == "clean"
    assert compare(tmp_path / "a.csv", tmp_path / "c.csv").comparison.first == [1, 2]
    assert "the columns differ" in compare(tmp_path / "a.csv", tmp_path / "d.csv").summary


def test_a_cell_that_is_no_number_is_named(tmp_path):
    (tmp_path / "x.csv").write_text(SAVED["plain"].replace("0.125", "oops"))
    with pytest.raises(InputError, match="row 2, column 2 is not a number: 'oops'"):
        compare(TABLE, tmp_path / "x.csv")


@pytest.mark.parametrize(
    ("expected", "actual", "agree"),
    [
        ("loss 0.1234567 at step 3\n", "loss 0.1234568 at step 3\r\n\r\n", True),
        ("loss 0.1234567 at step 3\n", "loss 0.1235567 at step 3\n", False),
        ("loss 0.1234567 at step 3\n", "cost 0.1234567 at step 3\n", False),
        ("count 1000000000000000001\n", "count 1000000000000000002\n", False),
        ("1000000000000000001\n", "1000000000000000002\n", False),
        ("hash 12345678e1\n", "hash 12345679e1\n", False),
        ("version 1.200000.3\n", "version 1.200001.3\n", False),
        ("p 0.5\n", "p 0.6\n", False),
        ("x nan\n", "x -nan\n", True),
        ("x 1.0\n", "x nan\n", False),
        ("a\nb\n", "a\n", False),
        ("# seed 1\n1.0\n", "# seed 2\n1.0\n", False),
    ],
)
def test_words_and_integers_are_exact_and_other_numbers_are_not(expected, actual, agree):
    assert compare_outputs(expected.encode(), actual.encode()).outcome == ("clean" if agree else "fault")


@given(st.text('0123456789.,;-e+ \t\n"ax#', max_size=60), st.sampled_from([".csv", ".txt"]))
def test_any_text_agrees_with_itself_and_not_with_more(tmp_path_factory, text, suffix):
    folder = tmp_path_factory.mktemp("text")
    (short := folder / f"short{suffix}").write_text(f"1\n{text}")
    (long := folder / f"long{suffix}").write_text(f"1\n{text}\n7\n")
    assert compare(short, short).outcome != "fault"
    assert compare(short, long).outcome != "clean"
