"""A model on some GPUs: the types that it runs in, how it is split, and whether it fits."""

import math
from dataclasses import dataclass
from functools import cached_property

from kprof.errors import KprofError
from kprof.estimates.ops import Operands
from kprof.hardware.sheets import Sheet
from kprof.models.costs import ModelCosts, WeightType
from kprof.models.layers import Attention, Heads
from kprof.models.matrices import Matrix

# The rest is for activations, captured graphs and the runtime. It is also the default of vLLM.
USABLE_MEMORY = 0.9
_FLOAT_BYTES = {"float32": 4, "float16": 2, "bfloat16": 2}
# The bytes of a weight with its share of the scales: one for 16 in fp4, one for 32 in mxfp4, and one with a
# zero for 128 in int4.
_PACKED = {
    "fp8": (1, WeightType("fp8", "fp8")),
    "int8": (1, WeightType("int8", "int8")),
    "fp4": (0.5 + 1 / 16, WeightType("fp4", "fp4")),
    "mxfp4": (0.5 + 1 / 32, WeightType("mxfp4", "fp4")),
    "int4": (0.5 + 2.5 / 128, WeightType("int4")),
}
_STAYS_UNPACKED = ("router", "head", "embedding")
_LONGEST_CONTEXT = 2**30


class CannotRun(KprofError):
    """This model cannot be deployed so, though it may be on other GPUs or in other types."""


def check_costs(costs: ModelCosts, model: str) -> None:
    experts = costs.layout.expert_shapes()
    reason = costs.layout.uncounted()
    if not reason and not all(shape.top_k for shape in experts):
        reason = "the number of experts that a token chooses was not found"
    if not reason and not experts and any(matrix.role == "experts" for matrix in costs.matrices):
        reason = "the sizes of its experts were not found"
    if not reason and not (costs.layout.hidden_size and costs.matrices):
        reason = "its matrices were not found"
    if reason:
        raise KprofError(f"the costs of {model} ({costs.model_type}) are not known: {reason}")


