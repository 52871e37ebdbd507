"""Changes the files in the folder that it is given in every common way, and checks that it sees each change."""

import ctypes
import glob
import mmap
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

folder = Path(sys.argv[1]).absolute()
os.chdir(folder)
assert Path("append").read_text() == "old", "an earlier run's change is visible"

Path("overwrite").write_text("new")
with Path("append").open("a") as file:
    file.write("er")
os.truncate("truncate", 1)
Path("unlink").unlink()
Path("rename").rename("renamed")
Path("chmod").chmod(0o600)
with Path("fchmod").open() as file:
    os.fchmod(file.fileno(), 0o600)
os.utime("utime", (1, 1))
with Path("mmap").open("r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
    memory[:] = b"new"
Path("link").write_text("new")
os.link("linked", "hard")
Path("hard").write_text("new")
with tempfile.NamedTemporaryFile("w", dir=".", delete=False) as draft:
    draft.write("new")
Path(draft.name).replace("replace")
database = sqlite3.connect("data.db")
database.execute("pragma journal_mode=wal")
with database:
    database.execute("insert into steps values (2)")
assert database.execute("select count(*) from steps").fetchone() == (2,)
database.close()
shutil.rmtree("tree")
Path("rotate").rename("rotated")
Path("made/deep").mkdir(parents=True)
os.chdir("made/deep")
assert Path.cwd() == folder / "made/deep"
os.chdir("../..")
subprocess.run(
    ["sh", "-c", "echo child > child; sed -i s/old/new/ sed; cp -a rotated copy; rm -r gone"], env={}, check=True
)
Path("script").write_text("#!/bin/sh\necho ran > ran\n")
Path("script").chmod(0o700)
subprocess.run(["./script"], check=True)
with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
    server.bind("socket")
    server.listen()
    client.connect(server.getsockname())
ctypes.CDLL(shutil.copy(sys.modules["_ctypes"].__dict__.get("__file__", sys.argv[2]), folder / "library.so"))

for name in ("overwrite", "mmap", "target", "linked", "replace", "sed"):
    assert Path(name).read_text() == "new", name
for name in ("renamed", "rotated/inner/file", "copy/inner/file", "untouched"):
    assert Path(name).read_text() == "old", name
assert (Path("append").read_text(), Path("truncate").read_text(), Path("ran").read_text()) == ("older", "o", "ran\n")
assert (Path("chmod").stat().st_mode & 0o777, Path("fchmod").stat().st_mode & 0o777) == (0o600, 0o600)
assert Path("utime").stat().st_mtime == 1
assert Path("rotated/inner/file").resolve() == folder / "rotated/inner/file"
entries = {entry.name: entry for entry in os.scandir()}
assert not {"unlink", "rename", "tree", "rotate", "gone"} & entries.keys()
assert not glob.glob(".*") and entries["untouched"].is_file(follow_symlinks=False) and entries["link"].is_symlink()  # noqa: PTH207
