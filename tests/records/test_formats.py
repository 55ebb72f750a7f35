"""Results of every earlier format open whole. The files are a real run's, with their long lists cut short.

Never edit them: a new format gets a folder of its own.
"""

import json
import shutil
from pathlib import Path

import pytest

from kprof.records.result import Result
from kprof.records.run import Run
from kprof.records.store import FORMAT
from kprof.report.page import render

FOLDERS = [Path(__file__).with_name(f"format_{number}") for number in range(1, FORMAT + 1)]


def lost(stored, read, where=""):
    if isinstance(stored, dict) and isinstance(read, dict):
        return [
            p for key, value in stored.items() for p in lost(value, read.get(key, "absent"), f"{where}.{key}")
        ]
    if isinstance(stored, list) and isinstance(read, list) and len(stored) == len(read):
        return [path for pair in zip(stored, read, strict=True) for path in lost(*pair, where)]
    return [] if stored == read else [where]


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_every_stored_field_is_read_and_the_report_renders(folder, tmp_path):
    for model, path in [(Run, folder / "run.json"), *((Result, path) for path in folder.glob("results/*"))]:
        assert lost(json.loads(path.read_text()), model.read(path).model_dump(mode="json")) == []
    render(shutil.copytree(folder, tmp_path / "reports"))
    assert (tmp_path / "reports/report.html").read_text().count('class="lead"') == 4
