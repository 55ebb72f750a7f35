import pytest

from kprof.errors import ConfigError
from kprof.plan.config import load_config
from kprof.plan.machines import device_matches

JOB = "experiments: [{name: a, kind: llm, model: m, machine: %s}]\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (JOB % "h10" + "machines: {h100: {}}", "no machine is named 'h10'. Did you mean 'h100'"),
        (JOB % "h100", "top-level key `machines`"),
        (JOB % "x" + "machines: {x: {partiton: gpu}}", "Did you mean 'partition'"),
        (JOB % "x" + "machines: {x: {partition: 'gpu; touch hit'}}", "takes letters, digits"),
        (JOB % "x" + "machines: {x: {account: --uid=0}}", "takes letters, digits"),
        (JOB % "x" + "machines: {x: {reports: .}}", "has no run.json"),
        (JOB % "null" + "baseline: nowhere", "there is no file"),
    ],
)
def test_a_bad_machine_or_baseline_is_named(tmp_path, text, words):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(ConfigError, match="line") as error:
        load_config(tmp_path / "c.yaml")
    assert words in str(error.value)


@pytest.mark.parametrize(
    ("expected", "device", "matches"),
    [
        ("a100", "NVIDIA A100-SXM4-80GB", True),
        ("a100_80gb", "NVIDIA A100-SXM4-80GB", True),
        ("a100_80gb", "NVIDIA A100-SXM4-40GB", False),
        ("a10", "NVIDIA A100-SXM4-80GB", False),
        ("l4", "NVIDIA L40S", False),
        ("rtx4090", "NVIDIA GeForce RTX 4090", True),
    ],
)
def test_a_device_matches_by_whole_words(expected, device, matches):
    assert device_matches(expected, ["AMD EPYC", device]) == matches
