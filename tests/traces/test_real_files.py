"""Profiles from real Tenstorrent devices and GPUs, against totals that other tools gave for them."""

import json

import pytest

from kprof.kinds.trace.run import import_file
from tests.traces.files import imported, labels, samples_us


def test_every_expected_figure_is_matched_to_the_nanosecond(real_data):
    cases = json.loads((real_data / "expected_traces.json").read_text())
    assert cases
    for case in cases:
        result = import_file(real_data / case["file"], case.get("start"), case.get("end"))
        facts = result.facts
        expected = {key: case[key] for key in case.keys() - {"file", "start", "end", "top_ops"}}
        assert {key: getattr(facts, key) for key in expected} == pytest.approx(expected, abs=1e-3), case
        for total, (name, count, us) in zip(facts.by_op, case.get("top_ops", []), strict=False):
            assert (total.name, total.count, total.time_us) == (name, count, pytest.approx(us, abs=1e-3))
        assert sum(span.self_ms for span in result.spans) == pytest.approx(case["device_us"] / 1e3)
        assert not result.warnings


def test_eager_rows_of_a_real_decode_label_all_22_replayed_ops(real_data, tmp_path):
    header, *rows = (real_data / "tenstorrent/north_mini_decode_excerpt.csv").read_text().splitlines()
    expected = [(f"layer0.op{n}", "norm" if n == 0 else "attention" if n < 15 else "ffn") for n in range(22)]

    def signpost(name):
        return f"{name},signpost" + "," * 10

    lines = [header, signpost("eager")]
    for (stage, kind), row in zip(expected, rows, strict=False):
        lines += [signpost(f"m:{stage}"), signpost(f"c:{kind}"), row]
    lines += [signpost("eager_end"), *rows[22:44], signpost("trace"), *rows[44:], signpost("trace_end")]
    result = imported(tmp_path, "\n".join(lines))
    assert labels(result, "replay") == expected
    assert samples_us(result) == {"eager": [314.162], "replay": [318.328]}
    assert (result.facts.captured_ops, result.warnings) == (22, [])
