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
from kprof.tuning.configs import Autotuned, KernelConfig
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
        self._candidates: dict[tuple[Any, str], list[Any]] = {}  # By autotuner and its key.
        self._supplied: dict[Any, Any] = {}  # The config of each autotuner that the launch has gone through.
        self.has_another_config = False  # Whether an autotuner would go on if this launch did not fit.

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

    def autotuned(self) -> list[Autotuned]:
        return [
            Autotuned(
                kernel=tuner.base_fn.__name__,
                values={k: repr(v) for k, v in own.all_kwargs().items() if (k, v) != ("num_ctas", 1)},
                pre_hook=bool(own.pre_hook),
                pre_hook_name=getattr(own.pre_hook, "__name__", None),
            )
            for tuner, own in self._supplied.items()
        ]

    def _autotune(self, tuner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """In place of `Autotuner.run`. It searches for nothing, and leaves what that would leave."""
        import triton

        positional, swept = (
            dict(zip(tuner.arg_names, args, strict=False)),
            _known(tuner, self._config, len(args)),
        )
        key = tuner, repr([(positional | kwargs).get(name) for name in tuner.keys])
        if key not in self._candidates:
            self._candidates[key] = _candidates(tuner, positional, kwargs, swept)
        candidates = self._candidates[key]
        while True:
            own = self._supplied[tuner] = candidates[0]
            given = {**own.all_kwargs(), **swept, **kwargs}
            tuner.best_config = best = copy.copy(own)
            best.kwargs = {name: given[name] for name in own.kwargs}
            vars(best).update(
                {name: given[name] for name in given.keys() & set(COMPILE_OPTIONS) & set(vars(own))}
            )
            if own.pre_hook:
                own.pre_hook(positional | given)
            self.has_another_config = len(candidates) > 1
            try:
                return tuner.fn.run(*args, **given)
            except triton.OutOfResources:
                if len(candidates) == 1:
                    raise
                del candidates[0]
            finally:
                self.has_another_config = False

    def _replacements(self) -> Iterator[tuple[type, Callable[..., Any]]]:
        import triton
        from triton.runtime.autotuner import Autotuner, Heuristics

        config, imposed, derive = self._config, self._imposed, Heuristics.run

        def autotuned(kernel: Any, *args: Any, **kwargs: Any) -> Any:
            return self._autotune(kernel, args, kwargs)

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


def _candidates(
    tuner: Any, positional: dict[str, Any], kwargs: dict[str, Any], swept: KernelConfig
) -> list[Any]:
    """The autotuner's config that is nearest to the swept one. If nothing is swept, all that it tries."""
    tuner.nargs = positional
    tried = list(tuner.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs)
    tuner.nargs = None
    if not swept:
        return tried

    def nearness(own: Any) -> tuple[int, bool, int]:
        equal = {name for name, value in own.all_kwargs().items() if name in swept and swept[name] == value}
        # Warps and stages must not choose the constants that are not swept: rows would not be comparable.
        return len(equal & own.kwargs.keys()), own in tried, len(equal) * (own.kwargs.keys() <= swept.keys())

    return [max([*tried, *tuner.configs], key=nearness)]


def _known(kernel: Any, config: KernelConfig, positional: int) -> KernelConfig:
    """The parameters that this kernel can still be given by name."""
    names = {*kernel.arg_names[positional:], *COMPILE_OPTIONS}
    return {name: value for name, value in config.items() if name in names}
