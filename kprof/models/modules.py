"""A model's modules and their weights, in the same terms for torch and MLX."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Self

from kprof.records.dtypes import dtype_name


@dataclass(frozen=True)
class Weight:
    name: str
    shape: tuple[int, ...]  # As it multiplies, not as it is packed.
    size_bytes: int  # With its quantisation scales.
    type: str
    identity: int  # Equal for tied weights.
    scale_type: str | None = None  # If it is quantised.

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def multiplies(self) -> bool:
        return len(self.shape) > 1 and "bias" not in self.name

    @classmethod
    def of(cls, name: str, tensor: Any) -> Self:
        """Of a torch tensor or an MLX array that is not quantised."""
        return cls(name, tuple(tensor.shape), tensor.nbytes, dtype_name(tensor), id(tensor))


@dataclass(eq=False)
class ModuleNode:
    path: str
    module: object
    weights: list[Weight]  # Its own, without its children's.
    children: list["ModuleNode"] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]

    def walk(self) -> Iterator["ModuleNode"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def all_weights(self) -> list[Weight]:
        return list({weight.identity: weight for node in self.walk() for weight in node.weights}.values())
