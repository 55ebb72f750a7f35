"""Builds a model on `meta`, as transformers would build it for real, and takes its costs from that."""

import copy
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.initialization import no_init_weights

from kprof.models.costs import ModelCosts
from kprof.models.family import auto_classes, load_error, read_config
from kprof.models.matrices import count_norms, read_matrices
from kprof.models.quantisation import read_quantisation
from kprof.models.sizes import read_sizes
from kprof.models.torch_layers import module_tree, read_layout
from kprof.records.dtypes import FLOAT_TYPES, dtype_name


def read_costs(folder: Path, model: str) -> ModelCosts:
    """From the config alone. `model` is its name for the user."""
    config = read_config(folder, model)
    stated = map(dtype_name, (config, config.get_text_config(decoder=True)))
    dtype = next((name for name in stated if name in FLOAT_TYPES), None)
    module = empty_model(config, auto_classes(config, model)[-1], dtype or "bfloat16", "meta", model)
    parameters, layout = module.num_parameters(), read_layout(module)
    drop_modules(module, list(towers(module)))
    tree, quantisation = module_tree(module), read_quantisation(folder)
    packed = quantisation.packed_bytes(tree) if quantisation else {}
    weight_bytes, reason = None, None
    if packed is not None:
        weight_bytes = sum(packed.get(weight.identity, weight.size_bytes) for weight in tree.all_weights())
    elif quantisation:
        reason = f"kprof does not know how this recipe of {quantisation.method} packs its weights"
    return ModelCosts(
        config.model_type,
        dtype,
        parameters,
        module.num_parameters(),
        weight_bytes,
        reason,
        layout,
        read_matrices(tree, layout, packed or {}),
        count_norms(tree, layout),
        packed_type=quantisation.weight_type() if quantisation else None,
        fp8_cache=bool(quantisation and quantisation.fp8_cache()),
        max_context=read_sizes(config.to_dict()).max_context,
    )


def empty_model(
    config: Any,
    auto_class: str,
    dtype: str,
    device: torch.device | str,
    model: str,
    remote_code: bool = False,
) -> Any:
    """Its weights are allocated where they will stay, and hold nothing yet."""
    try:
        with torch.device(device), no_init_weights():
            module = getattr(transformers, auto_class).from_config(
                copy.deepcopy(config), dtype=getattr(torch, dtype), trust_remote_code=remote_code
            )
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # Whatever the family's own code raises for sizes that it cannot use.
        raise load_error(error, model) from None
    module.tie_weights()
    return module.eval()


def towers(module: Any) -> Iterator[str]:
    """The paths of what a multimodal model holds beside its language model: encoders and their projectors."""
    if module.config.get_text_config(decoder=True) is module.config:
        return
    paths = {id(child): path for path, child in module.named_modules()}
    parts = (module.get_decoder(), module.get_input_embeddings(), module.get_output_embeddings())
    kept = [f"{paths[id(part)]}." for part in parts if id(part) in paths]
    for path, child in module.named_modules():
        parent = path.rpartition(".")[0]
        beside = not parent or any(each.startswith(f"{parent}.") for each in kept)
        related = any(each.startswith(f"{path}.") or path.startswith(each) or each == "." for each in kept)
        if path and beside and not related and next(child.parameters(), None) is not None:
            yield path


def drop_modules(module: Any, paths: list[str]) -> None:
    for path in paths:
        parent, _, name = path.rpartition(".")
        setattr(module.get_submodule(parent), name, None)
