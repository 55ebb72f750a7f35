"""The shape that one GPU sees: the kernel's own, then the model's, then the config's, then sharded."""

from collections.abc import Mapping
from typing import Any

from kprof.errors import Skip
from kprof.kernels.registry import KERNELS, check_keys, heads_share_hidden
from kprof.tuning.settings import KernelChoice

# The shape keys that a model fills in. A kernel with any of a group needs the model to have it.
MOE_KEYS = ("experts", "top_k", "expert_size")
ATTENTION_KEYS = ("heads", "kv_heads", "head_size")
MODEL_KEYS = (*MOE_KEYS, *ATTENTION_KEYS, "hidden_size", "ffn_size", "vocab_size")
SCHEME_KEYS = ("quantisation", "scales", "block_n", "block_k")  # Of an fp8 or int8 model.
_SPLIT_BY_TENSOR = ("heads", "kv_heads", "expert_size", "ffn_size", "vocab_size")


def resolve_shape(
    defaults: Mapping[str, Any], settings: KernelChoice, model_sizes: Mapping[str, Any] | None
) -> dict[str, Any]:
    changes = settings.shape_changes()
    check_keys(changes, defaults, "shape key", settings.kernel)
    shape = dict(defaults)
    if model_sizes is not None:
        shape |= _from_model(defaults, settings, model_sizes)
    # A kernel that takes torch's dtypes is given one, though the config names it.
    if type(defaults.get("dtype")).__module__ == "torch" and isinstance((shape | changes)["dtype"], str):
        import torch

        changes["dtype"] = getattr(torch, (shape | changes)["dtype"], None) or changes["dtype"]
    return _sharded(shape | changes, settings)


def _from_model(
    defaults: Mapping[str, Any], settings: KernelChoice, sizes: Mapping[str, Any]
) -> dict[str, Any]:
    wanted = [key for key in MODEL_KEYS if key in defaults]
    if not wanted:
        raise ValueError(
            f"`model` sets the shape keys {', '.join(MODEL_KEYS)}, and {settings.kernel} has none of them"
        )
    for key in wanted:
        if not sizes.get(key) and key not in settings.shape:
            if key in MOE_KEYS and not sizes.get("experts"):
                raise Skip(f"{settings.model} has no experts")
            raise ValueError(f"{key} was not found in {settings.model}: set it under `shape`")
    scheme = SCHEME_KEYS if "quantisation" in defaults else ()
    found = {key: sizes[key] for key in (*wanted, "dtype", *scheme) if key in defaults and sizes.get(key)}
    if {"hidden_size", "expert_size"} <= found.keys():  # A latent MoE is narrower than its model.
        found["hidden_size"] = sizes.get("expert_input_size") or found["hidden_size"]
    if settings.kernel in KERNELS and heads_share_hidden(defaults) and sizes.get("head_size"):
        found["hidden_size"] = (found | settings.shape)["heads"] * sizes["head_size"]
    return found


def _sharded(shape: dict[str, Any], settings: KernelChoice) -> dict[str, Any]:
    def split(key: str, setting: str) -> None:
        parts = getattr(settings, setting)
        if key == "kv_heads" and parts % shape[key] == 0:
            shape[key] = 1  # With more GPUs than KV heads, each holds a copy of one.
        elif shape[key] % parts:
            raise Skip(f"{key} ({shape[key]}) cannot be split {parts} ways, as `{setting}` asks")
        else:
            shape[key] //= parts

    # A built-in kernel with nothing to split, such as the router's, runs whole on every GPU.
    built_in = settings.kernel in KERNELS
    if settings.tensor_parallel > 1:
        keys = [key for key in _SPLIT_BY_TENSOR if key in shape]
        if built_in and heads_share_hidden(shape):
            keys.append("hidden_size")
        if not keys and not built_in:
            raise ValueError(
                f"`tensor_parallel` splits {', '.join(_SPLIT_BY_TENSOR)}, "
                f"and {settings.kernel} has none of them"
            )
        for key in keys:
            split(key, "tensor_parallel")
    if settings.expert_parallel > 1 and "experts" not in shape and not built_in:
        raise ValueError(f"`expert_parallel` splits experts, and {settings.kernel} has no such shape key")
    if settings.expert_parallel > 1 and ("expert_shards" in shape or not built_in):
        split("experts", "expert_parallel")
        if "expert_shards" in shape:
            shape["expert_shards"] *= settings.expert_parallel
    return shape
