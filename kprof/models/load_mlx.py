"""Loads a checkpoint with mlx-lm, casts and quantises it, and describes its modules."""

import json
from pathlib import Path
from typing import Any

import mlx.core as mx
import mlx.nn as nn
from mlx.utils import tree_flatten, tree_map_with_path
from mlx_lm.models.switch_layers import SwitchLinear
from mlx_lm.utils import load_model, quantize_model

from kprof.errors import KprofError, Skip
from kprof.models.anatomy import Node, Weight
from kprof.models.checkpoint import read_json, remote_code_error
from kprof.plan.kinds.llm import LlmSettings
from kprof.records.timing import Notice

_SCALES = ("scales", "biases", "global_scale")
_GROUP_SIZES = (64, 32)  # mlx-lm's default, then one for a model too narrow for that.


def load_module(folder: Path, settings: LlmSettings, on_cpu: bool) -> tuple[Any, list[Notice]]:
    module, config = _read(folder, settings)
    notices = []
    if settings.dtype != "auto":
        _cast(module, settings.dtype)
    if stored := config.get("quantization"):
        if settings.quantize not in (None, stored["bits"]):
            raise Skip(
                f"{settings.model} is already quantised to {stored['bits']} bits: leave `quantize` out"
            )
    elif settings.quantize:
        notices += _quantise(module, config, settings.quantize)
    if on_cpu and any(isinstance(m, SwitchLinear) and m.weight.dtype != mx.float32 for m in module.modules()):
        reason = "MLX's CPU backend runs unquantised experts only in float32"
        if settings.dtype != "auto":
            raise Skip(f"{reason}: use `dtype: float32`, or `quantize`")
        _cast(module, "float32")
        next_step = "Set `quantize` for smaller weights."
        notices.append(Notice(code="dtype", message=f"{reason}, so the model was cast", next_step=next_step))
    mx.eval(module.parameters())
    return module, notices


def module_tree(module: Any, path: str = "") -> Node:
    own = dict(tree_flatten({name: value for name, value in module.items() if isinstance(value, mx.array)}))
    weights = []
    if "scales" in own and "weight" in own:
        packed = own.pop("weight")
        shape = (*packed.shape[:-1], packed.shape[-1] * packed.itemsize * 8 // getattr(module, "bits", 32))
        size_bytes = packed.nbytes + sum(own.pop(name).nbytes for name in _SCALES if name in own)
        weights.append(Weight("weight", shape, size_bytes, f"{getattr(module, 'bits', '?')}-bit", id(packed)))
    for name, array in own.items():
        if not name.startswith("_"):  # MLX's mark of a constant that is not a parameter.
            weights.append(
                Weight(name, array.shape, array.nbytes, str(array.dtype).rpartition(".")[2], id(array))
            )
    node = Node(path, module, weights)
    for name, child in tree_flatten(module.children(), is_leaf=nn.Module.is_module):
        parent = node
        *lists, _ = name.split(".")
        for step in lists:  # A list of modules is a level of the tree, as it is in torch.
            below = f"{parent.path}.{step}".lstrip(".")
            if not parent.children or parent.children[-1].path != below:
                parent.children.append(Node(below, None, []))
            parent = parent.children[-1]
        if isinstance(child, nn.Module):
            parent.children.append(module_tree(child, f"{path}.{name}".lstrip(".")))
    return node


def _read(folder: Path, settings: LlmSettings) -> tuple[Any, dict[str, Any]]:
    written = read_json(folder / "config.json")
    if written.get("model_file") and not settings.trust_remote_code:
        raise remote_code_error(settings.model)
    if not any(folder.glob("model*.safetensors")):
        raise Skip(f"MLX loads only safetensors, and {settings.model} has none")
    try:
        module, config = load_model(
            folder,
            lazy=True,
            model_config=_older_rope_names(written),
            trust_remote_code=settings.trust_remote_code,
        )
    except (ValueError, TypeError) as error:
        if str(getattr(error.__cause__, "name", "")).startswith("mlx_lm.models."):
            raise Skip(f"mlx-lm has no model of type {json.dumps(written.get('model_type'))}") from None
        raise KprofError(
            f"mlx-lm cannot load {settings.model}: {' '.join(str(error).split())[:300]}"
        ) from None
    return module, config


def _older_rope_names(config: dict[str, Any]) -> dict[str, Any]:
    """transformers 5 saves `rope_parameters`, and many of mlx-lm's models still ask for `rope_theta`."""
    rope = config.get("rope_parameters") or {}
    if "rope_theta" in config or "rope_theta" not in rope:
        return {}
    scaled = rope.get("rope_type", "default") != "default" and not config.get("rope_scaling")
    return {"rope_theta": rope["rope_theta"]} | ({"rope_scaling": rope} if scaled else {})


def _cast(module: Any, dtype: str) -> None:
    wanted = getattr(module, "cast_predicate", lambda _: True)

    def cast(path: str, array: Any) -> Any:
        return (
            array.astype(getattr(mx, dtype))
            if wanted(path) and mx.issubdtype(array.dtype, mx.floating)
            else array
        )

    module.update(tree_map_with_path(cast, module.parameters()))


def _quantise(module: Any, config: dict[str, Any], bits: int) -> list[Notice]:
    """As `mlx_lm.convert` does, so with the wider layers that the model's own recipe asks for."""
    widths = [m.weight.shape[-1] for m in module.modules() if hasattr(m, "to_quantized")]
    group_size = next((size for size in _GROUP_SIZES if any(width % size == 0 for width in widths)), None)
    if group_size is None:
        raise Skip(f"no matrix of this model has rows that divide into groups of {_GROUP_SIZES[-1]}")
    quantize_model(module, config, group_size, bits)
    if left := sum(width % group_size != 0 for width in widths):
        message = (
            f"{left} of {len(widths)} matrices stay unquantised: their rows do not divide by {group_size}"
        )
        return [Notice(code="unquantised", message=message, next_step="See the weight types for what ran.")]
    return []
