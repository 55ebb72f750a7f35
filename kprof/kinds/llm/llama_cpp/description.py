"""Describes what ran on llama.cpp: the model's sizes, the build and its choices, and what to beware of."""

import statistics
from collections.abc import Iterator, Sequence

from gguf import LlamaFileType

from kprof.backends.cpu import missing_feature
from kprof.kinds.llm.llama_cpp.costs import GraphCosts
from kprof.kinds.llm.llama_cpp.graph import Node, holds_positions
from kprof.kinds.llm.llama_cpp.model import LlamaModel
from kprof.models.gguf_file import GgufHeader
from kprof.models.sizes import ModelSizes
from kprof.records.timing import Timing
from kprof.records.warning import ResultWarning

# Each size's key, after the architecture's name.
_SIZES = {
    "layers": "block_count",
    "hidden_size": "embedding_length",
    "heads": "attention.head_count",
    "kv_heads": "attention.head_count_kv",
    "head_size": "attention.value_length",
    "latent_rank": "attention.kv_lora_rank",
    "ffn_size": "feed_forward_length",
    "experts": "expert_count",
    "top_k": "expert_used_count",
    "max_context": "context_length",
}
_FILE_TYPES = {int(code): code.name.partition("_")[2] for code in LlamaFileType}


def model_sizes(header: GgufHeader, vocab_size: int) -> ModelSizes:
    """Of a size that differs by layer, the largest."""
    stated = {name: header.stated(key) for name, key in _SIZES.items()}
    largest = {name: max(v, default=0) if isinstance(v, list) else v for name, v in stated.items()}
    known = {name: value for name, value in largest.items() if value}
    sizes = ModelSizes(model_type=header.architecture, vocab_size=vocab_size, **known)
    if sizes.heads and sizes.hidden_size:
        sizes.head_size = sizes.head_size or sizes.hidden_size // sizes.heads
        sizes.kv_heads = sizes.kv_heads or sizes.heads
    shapes = {tensor.name.split(".", 2)[-1]: tensor.shape for tensor in header.tensors}
    if experts := shapes.get("ffn_down_exps.weight"):
        sizes.expert_size = experts[-1]
        sizes.ffn_size = sizes.ffn_size if "ffn_down.weight" in shapes else None
    return sizes


def implementation(
    model: LlamaModel, header: GgufHeader, nodes: Sequence[Node], chunk: int
) -> dict[str, str]:
    """What really ran, which for flash attention is llama.cpp's choice unless the config makes it."""
    library, layers = model.library, model.settings.gpu_layers
    found = {
        "build": library.build,
        "library": str(model.settings.libllama or library.path),
        "CPU features": " ".join(library.cpu_features),
        "file type": _FILE_TYPES.get(header.metadata.get("general.file_type", -1), "GGUF"),
        "layers on the GPU": "none" if not model.device.gpu else "all" if layers is None else str(layers),
        "prefill chunk": str(chunk),
    }
    caches = {t.cache: t.type for node in nodes for t in node.inputs if t.cache and holds_positions(t.cache)}
    if caches:
        found["flash attention"] = "on" if any(node.op == "FLASH_ATTN_EXT" for node in nodes) else "off"
        types = {f"{name.rpartition('_l')[0][-1].upper()} as {kind}" for name, kind in caches.items()}
        found["cache"] = ", ".join(sorted(types))
    return found


def run_warnings(
    model: LlamaModel, sizes: ModelSizes, costs: GraphCosts, finite: bool
) -> Iterator[ResultWarning]:
    device, layers = model.device, model.settings.gpu_layers
    offloaded = device.gpu and (layers is None or layers > (sizes.layers or 0))  # The head is one more.
    if not offloaded and (feature := missing_feature(model.library.cpu_features)):
        message = f"this llama.cpp was built without {feature}, which makes its kernels many times slower"
        next_step = "If the processor has it, build llama.cpp on this machine and set `libllama`."
        yield ResultWarning("slow_build", message, next_step)
    if layers and not device.gpu:
        message = f"`gpu_layers` is {layers}, and every layer ran on the CPU"
        next_step = "Set `libllama` to a build for your GPU, and `device: gpu` to run only there."
        yield ResultWarning("not_offloaded", message, next_step)
    if device.gpu and not offloaded:
        message = f"{layers} of {(sizes.layers or 0) + 1} layers ran on {device.info.id}, the rest on the CPU"
        next_step = "The ceilings are the GPU's, so they do not apply. Remove `gpu_layers` if the model fits."
        yield ResultWarning("partly_offloaded", message, next_step)
    if not finite:
        message = "the model's output is not finite, so its routing is not that of real text"
        yield ResultWarning("not_finite", message, "Try another GGUF file or cache type.")
    if uncounted := costs.caches.keys() - costs.counted_caches:
        message = (
            f"{len(uncounted)} tensors of the cache are used in a way that the bytes and FLOPs leave out"
        )
        next_step = "Read the share of the ceiling as a lower bound. Lower `context` to narrow the gap."
        yield ResultWarning("uncounted", message, next_step)


def callback_warning(timing: Timing, stops: int) -> ResultWarning:
    """On a GPU, where llama.cpp synchronises at each node that the callback asks for."""
    plain_ms, timed_ms = timing.median_ms, statistics.median(timing.instrumented_ms)
    return ResultWarning(
        "callback_cost",
        f"the breakdown waits for the GPU at {stops:,} nodes, which changes the step by "
        f"{timed_ms / plain_ms - 1:+.0%}: {(timed_ms - plain_ms) / stops * 1e3:,.1f} µs for each",
        "Rates are of the step without it, but small parts such as the norms look too large. "
        "Set `breakdown: []` if you need only the rates.",
    )