@dataclass(frozen=True, eq=False)
class Deployment:
    costs: ModelCosts
    sheet: Sheet
    gpus: int = 1
    weights: str = "checkpoint"
    cache: str = "checkpoint"

    def __post_init__(self) -> None:
        self._check_heads()
        if self.as_stored and self.costs.weight_bytes is None:
            raise CannotRun(f"{self.costs.weight_bytes_reason}: choose `weights`")
        needed = self.packed.multiplies_in if self.packed else self.weights
        if needed in (*_FLOAT_BYTES, *_PACKED) and needed not in self.sheet.flops_per_s:
            has = [name for name in ("fp8", "int8") if name in self.sheet.flops_per_s]
            whose = ", which this checkpoint is in" if self.weights == "checkpoint" else ""
            raise CannotRun(
                f"the {self.sheet.title} cannot multiply in {needed}{whose}. "
                f"Choose `weights` from 16-bit, {', '.join(has)} and 4-bit, or another target"
            )

    def _check_heads(self) -> None:
        shapes = self.costs.layout.head_shapes()
        counts = {shape.heads for shape in shapes} or {self.costs.layout.hidden_size or 1}

        def divides(gpus: int) -> bool:
            shared = all(not shape.kv_heads % gpus or not gpus % shape.kv_heads for shape in shapes)
            return shared and not any(count % gpus for count in counts)

        if not divides(self.gpus):
            sizes = [f"{shape.heads} heads ({shape.kv_heads} for keys and values)" for shape in shapes]
            valid = ", ".join(str(gpus) for gpus in range(1, 65) if divides(gpus))
            raise CannotRun(
                f"a tensor parallelism of {self.gpus} does not divide the model's "
                f"{' and '.join(dict.fromkeys(sizes)) or f'width of {min(counts)}'}. These do: {valid}"
            )

    @cached_property
    def as_stored(self) -> bool:
        """A type that the checkpoint already has is taken with its own scales and its own exceptions."""
        stored = self.costs.packed_type.name if self.costs.packed_type else ""
        return self.weights in ("checkpoint", stored) or (self.weights == "4-bit" and stored.endswith("4"))

    @cached_property
    def packed(self) -> WeightType | None:
        has_fp4 = "fp4" in self.sheet.flops_per_s
        if not self.as_stored:
            name = ("fp4" if has_fp4 else "int4") if self.weights == "4-bit" else self.weights
            return _PACKED[name][1] if name in _PACKED else None
        stored = self.costs.packed_type
        if stored and stored.name == "fp4" and self.weights != "fp4" and not has_fp4:
            return WeightType("fp4")  # Engines unpack it, as they do any 4-bit weights.
        if stored and stored.name == "mxfp4" and has_fp4:
            return WeightType("mxfp4", "fp8")  # Its matrix units take 4-bit weights with 8-bit activations.
        return stored

    @cached_property
    def dtype(self) -> str:
        """Of the activations. Engines run a bfloat16 checkpoint in float16 where they must."""
        stated = self.weights if self.weights in _FLOAT_BYTES else self.costs.dtype or "bfloat16"
        if stated == "float32" and (self.weights not in ("checkpoint", "float32") or self.packed):
            stated = "bfloat16"
        return stated if stated in self.sheet.flops_per_s else "float16"

    @property
    def weight_type(self) -> str:
        return self.packed.name if self.packed else self.dtype

    @property
    def activation_bytes(self) -> int:
        return _FLOAT_BYTES[self.dtype]

    @property
    def cache_type(self) -> str:
        fp8 = self.cache == "fp8" or (self.cache == "checkpoint" and self.costs.fp8_cache)
        return "fp8" if fp8 else self.dtype

    def operands(self, matrix: Matrix) -> Operands:
        is_packed = matrix.packed if self.as_stored else matrix.role not in _STAYS_UNPACKED
        if not self.packed or not is_packed:
            return Operands(self.dtype, self.activation_bytes, self.activation_bytes)
        size = matrix.size_bytes / matrix.elements if self.as_stored else _PACKED[self.packed.name][0]
        # A B300's int8 units are slower than its 16-bit ones.
        rates, dtype = self.sheet.flops_per_s, self.packed.multiplies_in or self.dtype
        return Operands(dtype if rates[dtype] >= rates[self.dtype] else self.dtype, size)

    def heads(self, attention: Attention) -> Heads:
        """Those of one GPU."""
        shape = attention.shape
        kv_heads = math.ceil(shape.kv_heads / self.gpus)
        return Heads(shape.heads // self.gpus, kv_heads, shape.key_size, shape.value_size)

    def position_bytes(self, attention: Attention, gpus: int) -> float:
        """What one of so many GPUs holds of a position. Each has the whole of a latent cache."""
        kv_heads = attention.shape.kv_heads
        share = 1 if attention.latent_rank else math.ceil(kv_heads / gpus) / kv_heads
        elements = attention.position_bytes / _FLOAT_BYTES[self.costs.dtype or "bfloat16"]
        return share * elements * _FLOAT_BYTES.get(self.cache_type, 1)

    def weight_bytes(self, gpus: int = 1) -> int:
        """On each of so many GPUs; likewise the cache."""
        own = [matrix for matrix in self.costs.matrices if not matrix.tied]
        if self.as_stored and self.costs.weight_bytes:
            elsewhere = sum(matrix.size_bytes * (1 - 1 / matrix.shards(gpus)) for matrix in own)
            return round(self.costs.weight_bytes - elsewhere)
        rest = (self.costs.language_parameters - sum(m.elements for m in own)) * self.activation_bytes
        return round(rest + sum(m.elements * self.operands(m).weight_bytes / m.shards(gpus) for m in own))

    def cache_bytes(self, context: int, batch: int, gpus: int = 1) -> int:
        total = sum(layer.state_bytes for layer in self.costs.layout.layers) / gpus
        for attention in self.costs.layout.attention():
            if attention.cache_of is None:
                total += min(context, attention.window or context) * self.position_bytes(attention, gpus)
            total += context * attention.indexer.position_bytes if attention.indexer else 0
        return round(batch * total)

    @cached_property
    def _free_bytes(self) -> float:
        return USABLE_MEMORY * self.sheet.memory_bytes - self.weight_bytes(self.gpus)

    def fits(self, context: int, batch: int) -> bool:
        return self.cache_bytes(context, batch, self.gpus) <= self._free_bytes

    def max_batch(self, context: int) -> int:
        return max(0, int(self._free_bytes // self.cache_bytes(context, 1, self.gpus)))

    def max_context(self, batch: int) -> int:
        """Never more than the model's own limit."""
        low, high = 0, self.costs.max_context or _LONGEST_CONTEXT
        while low < high:
            middle = (low + high + 1) // 2
            low, high = (middle, high) if self.fits(middle, batch) else (low, middle - 1)
        return low
