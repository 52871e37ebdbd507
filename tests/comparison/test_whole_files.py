"""Compressed files read as plain ones, and all of a file or folder is compared or named."""

import gzip
import os
import tempfile
import zipfile

import h5py
import numpy as np
import pytest
import safetensors.numpy
from xopen import xopen

from firstfault import compare
from firstfault.comparison import Options, result_file
from firstfault.model.errors import InputError
from firstfault.workflows.analysis.compare_batch import compare_each

RIGHT = np.random.default_rng(0).standard_normal((40, 50), "f4")
WRONG = np.where(np.arange(50) < 48, RIGHT, 0).astype("f4")


def save_hdf5(path, array, **attributes):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=array).attrs.update(attributes)


def save_safetensors(path, array, **metadata):
    safetensors.numpy.save_file({"x": array}, path, metadata or None)


WRITERS = {
    "x.npy": np.save,
    "x.npz": np.savez,
    "x.csv": lambda path, array: np.savetxt(path, array, delimiter=","),
    "x.txt": np.savetxt,
    "x.h5": save_hdf5,
    "x.safetensors": save_safetensors,
    "x.bin": lambda path, array: array.tofile(path),
}


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def compressed(path, suffix):
    with xopen(packed := path.with_name(path.name + suffix), "wb", threads=0) as file:
        file.write(path.read_bytes())
    path.unlink()
    return packed


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".xz", ".zst"])
@pytest.mark.parametrize("name", WRITERS)
def test_a_compressed_file_reads_as_the_plain_one(tmp_path, scratch, name, suffix):
    dtype = "float32" if name == "x.bin" else None
    for array, count in ((RIGHT, 0), (WRONG, 80)):
        WRITERS[name](tmp_path / name, array)
        packed = compressed(tmp_path / name, suffix)
        assert compare(RIGHT, packed, dtype=dtype).comparison.count == count
    assert not list(scratch.iterdir())
    os.truncate(packed, packed.stat().st_size - 3)
    with pytest.raises(InputError, match=f"{name}{suffix}: it is cut off"):
        compare(packed, packed, dtype=dtype)
    assert not list(scratch.iterdir())


def test_a_zipped_table(tmp_path):
    with zipfile.ZipFile(tmp_path / "x.csv.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.csv", "1.5,2.5\n")
    assert compare([1.5, 2.5], tmp_path / "x.csv.zip").outcome == "clean"


def test_raw_values_that_begin_as_gzip_does_are_still_values(tmp_path):
    (tmp_path / "x.bin").write_bytes(b"\x1f\x8b\x08\x00")
    assert compare([0x1F, 0x8B, 8, 0], tmp_path / "x.bin", dtype="uint8").outcome == "clean"


def test_a_file_that_unpacks_past_the_limit_is_refused(tmp_path, scratch, monkeypatch):
    monkeypatch.setattr(result_file, "_MOST_UNPACKED", 1 << 20)
    (tmp_path / "x.gz").write_bytes(gzip.compress(bytes(3 << 20)))
    with pytest.raises(InputError, match="over 1,048,576 bytes"):
        compare(RIGHT, tmp_path / "x.gz")
    assert not list(scratch.iterdir())


def test_compressed_files_pair_in_folders_and_as_replicas(tmp_path):
    for host, array in (("a", RIGHT), ("b", RIGHT), ("c", WRONG)):
        (tmp_path / host).mkdir()
        np.save(tmp_path / host / "wu1.npy", array)
    compressed(tmp_path / "b/wu1.npy", ".gz")
    odd = compressed(tmp_path / "c/wu1.npy", ".xz")
    assert compare(tmp_path / "a", tmp_path / "b").outcome == "clean"
    assert [job.job for job in compare_each([str(tmp_path)], Options())[1].jobs if job.verdict.fault] == [str(odd)]


def test_every_array_in_one_npy_file_is_compared(tmp_path):
    for name, second in (("right.npy", RIGHT), ("wrong.npy", WRONG)):
        with (tmp_path / name).open("wb") as file:
            np.save(file, RIGHT)
            np.save(file, second)
    assert compare([RIGHT, RIGHT], tmp_path / "right.npy").outcome == "clean"
    assert compare(tmp_path / "right.npy", tmp_path / "wrong.npy").comparison.entry == "1"


def test_bytes_after_an_array_are_refused(tmp_path):
    with (tmp_path / "x.npy").open("wb") as file:
        np.save(file, RIGHT)
        file.write(bytes(8))
    with pytest.raises(InputError, match="8 more bytes"):
        compare(RIGHT, tmp_path / "x.npy")


@pytest.mark.parametrize(("suffix", "save"), [(".h5", save_hdf5), (".safetensors", save_safetensors)])
def test_metadata_is_compared_or_named(tmp_path, suffix, save):
    folders = [tmp_path / "expected", tmp_path / "actual"]
    paths = [folder / f"x{suffix}" for folder in folders]
    for path, scale in zip(paths, ("0.5", "2"), strict=True):
        path.parent.mkdir()
        save(path, RIGHT, scale=scale)
    assert compare(*paths).outcome == compare(*folders).outcome == "fault"
    same = compare(paths[0], paths[0])
    assert (same.outcome, same.not_checked) == ("clean", [])
    for verdict in (compare(*paths, ignore_metadata=True), compare(RIGHT, paths[0])):
        assert verdict.outcome == "clean"
        assert "scale" in verdict.not_checked[0]


def test_pickled_models_differ_by_their_classes(tmp_path):
    torch = pytest.importorskip("torch")
    layer = torch.nn.Linear(2, 2)
    for name in ("Tanh", "Sigmoid"):
        torch.save(torch.nn.Sequential(layer, getattr(torch.nn, name)()), tmp_path / f"{name}.pt")
    assert compare(tmp_path / "Tanh.pt", tmp_path / "Tanh.pt").outcome == "clean"
    assert compare(tmp_path / "Tanh.pt", tmp_path / "Sigmoid.pt").outcome == "fault"


@pytest.mark.parametrize("inside", [".last.npy", "linked/x.npy"])
def test_a_folder_hides_no_result(tmp_path, inside):
    for side, array in (("expected", RIGHT), ("actual", WRONG)):
        (tmp_path / side / ".git").mkdir(parents=True)
        (tmp_path / f"{side}-store").mkdir()
        (tmp_path / side / "linked").symlink_to(tmp_path / f"{side}-store")
        (tmp_path / side / "linked/loop").symlink_to(tmp_path / side)
        np.save(tmp_path / side / "input.npy", RIGHT)
        np.save(tmp_path / side / inside, array)
    verdict = compare(tmp_path / "expected", tmp_path / "actual")
    assert (verdict.comparison.count, len(verdict.comparison.entries)) == (80, 2)
    assert ".git" in verdict.not_checked[0]


def test_a_masked_array_is_compared_by_its_mask_and_its_visible_values():
    expected = np.ma.array([1.0, 2.0, 3.0], mask=[False, True, False])
    assert compare(expected, np.ma.array([1.0, 9.0, 3.0], mask=expected.mask)).outcome == "clean"
    assert compare(expected, np.ma.array([1.0, 2.0, 3.0], mask=[True, True, False])).outcome == "fault"
    assert compare(expected, np.array([1.0, 2.0, 3.0])).outcome == "fault"
