"""Isolate a rerun's writes with overlayfs on every writable file system, in a mount namespace.

A small process holds the namespace while the view lasts, and each command joins it.
"""

# ruff: noqa: PTH112 - unlike Path.is_dir, os.path.isdir accepts a folder that is closed to us

import errno
import os
import re
import shutil
import stat
import struct
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from firstfault.experiments.isolation.system import CLONE_FS, CLONE_NEWNS, CLONE_NEWUSER, call
from firstfault.experiments.isolation.view import KERNEL_FOLDERS, Spawn, Unsuitable, View, start_from_thread

_RDONLY, _REMOUNT, _BIND, _MOVE, _REC, _PRIVATE = 0x1, 0x20, 0x1000, 0x2000, 0x4000, 0x40000
_MOUNT_SETATTR, _AT_FDCWD, _AT_RECURSIVE = 442, -100, 0x8000
_LARGEST_MOUNTED_FILE = 16 << 20  # to copy for each view; a larger one is read-only
_MOST_ENTRIES_SEARCHED = 2000


class Overlay(View):
    """Needs the right to mount."""

    suspect_errors: Sequence[int] = (errno.EROFS,)
    _namespaces: Mapping[str, int] = {"mnt": CLONE_NEWNS}
    # "volatile" spares a sync of the whole scratch disk. Older kernels lack it.
    _options: Sequence[str] = (",metacopy=off,index=off,redirect_dir=on,volatile", ",redirect_dir=on", "")

    def __init__(self, folder: Path, cwd: Path, shared: Sequence[Path]) -> None:
        super().__init__(folder, cwd, shared)
        self._root = folder / "root"
        self._root.mkdir()
        self._uppers: dict[Path, Path] = {}
        self._made: list[Path] = []
        self._mounts = {path: writable for path, writable in _mounts() if not self.is_shared(path)}
        for number, path in enumerate([*self._to_cover(), *filter(None, [self.cwd_in_memory])]):
            self._uppers[path] = folder / f"upper-{number}"
            self._make_upper(path, self._uppers[path])
        self._in_place = [path for path in [*shared, *_sockets_and_pipes(cwd)] if os.path.lexists(path)]
        self._handles: list[int] = []
        self._holder = self._hold()
        try:
            self._handles += (os.open(f"/proc/{self._holder.pid}/ns/{name}", os.O_RDONLY) for name in self._namespaces)
        except OSError:
            self.close()
            raise
        self._as_made = self._stamps()

    def uppers(self) -> Mapping[Path, Path]:
        return self._uppers

    def start(self, popen: Spawn) -> "subprocess.Popen[bytes]":
        return start_from_thread(self.enter, popen)

    def is_unchanged(self) -> bool:
        # A mounted file's copy is not watched for changes.
        return not any(self.folder.glob("file-*")) and self._stamps() == self._as_made

    def _stamps(self) -> list[tuple[int, list[str]]]:
        return [(path.stat().st_ctime_ns, sorted(os.listdir(path))) for path in self._made]  # noqa: PTH208

    def enter(self) -> None:
        call("unshare", CLONE_FS)  # a thread may not change namespaces while it shares its root with others
        for handle in self._handles:
            call("setns", handle, 0)
        os.chdir(self.cwd)

    def close(self) -> None:
        while self._handles:
            os.close(self._handles.pop())
        self._holder.kill()
        self._holder.communicate()

    def _to_cover(self) -> list[Path]:
        # The root is covered even if it is read-only, to have something to mount the rest on.
        return [
            path for path, writable in self._mounts.items() if (writable or path == path.parent) and os.path.isdir(path)
        ]

    def _make_upper(self, lower: Path, upper: Path) -> None:
        status = lower.stat()
        upper.mkdir()
        self._made.append(upper)
        with suppress(OSError):
            os.chown(upper, status.st_uid, status.st_gid)
        upper.chmod(stat.S_IMODE(status.st_mode) | stat.S_IRWXU)

    def _hold(self) -> "subprocess.Popen[bytes]":
        def build() -> None:
            try:
                self._build()
            except OSError as error:
                os.write(1, f"{error.strerror}\n".encode())
                os._exit(1)

        holder = subprocess.Popen(
            ["/bin/sh", "-c", "echo; read -r line"],
            env={},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            preexec_fn=build,
        )
        assert holder.stdout
        if (said := holder.stdout.readline()) != b"\n":
            holder.communicate()
            raise Unsuitable(f"no overlay can be mounted ({said.decode().strip()})")
        return holder

    def _build(self) -> None:
        """Make the namespace. This runs in the holder, between fork and exec."""
        self._unshare()
        _mount(None, Path("/"), _REC | _PRIVATE)
        self._mount_files()
        for path in KERNEL_FOLDERS:
            if path.exists():
                _mount(path, self._inside(path), _BIND | _REC)
        if self.cwd_in_memory:
            self._cover(self.cwd)
        for path in self._in_place:
            try:
                _mount(path, self._inside(path), _BIND | _REC)
            except OSError:
                if path in self.shared:
                    raise
        os.chdir(self._root)
        _mount(Path(), Path("/"), _MOVE)
        os.chroot(".")
        os.chdir(self.cwd)

    def _unshare(self) -> None:
        call("unshare", CLONE_NEWNS)

    def _mount_files(self) -> None:
        for number, (path, writable) in enumerate(self._mounts.items()):
            if not os.path.exists(path):  # noqa: PTH110 - hidden by a later mount, or closed to us
                continue
            if path in self._uppers and self._try_to_cover(path):
                continue
            source = path
            if writable and path.is_file() and path.stat().st_size <= _LARGEST_MOUNTED_FILE:
                source = Path(shutil.copy2(path, self.folder / f"file-{number}"))
            _mount(source, self._inside(path), _BIND)
            if source == path:
                _mount(None, self._inside(path), _BIND | _REMOUNT | _RDONLY)

    def _try_to_cover(self, path: Path) -> bool:
        """A file system that overlayfs refuses, such as FAT, may stay read-only unless the program works in it."""
        try:
            self._cover(path)
        except OSError:
            if self.cwd.is_relative_to(path):
                raise
            return False
        return True

    def _cover(self, path: Path) -> None:
        upper = self._uppers[path]
        for number, options in enumerate(self._options, 1):
            work = upper.with_name(f"{upper.name}-work-{number}")
            work.mkdir()
            lower, top, spare = (re.sub(r"[\\,:]", r"\\\g<0>", str(each)) for each in (path, upper, work))
            layers = os.fsencode(f"lowerdir={lower},upperdir={top},workdir={spare}{options}")
            try:
                call("mount", b"overlay", bytes(self._inside(path)), b"overlay", 0, layers)
                return
            except OSError:
                if number == len(self._options):
                    raise

    def _inside(self, path: Path) -> Path:
        return self._root / path.relative_to("/")


