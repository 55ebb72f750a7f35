"""The worker that runs a script on its GPU, and times the configs of each autotuned launch as it comes."""

import contextlib
import math
import statistics
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
import triton
from triton.runtime.autotuner import Autotuner

from kprof.tuning.agreement import agreement
from kprof.tuning.configs import config_key, config_label
from kprof.tuning.launches import Gap, ScriptLaunch, ScriptSpec, Tuned
from kprof.tuning.run_script import run_script
from kprof.tuning.script_launches import definition, key_label, tuned_config, wrappers
from kprof.tuning.winners import Winner, config_values, tuning_key

_FINALISTS, _ROUNDS = 5, 10
_TRIAL_MS, _ROUND_MS, _WARMUP_MS = 50, 10, 2


def tune_script(spec: ScriptSpec, screened: list[ScriptLaunch], device: str) -> tuple[list[Tuned], list[Gap]]:
    """Also where the script raised errors."""
    if device.startswith("cuda"):
        torch.cuda.set_device(device)
    tuner = _ScriptTuner(screened)
    with tuner.tuning():
        errors = run_script(spec.file, spec.arguments, spec.seed)
    return tuner.tuned, errors


class _ScriptTuner:
    def __init__(self, screened: list[ScriptLaunch]) -> None:
        self.tuned: list[Tuned] = []
        self._screened = screened

    @contextlib.contextmanager
    def tuning(self) -> Iterator[None]:
        prune = Autotuner.prune_configs

        def fastest(tuner: Any, kwargs: dict[str, Any]) -> list[Any]:
            configs = list(prune(tuner, kwargs))
            # Only a launch passes `warmup`. `Autotuner.warmup` compiles every config, and runs none.
            return self._tune(tuner, configs, kwargs) if "warmup" in kwargs else configs

        # The disk cache is left out: it would remember the one config that is handed back as the only one.
        with mock.patch.multiple(
            Autotuner,
            prune_configs=fastest,
            check_disk_cache=lambda tuner, key, configs, benchmark: benchmark(),
        ):
            yield

    def _tune(self, tuner: Any, configs: list[Any], kwargs: dict[str, Any]) -> list[Any]:
        args, kernel = tuple(tuner.nargs.values()), list(wrappers(tuner))[-1]
        file, line = definition(kernel)
        tuned = Tuned(name=kernel.__name__, file=file, line=line, key=key_label(tuner, args, kwargs))
        chosen = {config: tuned_config(tuner, config.all_kwargs()) for config in configs}
        labels = {config: config_key(values) for config, values in chosen.items()}
        alike = [launch for launch in self._screened if tuned.is_of(launch) and not launch.guessed_at]
        rejected = {config_key(r.config) for one in alike[:1] for r in one.rows if r.outcome == "rejected"}
        tried = [config for config in configs if labels[config] not in rejected]
        found = agreement(tuner, tried, kwargs)
        tuned.checked = found.checked
        if found.differing:
            other, fault = next(iter(found.differing.items()))
            first, reference = config_label(chosen[other]), config_label(chosen[found.reference])
            tuned.dispute = (
                f"with {reference} as the reference, the outputs differ for {len(found.differing)} of "
                f"{len(tried)} configs. With {first}, {fault}"
            )
        times = {config: _time(tuner, config, args, kwargs, _TRIAL_MS) for config in tried}
        ran = sorted((config for config in tried if math.isfinite(times[config])), key=times.__getitem__)
        if not ran:
            return configs
        finalists: dict[Any, list[float]] = {config: [] for config in ran[:_FINALISTS]}
        for _ in range(_ROUNDS):
            for config, samples in finalists.items():
                samples.append(_time(tuner, config, args, kwargs, _ROUND_MS))
        best = min(finalists, key=lambda config: statistics.median(finalists[config]))
        tuned.median_ms = {labels[config]: times[config] if config in ran else None for config in tried}
        tuned.final_samples_ms = {labels[config]: samples for config, samples in finalists.items()}
        tuned.winner = Winner(tuning_key(tuner, tuner.nargs | kwargs), config_values(best.all_kwargs()))
        self.tuned.append(tuned)
        return [best]


def _time(tuner: Any, config: Any, args: tuple[Any, ...], kwargs: dict[str, Any], for_ms: float) -> float:
    """By the autotuner's own trial, which runs its hooks. Infinite if the config cannot run."""

    def timer(launch: Any, quantiles: Any) -> Any:
        return triton.testing.do_bench(launch, warmup=_WARMUP_MS, rep=for_ms, quantiles=quantiles)

    with mock.patch.dict(vars(tuner), do_bench=timer):
        return float(tuner._bench(*args, config=config, **kwargs)[0])
