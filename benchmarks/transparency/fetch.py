"""Download the pinned tests into a folder. This is the only step that uses the network."""

import hashlib
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from suites import SOURCES, TEST_DEPENDENCIES, GitTag, SourcePackage

PIP = (sys.executable, "-m", "pip", "--quiet")


def fetch(folder: Path, repositories: Mapping[str, str]) -> None:
    """Fill `folder`, taking a git source from `repositories[name]`, a local clone, where one is given."""
    for name, source in SOURCES.items():
        with tempfile.TemporaryDirectory() as scratch:
            if isinstance(source, GitTag):
                root = unpack_commit(source, repositories.get(name), Path(scratch))
            else:
                root = unpack_source_package(name, source, Path(scratch))
            shutil.rmtree(folder / name, ignore_errors=True)
            for tests in source.folders:
                shutil.copytree(root / tests, folder / name / tests)
        print(f"fetched {name}", flush=True)
    options = ("--no-deps", "--no-compile", "--upgrade", "--target", folder / "packages")
    subprocess.run([*PIP, "install", *options, *TEST_DEPENDENCIES], check=True)


def unpack_source_package(name: str, source: SourcePackage, scratch: Path) -> Path:
    options = ("--no-deps", "--no-binary", name, "--dest", scratch)
    subprocess.run([*PIP, "download", *options, f"{name}=={source.version}"], check=True)
    [archive] = scratch.iterdir()
    if hashlib.sha256(archive.read_bytes()).hexdigest() != source.sha256:
        sys.exit(f"{archive.name} does not have the pinned SHA-256")
    shutil.unpack_archive(archive, scratch)
    return scratch / f"{name}-{source.version}"


def unpack_commit(source: GitTag, repository: str | None, scratch: Path) -> Path:
    if repository is None:
        repository = str(scratch / "clone")
        options = ("--quiet", "--bare", "--depth=1", "--branch", source.tag)
        subprocess.run(["git", "clone", *options, source.url, repository], check=True)
    archive = scratch / "tests.tar"
    subprocess.run(["git", "-C", repository, "archive", "-o", archive, source.commit, *source.folders], check=True)
    shutil.unpack_archive(archive, scratch)
    return scratch
