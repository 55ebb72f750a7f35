"""What a rerun measures again, and what it does not."""

import shutil

from tests.project import profiled, started
from tests.tiny_models import save_model

QUICK = {"kind": "llm", "backend": "mlx", "samples": 1, "warmup": 0, "breakdown": [], "model": "model"}
A, B = {**QUICK, "name": "a", "context": 2}, {**QUICK, "name": "b", "context": 3, "depends": "notes.txt"}


def set_up(project, tiny, *experiments):
    shutil.copytree(tiny("llama"), project.folder / "model")
    (project.folder / "notes.txt").write_text("one")
    project.configure(*experiments)


def test_only_what_changed_is_measured_again(project, tiny):
    set_up(project, tiny, A, B)
    assert profiled(project.run()) == ["a", "b"]
    first = project.table("timings")

    project.configure({**A, "context": 5}, B)
    assert profiled(project.run()) == ["a"]
    assert "context=5" in project.page()

    project.configure(A, B)
    assert profiled(project.run()) == []
    assert project.table("timings") == first
    assert "context=5" not in project.page()

    project.configure({**B, "name": "renamed"}, A)
    shutil.rmtree(project.folder / ".snakemake")
    for path in (
        *project.folder.glob("model/*"),
        *project.folder.glob("results/*/*"),
        project.folder / "notes.txt",
    ):
        path.touch()
    assert profiled(project.run()) == []
    assert [row["experiment"] for row in project.table("jobs")] == ["renamed", "a"]

    (project.folder / "notes.txt").write_text("two")
    assert profiled(project.run()) == ["renamed"]

    project.configure(A)
    save_model("llama", project.folder / "model", seed=1)
    assert profiled(project.run()) == ["a"]

    (project.reports / "report.html").unlink()
    assert profiled(project.run()) == []
    assert "Findings" in project.page()

    assert profiled(project.run("--forcerun", "profile")) == ["a"]


def test_source_and_templates_stale_only_what_uses_them(project, tiny):
    set_up(project, tiny, A)
    package = project.own_checkout() / "kprof"
    project.run()

    def edit(name, text="\n# An edit.\n"):
        with (package / name).open("a") as file:
            file.write(text)
        return project.run()

    output = edit("report/templates/report.html", "an edited template")
    assert (profiled(output), started(output, "Writing"), started(output, "Rendering")) == (
        [],
        [],
        ["the report"],
    )
    assert "an edited template" in project.page()
    assert "Nothing to be done" in edit("kinds/llm/torch_model.py")
    assert profiled(edit("measure/breakdown.py")) == ["a"]  # Imported by the runner.


def test_a_result_is_not_kept_if_its_files_changed_meanwhile(project, tiny):
    set_up(project, tiny, B)
    with project.start() as run:
        next(line for line in run.stdout if "Profiling" in line)
        (project.folder / "notes.txt").write_text("two")
        assert "notes.txt changed during the run" in run.stdout.read()
    assert (run.returncode, list(project.folder.glob("results/profile/*.json"))) == (1, [])


def test_an_edit_in_an_editable_install_stales_the_jobs_that_import_it(project, tiny):
    site, package = project.folder / "site", project.folder / "elsewhere/layers/__init__.py"
    for path, text in {
        package: "WIDTH = 4",
        site / "layers.pth": str(package.parent.parent),
        site / "my_layers-1.0.dist-info/METADATA": "Name: my-layers\nVersion: 1.0",
        site / "my_layers-1.0.dist-info/RECORD": "layers.pth,,",
        site / "my_layers-1.0.dist-info/direct_url.json": '{"url": "", "dir_info": {"editable": true}}',
        project.folder / "mine.py": "import layers, mlx.core as mx, mlx.nn as nn\n"
        "def build():\n    return nn.Linear(layers.WIDTH, 4), mx.ones((1, layers.WIDTH))",
    }.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    mine = {"name": "mine", "kind": "module", "source": "mine.py:build", "samples": 1, "replays": 1}
    set_up(project, tiny, A, mine)
    env = {"PYTHONPATH": f"{site}:{package.parent.parent}"}
    assert profiled(project.run(env=env)) == ["a", "mine"]
    package.write_text("WIDTH = 16")
    assert profiled(project.run(env=env)) == ["mine"]
