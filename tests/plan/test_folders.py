from pathlib import Path

from kprof.plan.folders import RESULTS, stored_files
from kprof.plan.sources import Source
from kprof.records.store import replacing


def test_a_folder_is_seen_through_links_and_without_what_tools_write(tmp_path, monkeypatch):
    inputs = ["a.txt", ".hidden", "results/mine.csv", "results/profile/notes.json"]
    others = ["reports/report.html", f"results/profile/{'0' * 16}.json", "results/.lock", ".snakemake/log/x"]
    others += [
        ".git/index",
        "env/pyvenv.cfg",
        "env/lib/x.py",
        "old/.written",
        "old/run.json",
        "p/__pycache__/x.pyc",
    ]
    for name in (*inputs, *others, "../far/deep/b.txt", "../c.txt"):
        (path := tmp_path / "work" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("x")
    monkeypatch.chdir(tmp_path / "work")
    for link, target in {
        "linked": "../far",
        "c": "../c.txt",
        "loop": ".",
        "dead": "nothing",
        "again": "linked/deep",
    }.items():
        Path(link).symlink_to(target)
    source = Source(".")
    assert set(source.local_files()) == {*inputs, "linked/deep/b.txt", "again/b.txt", "c"}
    assert source.changed_files() == []
    (tmp_path / "far/deep/b.txt").write_text("edited")
    assert source.changed_files() == ["again/b.txt", "linked/deep/b.txt"]


def test_what_a_killed_writer_leaves_is_kprofs_to_clean(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path, prefix in ((RESULTS / "profile/a.json", ""), (RESULTS / "quantise/a.gguf", "a.")):
        with replacing(path, prefix) as partial:
            partial.touch()
            (path.parent / ".mine.partial").touch()
            assert stored_files() == [partial]
