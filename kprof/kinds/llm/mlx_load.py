"""Loads a checkpoint with mlx-lm or makes random weights, casts and quantises, and describes the modules.

MLX is lazy, so the finished model's exact size is known before any weight is read.
"""

import contextlib
import json
import random
import re
from pathlib import Path
from typing import Any

import mlx.core as mx
import mlx.nn as nn
from mlx.utils import tree_flatten, tree_map, tree_map_with_path
from mlx_lm.models.switch_layers import SwitchLinear
from mlx_lm.utils import _get_classes, load_config, load_model, quantize_model

from kprof.errors import KprofError, Skip
from kprof.kinds.llm.causal import require_causal
from kprof.kinds.llm.fit import MemoryNeed, require_fit
from kprof.kinds.llm.mlx_config import translate_config
from kprof.kinds.llm.mlx_layers import read_layout
from kprof.kinds.llm.random_weights import STANDARD_DEVIATION, pieces, pool_size, random_dtype
from kprof.kinds.llm.settings import LlmSettings
from kprof.measure.device import Device
from kprof.models.checkpoint import read_json
from kprof.models.modules import ModuleNode, Weight
from kprof.records.dtypes import dtype_name
from kprof.records.warning import ResultWarning

_SCALES = ("scales", "biases", "global_scale")
_GROUP_SIZES = (64, 32)  # mlx-lm's default, then one for a model too narrow for that.


def load_module(folder: Path, settings: LlmSettings, device: Device) -> tuple[Any, list[ResultWarning]]:
    module, config = _read(folder, settings)
    warnings = []
    if settings.random_weights:
        _cast(module, random_dtype(config, settings))
        _randomise(module, settings.seed)
    sources = _arrays(module)
    largest_bytes, source_bytes = max(a.nbytes for a in sources), sum(a.nbytes for a in sources)
    del sources  # Or each would stay in memory beside what is made from it.
    if settings.dtype != "auto":
        _cast(module, settings.dtype)
    if stored := config.get("quantization"):
        if settings.quantize not in (None, stored["bits"]):
            raise Skip(
                f"{settings.model} is already quantised to {stored['bits']} bits: leave `quantize` out"
            )
        if settings.random_weights:
            _quantise_as(module, stored)
    elif settings.quantize:
        warnings += _quantise(module, config, settings.quantize)
    on_cpu = device.info.id == "cpu"
    if on_cpu and any(isinstance(m, SwitchLinear) and m.weight.dtype != mx.float32 for m in module.modules()):
        reason = "MLX's CPU backend runs unquantised experts only in float32"
        if settings.dtype != "auto":
            other = ", since `quantize` cannot pack these" if settings.quantize else ", or `quantize`"
            raise Skip(f"{reason}: use `dtype: float32`{other}")
        _cast(module, "float32")
        next_step = "Run it on Metal." if settings.quantize else "Set `quantize` for smaller weights."
        warnings.append(
            ResultWarning(code="dtype", message=f"{reason}, so the model was cast", next_step=next_step)
        )
    weight_bytes = sum(array.nbytes for array in _arrays(module))
    converted = weight_bytes != source_bytes
    cache = read_layout(module_tree(module)).cache_bytes(settings.context, settings.batch)
    require_fit(MemoryNeed(weight_bytes, cache, largest_bytes if converted else 0), settings, device)
    if converted:  # One matrix at a time: in one evaluation, MLX would read far ahead of converting.
        for part in module.modules():
            mx.eval([value for value in part.values() if isinstance(value, mx.array)])
    mx.eval(module.parameters())
    mx.clear_cache()
    return module, warnings


