import json

import jsonschema
import pytest

from kprof.errors import ConfigError
from kprof.plan.config import load_config
from kprof.plan.environment import installed_as
from kprof.plan.schema import schema_text
from kprof.records.machine import Inventory


@pytest.fixture
def jobs(tmp_path):
    def load(**values):
        experiment = {"name": "f", "kind": "ffn", "model": "owner/model", **values}
        (tmp_path / "config.yaml").write_text(json.dumps({"experiments": [experiment]}))
        return load_config(tmp_path / "config.yaml").jobs

    return load


def test_tokens_default_to_one_and_six(jobs):
    assert [job.label for job in jobs()] == ["f[tokens=1]", "f[tokens=6]"]


@pytest.mark.parametrize(
    ("values", "hub", "rules"),
    [
        ({}, True, ["quantise", "profile"]),
        ({"file": "Q4_K_M"}, True, ["profile"]),
        ({"model": "models/mine.gguf"}, False, ["profile"]),
    ],
)
def test_only_safetensors_are_quantised_and_a_gguf_path_is_no_hub_id(jobs, values, hub, rules):
    settings = jobs(**values)[0].settings
    assert (settings.sources()[0].hub, [spec.rule for spec in settings.task_specs()]) == (hub, rules)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"weight_types": "Q4_K_M"}, "Q4_K"),
        ({"weight_types": {"dwon": "Q4_K"}}, "Did you mean 'down'"),
        ({"weight_types": "Q4_K", "model": "m.gguf"}, "keep their own types"),
        ({"layers": []}, "nothing to time"),
        ({"layers": [-1]}, "layers"),
        ({"libggml": "."}, "BUILD_SHARED_LIBS"),
        ({"kind": "llm", "backend": "ggml"}, "ggml runs only `kind: ffn`"),
    ],
)
def test_bad_settings_are_refused(jobs, values, message):
    with pytest.raises(ConfigError, match=message):
        jobs(**values)


def test_the_editors_schema_takes_weight_types_as_the_config_does(jobs):
    schema = jsonschema.Draft7Validator(json.loads(schema_text()))

    def valid(types):
        experiment = {"name": "f", "kind": "ffn", "model": "m", "weight_types": types}
        return schema.is_valid({"experiments": [experiment]})

    for types in ("Q4_K", "q8_0", {"down": "q4_k"}, {"gate": "F16", "up": "F16"}, None):
        assert jobs(weight_types=types)
        assert valid(types)
    assert not any(map(valid, ("Q4_K_M", {"dwon": "Q4_K"}, {"up": "Q4"}, ["Q4_K"])))


def test_an_own_library_is_watched_with_its_kernels_and_needs_no_compiler(jobs, tmp_path):
    (tmp_path / "bin").mkdir()
    for name in ("libggml.so", "libggml-cpu.so", "libllama.so"):
        (tmp_path / "bin" / name).touch()
    own, bundled = jobs(libggml=".")[0].settings, jobs()[0].settings
    assert [source.location.rpartition("/")[2] for source in own.sources()[1:]] == [
        "libggml-cpu.so",
        "libggml.so",
    ]
    with installed_as(Inventory(python="3", versions={"gguf": "1"}, providers={}, requires={}, editables={})):
        assert own.skip_reason() is None
        assert all(words in bundled.skip_reason() for words in ("ggml-python", "[gguf]", "C++ compiler"))
