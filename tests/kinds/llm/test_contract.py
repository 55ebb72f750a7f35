"""One contract for every architecture on both backends.

The counts are worked out here from each family's design and the sizes in tests/tiny_models.py. They use
nothing of kprof. They are the bytes of one decode step of one sequence, at a depth of 10, in float32.
"""

import shutil
import statistics
from functools import cache

import pytest

from kprof.errors import Skip
from kprof.kinds.llm import run as llm
from tests.kinds.llm.llms import prepare, profile, total

D, F, V, LAYERS, DEPTH = 64, 128, 256, 3, 10
SEEN, WINDOW = DEPTH + 1, 4  # Positions that a layer attends to.
SWIGLU, ROUTER = 3 * D * F, 8 * D


def floats(**elements):
    return {kind: 4 * count for kind, count in elements.items()}


def attention(head, positions=SEEN, kv_heads=2):
    """q and o for four heads, k and v, and a key and a value at each position."""
    return 2 * D * 4 * head + 2 * D * kv_heads * head + positions * 2 * kv_heads * head


def decoder(**elements):
    """One row of the embedding, two norms a layer and a last one, and the whole head."""
    return floats(**{"embedding": D, "norm": (2 * LAYERS + 1) * D, "head": V * D} | elements)


def mamba2(backend):
    """Eight heads of 16 and a state of 32. Its convolution sees 4 inputs: torch keeps them all, and MLX 3."""
    inner, channels = 8 * 16, 8 * 16 + 2 * 32
    weights = D * (inner + channels + 8) + channels * (4 + 1) + 3 * 8 + inner + inner * D
    state = 8 * 16 * 32 + channels * (4 if backend == "torch" else 3)
    return weights + 2 * state  # Read and written.


def packed(elements, bits, group):
    """With a float32 scale and offset for each group."""
    return elements * bits // 8 + elements // group * 2 * 4


LATENT = (
    (D * 64 + 64 + 64 * 4 * (16 + 8))  # The query, through a rank of 64 and its norm.
    + (D * (128 + 8) + 128 + 128 * 4 * (16 + 16))  # Keys and values, through a rank of 128.
    + 4 * 16 * D
    + SEEN * (128 + 8)  # The cache holds the latent and one rotary key, for all heads.
)
BY_HAND = {
    "llama": lambda _: decoder(attention=LAYERS * attention(16), ffn=LAYERS * SWIGLU),
    "gpt2": lambda _: decoder(
        embedding=2 * D,  # A token's row and a position's.
        norm=(2 * LAYERS + 1) * 2 * D,
        attention=LAYERS * (attention(16, kv_heads=4) + 4 * D),
        ffn=LAYERS * (2 * D * 4 * D + 4 * D + D),
    ),
    # Heads of 32 in a width of 64, and a norm on queries and on keys.
    "qwen3": lambda _: decoder(attention=LAYERS * (attention(32) + 2 * 32), ffn=LAYERS * SWIGLU),
    "qwen3_moe": lambda _: decoder(
        attention=LAYERS * (attention(32) + 2 * 32), router=LAYERS * ROUTER, experts=LAYERS * 2 * 3 * D * 64
    ),
    "mixtral": lambda _: decoder(
        attention=LAYERS * attention(16), router=LAYERS * ROUTER, experts=LAYERS * 2 * SWIGLU
    ),
    "qwen2_moe": lambda _: decoder(
        attention=LAYERS * (attention(16) + 64 + 2 * 32),  # Biases on q, k and v.
        router=LAYERS * ROUTER,
        experts=LAYERS * 2 * 3 * D * 64,
        shared_expert=LAYERS * (SWIGLU + D),  # With its gate.
    ),
    # One dense layer, then two with experts.
    "deepseek_v3": lambda _: decoder(
        attention=LAYERS * LATENT,
        ffn=SWIGLU,
        router=2 * (ROUTER + 8),
        experts=2 * 2 * 3 * D * 32,
        shared_expert=2 * 3 * D * 32,
    ),
    "gemma3_text": lambda _: decoder(
        norm=(4 * LAYERS + 1) * D,
        attention=2 * attention(32, WINDOW) + attention(32) + LAYERS * 2 * 32,
        ffn=LAYERS * SWIGLU,
    ),
    # A bias on everything, a sink for each head, and a window in every other layer.
    "gpt_oss": lambda _: decoder(
        attention=2 * attention(32, WINDOW) + attention(32) + LAYERS * (128 + 2 * 64 + D + 4),
        router=LAYERS * (ROUTER + 8),
        experts=LAYERS * 2 * (SWIGLU + 2 * F + D),
    ),
    "granitemoehybrid": lambda backend: decoder(
        attention=attention(16),
        router=LAYERS * ROUTER,
        experts=LAYERS * 2 * SWIGLU,
        shared_expert=LAYERS * 3 * D * 32,
        **{f"GraniteMoeHybridMamba{'Layer' if backend == 'torch' else '2Mixer'}": 2 * mamba2(backend)},
    ),
    # Each layer is a norm and one `mixer`: Mamba, attention, or an FFN without a gate.
    "nemotron_h": lambda backend: decoder(
        norm=(LAYERS + 1) * D, attention=attention(16), ffn=2 * D * F, NemotronHMamba2Mixer=mamba2(backend)
    ),
    "mixed_bits": lambda _: {
        "embedding": packed(D, 8, 32),
        "norm": 4 * (2 * LAYERS + 1) * D,
        "attention": LAYERS * (packed(D * (64 + 2 * 32), 4, 64) + 4 * (64 * D + SEEN * 2 * 32)),
        "ffn": LAYERS * (packed(2 * D * F, 4, 64) + packed(D * F, 6, 64)),
        "head": packed(V * D, 8, 32),
    },
}
CASES = [
    (m, backend) for m in BY_HAND for backend in ("torch", "mlx") if (m, backend) != ("mixed_bits", "torch")
]
every_model = pytest.mark.parametrize(("model", "backend"), CASES)


