"""Models that kprof has never seen, that have no weights, or that do not fit."""

import contextlib
import importlib
import json
import time

import pytest
from pydantic import ValidationError

from kprof.errors import KprofError, Skip
from kprof.kinds.llm import fit
from kprof.kinds.llm import run as llm
from kprof.kinds.llm.settings import LlmSettings
from kprof.plan.config import load_config
from kprof.records.machine import DeviceInfo
from tests.kinds.llm.llms import both, edited, module_at, prepare, profile, total
from tests.project import ROOT
from tests.tiny_models import SIZES, save_model

# Llama 3.1 405B: 811.7 GB in bfloat16.
HUGE = {
    **{"hidden_size": 16384, "intermediate_size": 53248, "num_hidden_layers": 126, "vocab_size": 128256},
    **{"num_attention_heads": 128, "num_key_value_heads": 8, "head_dim": 128, "tie_word_embeddings": False},
    "dtype": "bfloat16",
}
SMALL_CPU = DeviceInfo(id="cpu", name="Chip", memory_bytes=64 * 10**9)
TINY_BYTES = 4 * (3 * (2 * 64 * 64 + 2 * 64 * 32 + 3 * 64 * 128 + 2 * 64) + 64 + 256 * 64)


def settings(**written):
    return LlmSettings.model_validate({"model": "owner/name", **written}, context={"folder": ROOT})


@both
@pytest.mark.parametrize("weighted", [True, False])
def test_an_unknown_block_is_timed_under_its_own_class_name(tiny, backend, weighted):
    nn = pytest.importorskip("torch.nn" if backend == "torch" else "mlx.nn")

    class Wobbler(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = nn.Linear(64, 64, bias=False) if weighted else nn.Identity()

        def __call__(self, x):
            time.sleep(0.05)
            return self.inner(x)

    loaded, valid = prepare(tiny("llama"), backend, breakdown="decode")
    layer, root = module_at(loaded, "model.layers.1"), loaded.model.tree.module
    base, layer.wobble = type(layer), Wobbler()
    methods = {"__call__": lambda self, x, *a, **k: base.__call__(self, self.wobble(x), *a, **k)}
    object.__setattr__(layer, "__class__", type(base.__name__, (base,), methods))
    reader = "kprof.models.torch_layers" if backend == "torch" else "kprof.kinds.llm.mlx_load"
    loaded.model.tree = importlib.import_module(reader).module_tree(root)
    found = llm.measure(loaded, valid)
    [span] = [span for span in found.spans if span.layer_kind == "Wobbler"]
    assert (span.stage.split(".")[-1], span.bytes) == ("wobble", 4 * 64 * 64 * weighted)
    assert span.self_ms > 40


def test_random_weights_fetch_the_config_alone_and_take_no_prompt():
    assert [settings(weights=w).sources()[0].config_only for w in ("random", "checkpoint")] == [True, False]
    with pytest.raises(ValidationError, match="no tokenizer"):
        settings(weights="random", prompt="Hello")


@both
def test_random_weights_follow_the_seed_and_no_other_file(tiny, tmp_path, backend):
    folder = edited(tiny, tmp_path, "mixtral")
    for name in ("model.safetensors", "tokenizer.json"):
        (folder / name).write_text("not to be read")

    def logits(seed):
        model = prepare(folder, backend, weights="random", seed=seed)[0].model
        model.set_tokens([[1, 2, 3]])
        with model.running():
            return model.prefill()[1].tolist()

    assert logits(0) == logits(0) != logits(1)


@both
def test_random_routers_spread_a_batch_over_the_experts(tiny, tmp_path, backend):
    # DeepSeek's router starts as zeros on MLX, and would send every token to the same two.
    folder = edited(tiny, tmp_path, "deepseek_v3", weights=False)
    found = profile(folder, backend, weights="random", batch=16, breakdown=[], samples=1)
    assert found.facts.routing["decode"].experts_read > 2 * 4


@both
def test_a_config_that_leans_on_its_familys_defaults_is_counted_in_full(tmp_path, backend):
    sizes = {"hidden_size": 64, "intermediate_size": 32, "num_hidden_layers": 1, "vocab_size": 99}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "llama", **sizes}))
    found = profile(tmp_path, backend, weights="random", breakdown="decode")
    assert total(found, "flops")["attention"] == 2 * 4 * 64 * 64 + 11 * 2 * 2 * 64  # 32 heads of 2.


