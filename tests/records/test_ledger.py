"""kprof replaces and deletes only the files that it wrote."""

import shutil

import pytest

from kprof.errors import KprofError
from kprof.records.ledger import Ledger
from kprof.records.run import LEDGER
from tests.project import ROOT


@pytest.fixture
def folder(tmp_path):
    ledger = Ledger(tmp_path / "reports")
    for name in ("summary.txt", "results/a.json"):
        ledger.write(name, f"the {name}")
    return tmp_path / "reports"


def kept(folder):
    return [path.read_text() for path in folder.parent.glob("results/.changed/*")]


@pytest.mark.parametrize("make", ["file", "folder", "link", "dead link", "file for its folder"])
def test_what_is_in_the_way_is_named_and_left(folder, make):
    path = folder / "logs/a.log"
    if make == "file for its folder":
        path = path.parent
    path.parent.mkdir(exist_ok=True)
    if "link" in make:
        path.symlink_to(folder / ("summary.txt" if make == "link" else "nothing"))
    else:
        path.mkdir() if make == "folder" else path.write_text("mine")
    before = path.lstat()
    ledger = Ledger(folder)
    with pytest.raises(KprofError, match=f"^{path} is in the way"):
        ledger.write("logs/a.log", "kprof's")
    ledger.remove(["logs/a.log"])
    ledger.settle([])
    assert (path.lstat().st_ino, path.lstat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def test_a_name_that_kprof_has_given_up_is_the_users_again(folder):
    Ledger(folder).settle(["summary.txt"])
    (folder / "results").mkdir()  # It went with its last file.
    (folder / "results/a.json").write_text("mine")
    with pytest.raises(KprofError, match="in the way"):
        Ledger(folder).require_free(["results/a.json"])


@pytest.mark.parametrize("text", [None, "", "the summary.tx!"])
def test_a_missing_or_changed_file_shows_and_a_changed_one_is_kept(folder, text):
    assert Ledger(folder).intact()
    (folder / "summary.txt").unlink() if text is None else (folder / "summary.txt").write_text(text)
    assert not Ledger(folder).intact()
    Ledger(folder).write("summary.txt", "new")
    assert (Ledger(folder).intact(), kept(folder)) == (True, [text] if text else [])


def test_a_write_that_was_killed_leaves_the_old_file_kprofs(folder):
    with (folder / LEDGER).open("a") as file:
        file.write('\n["summary.txt", "0123"]\n["results/a.js')
    assert not Ledger(folder).intact()
    Ledger(folder).settle([])
    assert ([path.name for path in folder.rglob("*") if path.is_file()], kept(folder)) == ([LEDGER], [])


def test_a_damaged_ledger_blocks_no_run_and_loses_no_file(folder):
    (folder / LEDGER).write_bytes(b"\xff\x00")
    ledger = Ledger(folder)
    assert not ledger.intact()
    ledger.write("summary.txt", "new")
    ledger.settle(["summary.txt"])
    assert (Ledger(folder).intact(), kept(folder)) == (True, ["the summary.txt"])


def test_a_ledger_reaches_nothing_outside_its_folder(folder):
    (outside := folder.parent / "notes").write_text("mine")
    with (folder / LEDGER).open("a") as file:
        file.write(f'\n["../notes", ""]\n["{outside}", ""]')
    Ledger(folder).settle([])
    assert outside.read_text() == "mine"


def test_a_released_kprofs_folder_is_known_by_its_index(tmp_path):
    folder = shutil.copytree(ROOT / "tests/records/format_1_all_kinds", tmp_path / "reports")
    mine = {folder / name for name in ("results/mine.json", "tables/mine.csv", "README.md")}
    for path in mine:
        path.write_text("mine")
    Ledger(folder).settle([])
    assert {path for path in folder.rglob("*") if path.is_file()} == {*mine, folder / LEDGER}


@pytest.mark.parametrize("index", [True, False])
def test_an_edit_in_a_released_kprofs_folder_is_kept_with_or_without_its_index(tmp_path, index):
    folder = shutil.copytree(ROOT / "tests/records/format_1_all_kinds", tmp_path / "reports")
    (folder / ".stamps").mkdir()
    (folder / "tables/timings.csv").write_text("with my notes")
    if not index:
        (folder / "run.json").unlink()
    Ledger(folder).write("tables/timings.csv", "new")
    assert kept(folder) == ["with my notes"]
