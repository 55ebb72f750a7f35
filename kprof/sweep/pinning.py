"""Makes unmodified launch code run one config, whatever it or `@triton.autotune` would have chosen."""

import contextlib
import copy
import importlib.util
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any
from unittest import mock

from kprof.plan.kernels import COMPILE_OPTIONS
from kprof.records.sweep import Config
from kprof.sweep.problem import launch_parameters

HAS_TRITON = importlib.util.find_spec("triton") is not None


class Pinned:
    """Inside `with`, calling this launches the config.

    `launch` is given the parameters that it takes. The others are set at each Triton launch inside it.
    """

    def __init__(self, launch: Callable[..., Any], arguments: Sequence[Any], config: Config) -> None:
        parameters = launch_parameters(launch)
        takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters)
        taken = {k: v for k, v in config.items() if takes_all or any(p.name == k for p in parameters)}
        self._launch = partial(launch, *arguments, **taken)
        self._config = config
        self._imposed = {name: value for name, value in config.items() if name not in taken}
        self._patches = contextlib.ExitStack()

    def __call__(self) -> Any:
        return self._launch()

    def __enter__(self) -> "Pinned":
        for owner, replacement in self._replacements() if HAS_TRITON else ():
            self._patches.enter_context(mock.patch.object(owner, "run", replacement))
        return self

    def __exit__(self, *_: object) -> None:
        self._patches.close()

    def _replacements(self) -> Iterator[tuple[type, Callable[..., Any]]]:
        import triton
        from triton.runtime.autotuner import Autotuner, Heuristics

        config, imposed, derive = self._config, self._imposed, Heuristics.run

        def autotuned(kernel: Any, *args: Any, **kwargs: Any) -> Any:
            first = kernel.configs[0]
            kwargs = {**first.all_kwargs(), **_known(kernel, config, len(args)), **kwargs}
            if first.pre_hook:
                first.pre_hook({**dict(zip(kernel.arg_names, args, strict=False)), **kwargs})
            return kernel.fn.run(*args, **kwargs)

        def derived(kernel: Any, *args: Any, **kwargs: Any) -> Any:
            swept = {name: config[name] for name in kernel.values if name in config}
            kernel = copy.copy(kernel)
            kernel.values = {name: rule for name, rule in kernel.values.items() if name not in swept}
            return _imposing(derive, imposed)(kernel, *args, **{**swept, **kwargs})

        yield Autotuner, autotuned
        yield Heuristics, derived
        if imposed and triton.knobs.runtime.interpret:
            from triton.runtime.interpreter import InterpretedFunction

            yield InterpretedFunction, _imposing(InterpretedFunction.run, imposed)
        elif imposed:
            yield triton.JITFunction, _imposing(triton.JITFunction.run, imposed)


def _imposing(run: Callable[..., Any], imposed: Config) -> Callable[..., Any]:
    def replacement(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        values = [imposed.get(name, value) for name, value in zip(kernel.arg_names, args, strict=False)]
        return run(kernel, *values, **{**kwargs, **_known(kernel, imposed, len(args))})

    return replacement


def _known(kernel: Any, config: Config, positional: int) -> Config:
    """The parameters that this kernel can still be given by name."""
    names = {*kernel.arg_names[positional:], *COMPILE_OPTIONS}
    return {name: value for name, value in config.items() if name in names}
