"""`kind: module` and `kind: diffusion` through the workflow."""

import json

import pytest

from tests.project import profiled
from tests.report.pages import open_page
from tests.tiny_models import save_denoiser

QUICK = {"replays": 6, "warmup": 1, "threads": 1}
MODEL = """
import torch
from layers import WIDTH

def build():
    return torch.nn.Sequential(torch.nn.Linear(WIDTH, WIDTH), torch.nn.ReLU()), torch.ones(2, WIDTH)
"""


def test_both_kinds_reach_the_report_and_an_imported_file_stales_its_job(project, browser):
    (project.folder / "model.py").write_text(MODEL)
    (project.folder / "layers.py").write_text("WIDTH = 8")
    save_denoiser(project.folder / "denoiser")
    project.configure(
        {**QUICK, "name": "mine", "kind": "module", "source": "model.py:build"},
        {**QUICK, "name": "sampler", "kind": "diffusion", "model": "denoiser", "steps": 2},
    )
    assert profiled(project.run()) == ["mine", "sampler"]
    assert [(row["replay_identical"], row["finite"]) for row in project.table("jobs")] == [
        ("True", "True")
    ] * 2
    for timing in project.table("timings"):
        own = [
            r
            for r in project.table("breakdown")
            if (r["job"], r["phase"]) == (timing["job"], timing["phase"])
        ]
        assert sum(float(row["self_ms"]) for row in own) == pytest.approx(
            float(timing["median_ms"]), rel=1e-5
        )
    timelines = [json.loads(path.read_text()) for path in project.reports.glob("timelines/*")]
    assert [len(timeline["traceEvents"]) > 5 for timeline in timelines] == [True, True]
    for width in (1200, 380):
        page = open_page(browser, project.reports, width)
        assert page.locator(".finding .lead", has_text="equals eager's bit for bit").count() == 2
        cells = set(page.locator("td").all_inner_texts())
        assert {"down_blocks.0", "down_blocks.0.resnets.0", "resnets: conv", "eval1", "solver1"} <= cells

    (project.folder / "layers.py").write_text("WIDTH = 9")
    assert profiled(project.run()) == ["mine"]
    assert "9, 2x9, 9x9" in [row["shapes"] for row in project.table("ops")]
