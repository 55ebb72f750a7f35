"""Makes unmodified launch code run one config, whatever it or `@triton.autotune` would have chosen."""

import contextlib
import copy
import importlib.util
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any
from unittest import mock

from kprof.kernels.registry import COMPILE_OPTIONS
from kprof.records.warning import ResultWarning
from kprof.tuning.attempt import Attempt
from kprof.tuning.configs import KernelConfig
from kprof.tuning.problem import launch_parameters

HAS_TRITON = importlib.util.find_spec("triton") is not None


class PinnedLaunch:
    """Inside `with`, calling this launches the config.

    `launch` is given the parameters that it takes. The others are set at each Triton launch inside it.
    """

    def __init__(self, launch: Callable[..., Any], arguments: Sequence[Any], config: KernelConfig) -> None:
        parameters = launch_parameters(launch)
        takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters)
        taken = {k: v for k, v in config.items() if takes_all or any(p.name == k for p in parameters)}
        self._launch = partial(launch, *arguments, **taken)
        self._config = config
        self._imposed = {name: value for name, value in config.items() if name not in taken}
        self._patches = contextlib.ExitStack()
        # (parameter, kernel): an argument that was changed at a launch whose grid cannot follow it.
        self._under_fixed_grids: set[tuple[str, str]] = set()
        self.first_configs: dict[Any, Any] = {}  # Of each `@triton.autotune` that it has gone through.

    def __call__(self) -> Any:
        return self._launch()

    def __enter__(self) -> "PinnedLaunch":
        for owner, replacement in self._replacements() if HAS_TRITON else ():
            self._patches.enter_context(mock.patch.object(owner, "run", replacement))
        return self

    def __exit__(self, *_: object) -> None:
        self._patches.close()

    def fixed_grid_problem(self) -> str | None:
        where = ", ".join(f"{name} of {kernel}" for name, kernel in sorted(self._under_fixed_grids))
        return f"kprof sets {where}, but the grid is a plain tuple and stays as it was" if where else None

    def _replacements(self) -> Iterator[tuple[type, Callable[..., Any]]]:
        import triton
        from triton.runtime.autotuner import Autotuner, Heuristics

        config, imposed, derive = self._config, self._imposed, Heuristics.run

        def autotuned(kernel: Any, *args: Any, **kwargs: Any) -> Any:
            first = self.first_configs[kernel] = kernel.configs[0]
            kwargs = {**first.all_kwargs(), **_known(kernel, config, len(args)), **kwargs}
            if first.pre_hook:
                first.pre_hook({**dict(zip(kernel.arg_names, args, strict=False)), **kwargs})
            return kernel.fn.run(*args, **kwargs)

        def derived(kernel: Any, *args: Any, **kwargs: Any) -> Any:
            swept = {name: config[name] for name in kernel.values if name in config}
            kernel = copy.copy(kernel)
            kernel.values = {name: rule for name, rule in kernel.values.items() if name not in swept}
            return self._imposing(derive)(kernel, *args, **{**swept, **kwargs})

        yield Autotuner, autotuned
        yield Heuristics, derived
        if imposed and triton.knobs.runtime.interpret:
            from triton.runtime.interpreter import InterpretedFunction

            yield InterpretedFunction, self._imposing(InterpretedFunction.run)
        elif imposed:
            yield triton.JITFunction, self._imposing(triton.JITFunction.run)

    def _imposing(self, run: Callable[..., Any]) -> Callable[..., Any]:
        imposed = self._imposed

        def replacement(kernel: Any, *args: Any, **kwargs: Any) -> Any:
            positional = dict(zip(kernel.arg_names, args, strict=False))
            if not callable(kwargs.get("grid")):
                self._note_changes(kernel, positional | kwargs)
            values = [imposed.get(name, value) for name, value in positional.items()]
            return run(kernel, *values, **{**kwargs, **_known(kernel, imposed, len(args))})

        return replacement

    def _note_changes(self, kernel: Any, given: dict[str, Any]) -> None:
        function = kernel
        while hasattr(function, "fn"):
            function = function.fn
        for name in self._imposed.keys() & set(kernel.arg_names) - set(COMPILE_OPTIONS):
            if name not in given or given[name] != self._imposed[name]:
                self._under_fixed_grids.add((name, function.__name__))


def fixed_grid_warnings(attempts: Iterable[Attempt]) -> list[ResultWarning]:
    """From screening or compiling, where an attempt that went well has no other reason."""
    next_step = (
        "If the grid depends on that value, configs will skip or repeat work: "
        "make the grid a function of the arguments, or have `launch` take the parameter."
    )
    problems = {attempt.reason for attempt in attempts if attempt.status == "ok" and attempt.reason}
    return [ResultWarning(code="fixed_grid", message=text, next_step=next_step) for text in sorted(problems)]


def _known(kernel: Any, config: KernelConfig, positional: int) -> KernelConfig:
    """The parameters that this kernel can still be given by name."""
    names = {*kernel.arg_names[positional:], *COMPILE_OPTIONS}
    return {name: value for name, value in config.items() if name in names}
