"""Files that were saved again, cut off, too large or something else altogether."""

import gzip
import io
import json
import os
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kprof.errors import KprofError
from kprof.traces.formats import read_trace
from kprof.traces.json_stream import JsonStream
from kprof.traces.locate import MAX_TRACE_BYTES, trace_files
from tests.traces.files import csv_text, event, imported, json_text, kernel, launch, op

ROWS = ["m:étape", op("A", "175104.0", 0), op("B, fused", 2500, "1200.0", program=18229885342882361417)]
CSV, SEMICOLONS = csv_text(*ROWS), csv_text(*ROWS, delimiter=";")
JSON = json_text(launch(0, 1), kernel("k", 5, 2.5, 1))
HEADER, _, BODY = CSV.partition("\n")
SAVED_AGAIN = {
    "gzip": gzip.compress(CSV.encode()),
    "BOM and CRLF": CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": CSV.replace("\n", "\r"),
    "Windows code page": CSV.encode("cp1252"),
    "UTF-16 with tabs": csv_text(*ROWS, delimiter="\t").encode("utf-16"),
    "semicolons and decimal commas": "sep=;\n" + SEMICOLONS.replace(".0", ",0"),
    "spaces between thousands": SEMICOLONS.replace("175104.0", "175\N{NO-BREAK SPACE}104"),
    "title and blank rows": f'Run "7\n\n{HEADER}\n,,,\n\n{BODY}\n\n',
    "header case": f"{HEADER.lower().replace(' ', '_')}\n{BODY}",
    "no empty cells at row ends": re.sub(",+\n", "\n", CSV),
    "no last line end": CSV.rstrip(),
}
REFUSED = {
    "empty": ("", "it is empty"),
    "prose": ("hello\n", "neither a PyTorch profiler trace"),
    "workbook": (b"PK\x03\x04...", "Excel workbook"),
    "binary": (bytes(range(255, -1, -1)), "not text.* save .* as UTF-8 CSV"),
    "header alone": (HEADER, "no device op ran"),
    "no times": (CSV.replace("DEVICE KERNEL", "DEVICE FW"), r"no column DEVICE KERNEL DURATION \[ns\]"),
    "column twice": (CSV.replace("CORE COUNT", "op code"), "two columns named OP CODE"),
    "word for a time": (CSV.replace("2500", "slow"), "line 4: DEVICE KERNEL DURATION .* is 'slow'"),
    "infinite time": (CSV.replace("2500", "inf"), "line 4: .* is 'inf'"),
    "grouping comma": (CSV.replace("2500", '"2,500"'), "line 4: .* thousands separator"),
    "grouping point": (SEMICOLONS.replace("2500", "2.500"), "line 4: .* thousands separator"),
    "unquoted comma": (CSV.replace('"', ""), "line 4 has 13 fields"),
    "cut in a row": (CSV[: CSV.index("2500") + 2], "cut off at line 4, which has 5 of 12 fields"),
    "cut, then saved": (CSV[: CSV.index("2500") + 2] + "\n", "cut off at line 4"),
    "cut in quotes": (CSV[: CSV.index("fused")], "cut off at line 4, inside a quoted value"),
    "cut gzip": (gzip.compress(CSV.encode())[:-20], "cut off: the gzip data ends early, at byte"),
    "damaged gzip": (gzip.compress(CSV.encode())[:-8] + bytes(8), "gzip data is damaged"),
    "other JSON": ('{"model_type": "llama"}', "without a list `traceEvents`"),
    "broken JSON": (JSON.replace('"ph"', "ph"), "not valid JSON at line 10"),
    "two documents": (JSON + JSON, "more text follows"),
    "deep JSON": ('{"a":' + "[" * 200_000, "too deeply nested"),
    "event without a time": (JSON.replace("2.5", "null"), "event 2, .* its `dur` is null"),
}


