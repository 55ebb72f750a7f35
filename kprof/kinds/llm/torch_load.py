"""Loads a checkpoint with transformers, or makes random weights for its config, if they fit the device."""

import copy
import random
import time
from collections import Counter
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.cache_utils import DynamicLayer
from transformers.initialization import no_init_weights

from kprof.backends.torch import TorchDevice
from kprof.errors import KprofError, Skip
from kprof.kinds.llm.fit import MemoryNeed, cache_bytes, require_fit
from kprof.kinds.llm.random_weights import STANDARD_DEVIATION, pieces, pool_size, random_dtype
from kprof.kinds.llm.settings import LlmSettings
from kprof.kinds.llm.weight_types import commonest, stored_types
from kprof.models.checkpoint import read_json
from kprof.models.sizes import read_sizes

_PAGE_BYTES = 4096
_FLOATS = ("float32", "float16", "bfloat16")


def load_module(folder: Path, settings: LlmSettings, device: TorchDevice) -> tuple[Any, float]:
    """With the milliseconds that it took."""
    raw_config = read_json(folder / "config.json")
    if "quantization" in raw_config:
        raise Skip(f"{settings.model} is quantised for MLX, and torch cannot load it")
    transformers.logging.disable_progress_bar()
    try:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=settings.runs_remote_code)
        # This also imports the model's module, which is no part of loading weights.
        need = _memory_need(folder, raw_config, config, settings)
    except Exception as error:  # transformers checks a config with errors of many types.
        raise _load_error(error, settings) from None
    require_fit(need, settings, device)
    start = time.perf_counter()
    if settings.random_weights:
        module = _empty(config, random_dtype(raw_config, settings), device.torch_device, settings)
        _randomise(module, settings.seed)
    else:
        module = _read(folder, settings, device)
    module.eval()
    device.finish()
    return module, (time.perf_counter() - start) * 1e3


def _memory_need(folder: Path, raw_config: dict[str, Any], config: Any, settings: LlmSettings) -> MemoryNeed:
    stored = Counter[str]() if settings.random_weights else stored_types(folder)
    dtype, stored_dtype = random_dtype(raw_config, settings), commonest(stored)
    if settings.dtype == "auto" and not settings.random_weights and not config.dtype:
        dtype = stored_dtype if stored_dtype in _FLOATS else "bfloat16"  # The least that it can be.
    on_meta = _empty(config, dtype, torch.device("meta"), settings)
    text = config.get_text_config(decoder=True)
    windows = [
        getattr(layer, "sliding_window", None)
        for layer in transformers.DynamicCache(config=config).layers
        if isinstance(layer, DynamicLayer) and "Compressed" not in type(layer).__name__
    ]
    sizes = read_sizes(raw_config, text.to_dict())
    cache = cache_bytes(sizes, windows, settings, getattr(torch, dtype).itemsize)
    quantised = any(getattr(part, "quantization_config", None) for part in (config, text))
    if quantised and not settings.random_weights:
        return MemoryNeed(stored.total(), cache)  # A quantiser decides what it unpacks.
    weight_bytes = sum(weight.nbytes for weight in on_meta.parameters())
    # Weights in their stored type are mapped from the file, and take none of the host's own memory.
    converted = stored_dtype not in (None, dtype)
    return MemoryNeed(weight_bytes, cache, staged_bytes=weight_bytes if converted else 0)


def _empty(config: Any, dtype: str, device: torch.device, settings: LlmSettings) -> Any:
    """Its weights are allocated where they will stay, and hold nothing yet."""
    with device, no_init_weights():
        module = transformers.AutoModelForCausalLM.from_config(
            copy.deepcopy(config), dtype=getattr(torch, dtype), trust_remote_code=settings.runs_remote_code
        )
    module.tie_weights()
    return module


@torch.no_grad()
def _randomise(module: Any, seed: int) -> None:
    torch.manual_seed(seed)
    matrices = [w for w in module.parameters() if w.ndim > 1 and w.is_floating_point()]
    pool = torch.randn(pool_size([matrix.shape for matrix in matrices])) * STANDARD_DEVIATION
    pool, offsets = pool.to(module.device), random.Random(seed)
    for matrix in matrices:
        matrix._is_hf_initialized = True  # transformers then passes over it.
    module.initialize_weights()
    for matrix in matrices:
        flat, done = matrix.view(-1), 0
        for piece in pieces(matrix.shape, len(pool), offsets):
            flat[done : (done := done + piece.stop - piece.start)].copy_(pool[piece])


def _read(folder: Path, settings: LlmSettings, device: TorchDevice) -> Any:
    try:
        module, report = transformers.AutoModelForCausalLM.from_pretrained(
            folder,
            dtype=settings.dtype,
            trust_remote_code=settings.runs_remote_code,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # To name one below.
        )
    except ValueError as error:
        raise _load_error(error, settings) from None
    if missing := sorted(report["missing_keys"]):
        raise KprofError(
            f"model {settings.model} lacks {len(missing)} of its weights, such as {missing[0]}: "
            "name a complete causal language model"
        )
    if mismatched := sorted(report["mismatched_keys"]):
        name, found, expected = mismatched[0]
        raise KprofError(
            f"the weights of {settings.model} are not those of its config.json: {name} is {tuple(found)}, "
            f"and should be {tuple(expected)}. To time an edited config, set `weights: random`"
        )
    module.to(device.torch_device)
    if device.info.id == "cpu":
        for weight in module.parameters():  # They are memory-mapped, and not loaded until they are read.
            weight.detach().reshape(-1)[:: _PAGE_BYTES // weight.element_size()].clone()
    return module


def _load_error(error: Exception, settings: LlmSettings) -> KprofError:
    if "trust_remote_code" in str(error):
        return settings.remote_code_error()
    cause = " ".join(str(error).partition("Model type should be")[0].split("\n\n")[0].split())[:400]
    return KprofError(f"transformers cannot load {settings.model}: {cause or type(error).__name__}")
