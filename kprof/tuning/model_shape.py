"""The sizes that a kernel takes from `model`, and a warning for whatever one shape cannot stand for."""

import importlib.util
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kprof.errors import KprofError
from kprof.kernels.registry import builtin_literal
from kprof.models.checkpoint import read_json
from kprof.models.layers import Experts, Heads, Layout
from kprof.models.quantisation import Quantisation, read_quantisation
from kprof.models.sizes import read_sizes
from kprof.records.dtypes import HALF_TYPES
from kprof.records.warning import ResultWarning
from kprof.tuning.shapes import SCHEME_KEYS


@dataclass(frozen=True)
class ModelShape:
    sizes: dict[str, Any]
    notes: list[tuple[tuple[str, ...], ResultWarning]]  # Each with the shape keys that it is about, if any.

    def warnings(self, keys: Collection[str]) -> list[ResultWarning]:
        """For a kernel that took these keys from the model."""
        found = [warning for about, warning in self.notes if not about or set(about) & set(keys)]
        took_scheme = self.sizes.keys() & set(SCHEME_KEYS) & set(keys)
        return [warning for warning in found if not (took_scheme and warning.code == "quantised")]


def read_model_shape(folder: Path, model: str) -> ModelShape:
    config = read_json(folder / "config.json")
    stated = {**config, **(config.get("text_config") or {})}
    dtype = stated.get("dtype") or stated.get("torch_dtype")
    layout = _layout(folder, model)
    notes: list[tuple[tuple[str, ...], ResultWarning]] = []
    if layout.failure:
        sizes = read_sizes(config).model_dump()
        message = f"the sizes are read from config.json by their usual names, unchecked: {layout.failure}"
        next_step = "Compare the shape with the model's, and set what differs under `shape`."
        notes.append(((), ResultWarning("stated_sizes", message, next_step)))
    else:
        sizes = layout.sizes(config["model_type"]).model_dump()
        for experts, _ in layout.expert_shapes().most_common(1):
            sizes["expert_input_size"] = experts.input_size
    notes += [(("kv_heads", "head_size"), warning) for warning in _attention_warnings(layout, model)]
    notes += [(("expert_size",), warning) for warning in _expert_warnings(layout, model)]
    if quantisation := read_quantisation(folder):
        sizes |= _scheme(quantisation)
        message = f"{model} is quantised, and only its sizes were taken: the kernel is not"
        next_step = "Sweep `quantised_moe` for fp8 or int8 experts, or else your kernel as a kprof.Kernel."
        notes.append(((), ResultWarning("quantised", message, next_step)))
    # Servers run a float32 checkpoint in 16 bits.
    return ModelShape(sizes | {"dtype": dtype if dtype in HALF_TYPES else None}, notes)


def _scheme(quantisation: Quantisation) -> dict[str, Any]:
    """As the shape of `quantised_moe` states it. Empty for a scheme that this kernel lacks."""
    recipe, kind = quantisation.recipe, "fp8_w8a8"
    groups = list((recipe.get("config_groups") or {}).values())
    if quantisation.method in ("fp8", "fbgemm_fp8"):
        block = recipe.get("weight_block_size")
        scales = "block" if block else "tensor" if quantisation.method == "fp8" else "channel"
    elif quantisation.method == "compressed-tensors" and len(groups) == 1 and isinstance(groups[0], dict):
        weights, activations = (groups[0].get(part) or {} for part in ("weights", "input_activations"))
        block, scales = weights.get("block_structure"), weights.get("strategy", "")
        number = "fp8" if weights.get("type") == "float" else "int8"
        kind = f"{number}_w{weights.get('num_bits')}a{activations.get('num_bits', 16)}"
    else:
        return {}
    choices = builtin_literal("quantised_moe", "CHOICES")
    known = kind in choices["quantisation"] and scales in choices["scales"]
    return dict(zip(SCHEME_KEYS, (kind, scales, *(block or ())), strict=False)) if known else {}


def _layout(folder: Path, model: str) -> Layout:
    if not importlib.util.find_spec("transformers"):
        return Layout(
            failure="transformers, which builds the model, is not installed (it is in kprof[torch])"
        )
    from kprof.backends.torch import quieten_libraries

    quieten_libraries()  # Before transformers is imported.
    from kprof.models.meta import read_costs

    try:
        return read_costs(folder, model).layout
    except KprofError as error:
        return Layout(failure=str(error).partition(". ")[0])


def _attention_warnings(layout: Layout, model: str) -> Iterator[ResultWarning]:
    shapes = layout.head_shapes().most_common()
    if shapes and (taken := shapes[0][0]).key_size != taken.value_size:
        yield ResultWarning(
            "model_shape",
            f"{model} has keys of {taken.key_size} beside values of {taken.value_size}, "
            f"and the kernel has one head size: {taken.value_size} was taken",
            "Sweep the kernel that you serve this model with, as a kprof.Kernel.",
        )
    for shape, layers in shapes[1:]:
        yield _other_layers(model, layers, _heads(shape))


def _expert_warnings(layout: Layout, model: str) -> Iterator[ResultWarning]:
    shapes = layout.expert_shapes().most_common()
    if shapes and not shapes[0][0].gated:
        yield ResultWarning(
            "model_shape",
            f"the experts of {model} have no gate, so their first matmul is half as wide as a gated kernel's",
            "Sweep the kernel that you serve it with, as a kprof.Kernel: it may have another winner.",
        )
    for shape, layers in shapes[1:]:
        yield _other_layers(model, layers, _experts(shape))


def _other_layers(model: str, layers: int, shape: str) -> ResultWarning:
    return ResultWarning(
        "model_shape",
        f"the shape is that of most layers, and {layers} of those of {model} have {shape}",
        f"To cover them, add an experiment with `shape: {{{shape}}}`.",
    )


def _heads(shape: Heads) -> str:
    return f"heads: {shape.heads}, kv_heads: {shape.kv_heads}, head_size: {shape.value_size}"


def _experts(shape: Experts) -> str:
    return f"experts: {shape.count}, top_k: {shape.top_k}, expert_size: {shape.expert_size}"
