"""Loads a checkpoint with transformers, or makes random weights for its config, if they fit the device."""

import random
import time
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
import transformers

from kprof.backends.torch import TorchDevice
from kprof.errors import KprofError, Skip
from kprof.kinds.llm.causal import USE_MODULE, causal_class
from kprof.kinds.llm.fit import MemoryNeed, require_fit
from kprof.kinds.llm.random_weights import STANDARD_DEVIATION, pieces, pool_size, random_dtype
from kprof.kinds.llm.settings import LlmSettings
from kprof.kinds.llm.weight_types import commonest, stored_types
from kprof.models.checkpoint import read_json
from kprof.models.family import NeedsRemoteCode, load_error, read_config
from kprof.models.meta import drop_modules, empty_model, towers
from kprof.models.quantisation import read_quantisation
from kprof.models.torch_layers import module_tree, read_layout
from kprof.records.dtypes import FLOAT_TYPES

_PAGE_BYTES = 4096


def load_module(folder: Path, settings: LlmSettings, device: TorchDevice) -> tuple[Any, float]:
    """With the milliseconds that it took."""
    raw_config = read_json(folder / "config.json")
    if "quantization" in raw_config:
        raise Skip(f"{settings.model} is quantised for MLX, and torch cannot load it")
    transformers.logging.disable_progress_bar()
    remote_code = settings.runs_remote_code
    stored = Counter[str]() if settings.random_weights else stored_types(folder)
    try:
        config = read_config(folder, settings.model, remote_code)
        auto_class, dtype = causal_class(config, settings.model), random_dtype(raw_config, settings)
        if settings.dtype == "auto" and not settings.random_weights and not config.dtype:
            # The least that it can be.
            dtype = name if (name := commonest(stored)) in FLOAT_TYPES else "bfloat16"
        # This also imports the model's module, which is no part of loading weights.
        on_meta = empty_model(config, auto_class, dtype, "meta", settings.model, remote_code)
    except NeedsRemoteCode:
        raise settings.remote_code_error() from None
    layout = read_layout(on_meta)
    if "pixel_values" in (layout.failure or ""):
        raise KprofError(f"{settings.model} cannot continue a text without an image. {USE_MODULE}")
    # Text may go through a part that is outside the language model, such as Gemma 3n's other embeddings.
    idle = [path for path in towers(on_meta) if layout.ran and not _any_within(layout.ran, path)]
    drop_modules(on_meta, idle)
    packed = any(getattr(part, "quantization_config", None) for part in (config, config.get_text_config()))
    cache = layout.cache_bytes(settings.context, settings.batch)
    if packed and not settings.random_weights:
        # A quantiser decides what it unpacks, and the files may hold a tower or layers that are not loaded.
        quantisation = read_quantisation(folder)
        counted = quantisation and quantisation.weight_bytes(module_tree(on_meta))
        need = MemoryNeed(min(stored.total(), counted or stored.total()), cache)
    else:
        weight_bytes = sum(weight.nbytes for weight in on_meta.parameters())
        # Weights in their stored type are mapped from the file, and take none of the host's own memory.
        need = MemoryNeed(
            weight_bytes, cache, staged_bytes=weight_bytes * (commonest(stored) not in (None, dtype))
        )
    require_fit(need, settings, device)
    start = time.perf_counter()
    if settings.random_weights:
        module = empty_model(config, auto_class, dtype, device.torch_device, settings.model)
        drop_modules(module, idle)
        _randomise(module, settings.seed)
    else:
        module = _read(folder, auto_class, idle, settings, device)
    module.eval()
    device.finish()
    return module, (time.perf_counter() - start) * 1e3


def _any_within(paths: Iterable[str], *outer: str) -> bool:
    return any(f"{path}.".startswith(f"{each}.") for path in paths for each in outer)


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


def _read(folder: Path, auto_class: str, idle: list[str], settings: LlmSettings, device: TorchDevice) -> Any:
    try:
        module, report = getattr(transformers, auto_class).from_pretrained(
            folder,
            dtype=settings.dtype,
            trust_remote_code=settings.runs_remote_code,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # To name one below.
        )
    except (ValueError, ImportError) as error:  # A quantiser names the package that it lacks.
        raise load_error(error, settings.model) from None
    drop_modules(module, idle)
    if missing := sorted(name for name in report["missing_keys"] if not _any_within([name], *idle)):
        raise KprofError(
            f"model {settings.model} lacks {len(missing)} of its weights, such as {missing[0]}: "
            f"name a complete causal language model. {USE_MODULE}, if it is another kind of model"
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
