"""A tunable operation: how to make its inputs, launch it and check it, and what may be varied."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Kernel:
    """Ordinary launch code, described so that kprof can sweep it, and compare it with other implementations.

    `launch` and `reference` return a tensor or a tuple of them, including whatever they wrote in place.
    """

    inputs: Callable[..., Sequence[Any]]  # (device, **shape) -> arguments
    launch: Callable[..., Any]  # (*arguments, **config) -> output
    reference: Callable[..., Any]  # (*arguments) -> output
    space: Mapping[str, Sequence[Any]]
    shape: Mapping[str, Any]
    check_shape: Mapping[str, Any] | None = None  # Replaces these keys of `shape` in the CPU interpreter.
    default: Mapping[str, Any] | None = None  # Otherwise the first value of each parameter.
    valid: Callable[[dict[str, Any], dict[str, Any]], bool] | None = None  # (config, shape)
    flops: Callable[..., float] | None = None  # (**shape)
    bytes_moved: Callable[..., float] | None = None  # (**shape)
    tolerance: float | None = None  # Relative; otherwise chosen by the output's dtype.
    norm_tolerance: float | None = None  # The error's norm over the output's, where `tolerance` must be wide.
    alternatives: Mapping[str, Callable[..., Any]] = field(default_factory=dict)  # Each like `reference`.
    best: Callable[..., Any] | None = None  # Like `reference`: the fastest that eager PyTorch offers.
    # The rest is for comparing implementations. The first two are like `reference`.
    unfused: Callable[..., Any] | None = None  # The baseline, in plain PyTorch. Otherwise `reference` is.
    mlx: Callable[..., Any] | None = None  # Takes and returns MLX arrays in place of tensors.
    # (output, *arguments) -> what is compared in its place, where several outputs are right.
    comparable: Callable[..., Any] | None = None
    cpu_shape: Mapping[str, Any] | None = None  # Replaces these keys of `shape` when a CPU is timed.

    def __post_init__(self) -> None:
        required = ("inputs", "launch", "reference")
        for name in (*required, "valid", "flops", "bytes_moved", "comparable", "unfused", "best", "mlx"):
            value = getattr(self, name)
            if not callable(value) and (value is not None or name in required):
                raise TypeError(f"Kernel: `{name}` must be a function, not {value!r}")
        parts = {"check_shape": "shape", "cpu_shape": "shape", "default": "space"}
        for name in ("space", "shape", "alternatives", *parts):
            value = getattr(self, name)
            if not isinstance(value, Mapping) and not (value is None and name in parts):
                raise TypeError(f"Kernel: `{name}` must be a dict, not {value!r}")
        object.__setattr__(self, "space", {name: _choices(name, self.space[name]) for name in self.space})
        for name, known in parts.items():
            if unknown := [key for key in getattr(self, name) or {} if key not in getattr(self, known)]:
                raise ValueError(f"Kernel: `{name}` has '{unknown[0]}', which `{known}` does not")
        for name in ("tolerance", "norm_tolerance"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int | float) and value >= 0):
                raise ValueError(f"Kernel: `{name}` must be a number, 0 or more, not {value!r}")

    @property
    def default_config(self) -> dict[str, Any]:
        return {name: values[0] for name, values in self.space.items()} | dict(self.default or {})


def _choices(name: str, values: object) -> list[Any]:
    if isinstance(values, str) or not isinstance(values, Iterable) or not (listed := list(values)):
        raise ValueError(f"Kernel: `space` needs a list of values for '{name}', not {values!r}")
    for value in listed:
        if not isinstance(value, int | float | str | None):
            raise TypeError(
                f"Kernel: '{name}' has the value {value!r}. Results store numbers, text, booleans and None: "
                "sweep a name for it, and look the name up in `launch`"
            )
    return list(dict.fromkeys(listed))
