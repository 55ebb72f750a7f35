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


@pytest.mark.parametrize("number", range(6))
def test_a_servers_trace_has_the_totals_and_classes_that_another_tool_gives(real_data, number):
    folder = real_data / "serving_traces"
    case = json.loads((folder / "expected.json").read_text())[number]
    result = import_file(folder / case["file"], capture=case.get("capture") and folder / case["capture"])
    facts, classes = result.facts, {total.name: total for total in result.facts.by_class}
    assert facts.device_ops == case["device_ops"]
    assert facts.device_us == pytest.approx(case.get("device_us", facts.device_us), abs=0.05)
    for name, us in case.get("class_us", {}).items():
        assert classes[name].time_us == pytest.approx(us, abs=0.002 * facts.device_us), name
    assert "other" not in classes or classes["other"].time_us < 0.01 * facts.device_us
    assert facts.main_phase.phase == ["prefill", "decode", "mixed", "step", "prefill", "eager"][number]
    assert (facts.roof and facts.roof.target) == [*["mi300x"] * 4, "b200", None][number]
    if "gemm_flops" in case:
        assert classes["gemm"].flops == case["gemm_flops"]
        assert sum(op.flops or 0 for op in result.ops if op.op_class == "gemm") == case["gemm_flops"]
        assert {span.layer for span in result.spans} == {None, *range(36)}
    if "capture" in case:
        assert classes["gemm"].counted_us == classes["gemm"].time_us
        # 24 layers, 32 tokens with 4 choices each, and weights padded from 2880 to 3072 and 2944.
        assert classes["moe"].flops == 24 * 2 * 32 * 4 * 3 * 3072 * 2944
        # Half of this model's layers have a sliding window, which the trace does not record.
        assert classes["attention"].flops is None


def test_nearly_all_time_on_tenstorrent_devices_has_a_class(real_data):
    for file in (real_data / "tenstorrent").glob("*.csv"):
        assert "other" not in {total.name for total in import_file(file).facts.by_class}, file
