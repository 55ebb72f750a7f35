"""What docs/architecture.md promises: what it takes to add a backend, or a kind."""

import shutil
from pathlib import Path

from tests.project import ROOT, profiled, started

LINE = '"toy": Backend("kprof.backends.toy", ("numpy",)),'


def test_a_backend_is_one_file_and_one_line_and_a_file_in_each_kind_that_it_runs(project):
    package = project.own_checkout() / "kprof"
    shutil.copy(Path(__file__).with_name("toy_backend.py"), package / "backends/toy.py")
    shutil.copy(Path(__file__).with_name("toy_program.py"), package / "kinds/replay")
    table = package / "plan/backends.py"
    table.write_text(table.read_text().replace("BACKENDS = {", f"BACKENDS = {{\n    {LINE}"))
    (project.folder / "mine.py").write_text(
        "import numpy\ndef build():\n    return numpy.tanh, numpy.ones(99)"
    )
    project.configure(
        {"name": "mine", "kind": "module", "source": "mine.py:build", "backend": "toy", "samples": 7},
        {"name": "llm", "kind": "llm", "model": "owner/never-fetched", "backend": "toy"},
    )
    project.run()
    [timing] = project.table("timings")
    assert (timing["backend"], timing["phase"], timing["samples"]) == ("toy", "eager", "7")
    assert [job["reason"] for job in project.table("jobs")] == ["", "the backend toy runs no language models"]
    assert "numpy has no graphs" in project.page()


def add_sort_kind(project):
    kinds = project.own_checkout() / "kprof/kinds"
    shutil.copytree(Path(__file__).with_name("toy_kind"), kinds / "sort")
    line = '"sort": Kind("sort", "SortSettings", "SortFacts"),'
    registry = kinds / "__init__.py"
    registry.write_text(registry.read_text().replace("KINDS = {", f"KINDS = {{\n    {line}"))
    return kinds


def test_a_kind_is_one_folder_and_one_line(project):
    add_sort_kind(project)
    sort = {"name": "mine", "kind": "sort", "items": [700, "1k"]}
    project.configure(sort)
    project.run()
    assert [(row["items"], row["largest"]) for row in project.table("sorts")] == [
        ("700", "700"),
        ("1024", "1024"),
    ]
    assert [row["phase"] for row in project.table("timings")] == ["sort", "sort"]
    assert "The largest item is 700." in project.page()
    assert project.result("mine[items=700]")["sort"] == {"largest": 700}

    shutil.copytree(project.reports, project.folder / "before")
    project.configure(sort, baseline="before")
    project.run()
    assert [(row["phase"], float(row["ratio"])) for row in project.table("comparison")] == [("sort", 1)] * 2


def test_an_edit_to_one_kinds_facts_leaves_the_others_results_current(project):
    kinds = add_sort_kind(project)
    trace = {"name": "trace", "kind": "trace", "file": ROOT / "config/synthetic_trace.csv"}
    project.configure({"name": "sort", "kind": "sort"}, trace)
    project.run()
    for edited, expected in (("sort", (["sort"], [])), ("trace", ([], ["trace"])), ("llm", ([], []))):
        with (kinds / edited / "facts.py").open("a") as file:
            file.write("# An edit.\n")
        output = project.run()
        assert (profiled(output), started(output, "Importing")) == expected