@pytest.fixture(scope="module")
def measured(tiny):
    return cache(lambda model, backend: profile(tiny(model, backend), backend, context=DEPTH))


@every_model
def test_bytes_per_token_equal_a_count_by_hand(measured, model, backend):
    found, expected = measured(model, backend), BY_HAND[model](backend)
    assert total(found, "bytes") == expected
    assert (found.timings[1].bytes, found.timings[1].tokens) == (sum(expected.values()), 1)
    assert (found.warnings, found.facts.promotion) == ([], None)


@every_model
def test_stored_bytes_equal_the_checkpoints(tiny, measured, model, backend):
    from safetensors.numpy import load_file

    tensors = load_file(tiny(model, backend) / "model.safetensors")
    assert measured(model, backend).facts.weight_bytes == sum(tensor.nbytes for tensor in tensors.values())


@every_model
def test_the_parts_add_up(measured, model, backend):
    found = measured(model, backend)
    for timing in found.timings[:2]:
        *parts, rest = [span for span in found.spans if span.phase == timing.phase]
        assert sum(span.self_ms for span in (*parts, rest)) == pytest.approx(
            statistics.median(timing.samples_ms)
        )
        assert [sum(getattr(span, count) for span in parts) for count in ("bytes", "flops")] == [
            timing.bytes,
            timing.flops,
        ]
        timed = {span.layer_kind for span in parts if any(span.samples_ms)}
        assert timed - {"other", "ffn"} == set(BY_HAND[model](backend)) - {"ffn"}
        assert not any(span.bytes for span in parts if span.layer_kind == "other")
        # The remainder would hide time that was counted twice. One run's own clock does not.
        for run, whole_ms in enumerate(timing.instrumented_ms or []):
            own = [span.samples_ms[run] for span in parts]
            assert min(own) >= 0
            assert sum(own) <= whole_ms
        assert bool(timing.instrumented_ms) == (backend == "torch")


@every_model
def test_every_sample_decodes_at_the_same_depth(tiny, model, backend):
    """Also after each run that the breakdown makes. The oracle is given the whole text at once."""
    (loaded, _), (oracle, _) = (prepare(tiny(model, backend), backend, context=n) for n in (DEPTH, DEPTH + 1))
    with loaded.model.running():
        expected = pytest.approx(oracle.model.prefill()[1].tolist()[0], abs=2e-5)
        llm.fill_cache(loaded.model, loaded.device)
        step = llm.decode_case(loaded.model)
        for other in loaded.model.breakdown(step, llm.find_blocks(loaded.model.tree)).cases:
            with other.around():
                loaded.device.finish(other.run())
            with step.around():
                assert step.run()[1].tolist()[0] == expected
        assert step.run()[1].tolist()[0] != expected, "depth must show in the logits"


@every_model
def test_the_config_alone_gives_the_same_counts(tiny, measured, tmp_path, model, backend):
    shutil.copy(tiny(model, backend) / "config.json", tmp_path)
    found, real = profile(tmp_path, backend, weights="random", samples=1, warmup=0), measured(model, backend)
    assert total(found, "bytes") == BY_HAND[model](backend)
    assert found.facts.weight_types == real.facts.weight_types
    [warning] = found.warnings  # So its output is finite, too.
    assert warning.code == "random_weights"
    assert ("routing is not real" in warning.message) == ("experts" in BY_HAND[model](backend))


def test_torch_says_that_a_mixed_bit_checkpoint_is_for_mlx(tiny):
    with pytest.raises(Skip, match="quantised for MLX"):
        prepare(tiny("mixed_bits"), "torch")
