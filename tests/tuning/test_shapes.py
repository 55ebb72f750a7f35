import pytest

from kprof.errors import Skip
from kprof.kernels.registry import builtin_literal
from kprof.models.sizes import read_sizes
from kprof.tuning.shapes import resolve_shape
from tests.tuning.sweeps import settings

DENSE = {"hidden_size": 2048, "num_attention_heads": 32, "num_key_value_heads": 4, "head_dim": 128}
MOE = DENSE | {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768}


def shape(kernel, config=MOE, defaults=None, **values):
    chosen = settings(kernel, model="owner/name", **values)
    sizes = read_sizes(config).model_dump()
    return resolve_shape(defaults or builtin_literal(kernel, "SHAPE"), chosen, sizes)


@pytest.mark.parametrize(
    ("kernel", "values", "expected"),
    [
        ("fused_moe", {"tensor_parallel": 2}, {"experts": 128, "expert_size": 384, "hidden_size": 2048}),
        ("fused_moe", {"expert_parallel": 4}, {"experts": 32, "expert_size": 768, "expert_shards": 4}),
        ("fused_moe", {"shape": {"top_k": 2}, "tokens": "1k"}, {"top_k": 2, "tokens": 1024}),
        ("flash_attention", {"tensor_parallel": 2}, {"heads": 16, "kv_heads": 2, "head_size": 128}),
        ("prefix_prefill", {"tensor_parallel": 8, "expert_parallel": 2}, {"heads": 4, "kv_heads": 1}),
        # The heads are 128 wide, whatever the model's own hidden size is.
        ("cross_attention", {"tensor_parallel": 2}, {"heads": 16, "hidden_size": 2048}),
        ("cross_attention", {"shape": {"heads": 4}}, {"heads": 4, "hidden_size": 512}),
        ("moe_dispatch", {"tensor_parallel": 2, "expert_parallel": 4}, {"experts": 128, "top_k": 8}),
        ("masked_softmax", {"tensor_parallel": 2}, {"hidden_size": 2048}),
        ("cifg", {"tensor_parallel": 2}, {"hidden_size": 2048}),
    ],
)
def test_a_models_sizes_are_sharded(kernel, values, expected):
    assert expected.items() <= shape(kernel, **values).items()


def test_what_cannot_exist_is_skipped():
    for kernel in ("fused_moe", "moe_dispatch"):
        with pytest.raises(Skip, match="has no experts"):
            shape(kernel, DENSE)
    with pytest.raises(Skip, match=r"heads \(32\) cannot be split 3 ways"):
        shape("flash_attention", tensor_parallel=3)


def test_a_model_that_would_change_nothing_is_an_error():
    with pytest.raises(ValueError, match="has none of them"):
        shape("ordinary.py:plain", defaults={"m": 1})
