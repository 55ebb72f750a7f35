"""Ragged shapes for each built-in kernel, with a config from its space."""

from hypothesis import strategies as st

from kprof.kernels.registry import builtin_literal
from tests.kernels.interpreted import builtin

_HEADS = st.sampled_from([(1, 1), (2, 1), (3, 3), (4, 2)])


@st.composite
def _attention(draw, **more):
    heads, kv_heads = draw(_HEADS)
    sizes = {"batch": st.integers(1, 2), "tokens": st.integers(1, 70), "head_size": st.integers(1, 40)}
    return draw(st.fixed_dictionaries(sizes | more)) | {"heads": heads, "kv_heads": kv_heads}


@st.composite
def _routed(draw, most, **more):
    experts = draw(st.integers(1, most))
    shape = draw(st.fixed_dictionaries({"tokens": st.integers(1, 40), **more}))
    return shape | {"experts": experts, "top_k": draw(st.integers(1, min(experts, 9)))}


@st.composite
def _crossed(draw):
    heads = draw(st.integers(1, 3))
    return {
        "batch": draw(st.integers(1, 2)),
        "tokens": draw(st.integers(1, 140)),
        "kv_tokens": draw(st.integers(1, 140) | st.just(128)),
        "heads": heads,
        "hidden_size": heads * draw(st.integers(1, 40)),
        "scale": draw(st.sampled_from(["auto", 0.05, 1])),
    }


_SHAPES = {
    "flash_attention": _attention(causal=st.booleans()),
    "prefix_prefill": _attention(context=st.integers(0, 70), page_size=st.integers(1, 17)),
    "fused_moe": _routed(
        4, hidden_size=st.integers(1, 70), expert_size=st.integers(1, 40), expert_shards=st.integers(1, 2)
    ),
    "masked_softmax": st.fixed_dictionaries(
        {
            "batch": st.integers(1, 3),
            "tokens": st.integers(1, 9),
            "hidden_size": st.integers(1, 1100),
            "temperature": st.sampled_from([0.05, 0.7, 1, 30]),
        }
    ),
    "cifg": st.fixed_dictionaries(
        {
            "batch": st.integers(1, 2),
            "tokens": st.integers(1, 70),
            "hidden_size": st.integers(1, 100) | st.just(64),
            "input_size": st.integers(1, 100) | st.just(64),
        }
    ),
    "moe_dispatch": _routed(130, batch=st.integers(1, 2)),
    "cross_attention": _crossed(),
}


def shapes(name):
    """One that is not listed is tried at any sizes up to those of its `check_shape`."""
    if name in _SHAPES:
        return _SHAPES[name]
    return st.fixed_dictionaries(
        {key: st.integers(1, most) for key, most in builtin(name).check_shape.items()}
    )


def configs(name):
    space = builtin_literal(name, "SPACE")
    return st.fixed_dictionaries({key: st.sampled_from(values) for key, values in space.items()})