@pytest.mark.parametrize("content", SAVED_AGAIN.values(), ids=SAVED_AGAIN)
def test_a_file_saved_again_gives_the_same_result(tmp_path, content):
    result = imported(tmp_path, content)
    assert (result.facts.device_us, result.facts.gap_us, result.ops[0].stage) == (177.604, 1.2, "étape")
    assert result == imported(tmp_path, CSV)


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=REFUSED)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(tmp_path, content, message):
    with pytest.raises(KprofError, match=f"profile: .*{message}"):
        imported(tmp_path, content)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_json_reads_the_same_in_each_encoding(tmp_path, encoding):
    assert imported(tmp_path, JSON.replace('"k"', '"é"').encode(encoding)).ops[0].op == "é"


def test_a_frame_that_torch_named_from_freed_memory_changes_nothing(tmp_path):
    frame = event("python_function", "torch/profiler/_cupti_monitor.py(0): ?", 0, 1)
    text = json_text(frame, launch(0, 1), kernel("k", 5, 2.5, 1)).encode()
    assert imported(tmp_path, text.replace(b"?", b"\xb0\xbb\xa5\x11\xc5\x7f")) == imported(tmp_path, text)


@pytest.mark.parametrize("into_the_accent", [0, 1], ids=["after the sample", "across its end"])
def test_utf_8_is_read_where_the_sample_shows_only_ascii(tmp_path, monkeypatch, into_the_accent):
    monkeypatch.setattr("kprof.traces.text._HEAD_BYTES", CSV.index("é") + into_the_accent)
    assert imported(tmp_path, CSV).ops[0].stage == "étape"


@pytest.mark.parametrize("name", ["艰贾爹狠艰", "Були", "90 µm ✅"])
def test_a_name_in_utf_8_is_never_taken_for_a_code_page(tmp_path, name):
    assert imported(tmp_path, csv_text(name, op("Matmul", 1000))).facts.signposts == [name]


def test_json_cut_off_anywhere_says_where(tmp_path):
    for length in range(1, len(JSON)):
        line = JSON.count("\n", 0, length) + 1
        with pytest.raises(KprofError, match=rf"cut off at line {line} \(character {length}\)"):
            imported(tmp_path, JSON[:length])


SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=6
)


@given(st.lists(VALUES, max_size=4), st.integers(1, 9))
def test_json_reads_the_same_wherever_a_chunk_ends(values, chunk):
    class Trickle(io.StringIO):
        def read(self, size=-1):
            return super().read(chunk)

    assert list(JsonStream(Trickle(json.dumps(values, indent=1))).items()) == values


def test_a_file_beyond_the_limit_is_refused_unread(tmp_path):
    (path := tmp_path / "huge.csv").write_text(CSV)
    os.truncate(path, MAX_TRACE_BYTES + 10**9)
    with pytest.raises(KprofError, match=r"has 17\.0 GB, and the limit is 16 GB"):
        read_trace(path)


def test_gzip_that_expands_beyond_the_limit_is_refused_from_its_start(tmp_path):
    packed = gzip.compress(CSV.replace("2500", "never parsed").encode()) + gzip.compress(b"\n" * 10**7) * 2000
    with pytest.raises(KprofError, match=r"would unpack to about \d\d GB"):
        imported(tmp_path, packed)


def test_a_folder_stands_for_the_one_trace_in_it(tmp_path):
    with pytest.raises(KprofError, match="holds no ops_perf_results CSV"):
        trace_files(tmp_path)
    (tmp_path / "profile_log_device.csv").touch()
    (tmp_path / "monday").mkdir()
    (first := tmp_path / "monday/ops_perf_results_1.csv").touch()
    assert trace_files(tmp_path) == [first]
    (tmp_path / "monday/ops_perf_results_2.csv.gz").touch()
    with pytest.raises(KprofError, match=r"2 possible traces.*results_1.csv, monday/ops_perf_results_2"):
        trace_files(tmp_path)


@pytest.mark.parametrize(
    ("name", "encoding"), [("デコーダ", "shift_jis"), ("záťaž", "cp1250"), ("转" * 200, "utf-16")]
)
def test_the_figures_do_not_depend_on_a_names_encoding(tmp_path, monkeypatch, name, encoding):
    monkeypatch.setattr("kprof.traces.text._HEAD_BYTES", 2 * len(HEADER) + 100)
    assert imported(tmp_path, csv_text(name, op("Matmul", 1000)).encode(encoding)).facts.device_us == 1