class UserOverlay(Overlay):
    """Needs only a user namespace, in which the user keeps their own ids.

    The kernel then refuses an overlay on a folder with mounts below it, so all is made read-only and the folders
    without any are covered. It cannot rename an existing folder, or copy up what another user or group owns.
    """

    suspect_errors = (errno.EROFS, errno.EXDEV, errno.EOVERFLOW)
    _namespaces: Mapping[str, int] = {"user": CLONE_NEWUSER, "mnt": CLONE_NEWNS}
    _options = (",userxattr,index=off,volatile",)

    def start(self, popen: Spawn) -> "subprocess.Popen[bytes]":
        return popen(preexec_fn=self.enter)  # only a process of one thread can join a user namespace

    def _to_cover(self) -> list[Path]:
        points = {path for path, _ in _mounts()}
        split = {parent for path in points for parent in path.parents}

        def whole_folders(folder: Path) -> Iterator[Path]:
            if folder not in split:
                yield folder
                return
            with suppress(OSError), os.scandir(folder) as entries:
                for path in [Path(entry) for entry in entries if entry.is_dir(follow_symlinks=False)]:
                    if path not in points and not self.is_shared(path):
                        yield from whole_folders(path)

        tops = (path for path in super()._to_cover() if self._mounts[path])
        return [
            path
            for top in tops
            for path in whole_folders(top)
            if any(usual.is_relative_to(path) for usual in self._usual_folders) or _is_open_to_user(path)
        ]

    @cached_property
    def _usual_folders(self) -> list[Path]:
        names = (self.cwd, os.path.expanduser("~"), tempfile.gettempdir(), "/var/tmp")  # noqa: PTH111
        return [Path(name).resolve() for name in names if os.path.isdir(name)]

    def _make_upper(self, lower: Path, upper: Path) -> None:
        super()._make_upper(lower, upper)
        # Folders that are here already need no copying up, whoever owns them.
        for path in sorted({path for usual in self._usual_folders for path in [usual, *usual.parents]}):
            if lower in path.parents:
                super()._make_upper(path, upper / path.relative_to(lower))

    def _unshare(self) -> None:
        user, group = os.getuid(), os.getgid()
        call("unshare", CLONE_NEWUSER | CLONE_NEWNS)
        for name, text in ("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1"):
            Path("/proc/self", name).write_text(text)

    def _mount_files(self) -> None:
        _mount(Path("/"), self._root, _BIND | _REC)
        read_only = struct.pack("4Q", _RDONLY, 0, 0, 0)
        call("syscall", _MOUNT_SETATTR, _AT_FDCWD, bytes(self._root), _AT_RECURSIVE, read_only, len(read_only))
        for path in self._uppers:
            if path != self.cwd_in_memory:
                self._try_to_cover(path)


