"""What docs/architecture.md promises: what it takes to add a backend, or a kind."""

import shutil
from pathlib import Path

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
