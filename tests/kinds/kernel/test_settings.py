import json

import pytest

from kprof.errors import ConfigError, KprofError
from kprof.kernels.registry import ALL_KERNELS, KERNELS, builtin_literal, check_builtin_shape
from kprof.plan.config import load_config
from tests.project import ROOT

SIDE_BY_SIDE = {"name": "k", "kind": "kernel", "kernel": "cifg"}
SWEEP = {"name": "s", "kind": "sweep", "kernel": ["cifg", "moe_dispatch"], "target": "h100"}


@pytest.fixture
def jobs(tmp_path):
    def load(*experiments):
        (tmp_path / "config.yaml").write_text(json.dumps({"experiments": experiments}))
        return load_config(tmp_path / "config.yaml").jobs

    return load


def test_all_kernels_and_shape_and_cache_as_axes(jobs):
    assert [job.settings.kernel for job in jobs(SIDE_BY_SIDE | {"kernel": "all"})] == ALL_KERNELS
    found = jobs(SIDE_BY_SIDE | {"shape": {"batch": [1, 2]}, "cache": ["cold", "hot"]})
    assert [(job.settings.shape["batch"], job.settings.cache) for job in found] == [
        (batch, cache) for batch in (1, 2) for cache in ("cold", "hot")
    ]


def test_a_new_built_in_is_told_what_its_module_lacks(monkeypatch):
    monkeypatch.setitem(KERNELS, "new", "kprof.kernels.online_softmax")
    with pytest.raises(KprofError, match="online_softmax must set SPACE to a dict of literals"):
        builtin_literal("new", "SPACE")


@pytest.mark.parametrize("shape", [{"top_k": 50}, {"heads": 8}, {"kv_heads": 8}])
def test_a_shape_key_is_checked_only_against_keys_that_the_kernel_has(shape):
    check_builtin_shape(shape)
    with pytest.raises(ValueError, match=next(iter(shape))):
        check_builtin_shape({"experts": 8, "heads": 3, "hidden_size": 12} | shape)


def test_tuned_by_waits_for_the_sweeps_of_its_own_kernel(jobs):
    tuned, *_ = jobs(SIDE_BY_SIDE | {"tuned_by": "s"}, SWEEP | {"tokens": [1, 2]})
    assert [(job.settings.kernel, job.settings.tokens) for job in tuned.after] == [("cifg", 1), ("cifg", 2)]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"tuned_by": "t"}, "no experiment is named 't'"),
        ({"tuned_by": "k"}, "'k' has no job whose result"),
        ({"tuned_by": "s", "kernel": "masked_softmax"}, "'s' has no job whose result"),
        ({"exclude": "torch_compiled"}, "Did you mean 'torch_compile'"),
        ({"cache": "warm"}, "cache.*cold"),
        ({"space": {"BLOCK_M": 64}}, "space"),
    ],
)
def test_mistakes_are_named(jobs, values, message):
    with pytest.raises(ConfigError, match=message):
        jobs(SIDE_BY_SIDE | values, SWEEP)


def test_the_example_is_valid():
    assert any(job.after for job in load_config(ROOT / "config/examples/kernels.yaml").jobs)
