"""The built-in kernels, in Triton's interpreter and in its compiler."""

import importlib
import math

import pytest

from kprof.isolate import Worker
from kprof.plan.kernels import KERNELS, builtin_literal
from kprof.plan.targets import TARGETS
from tests.project import ROOT
from tests.sweep.sweeps import workshop

pytest.importorskip("triton")

ATTENTION = {"batch": 2, "tokens": 45, "heads": 4, "kv_heads": 2, "head_size": 40}
MOE = {"tokens": 21, "experts": 5, "top_k": 3, "hidden_size": 72, "expert_size": 40}
RAGGED = [
    ("flash_attention", ATTENTION, {"BLOCK_M": 32, "BLOCK_N": 16}),
    ("flash_attention", ATTENTION | {"causal": False}, {"BLOCK_M": 16, "BLOCK_N": 32, "PRE_LOAD_V": True}),
    ("flash_attention", ATTENTION | {"tokens": 1, "kv_heads": 1}, {"BLOCK_M": 256, "BLOCK_N": 128}),
    ("prefix_prefill", ATTENTION | {"context": 37, "page_size": 5}, {"BLOCK_M": 32, "BLOCK_N": 16}),
    ("prefix_prefill", ATTENTION | {"context": 0, "batch": 3}, {"BLOCK_M": 16}),
    ("fused_moe", MOE, {"BLOCK_SIZE_N": 32, "GROUP_SIZE_M": 4}),
    ("fused_moe", MOE | {"tokens": 1, "hidden_size": 128}, {"BLOCK_SIZE_M": 64, "GROUP_SIZE_M": 16}),
    ("fused_moe", MOE | {"expert_shards": 2}, {}),
    (
        "fused_moe",
        MOE | {"tokens": 600, "experts": 2, "top_k": 2},
        {"BLOCK_SIZE_M": 256, "BLOCK_SIZE_N": 128},
    ),
]


def builtin(name):
    return importlib.import_module(KERNELS[name]).KERNEL


def fault(name, shape, config):
    """Runs in the interpreter's process. float32 leaves no room for a wrong mask to hide in."""
    from kprof.sweep.answers import Examiner

    kernel = builtin(name)
    whole = {**kernel.shape, **shape, "dtype": "float32"}
    examiner = Examiner(lambda: kernel.inputs("cpu", **whole), kernel.reference, 1e-4)
    return examiner.examine(lambda: kernel.launch(*examiner.arguments, **kernel.default_config | config))[0]


@pytest.fixture(scope="module")
def interpreter():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(ROOT), prepend=":")
        with Worker({"TRITON_INTERPRET": "1"}) as worker:
            yield worker


@pytest.mark.parametrize(("name", "shape", "config"), RAGGED)
def test_right_on_ragged_sizes(interpreter, name, shape, config):
    assert interpreter.call("tests.kernels.test_builtin_kernels:fault", name, shape, config) is None


@pytest.mark.parametrize("name", KERNELS)
def test_every_parameter_reaches_the_compiler(name):
    kernel = builtin(name)
    default = kernel.default_config
    others = [
        default | {key: next(v for v in values if v != default[key])} for key, values in kernel.space.items()
    ]
    with workshop(name).compilers(TARGETS["mi300x"], 1) as crew:
        compiled = [crew.ask("compile", config).kernels for config in (default, *others)]
    assert len({tuple(each.binary for each in kernels) for kernels in compiled}) == 1 + len(kernel.space)


def test_the_spaces_have_their_stated_sizes():
    sizes = {name: math.prod(map(len, builtin_literal(name, "SPACE").values())) for name in KERNELS}
    assert sizes == {"flash_attention": 240, "prefix_prefill": 12, "fused_moe": 1920}


def test_routing_is_uneven_and_only_chosen_experts_are_counted():
    import torch

    from kprof.kernels.fused_moe import route

    torch.manual_seed(0)
    weights, chosen = route(4096, 256, 8)
    loads = chosen.flatten().bincount(minlength=256).float()
    assert all(len(set(row)) == 8 for row in chosen.tolist())
    assert torch.allclose(weights.sum(1), torch.ones(4096))
    assert loads.max() > 3 * loads.mean()
    kernel = builtin("fused_moe")
    one_token = {**kernel.shape, "tokens": 1}
    assert kernel.flops(**one_token | {"experts": 1, "expert_shards": 256}) > 0
    assert kernel.bytes_moved(**one_token) == (8 * 3 * 512 * 3584 + 2 * 3584) * 2
    assert kernel.flops(**one_token) == 2 * 8 * 3 * 512 * 3584