def module_tree(module: Any, path: str = "") -> ModuleNode:
    own = {name: value for name, value in module.items() if isinstance(value, mx.array)}
    weights = []
    if "scales" in own and "weight" in own:
        packed, scale_type = own.pop("weight"), dtype_name(own["scales"])
        shape = (*packed.shape[:-1], packed.shape[-1] * packed.itemsize * 8 // getattr(module, "bits", 32))
        size_bytes = packed.nbytes + sum(own.pop(name).nbytes for name in _SCALES if name in own)
        type_name = f"{getattr(module, 'bits', '?')}-bit"
        weights.append(Weight("weight", shape, size_bytes, type_name, id(packed), scale_type))
    # An underscore is MLX's mark of a constant that is not a parameter.
    weights += [Weight.of(name, array) for name, array in own.items() if not name.startswith("_")]
    node = ModuleNode(path, module, weights)
    for name, child in tree_flatten(module.children(), is_leaf=nn.Module.is_module):
        parent = node
        *lists, _ = name.split(".")
        for step in lists:  # A list of modules is a level of the tree, as it is in torch.
            below = f"{parent.path}.{step}".lstrip(".")
            if not parent.children or parent.children[-1].path != below:
                parent.children.append(ModuleNode(below, None, []))
            parent = parent.children[-1]
        if isinstance(child, nn.Module):
            parent.children.append(module_tree(child, f"{path}.{name}".lstrip(".")))
    return node


def _read(folder: Path, settings: LlmSettings) -> tuple[Any, dict[str, Any]]:
    raw_config = read_json(folder / "config.json")
    if raw_config.get("model_file") and not settings.runs_remote_code:
        raise settings.remote_code_error()
    if not settings.random_weights and not any(folder.glob("model*.safetensors")):
        raise Skip(f"MLX loads only safetensors, and {settings.model} has none")
    try:
        config, changes = load_config(folder), {}
        if not config.get("model_file"):
            model, arguments = _get_classes(config)
            changes = translate_config(config, arguments, every_size=settings.random_weights)
        if settings.random_weights:
            return _without_weights(model, arguments, config | changes), config | changes
        with contextlib.chdir(folder):  # mlx-lm would read the folder's name as a glob.
            module, config = load_model(
                Path(), lazy=True, model_config=changes, trust_remote_code=settings.runs_remote_code
            )
    except (ValueError, TypeError, LookupError, AssertionError, ArithmeticError) as error:
        if str(getattr(error.__cause__, "name", "")).startswith("mlx_lm.models."):
            require_causal(folder, settings.model)
            raise Skip(f"mlx-lm has no model of type {json.dumps(raw_config.get('model_type'))}") from None
        raise KprofError(f"mlx-lm cannot load {settings.model}: {_cause(error)}") from None
    return module, config


def _without_weights(model: Any, arguments: Any, config: dict[str, Any]) -> Any:
    module = model(arguments.from_dict(config))
    text = getattr(module, "language_model", module)  # A wrapper's own `sanitize` needs real weights.
    if (config | (config.get("text_config") or {})).get("tie_word_embeddings") and hasattr(text, "sanitize"):
        with contextlib.suppress(LookupError):
            text.sanitize({})  # Gemma ties its head here, on finding no weight for it.
    module.eval()
    return module


def _cause(error: Exception) -> str:
    text = " ".join(str(error).split())
    if unknown := re.match(r"Received (\d+) parameters not in model: (\S+?)[,.]?(?: |$)", text):
        return (
            f"its model has no parameter for {unknown[1]} of the weights, such as {unknown[2]}. transformers "
            "saves some families in another layout than they were published in, and mlx-lm reads only the "
            "published one. Name that checkpoint or an MLX conversion, or set `weights: random`"
        )
    if required := re.search(r"missing \d+ required positional arguments?: (.*)", text):
        return f"its config.json lacks {required[1]}"
    return f"it lacks {text}" if isinstance(error, KeyError) else text[:300] or type(error).__name__


def _arrays(module: Any) -> list[Any]:
    return list({id(array): array for _, array in tree_flatten(module.parameters())}.values())


def _randomise(module: Any, seed: int) -> None:
    def is_matrix(array: Any) -> bool:
        return bool(array.ndim > 1 and array.size and mx.issubdtype(array.dtype, mx.floating))

    matrices = [array for array in _arrays(module) if is_matrix(array)]
    size, offsets = pool_size([matrix.shape for matrix in matrices]), random.Random(seed)
    pool = mx.random.normal((size,), scale=STANDARD_DEVIATION, key=mx.random.key(seed))
    pools = {dtype: pool.astype(dtype) for dtype in {matrix.dtype for matrix in matrices}}

    def drawn(array: Any) -> Any:
        if not is_matrix(array):
            return array
        slices = pieces(array.shape, size, offsets)
        parts = [pools[array.dtype][piece].reshape(-1, array.shape[-1]) for piece in slices]
        # A lone slice would share the pool's memory, and be read from the processor's cache.
        return (mx.concatenate(parts) if len(parts) > 1 else parts[0] * 1).reshape(array.shape)

    module.update(tree_map(drawn, module.parameters()))


def _quantise_as(module: Any, recipe: dict[str, Any]) -> None:
    """As the config of a quantised checkpoint states it, with the widths that it gives single matrices."""
    group_size, bits, mode = recipe["group_size"], recipe["bits"], recipe.get("mode", "affine")
    quantize_model(module, {}, group_size, bits, mode, quant_predicate=lambda path, _: recipe.get(path, True))


def _cast(module: Any, dtype: str) -> None:
    wanted = getattr(module, "cast_predicate", lambda _: True)

    def cast(path: str, array: Any) -> Any:
        castable = wanted(path) and mx.issubdtype(array.dtype, mx.floating)
        return array.astype(getattr(mx, dtype)) if castable else array

    module.update(tree_map_with_path(cast, module.parameters()))


def _quantise(module: Any, config: dict[str, Any], bits: int) -> list[ResultWarning]:
    """As `mlx_lm.convert` does, so with the wider layers that the model's own recipe asks for."""
    widths = [m.weight.shape[-1] for m in module.modules() if hasattr(m, "to_quantized")]
    group_size = next((size for size in _GROUP_SIZES if any(width % size == 0 for width in widths)), None)
    if group_size is None:
        raise Skip(f"no matrix of this model has rows that divide into groups of {_GROUP_SIZES[-1]}")
    quantize_model(module, config, group_size, bits)
    if not (left := sum(width % group_size != 0 for width in widths)):
        return []
    message = f"{left} of {len(widths)} matrices stay unquantised: their rows do not divide by {group_size}"
    return [
        ResultWarning(
            code="unquantised",
            message=message,
            next_step="Read the weight types in the Model table before you compare this with another file.",
        )
    ]
