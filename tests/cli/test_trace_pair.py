"""`kprof compare` on two traces."""

import json

from typer.testing import CliRunner

from kprof.cli import app
from tests.traces.files import annotation, h100_text, ran


def test_it_names_the_classes_and_shapes_that_changed(tmp_path):
    for name, down_us in (("old", 100), ("new", 300)):
        gemms = [
            *ran(10, "k", 50, "aten::mm", (8, 64), (64, 256)),
            *ran(70, "k", down_us, "aten::mm", (8, 256), (256, 64)),
        ]
        (tmp_path / name).write_text(
            h100_text(annotation("decode", 0, 900), *gemms, *ran(500, "rms_norm", 9))
        )
    command = ["compare", str(tmp_path / "old"), str(tmp_path / "new")]
    (row,) = json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout)
    assert (row["phase"], row["verdict"]) == ("decode", "slower")
    assert row["parts"] == [
        {"part": "class", "name": "gemm", "old_ms": 0.15, "new_ms": 0.35},
        {"part": "shape", "name": "64x256 GEMM, 8 rows", "old_ms": 0.1, "new_ms": 0.3},
    ]
    assert "64x256 GEMM, 8 rows" in CliRunner().invoke(app, command).stdout
