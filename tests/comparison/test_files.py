"""Every binary format gives the same answer, and a damaged one a refusal."""

import json
import os
import pickle
import struct
import subprocess
import sys
import zipfile

import h5py
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from firstfault import compare
from firstfault.model.errors import InputError

RIGHT = np.random.default_rng(0).standard_normal((40, 50), "f4")
WRONG = np.where(np.arange(50) < 48, RIGHT, 0).astype("f4")


def save_hdf5(path, array, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("group/x", data=array, **options)


def save_torch(path, array, **options):
    torch = pytest.importorskip("torch")
    torch.save({"x": torch.tensor(array.T.copy()).T}, path, **options)


WRITERS = {
    "plain.npy": np.save,
    "fortran.npy": lambda path, array: np.save(path, np.asfortranarray(array.astype(">f4"))),
    "stored.npz": lambda path, array: np.savez(path, x=array),
    "deflated.npz": lambda path, array: np.savez_compressed(path, x=array),
    "x.safetensors": lambda path, array: safetensors.numpy.save_file({"x": array}, path),
    "plain.h5": save_hdf5,
    "chunked.h5": lambda path, array: save_hdf5(path, array, chunks=(7, 9), compression="gzip"),
    "zip.pt": save_torch,
    "legacy.pt": lambda path, array: save_torch(path, array, _use_new_zipfile_serialization=False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format(tmp_path, name):
    WRITERS[name](tmp_path / name, RIGHT)
    assert compare(RIGHT, tmp_path / name, exact=True).outcome == "clean"
    WRITERS[name](tmp_path / name, WRONG)
    found = compare(RIGHT, tmp_path / name).comparison
    assert (found.count, found.first, found.where, found.how) == (80, [0, 48], "slice", "zero")


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("kept", [5, 40, -300])
def test_a_file_that_was_cut_short_is_refused(tmp_path, name, kept):
    WRITERS[name](path := tmp_path / name, RIGHT)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=name):
        compare(RIGHT, path)


@pytest.mark.parametrize("name", [name for name in WRITERS if not name.endswith(".h5")])
def test_damage_anywhere_gives_a_verdict_or_a_refusal(tmp_path, name):
    WRITERS[name](path := tmp_path / name, RIGHT[:2, :3])
    content = path.read_bytes()

    @given(st.integers(0, len(content) - 1), st.integers(1, 255))
    def check(at, change):
        damaged = tmp_path / f"{at}-{change}-{name}"
        damaged.write_bytes(content[:at] + bytes([content[at] ^ change]) + content[at + 1 :])
        try:
            assert compare(RIGHT[:2, :3], damaged).summary
        except InputError as error:
            assert name in str(error) or "entries" in str(error)

    check()


def test_a_header_that_claims_terabytes_is_refused(tmp_path):
    with (tmp_path / "x.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (10**12,)})
        file.write(bytes(16))
    header = json.dumps({"x": {"dtype": "F32", "shape": [10**12], "data_offsets": [0, 4 * 10**12]}}).encode()
    (tmp_path / "x.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + bytes(16))
    for name in ("x.npy", "x.safetensors"):
        with pytest.raises(InputError, match="claims 4,000,000,000,000 bytes of data, but the file holds only 16"):
            compare(tmp_path / name, tmp_path / name)


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_pickled_code_is_never_run(tmp_path):
    payload = MakesAFolder(tmp_path / "made")
    with zipfile.ZipFile(tmp_path / "x.pt", "w") as archive:
        archive.writestr("x/data.pkl", pickle.dumps(payload))
    np.save(tmp_path / "x.npy", np.array([payload]), allow_pickle=True)
    for name in ("x.pt", "x.npy"):
        with pytest.raises(InputError, match="never"):
            compare(tmp_path / name, tmp_path / name)
    assert not (tmp_path / "made").exists()


def test_a_whole_pickled_model_is_compared_by_its_tensors(tmp_path):
    torch = pytest.importorskip("torch")
    model = torch.nn.Sequential(torch.nn.Linear(8, 8)).bfloat16()
    torch.save(model, tmp_path / "before.pt")
    model[0].bias.data[3] += 1
    torch.save(model, tmp_path / "after.pt")
    found = compare(tmp_path / "before.pt", tmp_path / "after.pt").comparison
    assert found.entry.endswith("bias")
    assert found.first == [3]


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "complex64", "int8", "bool"])
def test_tensors_in_memory_and_in_files(tmp_path, name):
    torch = pytest.importorskip("torch")
    tensor = torch.arange(12).to(getattr(torch, name)).reshape(3, 4).T
    array = np.arange(12).astype(getattr(ml_dtypes, name, name)).reshape(3, 4).T
    torch.save(tensor, tmp_path / "x.pt")
    assert compare(array, tensor, tmp_path / "x.pt", exact=True).outcome == "clean"
    assert compare(np.zeros_like(array), tensor).comparison.count == 11


def test_float4_is_unpacked_and_compared_exactly(tmp_path):
    torch = pytest.importorskip("torch")
    import safetensors.torch

    packed = torch.tensor([[0x21, 0x43], [0x65, 0xF7]], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    right = {"w": np.array([[0.5, 1, 1.5, 2], [3, 4, 6, -6]], ml_dtypes.float4_e2m1fn), "b": np.ones(3, "f4")}
    saved = {"w": packed, "b": torch.ones(3)}
    torch.save(saved, tmp_path / "x.pt")
    safetensors.torch.save_file(saved, tmp_path / "x.safetensors")
    results = saved, tmp_path / "x.pt", tmp_path / "x.safetensors"
    assert compare(right, *results).outcome == "clean"
    right["w"][1, 1] = 3
    assert [compare(right, result).comparison.first for result in results] == [[1, 1]] * 3


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize(
    "array",
    [
        RIGHT,
        RIGHT.T,
        RIGHT.astype(">f8"),
        RIGHT.reshape(4, 10, 50).transpose(1, 0, 2),
        RIGHT.astype(ml_dtypes.bfloat16),
    ],
)
def test_numpy_arrays_in_a_torch_file(tmp_path, protocol, array):
    torch = pytest.importorskip("torch")
    torch.save({"x": array}, tmp_path / "x.pt", pickle_protocol=protocol)
    assert compare({"x": array}, tmp_path / "x.pt", exact=True).outcome == "clean"
    assert compare({"x": np.zeros_like(array)}, tmp_path / "x.pt").comparison.count == array.size


def test_float32_needs_no_heavy_library(tmp_path):
    np.save(tmp_path / "right.npy", RIGHT)
    np.save(tmp_path / "wrong.npy", RIGHT[::-1] ** 3)
    program = "import sys, firstfault; firstfault.compare('right.npy', 'right.npy', 'wrong.npy'); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert {"ml_dtypes", "scipy", "h5py", "torch", "hyperscan", "jinja2"}.isdisjoint(done.stdout.split())


@pytest.mark.parametrize("dtype", ["bool", "u1", ">i8", "f2", ">c16", "g", "U3", "S3", "M8[s]", "m8[s]", "i4,f8"])
def test_every_numpy_type(tmp_path, dtype):
    array = np.arange(20).astype(dtype)
    np.save(tmp_path / "x.npy", array)
    assert compare(array, tmp_path / "x.npy").outcome == "clean"
    array[7] = array[0]
    assert compare(tmp_path / "x.npy", array).comparison.first == [7]


def test_raw_binary_needs_its_type(tmp_path):
    right, wrong = tmp_path / "right.bin", tmp_path / "wrong.bin"
    RIGHT.astype(">f4").tofile(right)
    WRONG.astype(">f4").tofile(wrong)
    assert compare(right, wrong, dtype=">f4", shape=(40, 50)).comparison.first == [0, 48]
    assert compare(RIGHT, wrong, dtype=">f4").comparison.first == [0, 48]
    assert compare(right, right).outcome == "clean"
    for options in ({}, {"dtype": "f4", "shape": (40, 51)}, {"dtype": "f4", "shape": (40, 49)}, {"dtype": "real"}):
        with pytest.raises(InputError):
            compare(right, wrong, **options)


def test_folders_pair_by_name_across_formats(tmp_path):
    for side, array in (("expected", RIGHT), ("actual", WRONG)):
        (tmp_path / side / "deep").mkdir(parents=True)
        np.save(tmp_path / side / "deep/layer10.npy", array)
        np.save(tmp_path / side / "deep/layer2.npy", array)
    np.save(tmp_path / "expected/input.npy", RIGHT)
    np.savetxt(tmp_path / "actual/input.csv", RIGHT, delimiter=",")
    found = compare(tmp_path / "expected", tmp_path / "actual").comparison
    assert found.entry == "deep/layer2"
    assert [(entry.name, entry.agrees) for entry in found.entries] == [
        ("deep/layer2", False),
        ("deep/layer10", False),
        ("input", True),
    ]
    assert compare(tmp_path / "expected", tmp_path / "actual", entry="in*").outcome == "clean"


def test_one_unreadable_file_makes_folders_inconclusive(tmp_path):
    for side in ("expected", "actual"):
        (tmp_path / side).mkdir()
        np.save(tmp_path / side / "a.npy", RIGHT)
        np.save(tmp_path / side / "b.npy", RIGHT)
    os.truncate(tmp_path / "actual/b.npy", 200)
    verdict = compare(tmp_path / "expected", tmp_path / "actual")
    assert verdict.outcome == "inconclusive"
    assert "b.npy claims" in verdict.summary


@pytest.mark.parametrize(
    ("expected", "actual", "says"),
    [
        (RIGHT, RIGHT.reshape(50, 40), "the shapes differ"),
        (RIGHT[:1], RIGHT[0], "the shapes differ"),
        ({"a": RIGHT, "b": RIGHT}, {"a": RIGHT}, "b: missing from the actual"),
        ({"a": RIGHT}, {"a": RIGHT, "b": RIGHT}, "b: missing from the expected"),
        (np.zeros(0), np.zeros(0), "empty"),
        ({}, {}, "empty"),
    ],
)
def test_what_is_never_equal(expected, actual, says):
    verdict = compare(expected, actual)
    assert verdict.outcome != "clean"
    assert says in verdict.summary


@pytest.mark.parametrize("name", ["x.npy", "x.csv", "x.bin", "x.pt"])
def test_an_empty_file_is_never_equal(tmp_path, name):
    (tmp_path / name).touch()
    assert compare(RIGHT, tmp_path / name).outcome == "fault"
    assert compare(tmp_path / name, tmp_path / name).outcome == "inconclusive"