@cache
def _is_open_to_user(folder: Path) -> bool:
    """Whether the user may write in it, or owns one of its entries. No other change in it could be copied up."""
    with suppress(OSError), os.scandir(folder) as entries:
        return os.access(folder, os.W_OK) or any(
            entry.stat(follow_symlinks=False).st_uid == os.getuid() for entry in entries
        )
    return False


def _mount(source: Path | None, target: Path, flags: int) -> None:
    call("mount", bytes(source) if source else None, bytes(target), None, flags, None)


def _mounts() -> list[tuple[Path, bool]]:
    """List the mount points, outermost first, and whether each can be written."""
    found = {}
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        fields = line.split(b" ")
        point = re.sub(rb"\\([0-7]{3})", lambda escape: bytes([int(escape[1], 8)]), fields[4])
        if fields[fields.index(b"-") + 1] != b"autofs":
            found[Path(os.fsdecode(point))] = fields[5].startswith(b"rw")
    return sorted(({Path("/"): True} | found).items(), key=lambda mount: len(mount[0].parts))


def _sockets_and_pipes(cwd: Path) -> set[Path]:
    """Find those that must be mounted in place, as an overlay would cut them off from their other ends."""
    names = []
    with suppress(OSError):
        lines = (line.split(None, 7) for line in Path("/proc/net/unix").read_bytes().splitlines()[1:])
        names += [os.fsdecode(fields[7]) for fields in lines if len(fields) > 7 and not fields[7].startswith(b"@")]
    with suppress(OSError), os.scandir(cwd) as entries:
        searched = zip(entries, range(_MOST_ENTRIES_SEARCHED), strict=False)
        names += [entry.name for entry, _ in searched if not entry.is_file() and not entry.is_dir()]
    found = set()
    for name in set(names):
        with suppress(OSError):
            if stat.S_IFMT((cwd / name).stat().st_mode) in (stat.S_IFSOCK, stat.S_IFIFO):
                found.add((cwd / name).resolve())
    return found
