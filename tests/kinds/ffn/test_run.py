"""`kind: ffn` on GGUF files, with the real ggml."""

import statistics
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from tests.ggufs import EXPERTS, HIDDEN, TOP_K, TYPES, WIDTH, block, codes, dense, profile, types_of, write

# isort: split
from kprof.backends import cpu, libggml
from kprof.backends.float32_matmul import blas, on_device
from kprof.errors import KprofError, Skip
from kprof.kinds.ffn import gate as ffn_gate
from kprof.kinds.ffn.blocks import read_gguf
from kprof.kinds.ffn.graphs import FfnGraph
from kprof.kinds.ffn.rates import gate_rates
from kprof.kinds.ffn.settings import WeightType

Q4_K, Q6_K = HIDDEN * WIDTH * 144 // 256, HIDDEN * WIDTH * 210 // 256  # Bytes of a matrix.
MOE = {"expert_used_count": TOP_K}


@pytest.fixture
def run(tmp_path):
    def run(tensors, architecture="llama", metadata=None, **settings):
        return profile(write(tmp_path / "m.gguf", tensors, architecture, metadata), tmp_path, **settings)

    return run


def phases(found):
    return {timing.phase: timing for timing in found.timings}


def test_stages_have_their_own_types_and_counts_and_add_up(run):
    found = run(block(0) | block(1, TYPES | {"down": "Q4_K"}), tokens=6)
    flops, activation = 2 * 6 * HIDDEN * WIDTH, ("activation", "F32", 3 * 4 * 6 * WIDTH, None)
    first = [("gate", "Q4_K", Q4_K, flops), ("up", "Q4_K", Q4_K, flops), activation]
    assert [(s.part, s.type, s.bytes, s.flops) for s in found.facts.stages] == [
        *first, ("down", "Q6_K", Q6_K, flops), *first, ("down", "Q4_K", Q4_K, flops)
    ]  # fmt: skip
    timing = phases(found)["ffn"]
    assert (timing.bytes, timing.flops, timing.tokens, timing.evidence) == (
        5 * Q4_K + Q6_K,
        6 * flops,
        6,
        "measured",
    )
    assert sum(span.self_ms for span in found.spans) == pytest.approx(statistics.median(timing.samples_ms))
    assert "whole_model" not in phases(found)
    assert all(0.001 < s.error < 0.02 and s.layout == "mapped" for s in found.facts.stages if s.flops)
    assert found.facts.ggml.version[0].isdigit()
    assert found.facts.ggml.features


@pytest.mark.parametrize("tokens", [1, 6])
@pytest.mark.parametrize("activation", ["silu", "gelu", "relu"])
@pytest.mark.parametrize("experts", [(), (EXPERTS,)])
@pytest.mark.parametrize("firsts", [("gate", "up"), ("gate_up",), ("up",)])
def test_every_form_of_block_passes_its_check(run, firsts, experts, activation, tokens):
    tensors = block(0, dict.fromkeys((*firsts, "down"), "Q4_K"), experts, "_exps" if experts else "")
    found = run(tensors, metadata=MOE, activation=activation, tokens=tokens)
    assert [stage.part for stage in found.facts.stages] == [*firsts, "activation", "down"]
    assert max(stage.error for stage in found.facts.stages) < 0.02
    assert (found.facts.gate.part, found.facts.gate.runs[1].reason) == (firsts[0], None)


@pytest.mark.parametrize("name", WeightType.__args__)
def test_every_type_that_a_config_may_name_runs(run, name):
    found = run(block(0, dict.fromkeys(TYPES, name), width=256), tokens=3, repack=True)
    assert set(types_of(found).values()) == {name}


def test_an_up_of_twice_the_width_is_a_fused_gate(run):
    tensors = block(0, {"down": "Q6_K"}) | {"blk.0.ffn_up.weight": ("Q4_K", (2 * WIDTH, HIDDEN))}
    found = run(tensors, "phi3")
    assert ([s.part for s in found.facts.stages], found.facts.activation) == (
        ["gate_up", "activation", "down"],
        "silu",
    )


def test_the_activation_follows_the_architecture(run):
    plain = block(0, {"up": "Q4_K", "down": "Q6_K"})
    assert run(block(0), "gemma3").facts.activation == run(plain, "gpt2").facts.activation == "gelu"
    assert run(plain, "nemotron").facts.activation == "relu2"
    with pytest.raises(KprofError, match="no gated relu2"):
        run(block(0), activation="relu2")


