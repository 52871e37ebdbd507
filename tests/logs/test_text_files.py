import bz2
import gzip
import io
import lzma
import zlib

import pytest

from firstfault.text_files import DamagedFile, open_decompressed, open_text

TEXT = "".join(f"step {n} loss {n * 7919 % 1000} µs\n" for n in range(20_000))


@pytest.mark.parametrize(
    ("mark", "encoding"), [("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le"), ("\ufeff", "utf-16-be")]
)
@pytest.mark.parametrize("pack", [bytes, gzip.compress, bz2.compress, lzma.compress])
def test_text_is_the_same_however_it_was_saved(tmp_path, mark, encoding, pack):
    path = tmp_path / "log.gz"
    path.write_bytes(pack((mark + TEXT[:2000]).encode(encoding)))
    with open_text(open_decompressed(path)) as text:
        assert text.read() == TEXT[:2000]


def test_bytes_in_memory_and_empty_files_open(tmp_path):
    (tmp_path / "empty").touch()
    with open_text(io.BytesIO("a\r\n".encode("utf-16"))) as text, open_text(tmp_path / "empty") as empty:
        assert (text.read(), empty.read()) == ("a\n", "")


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress])
def test_every_decompressor_fails_with_one_error(tmp_path, pack):
    packed = pack(TEXT.encode())
    for damaged in (packed[:-100], packed[:500] + bytes(50) + packed[550:]):
        (tmp_path / "log").write_bytes(damaged)
        with pytest.raises(DamagedFile), open_decompressed(tmp_path / "log") as stream:
            stream.read()


@pytest.mark.parametrize("kept", [60, 500, 30_000, -4000, -40, -3])
def test_all_that_precedes_a_cut_is_read(tmp_path, kept):
    cut = gzip.compress(TEXT.encode())[:kept]
    (tmp_path / "log").write_bytes(cut)
    damage = []
    with open_decompressed(tmp_path / "log", damage.append) as stream:
        data = stream.read()
    assert len(damage) == 1
    assert TEXT.encode().startswith(data)
    assert len(data) >= len(zlib.decompressobj(31).decompress(cut)) - 16