@pytest.mark.parametrize(
    ("family", "sizes"),
    [
        (
            "gpt_neox",
            {"num_key_value_heads": 4, "intermediate_size": 256},
        ),  # Other names for rotary settings.
        ("glm4_moe", {"n_routed_experts": 8, "moe_intermediate_size": 32, "head_dim": 16}),
        ("falcon_h1", {"mamba_d_ssm": 64, "mamba_n_heads": 4}),  # mlx-lm has another default head.
    ],
)
def test_a_config_that_transformers_saved_is_the_same_model_on_both_backends(tmp_path, family, sizes):
    import transformers

    transformers.AutoConfig.for_model(family, **SIZES | sizes).save_pretrained(tmp_path)
    trees = [prepare(tmp_path, backend, weights="random")[0].model.tree for backend in ("torch", "mlx")]
    on_torch, on_mlx = (sum(weight.elements for weight in tree.all_weights()) for tree in trees)
    assert on_torch == on_mlx


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_missing_mamba_kernel_is_recorded_and_on_a_gpu_warned_of(tiny, device):
    import torch
    import transformers

    transformers.logging.warning_once.cache_clear()
    loaded, valid = prepare(tiny("nemotron_h"), "torch", breakdown=[], samples=1)
    loaded.device.torch_device, loaded.model.profiled = torch.device(device), None
    found = llm.measure(loaded, valid)
    assert "plain torch, without mamba_ssm" in found.facts.implementation.values()
    assert any("mamba_ssm" in warning.next_step for warning in found.warnings) == (device == "cuda")


@pytest.mark.parametrize(("backend", "bits"), [("torch", None), ("mlx", None), ("mlx", 4)])
def test_random_weights_need_no_memory_for_a_second_copy(tiny, tmp_path, backend, bits):
    wide = {"hidden_size": 512, "intermediate_size": 2560, "num_hidden_layers": 8, "dtype": "bfloat16"}
    folder = edited(tiny, tmp_path, weights=False, **wide)
    device = prepare(tiny("llama"), backend)[0].device  # So that imports are not counted.
    device.reset_peak()
    before = device.peak_bytes()
    loaded, _ = prepare(folder, backend, weights="random", quantize=bits)
    weights = loaded.model.tree.all_weights()
    assert {weight.type for weight in weights if weight.multiplies} == {"4-bit" if bits else "bfloat16"}
    pool_bytes = 2**21 * (4 + 4)
    assert loaded.load_peak_bytes - before < 1.3 * sum(weight.size_bytes for weight in weights) + pool_bytes


@both
def test_a_folder_may_have_brackets_in_its_name(tiny, tmp_path, backend):
    folder = edited(tiny, tmp_path).rename(tmp_path / "llama [v2]")
    assert profile(folder, backend, breakdown=[]).facts.weight_bytes == TINY_BYTES


def test_experts_too_narrow_to_quantise_are_not_told_to_be_quantised(tiny):
    with pytest.raises(Skip, match="`quantize` cannot pack these"):
        prepare(tiny("deepseek_v3"), "mlx", dtype="bfloat16", quantize=8)


def test_a_quantiser_that_random_weights_leave_out_is_named(tiny, tmp_path):
    folder = edited(tiny, tmp_path, weights=False, quantization_config={"quant_method": "fp8"})
    assert "packed by fp8" in prepare(folder, "torch", weights="random")[0].model.warnings[1].message


@both
@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"hidden_size": "wide"}, "cannot load"),
        (
            {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}, "model_file": "own.py"},
            "reads only its config",
        ),
    ],
)
def test_a_config_that_cannot_stand_alone_says_why(tiny, tmp_path, backend, changes, said):
    with pytest.raises(KprofError, match=said):
        prepare(
            edited(tiny, tmp_path, weights=False, **changes),
            backend,
            weights="random",
            trust_remote_code=True,
        )


@both
def test_weights_of_other_sizes_than_the_config_are_named(tiny, tmp_path, backend):
    with pytest.raises(KprofError, match=r"layers\.\d\.mlp"):
        prepare(edited(tiny, tmp_path, intermediate_size=96), backend)


@pytest.mark.parametrize(("model", "example"), [("gpt2", "transformer"), ("gpt_oss", "experts")])
def test_a_layout_that_mlx_lm_cannot_read_is_explained(tmp_path, model, example):
    save_model(model, tmp_path, published=False)
    with pytest.raises(KprofError, match=rf"such as \S*{example}\S*\. transformers saves .* MLX conversion"):
        prepare(tmp_path, "mlx")


