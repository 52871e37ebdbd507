"""Only what is exactly as firstfault left it is ever pruned."""

import os
import shutil
import sys
import time

import pytest

from firstfault.experiments import record
from firstfault.experiments.design import Design
from firstfault.logs import catalogue
from firstfault.runfolder.folder import create_run
from firstfault.runfolder.settings import Settings
from firstfault.storage.inventory import INVENTORY
from firstfault.storage.private import make_private_folder, write_private
from firstfault.watch import retention, size_cap

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="run and diagnose are for Linux")

DESIGN = Design(command=["true"], cwd="/")
OURS = "outputs/1.log"


def a_run(*, ended=True):
    run = create_run(["true"], Settings(), None)
    make_private_folder(run.path / "outputs")
    write_private(run.path / OURS, b"ours")
    run.ended = time.time() if ended else None
    run.save()
    return run.path


def a_diagnosis():
    saved = record.create(DESIGN, None)
    saved.save_output("1.log", b"ours")
    saved.close()
    return saved.path


def is_pruned(folder):
    for path in folder.rglob("*"):
        os.utime(path, (1, 1))
    if record.is_record(folder):
        record.create(DESIGN, None).close()
    else:
        retention.remove_expired(folder.parent)
    return not folder.exists()


CHANGES = {
    "notes": lambda folder: (folder / "notes.txt").write_text("mine"),
    "notes further in": lambda folder: (folder / "outputs/notes.txt").write_text("mine"),
    "a copy under a name like ours": lambda folder: shutil.copy2(folder / OURS, folder / "output.saved"),
    "an empty folder": lambda folder: (folder / "keep").mkdir(),
    "an edit": lambda folder: (folder / OURS).write_text("ours, and mine"),
    "a damaged inventory": lambda folder: (folder / INVENTORY).write_text("{"),
    "no inventory": lambda folder: (folder / INVENTORY).unlink(),
}


@pytest.mark.parametrize("make", [a_run, a_diagnosis])
class TestAnOldFolder:
    def test_goes_if_it_is_untouched(self, make):
        assert is_pruned(make())

    @pytest.mark.parametrize("change", CHANGES)
    def test_stays_if_it_was_changed(self, make, change):
        CHANGES[change](folder := make())
        assert not is_pruned(folder)

    def test_stays_if_it_was_renamed(self, make):
        folder = make()
        assert not is_pruned(folder.rename(folder.with_name(f"{folder.name}-keep")))


@pytest.mark.parametrize("command", [["run"], ["diagnose", "--trials", "2"]])
def test_what_a_command_really_leaves_is_pruned(cli, state, command):
    cli(*command, "--", sys.executable, "-c", "raise KeyError")
    (folder,) = (path.parent for path in state.parent.glob(f"*/*/{INVENTORY}"))
    assert is_pruned(folder)


def test_a_killed_run_is_pruned_though_its_output_grew():
    folder = a_run(ended=False)
    (folder / OURS).write_text("ours, and more")
    assert is_pruned(folder)


@pytest.mark.parametrize("annotated", [False, True])
def test_resuming_does_not_make_the_users_notes_ours(annotated):
    folder = a_diagnosis()
    if annotated:
        (folder / "outputs/notes.txt").write_text("mine")
    record.reopen(DESIGN, folder).close()
    assert is_pruned(folder) is not annotated


def test_notes_added_during_a_run_are_kept():
    run = create_run(["true"], Settings(), None)
    (notes := run.path / "notes.txt").write_text("mine")
    notes.chmod(0o644)
    run.save()
    assert not is_pruned(run.path)


def test_resuming_keeps_what_an_interrupted_look_left(tmp_path):
    saved = record.create(DESIGN, tmp_path / "out")
    (kept := saved.new_folder("look", 1) / "notes.txt").touch()
    assert (saved.new_folder("look", 1).name, kept.exists()) == ("look-2", True)
    saved.close()


def test_the_size_cap_leaves_the_programs_own_files(tmp_path, monkeypatch):
    run = create_run(["train"], Settings(), tmp_path / "out")
    (run.path / "checkpoints").mkdir()
    for step in range(5):
        (run.path / f"checkpoints/900000{step}.pt").write_bytes(b"weights")
    monkeypatch.setattr(size_cap, "MOST_BYTES", 0)
    size_cap.trim(run)
    assert len(list(run.path.glob("checkpoints/*"))) == 5


def test_the_cache_drops_only_its_own_old_files(tmp_path):
    (kept := tmp_path / "signatures-0000beef.keep").touch()
    os.utime(kept, (1, 1))
    for number in range(catalogue._CACHED_VERSIONS + 2):
        catalogue._store(tmp_path / f"signatures-{number:08x}", b"compiled")
    assert (kept.exists(), len(list(tmp_path.iterdir()))) == (True, catalogue._CACHED_VERSIONS + 1)
