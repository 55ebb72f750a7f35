"""Writes tiny models that llama.cpp runs, and profiles them. A process can load only one llama.cpp."""

import subprocess
from pathlib import Path
from unittest import mock

import gguf
import numpy as np

from kprof.backends import llama_cpp
from kprof.errors import Skip
from kprof.kinds.llm.llama_cpp import run
from kprof.kinds.llm.llama_cpp.model import LlamaContext, LlamaModel
from kprof.kinds.llm.settings import LlmSettings
from kprof.models.download import resolve
from kprof.plan.layout import choose_device
from kprof.plan.task import Task

LAYERS, HIDDEN, HEADS, KV_HEADS, HEAD, WIDTH, VOCAB = 2, 256, 4, 2, 64, 512, 320
EXPERTS, TOP_K, WINDOW, INNER, STATE, CONV, RANK = 8, 2, 8, 512, 16, 4, 32

_ATTENTION = {
    **{"attn_q": (HIDDEN, HIDDEN), "attn_output": (HIDDEN, HIDDEN)},
    **dict.fromkeys(("attn_k", "attn_v"), (KV_HEADS * HEAD, HIDDEN)),
}
_FFN = {"ffn_gate": (WIDTH, HIDDEN), "ffn_up": (WIDTH, HIDDEN), "ffn_down": (HIDDEN, WIDTH)}
_MOE = {"ffn_gate_inp": (EXPERTS, HIDDEN), **{f"{name}_exps": (EXPERTS, *s) for name, s in _FFN.items()}}
_MAMBA = {
    **{"ssm_in": (2 * INNER, HIDDEN), "ssm_out": (HIDDEN, INNER), "ssm_x": (RANK + 2 * STATE, INNER)},
    **{"ssm_conv1d": (INNER, CONV), "ssm_conv1d.bias": (INNER,), "ssm_a": (INNER, STATE), "ssm_d": (INNER,)},
    **{"ssm_dt": (INNER, RANK), "ssm_dt.bias": (INNER,)},
}
_FFN_NORM = {"ffn_norm": (HIDDEN,)}
_GEMMA = {"attn_q_norm": (HEAD,), "attn_k_norm": (HEAD,)}
_GEMMA |= {"post_attention_norm": (HIDDEN,), "post_ffw_norm": (HIDDEN,)}
_JAMBA = {"ssm_dt_norm": (RANK,), "ssm_b_norm": (STATE,), "ssm_c_norm": (STATE,)}
_SSM = {"ssm.conv_kernel": CONV, "ssm.inner_size": INNER, "ssm.state_size": STATE, "ssm.time_step_rank": RANK}
_DENSE = _ATTENTION | _FFN | _FFN_NORM
# The architecture, each layer's tensors beside its first norm, and the metadata that sets it apart.
FAMILIES = {
    "dense": ("llama", [_DENSE] * 2, {}),
    "moe": (
        "llama",
        [_ATTENTION | _MOE | _FFN_NORM] * 2,
        {"expert_count": EXPERTS, "expert_used_count": TOP_K},
    ),
    "window": (
        "gemma3",
        [_DENSE | _GEMMA] * 2,
        {"attention.sliding_window": WINDOW, "attention.sliding_window_pattern": 2},
    ),
    "recurrent": ("mamba", [_MAMBA] * 2, _SSM | {"attention.head_count": 0, "attention.head_count_kv": 0}),
    "hybrid": (
        "jamba",
        [_MAMBA | _JAMBA | _FFN | _FFN_NORM, _DENSE],
        _SSM | {"attention.head_count_kv": [0, KV_HEADS]},
    ),
    "unknown": ("not-yet-invented", [_DENSE] * 2, {}),
}


def write(path, family):
    """Only the dense one has a tokenizer, and only the MoE one a head of its own."""
    architecture, layers, own = FAMILIES[family]
    writer, random = gguf.GGUFWriter(path, architecture), np.random.default_rng(0)
    sizes = {"block_count": LAYERS, "context_length": 4096, "embedding_length": HIDDEN, "vocab_size": VOCAB}
    sizes |= {
        "feed_forward_length": WIDTH,
        "attention.head_count": HEADS,
        "attention.head_count_kv": KV_HEADS,
    }
    for key, value in (sizes | own).items():
        (writer.add_array if isinstance(value, list) else writer.add_uint32)(f"{architecture}.{key}", value)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama" if family == "dense" else "none")
    if family == "dense":
        special = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
        writer.add_token_list([*special, *(f"word{number}" for number in range(VOCAB - len(special)))])
    shapes = {"token_embd": (VOCAB, HIDDEN), "output_norm": (HIDDEN,)}
    shapes |= {"output": (VOCAB, HIDDEN)} if family == "moe" else {}
    for number, tensors in enumerate(layers):
        shapes |= {f"blk.{number}.{name}": s for name, s in ({"attn_norm": (HIDDEN,)} | tensors).items()}
    for name, shape in shapes.items():
        values = random.standard_normal(shape) / 16 + name.endswith("norm") - name.endswith("ssm_a")
        half = len(shape) > 1 and not name.endswith(("ssm_a", "ssm_conv1d", "ffn_gate_inp"))
        whole_name = name if name.endswith(("bias", "ssm_a", "ssm_d")) else f"{name}.weight"
        writer.add_tensor(whole_name, values.astype(np.float16 if half else np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def quantised(tools, folder, family):
    source, path = write(folder / f"{family}.f16", family), folder / f"{family}-Q4_K_M.gguf"
    subprocess.run([tools / "llama-quantize", source, path, "Q4_K_M", "1"], check=True, capture_output=True)
    return path


def stored_bytes(path, *words):
    """Of the tensors with one of these in their name, as gguf's own reader has them."""
    return sum(int(t.n_bytes) for t in gguf.GGUFReader(path).tensors if any(word in t.name for word in words))


def _open(values):
    written = {"backend": "llama.cpp", "context": 12, "samples": 3, "warmup": 1, "device": "cpu", **values}
    settings = LlmSettings.model_validate(written, context={"folder": Path.cwd()})
    llama_cpp.use_library(settings.libllama)
    if not (device := choose_device(settings.device, llama_cpp.devices())):
        raise Skip("needs a llama.cpp that was built for this GPU")
    return settings, device


def profile(values):
    settings, device = _open(values)
    manifests = (resolve(settings.sources()[0]),)
    return run.profile(Task("llm", settings, "", "", None, {}, 1, device, manifests))


def profile_with_a_failing_check(values):
    """No breakdown passes, and nothing else asks for more than the three samples of a spent budget."""
    limits = {"needs_more_samples": lambda _: False, "OVERTIME_SHARE": 1e9, "MAX_SAMPLES": 6}
    with (
        mock.patch("kprof.measure.breakdown.TOLERANCE", 0),
        mock.patch.multiple("kprof.measure.sampler", **limits),
    ):
        return profile({**values, "samples": None, "max_seconds": 1e-6})


def decoded_logits(values, recurrent):
    """Of three decode samples, and last of a prefill that has the decoded token too."""
    settings, device = _open(values)
    rows, found = [list(range(5 + row, 7 + row + settings.context)) for row in range(settings.batch)], []
    with LlamaModel([settings.model], settings, llama_cpp.open_device(device, 1)) as model:
        context = LlamaContext(model, [row[:-1] for row in rows])
        context.fill_cache(recurrent)
        for _ in range(3):
            with context.decode.around():
                context.decode.run()
            found.append(context.logits())
        longer = LlamaContext(model, rows)
        longer.prefill.run()
        return [*found, longer.logits()]
