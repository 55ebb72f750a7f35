"""How a checkpoint says that its weights are packed, and the bytes that they then take."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from kprof.measure.layer_kinds import BLOCKS, MOE_PARTS, match
from kprof.models.checkpoint import read_json
from kprof.models.costs import WeightType
from kprof.models.modules import ModuleNode, Weight

_LEFT_OUT = ("modules_to_not_convert", "exclude_modules", "ignore", "ignored_layers", "llm_int8_skip_modules")
_PARTLY = ("dynamic", "modules_in_block_to_quantize", "lm_head")  # These change which matrices GPTQ packs.
_ROW = 2**62  # A group that is as long as any row.


@dataclass(frozen=True)
class _Packing:
    bits: int
    group: tuple[int, int]  # The rows and columns that share a scale.
    group_bytes: float  # Its scale, and its zero point if it has one.

    def size_bytes(self, weight: Weight) -> int:
        *stacked, rows, columns = weight.shape
        groups = math.prod(stacked) * math.ceil(rows / self.group[0]) * math.ceil(columns / self.group[1])
        if self.group[0] == 1 and self.group[1] != _ROW:  # Some families store a matrix transposed.
            groups = weight.elements // self.group[1]
        return weight.elements * self.bits // 8 + int(groups * self.group_bytes)


@dataclass(frozen=True)
class Quantisation:
    method: str
    recipe: Mapping[str, Any]

    def weight_bytes(self, tree: ModuleNode) -> int | None:
        """Of an unquantised model's weights once they are packed so. None for an unknown recipe."""
        if (packed := self.packed_bytes(tree)) is None:
            return None
        return sum(packed.get(weight.identity, weight.size_bytes) for weight in tree.all_weights())

    def packed_bytes(self, tree: ModuleNode) -> dict[int, int] | None:
        """Of each weight that it packs, by the weight's identity."""
        if not (packing := self._packing()):
            return None
        sizes: dict[int, int | None] = {}

        def add(node: ModuleNode, kinds: set[str | None]) -> None:
            if re.search("Linear|Conv1D", type(node.module).__name__):  # GPT-2's name for one.
                kinds = kinds | {"linear"}
            for weight in node.weights:
                packed = weight.multiplies and self._packs(node.path, kinds)
                sizes.setdefault(weight.identity, packing.size_bytes(weight) if packed else None)
            for child in node.children:
                add(child, kinds | {match(child.module, child.name, table) for table in (BLOCKS, MOE_PARTS)})

        add(tree, set())
        return {identity: size for identity, size in sizes.items() if size is not None}

    def weight_type(self) -> WeightType | None:
        if not (packing := self._packing()):
            return None
        match self.method:
            case "fp8" | "fbgemm_fp8":
                return WeightType("fp8", "fp8")
            case "nvfp4":
                return WeightType("fp4", "fp4")
            case "mxfp4":
                return WeightType("mxfp4")
            case "compressed-tensors":
                [group] = self.recipe["config_groups"].values()
                name = f"{'fp' if group['weights'].get('type') == 'float' else 'int'}{packing.bits}"
                rounded = (group.get("input_activations") or {}).get("num_bits") == packing.bits
                return WeightType(name, name if rounded else None)
        return WeightType(f"int{packing.bits}")

    def fp8_cache(self) -> bool:
        scheme = self.recipe.get("kv_cache_scheme")
        eight_bits = isinstance(scheme, dict) and scheme.get("num_bits") == 8
        return eight_bits or self.recipe.get("kv_cache_quant_algo") == "FP8"

    def _packs(self, path: str, kinds: set[str | None]) -> bool:
        if self.method == "mlx":
            return bool(kinds & {"linear", "experts", "embedding"})
        patterns = [pattern for key in _LEFT_OUT for pattern in self.recipe.get(key) or ()]
        if kinds & {"head", "router"} or any(_names(pattern, path) for pattern in patterns):
            return False
        return "experts" in kinds or ("linear" in kinds and self.method != "mxfp4")

    def _packing(self) -> _Packing | None:
        recipe = self.recipe
        bits, size = recipe.get("bits"), recipe.get("group_size") or -1
        group = (1, size if size > 0 else _ROW)
        match self.method:
            case "fp8" | "fbgemm_fp8":
                rows, columns = recipe.get("weight_block_size") or (_ROW if self.method == "fp8" else 1, _ROW)
                return _Packing(8, (rows, columns), 4)
            case "mxfp4":
                return _Packing(4, (1, 32), 1)
            case "nvfp4":
                return _Packing(4, (1, 16), 1)
            case "awq" | "gptq" if bits and not any(map(recipe.get, _PARTLY)):
                return _Packing(bits, group, 2 + bits / 8)
            case "mlx" if bits and not any(isinstance(value, dict | bool) for value in recipe.values()):
                return _Packing(bits, group, 4 if recipe.get("mode", "affine") == "affine" else 1)
            case "compressed-tensors" if len(groups := recipe.get("config_groups") or {}) == 1:
                [only] = groups.values()
                if isinstance(only, dict) and only.get("weights") and only.get("targets") == ["Linear"]:
                    return _compressed(only["weights"])
        return None


def _compressed(weights: Mapping[str, Any]) -> _Packing:
    bits, strategy = weights["num_bits"], weights.get("strategy")
    rows, columns = weights.get("block_structure") or (1, weights.get("group_size") or _ROW)
    scale_bytes = 1 if bits == 4 and weights.get("type") == "float" else 2
    zero_bytes = 0 if weights.get("symmetric", True) else bits / 8
    return _Packing(bits, (_ROW if strategy == "tensor" else rows, columns), scale_bytes + zero_bytes)


def _names(pattern: str, path: str) -> bool:
    """Quantisers name a module by a regular expression, a glob, or a part of its path."""
    if pattern.startswith("re:"):
        return bool(re.match(pattern[3:], path))
    return fnmatchcase(f".{path}.", f"*.{pattern}.*") if "*" in pattern else f".{pattern}." in f".{path}."


def read_quantisation(folder: Path) -> Quantisation | None:
    config = read_json(folder / "config.json")
    if isinstance(recipe := config.get("quantization"), dict):
        return Quantisation("mlx", recipe)
    recipe = config.get("quantization_config") or (config.get("text_config") or {}).get("quantization_config")
    if not recipe and (beside := folder / "hf_quant_config.json").exists():  # NVIDIA's ModelOpt writes this.
        recipe = read_json(beside).get("quantization")
    if not recipe:
        return None
    return Quantisation(
        str(recipe.get("quant_algo") or recipe.get("quant_method", "a quantiser")).lower(), recipe
    )
