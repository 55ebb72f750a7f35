import json
import os

import pytest

from kprof.errors import KprofError
from kprof.records.result import Result
from kprof.records.store import Corrupt, write_atomically
from tests.records.samples import llm_result


def test_a_result_is_versioned_json_and_reads_back_whole(tmp_path):
    llm_result().write(tmp_path / "r.json")
    assert json.loads((tmp_path / "r.json").read_text())["format"] == 1
    assert Result.read(tmp_path / "r.json") == llm_result()


def test_a_write_that_fails_keeps_the_old_file_and_leaves_nothing(tmp_path, monkeypatch):
    write_atomically(tmp_path / "r.json", "old")

    def full(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(KprofError, match="No space"):
        write_atomically(tmp_path / "r.json", "new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"r.json": "old"}


@pytest.mark.parametrize("text", ["", '{"format": 1, "ki', "[]", '{"format": 1}', "\xff"])
def test_a_damaged_file_is_named(tmp_path, text):
    (tmp_path / "r.json").write_text(text, encoding="latin-1")
    with pytest.raises(Corrupt, match=r"r\.json is damaged"):
        Result.read(tmp_path / "r.json")


def test_a_newer_format_is_refused_and_not_called_damaged(tmp_path):
    (tmp_path / "r.json").write_text('{"format": 99}')
    with pytest.raises(KprofError, match="upgrade kprof") as caught:
        Result.read(tmp_path / "r.json")
    assert not isinstance(caught.value, Corrupt)
