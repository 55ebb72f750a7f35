"""A kernel together with the shape and the space that one sweep asks of it."""

import importlib
import inspect
import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from kprof.errors import KprofError
from kprof.kernels.kernel import Kernel
from kprof.kernels.registry import COMPILE_OPTIONS, KERNELS, check_builtin_shape, check_keys
from kprof.plan.user_code import UserObject
from kprof.tuning.configs import KernelConfig, config_label
from kprof.tuning.settings import KernelChoice
from kprof.tuning.shapes import resolve_shape

MAX_CONFIGS = 1_000_000


@dataclass(frozen=True)
class ProblemSpec:
    """What a worker needs to build the problem."""

    settings: KernelChoice
    model_sizes: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class SpaceInfo:
    """The problem as plain data, for the process that never loads the kernel."""

    shape: dict[str, Any]
    space: dict[str, list[Any]]
    configs: list[KernelConfig]
    default: KernelConfig
    default_is_valid: bool
    flops: int | None
    bytes: int | None


class Problem:
    def __init__(self, spec: ProblemSpec) -> None:
        import torch

        self.settings = settings = spec.settings
        self.kernel = kernel = _load(settings.kernel)
        torch.manual_seed(settings.seed)
        try:
            check_keys(settings.space_changes(), _parameters(kernel), "parameter", settings.kernel)
            self.shape = resolve_shape(kernel.shape, settings, spec.model_sizes)
            if settings.kernel in KERNELS:
                check_builtin_shape(self.shape)
        except ValueError as error:
            raise KprofError(str(error)) from None
        self.check_shape = None if kernel.check_shape is None else {**self.shape, **kernel.check_shape}

    def arguments(self, device: object, shape: Mapping[str, Any]) -> tuple[Any, ...]:
        import torch

        torch.manual_seed(self.settings.seed)
        made = self.kernel.inputs(device, **shape)
        return tuple(made) if isinstance(made, tuple | list) else (made,)

    def allows(self, config: KernelConfig, shape: Mapping[str, Any]) -> bool:
        try:
            return self.kernel.valid is None or bool(self.kernel.valid(dict(config), dict(shape)))
        except Exception as error:
            raise KprofError(f"`valid` raised {summary(error)} for {config_label(config)}") from error

    def describe(self) -> SpaceInfo:
        name = self.settings.kernel
        space = {
            key: list(values)
            for key, values in {**self.kernel.space, **self.settings.space_changes()}.items()
        }
        if (size := math.prod(map(len, space.values()))) > MAX_CONFIGS:
            raise KprofError(f"{name} has {size:,} configs, and the limit is {MAX_CONFIGS:,}: narrow `space`")
        product = (dict(zip(space, values, strict=True)) for values in itertools.product(*space.values()))
        configs = [config for config in product if self.allows(config, self.shape)]
        if not configs:
            raise KprofError(f"{name}: `valid` allows none of the {size:,} configs at the shape {self.shape}")
        default = self.kernel.default_config
        # Its constraints may mention a parameter that only this sweep's space has.
        whole_default = {key: values[0] for key, values in space.items()} | default
        return SpaceInfo(
            plain_shape(self.shape),
            space,
            configs,
            default,
            self.allows(whole_default, self.shape),
            self.count("flops", self.shape),
            self.count("bytes_moved", self.shape),
        )

    def count(self, name: Literal["flops", "bytes_moved"], shape: Mapping[str, Any]) -> int | None:
        counter = getattr(self.kernel, name)
        try:
            return int(counter(**shape)) if counter else None
        except Exception as error:
            raise KprofError(f"{self.settings.kernel}: `{name}` raised {summary(error)}") from error


def plain_shape(shape: Mapping[str, Any]) -> dict[str, Any]:
    """As a result stores it."""
    return {key: v if isinstance(v, int | float | str | None) else str(v) for key, v in shape.items()}


def summary(error: BaseException) -> str:
    """One line. Triton's errors quote the kernel's source first, and give the cause last or beneath."""
    while error.__cause__ and type(error).__name__ in ("CompilationError", "InterpreterError"):
        error = error.__cause__
    text = getattr(error, "error_message", None) or str(error)
    return f"{type(error).__name__}: {' '.join(text.split())[:300]}".removesuffix(": ")


def _load(reference: str) -> Kernel:
    if reference in KERNELS:
        found = importlib.import_module(KERNELS[reference]).KERNEL
    else:
        found = UserObject.parse(reference).load()
    if not isinstance(found, Kernel):
        raise KprofError(f"{reference} is a {type(found).__name__}: wrap its launch code in a kprof.Kernel")
    return found


def _parameters(kernel: Kernel) -> list[str]:
    optional = (p.name for p in launch_parameters(kernel.launch) if p.default is not p.empty)
    return list(dict.fromkeys([*kernel.space, *optional, *COMPILE_OPTIONS]))


def launch_parameters(launch: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(launch).parameters.values())
    except ValueError:  # Compiled code may have no signature. It is then given the whole config.
        return [inspect.Parameter("config", inspect.Parameter.VAR_KEYWORD)]
