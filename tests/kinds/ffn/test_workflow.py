"""`kind: ffn` through the workflow."""

import site
from pathlib import Path

import pytest

from tests.ggufs import block, dense, write
from tests.project import ROOT, started
from tests.report.pages import open_page

QUICK = {"samples": 3, "warmup": 0, "threads": 1}
FFN = {**QUICK, "kind": "ffn"}
LLM = {**QUICK, "kind": "llm", "backend": "mlx", "breakdown": []}


def test_weights_are_quantised_once_and_the_totals_stand_beside_the_llm_step(project, tiny, browser):
    write(
        project.folder / "<b>.gguf",
        dense(3, types=dict.fromkeys(("gate", "up", "down"), "Q8_0"), hidden=64, width=128),
    )
    moe = block(0) | block(1, experts=(4,), suffix="_exps") | block(1, suffix="_shexp")
    write(project.folder / "moe.gguf", moe, metadata={"expert_used_count": 2})
    (project.folder / "cut.gguf").write_bytes((project.folder / "moe.gguf").read_bytes()[:-9])
    project.configure(
        {**FFN, "name": "picked", "model": tiny("llama"), "layers": [0, 2]},
        {**FFN, "name": "file", "model": "<b>.gguf", "tokens": 2, "repeats": 2},
        {**FFN, "name": "moe", "model": "moe.gguf", "tokens": 1},
        {**FFN, "name": "cut", "model": "cut.gguf", "tokens": 1},
        {**LLM, "name": "step", "model": tiny("llama"), "context": 6},
    )
    assert len(started(project.run(status=1), "Quantising")) == 1
    jobs = {label.replace(",threads=1", ""): row for label, row in project.jobs().items()}
    assert [row["status"] for row in jobs.values()] == ["ok"] * 4 + ["failed", "ok"]
    assert "cut.gguf is cut off" in jobs["cut[tokens=1]"]["reason"]

    rows = [row for row in project.table("ffn") if (row["experiment"], row["tokens"]) == ("picked", "6")]
    assert [row["scope"] for row in rows] == ["stage"] * 8 + ["layer"] * 2 + ["model"] + ["gate"] * 3
    down, (whole, ggml, blas, _) = rows[3], rows[-4:]
    assert (down["stage"], down["type"], int(down["bytes"])) == ("down", "Q8_0", 64 * 128 * 34 // 32)
    assert float(down["gb_per_s"]) == pytest.approx(int(down["bytes"]) / float(down["median_ms"]) / 1e6)
    assert float(down["bandwidth_share"]) > 0
    assert whole["evidence"] == "modelled"
    assert float(whole["tokens_per_s"]) == pytest.approx(6000 / float(whole["median_ms"]))
    saved_ms = float(ggml["median_ms"]) - float(blas["median_ms"])
    assert float(blas["saved_per_layer_ms"]) == pytest.approx(saved_ms, abs=1e-6)
    assert float(blas["saved_per_token_ms"]) == pytest.approx(saved_ms * 3 / 6, abs=1e-6)

    for width in (1200, 380):
        page = open_page(browser, project.reports, width)
    beside = page.locator(".finding p", has_text="The FFN alone takes").all_text_contents()
    assert [text.partition(" step of")[0].strip() for text in beside] == [
        "For 1 token, the decode",
        "For 6 tokens, the prefill",
    ]
    assert all("with mlx on" in text and "with ggml on cpu" in text for text in beside)
    shown = [("Beside the whole step" in text) for text in page.locator("article.job").all_text_contents()]
    assert shown == [True, True, True, False, False, False]
    assert "<b>.gguf" in page.locator("td").all_text_contents()


def test_without_the_extra_the_job_is_skipped_with_the_fix(project):
    """Python's own folders are replaced by copies, made of links, that lack the backends."""
    libraries = project.folder / "libraries"
    libraries.mkdir()
    for path in Path(site.getsitepackages()[0]).iterdir():
        if not path.name.startswith(("gguf", "ggml", "torch", "mlx")):  # The last two would be probed.
            (libraries / path.name).symlink_to(path)
    (libraries / "sitecustomize.py").write_text(
        f"import sys\nsys.path[:] = [p for p in sys.path if p != {site.getsitepackages()[0]!r}]\n"
    )
    project.configure({**FFN, "name": "f", "model": "absent.gguf", "tokens": 1})
    project.run(env={"PYTHONPATH": f"{ROOT}:{libraries}"})
    (job,) = project.jobs().values()
    assert job["status"] == "skipped"
    assert all(words in job["reason"] for words in ("pip install", "[gguf]", "C++ compiler"))
    assert "C++ compiler" in project.page()
