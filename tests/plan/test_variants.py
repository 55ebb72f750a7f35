"""Variants in a config, and in fingerprints."""

import json
from pathlib import Path

import pytest

from kprof.errors import ConfigError
from kprof.plan import python_path
from kprof.plan.config import load_config
from kprof.plan.layout import job_tasks
from kprof.records.manifest import Manifest
from tests.records.samples import probe


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)

    def write_and_load(path="my.yaml", **values):
        experiment = {"name": "a", "kind": "llm", "model": "owner/model", **values}
        Path(path).write_text(json.dumps({"experiments": [experiment]}, indent=1))
        return load_config(Path(path)).jobs

    return write_and_load


def last_tasks(jobs):
    python_path.code_digest.cache_clear()
    manifest = Manifest(location="owner/model", commit="a" * 40, files={})
    return [job_tasks(job, lambda _: probe(), lambda _: manifest)[-1] for job in jobs]


def fingerprints(jobs):
    return [task.fingerprint for task in last_tasks(jobs)]


def test_each_job_gets_each_variant_and_a_mapping_changes_key_by_key(load):
    changes = {"dtype": None, "env": {"B": None, "MY_TOKEN": "hunter2"}}
    jobs = load(context=[8, 9], dtype="bf16", env={"A": 1, "B": 2}, variants={"v": changes})
    labels = [f"a[context={n},dtype=bfloat16]{v}" for n in (8, 9) for v in ("", " with v")]
    assert [job.label for job in jobs] == labels
    own = jobs[3].settings
    assert (own.context, own.dtype, own.env) == (9, "auto", {"A": "1", "MY_TOKEN": "hunter2"})
    assert jobs[3].variant.base == jobs[2]
    assert "hunter2" not in str(jobs[3].variant.changes)
    base, variant = last_tasks(jobs[2:])
    assert (variant.upstream, variant.environment()) == ((base.output,), {})


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"variants": ["int8"]}, r"variants: expected a mapping from names to changes"),
        ({"variants": {"quantize": 8}}, r"variants.quantize: expected the keys that it changes"),
        ({"variants": {"a\nb": {}}}, "a variant's name is one line"),
        ({"variants": {"v": {"quantise": 8}}}, r"line 9: .*variants.v.quantise: .*Did you mean 'quantize'"),
        ({"variants": {"v": {"quantize": 7}}}, r"variants.v.quantize: '7' is not valid here"),
        ({"variants": {"v": {"batch": [1, 2]}}}, r"variants.v.batch: takes one value$"),
        ({"variants": {"v": {"samples": 3}}}, "is the same for a variant and its base"),
        ({"variants": {"v": {"env": {"PYTHONPATH": "gone"}}}}, "v.env.PYTHONPATH: there is no folder gone"),
        ({"variant_seconds": 0}, "variant_seconds: should be greater than 0"),
        ({"kind": "sweep", "variants": {}}, "`kind: sweep` has no one step .* llm, ffn, diffusion, module"),
        ({"kind": "trace", "variants": {}}, "`kind: trace` times nothing itself"),
    ],
)
def test_mistakes(load, values, message):
    with pytest.raises(ConfigError, match=message):
        load(**values)


def test_a_variant_reruns_nothing_else_and_follows_its_base(load):
    (alone,) = fingerprints(load())
    base, first = fingerprints(load(variants={"v": {"context": 9}}))
    again = fingerprints(load(variants={"new": {"batch": 2}, "renamed": {"context": 9}}))
    assert (base, again[0], again[2]) == (alone, alone, first)
    longer = fingerprints(load(variants={"v": {"context": 9}}, variant_seconds=99))
    assert (longer[0], longer[1] == first) == (alone, False)
    assert fingerprints(load(context=10, variants={"v": {"context": 9}}))[1] != first


def test_a_skipped_base_skips_its_variants(load):
    _, variant = last_tasks(load(backend="mlx", mode="compiled", variants={"v": {"backend": "torch"}}))
    assert (variant.rule, variant.skip.startswith("its base is skipped: `mode`")) == ("skip", True)


def test_code_on_the_python_path_is_in_the_fingerprint_and_other_files_are_not(load, monkeypatch):
    for folder in ("other", "shell"):
        Path(folder).mkdir()
    monkeypatch.setenv("PYTHONPATH", "shell")
    jobs = load(variants={"v": {"env": {"PYTHONPATH": "other"}}})
    seen = [fingerprints(jobs)]
    for name in ("other/notes.txt", "other/lib.py", "shell/lib.py"):
        Path(name).write_text("x = 1")
        seen.append(fingerprints(jobs))
    bases, variants = zip(*seen, strict=True)
    assert (len(set(bases)), variants[0] == variants[1], len(set(variants))) == (1, True, 3)
