"""Read the members of a zip file, as used by .npz and PyTorch files."""

import struct
import zipfile
import zlib
from functools import partial

from firstfault.comparison.result_file import ResultFile
from firstfault.comparison.storage import Array, map_file, spooled
from firstfault.model.errors import InputError

_LOCAL_HEADER = struct.Struct("<26xHH")  # ends in the lengths of the name and of the extra field


class Archive:
    def __init__(self, path: ResultFile) -> None:
        self.path = path
        try:
            with zipfile.ZipFile(path) as file:
                self.members = {member.filename: member for member in file.infolist() if not member.is_dir()}
        except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
            raise InputError(f"{path} is a damaged zip file, perhaps cut short: {error}") from error
        self._data = map_file(path)

    def read(self, name: str) -> Array:
        """Mapped where it lies, unless it is compressed."""
        try:
            member = self.members[name]
            if member.compress_type != zipfile.ZIP_STORED:
                with zipfile.ZipFile(self.path) as file, file.open(member) as stream:
                    return spooled(iter(partial(stream.read, 1 << 20), b""))
            lengths = _LOCAL_HEADER.unpack_from(self._data.data, member.header_offset)
        except (KeyError, zipfile.BadZipFile, zlib.error, struct.error, EOFError, RuntimeError, OSError) as error:
            raise InputError(f"{self.path}: cannot read its member {name}: {error}") from error
        start = member.header_offset + _LOCAL_HEADER.size + sum(lengths)
        return self._data[start : start + member.file_size]