@pytest.mark.parametrize(
    ("backend", "options", "weights"),
    [
        ("torch", {}, "811.7 GB"),
        ("torch", {"dtype": "float32"}, "1.6 TB"),
        ("mlx", {}, "811.7 GB"),
        ("mlx", {"quantize": 4}, "228.3 GB"),  # 4.5 bits a weight.
    ],
)
def test_a_model_too_large_for_the_device_is_refused_with_both_sizes(
    tiny, tmp_path, monkeypatch, backend, options, weights
):
    monkeypatch.setattr("kprof.backends.cpu.info", lambda: SMALL_CPU)
    with pytest.raises(Skip, match=rf"needs .*\({weights} of weights.*Chip \(cpu\) has 64.0 GB"):
        prepare(edited(tiny, tmp_path, weights=False, **HUGE), backend, weights="random", **options)


@both
@pytest.mark.parametrize(
    ("model", "cache"), [("llama", "768.0"), ("gemma3_text", "512.0"), ("granitemoehybrid", "256.0")]
)
def test_the_cache_counts_but_not_beyond_a_window_or_in_a_mamba_layer(
    tiny, monkeypatch, backend, model, cache
):
    monkeypatch.setattr("kprof.backends.cpu.info", lambda: SMALL_CPU)
    with pytest.raises(Skip, match=rf"2 copies of a {cache} GB cache.*lower `context`"):
        prepare(tiny(model), backend, context=10**8, batch=10)


@both
def test_a_cgroup_limit_refuses_before_any_weight_is_read_and_can_be_retried(tiny, monkeypatch, backend):
    needed = TINY_BYTES + 2 * 3 * 10 * 256
    monkeypatch.setattr(fit, "cgroup_free_bytes", lambda: (needed, 10**6))
    prepare(tiny("llama"), backend)
    monkeypatch.setattr(fit, "cgroup_free_bytes", lambda: (needed - 1, 10**6))
    reader = "mlx.core.eval" if backend == "mlx" else "transformers.AutoModelForCausalLM.from_pretrained"
    monkeypatch.setattr(reader, lambda *_, **__: pytest.fail("weights were read"))
    with pytest.raises(KprofError, match=r"needs 525\.1 kB .* limit of 1\.0 MB") as refusal:
        prepare(tiny("llama"), backend)
    assert not isinstance(refusal.value, Skip)


@pytest.mark.parametrize(
    ("device", "free_gb", "staged_gb", "said"),
    [
        ("cuda:0", 70, 0, None),
        ("cuda:0", 30, 0, "has 30.0 GB of memory free: stop"),
        ("cuda:0", 70, 40, "40.0 GB on the host while it is converted, and the host has 20.0 GB"),
        ("cpu", 70, 0, "the host has 20.0 GB"),
    ],
)
def test_memory_that_others_hold_is_an_error(monkeypatch, device, free_gb, staged_gb, said):
    class Gpu:
        info = DeviceInfo(id=device, name="Gpu", memory_bytes=80 * 10**9)

        def free_bytes(self):
            return free_gb * 10**9

    monkeypatch.setattr(fit, "cgroup_free_bytes", lambda: None)
    monkeypatch.setattr(fit, "free_with_swap_bytes", lambda: 20 * 10**9)
    with pytest.raises(KprofError, match=said) if said else contextlib.nullcontext():
        fit.require_fit(fit.MemoryNeed(40 * 10**9, 10**9, staged_bytes=staged_gb * 10**9), settings(), Gpu())


def test_metal_may_go_beyond_its_recommended_size_but_not_the_machines(monkeypatch):
    class Gpu:
        info = DeviceInfo(id="metal", name="M", memory_bytes=1000)

    fit.require_fit(fit.MemoryNeed(2000, 0), settings(), Gpu())
    with pytest.raises(Skip):
        fit.require_fit(fit.MemoryNeed(10**15, 0), settings(), Gpu())


@pytest.mark.parametrize(("name", "count"), [("moe_on_a_mac", 9), ("llm_on_one_gpu", 17)])
def test_the_examples_are_valid(name, count):
    assert len(load_config(ROOT / "config/examples" / f"{name}.yaml").jobs) == count