@pytest.mark.parametrize(("tokens", "read"), [(1, 2), (6, 7)])
def test_only_the_chosen_experts_count_and_samples_go_through_all(run, tmp_path, tokens, read):
    tensors = block(0) | block(1, experts=(EXPERTS,), suffix="_exps") | block(1, suffix="_shexp")
    found = run(tensors, metadata=MOE, tokens=tokens)
    gates = [(s.block, s.bytes, s.experts_read) for s in found.facts.stages if s.part == "gate"]
    assert gates == [("ffn", Q4_K, None), ("experts", read * Q4_K, read), ("shared_expert", Q4_K, None)]
    assert (found.facts.gate.block, found.facts.gate.model_layers) == ("experts", 1)
    assert phases(found)["gate_blas"].bytes == read * HIDDEN * WIDTH * 4
    with libggml.GgmlRuntime(libggml.load(), 1) as runtime:
        graph, seen = FfnGraph(runtime, read_gguf("m", [tmp_path / "m.gguf"]).blocks, tokens, "silu"), set()
        for _ in range(EXPERTS // TOP_K):
            graph.advance()
            ids = graph.kernels[4].ids
            assert (len(np.unique(ids)), {len(set(row)) for row in ids}) == (read, {TOP_K})
            seen |= set(ids.flat)
    assert seen == set(range(EXPERTS))


def test_picked_layers_give_a_modelled_total_by_type(run):
    tensors = dense(3) | block(3, TYPES | {"down": "Q8_0"})
    found = run(tensors, layers=[0, 3])
    timing, whole = phases(found)["ffn"], phases(found)["whole_model"]
    ms = {span.stage: span.self_ms for span in found.spans if span.part}
    # Both timed layers stand for an untimed one, except in down, where only layer 0 has its type.
    timed, untimed = sum(ms.values()), (sum(ms.values()) + ms["blk.0.ffn.down"] - ms["blk.3.ffn.down"]) / 2
    expected = statistics.median(timing.samples_ms) * (timed + 2 * untimed) / timed
    assert (whole.evidence, whole.samples_ms, whole.warnings) == ("modelled", [pytest.approx(expected)], [])
    assert (whole.bytes, whole.tokens, timing.tokens) == (timing.bytes + 2 * (2 * Q4_K + Q6_K), 1, None)
    (warning,) = phases(run(tensors, layers=0))["whole_model"].warnings
    assert (warning.code, warning.next_step) == ("unlike_layers", "Add 3 to `layers`.")


def test_weights_that_fit_in_the_cache_are_warned_of(run):
    assert "in_cache" not in codes(run(dense(4), cache_bytes=300_000))
    assert "in_cache" in codes(run(dense(4), layers=[1], cache_bytes=300_000))


def test_a_slow_stage_is_the_one_that_shows_as_slow(run, monkeypatch):
    build, made = FfnGraph._graph, []

    def slowed(self, *nodes):
        made.append(call := build(self, *nodes))
        return (lambda: time.sleep(0.03) or call()) if len(made) == 6 else call

    monkeypatch.setattr(FfnGraph, "_graph", slowed)
    slowest = max(run(dense(), samples=5).spans, key=lambda span: span.self_ms)
    assert (slowest.stage, slowest.self_ms >= 30) == ("blk.1.ffn.up", True)


def test_repacked_weights_are_named_or_their_absence_is(run):
    found = run(block(0), repack=True, tokens=6)
    repacked = found.facts.stages[0].layout != "mapped"
    assert repacked != ("not_repacked" in codes(found))
    assert repacked or not {"AVX2", "REPACK"} <= set(found.facts.ggml.features)


@pytest.mark.parametrize("backend", ["torch", "mlx"])
def test_the_accelerators_code_agrees_with_ggml_on_the_cpu(run, monkeypatch, backend):
    monkeypatch.setattr(ffn_gate, "best_accelerator", lambda: on_device(backend, cpu.info()))
    found = run(block(0, experts=(EXPERTS,), suffix="_exps"), metadata=MOE, tokens=6)
    assert [other.error < 0.02 for other in found.facts.gate.runs[1:]] == [True, True]
    assert len(phases(found)["gate_accelerator"].samples_ms) == 3
    ceilings = {"bandwidth": SimpleNamespace(per_second=1e10)}
    _, on_cpu, other = gate_rates(found, ceilings)
    assert on_cpu.rate.bytes == other.rate.bytes == 7 * HIDDEN * WIDTH * 4
    assert on_cpu.rate.bandwidth_share > 0
    assert other.rate.bandwidth_share is phases(found)["gate_accelerator"].bytes is None


def test_a_wrong_or_failing_accelerator_gets_a_reason_and_no_time(run, monkeypatch):
    def full(_):
        raise RuntimeError("out of memory")

    for changes, reason in (
        ({"download": lambda parts: -parts[0]}, "is wrong"),
        ({"upload": full}, "of memory"),
    ):
        monkeypatch.setattr(ffn_gate, "best_accelerator", lambda changes=changes: replace(blas(), **changes))
        found = run(block(0))
        assert reason in found.facts.gate.runs[2].reason
        assert list(phases(found)) == ["ffn", "gate_ggml", "gate_blas"]


def test_a_kernel_that_misreads_its_weights_is_not_timed(run, tmp_path, monkeypatch):
    path, code = write(tmp_path / "m.gguf", block(0, TYPES | {"up": "Q4_0"})), libggml.GgmlLibrary.type_code
    # The two types have blocks of one size.
    monkeypatch.setattr(
        libggml.GgmlLibrary, "type_code", lambda self, name: code(self, name.replace("Q4_0", "IQ4_NL"))
    )
    with pytest.raises(KprofError, match=r"blk.0.ffn_up.weight \(Q4_0\) differs from gguf.dequantize"):
        profile(path, tmp_path)


def test_damaged_weights_are_named(tmp_path):
    path = write(tmp_path / "m.gguf", dense())
    path.write_bytes(path.read_bytes()[:-1000] + b"\xff" * 1000)
    with pytest.raises(KprofError, match=r"blk.1.ffn_down.weight .* not finite"):
        profile(path, tmp_path)


@pytest.mark.parametrize(
    ("tensors", "settings", "message"),
    [
        (dense(3), {"layers": [1, 3]}, "no feed-forward block in layer 3: `layers` may name 0 to 2"),
        ({"token_embd.weight": ("F32", (4, 32))}, {}, "has no tensors named like blk.0.ffn_up.weight"),
        (block(0, suffix=".0"), {}, "a tensor for each expert .* convert the model again"),
        (block(0, {"gate": "Q4_K", "up": "Q4_K"}), {}, "make no feed-forward block"),
        (block(0) | block(0, {"up": "Q4_K"}, width=256), {}, "ffn_up.weight is 256 x 256"),
        (block(0, experts=(4,), suffix="_exps"), {}, "4 experts, and does not say how many"),
        (block(0, experts=(1,), suffix="_exps"), {"metadata": MOE}, "says that 2 of them run"),
    ],
)
def test_what_cannot_be_run_is_refused(run, tensors, settings, message):
    with pytest.raises(KprofError, match=message):
        run(tensors, **settings)


def test_matrices_of_unknown_kinds_are_warned_of_and_draft_layers_left_out(run):
    tensors = dense() | {
        "blk.0.ffn_up_chexps.weight": ("F32", (4, 32)),
        "blk.0.ffn_gate_inp.weight": ("F32", (4, 32)),
    }
    found = run(tensors, metadata={"block_count": 2, "nextn_predict_layers": 1})
    assert (found.facts.layers, found.facts.model_layers) == ([0], 1)
    assert found.warnings[0].message.endswith("such as blk.0.ffn_up_chexps.weight (1 in all)")


def test_a_job_that_would_time_the_disk_is_skipped(run, monkeypatch):
    monkeypatch.setattr(cpu.HostDevice, "free_bytes", lambda _: 3 * Q4_K)
    with pytest.raises(Skip, match="pick fewer with `layers`"):
        run(dense())


def test_a_library_that_is_not_ggml_is_refused(run, tmp_path):
    (tmp_path / "libggml.so").write_text("not a library")
    with pytest.raises(KprofError, match="does not load as a shared library"):
        run(block(0), libggml=str(tmp_path))
    with pytest.raises(KprofError, match="has no ggml_version: it is not libggml"):
        run(block(0), libggml=np.random.mtrand.__file__)
