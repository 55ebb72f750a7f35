"""kprof's breakdown of a decode step against torch.profiler's, and against timing one layer and multiplying.

All are sampled interleaved in one process, and each is compared with the plain step of the same round.
"""

import argparse
import contextlib
import copy
import gc
import os
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers

from kprof.backends import find_devices, open_device
from kprof.kinds.llm import run as llm
from kprof.kinds.llm.module_tree import Block, find_blocks
from kprof.kinds.llm.settings import LlmSettings
from kprof.measure.sampler import Budget, Case, Timer, sample, wall_timer
from kprof.measure.signposts import CallSite, Signposts
from kprof.models.download import model_folder, resolve
from kprof.records.stats import estimate, paired_ratio
from kprof.records.timing import OTHER
from kprof.report.formatting import change

MODELS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": "float32",
    "ibm-granite/granite-3.1-1b-a400m-instruct": "bfloat16",
}
LOOP_RUNS = 3  # Before each timed run of an isolated block, as in a loop over it.


class ProfiledStep:
    """The step under torch.profiler. It sees only ops, unless each block opens a range."""

    def __init__(self, name: str, step: Case, blocks: Sequence[Block]) -> None:
        self._step, self._ranges = step, Signposts(blocks, self._in_range)
        self.case = replace(step, name=name, around=self._around)

    def table(self) -> object:
        return self._last.key_averages()

    @staticmethod
    def _in_range(
        site: CallSite, run: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        with torch.profiler.record_function(site.stage):
            return run(*args, **kwargs)

    @contextlib.contextmanager
    def _around(self) -> Iterator[None]:
        with self._step.around(), self._ranges.installed(), torch.profiler.profile() as self._last:
            yield


class IsolatedBlock:
    """One block, on the input that it had in the step. Each run gets its own copy of the cache."""

    def __init__(
        self, stage: str, run: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self._run, self._recorded = run, self._own_cache(args, kwargs)
        self.case = Case(stage, lambda: self._next(), self._around)

    @staticmethod
    def _own_cache(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        def own(value: Any) -> Any:
            return copy.deepcopy(value) if isinstance(value, transformers.Cache) else value

        return tuple(map(own, args)), {name: own(value) for name, value in kwargs.items()}

    @contextlib.contextmanager
    def _around(self) -> Iterator[None]:
        copies = [self._own_cache(*self._recorded) for _ in range(LOOP_RUNS + 1)]
        self._next, *earlier = (partial(self._run, *args, **kwargs) for args, kwargs in copies)
        for run in earlier:
            run()
        yield


def isolated_blocks(step: Case, blocks: Sequence[Block]) -> list[tuple[Case, str, int]]:
    """The middle layer's blocks and those outside the layers, each with its kind and its multiplier."""
    layers = sorted({block.layer for block in blocks if block.layer is not None})
    chosen = [
        block
        for block in blocks
        if block.kind != OTHER and not block.parent and block.layer in (None, layers[len(layers) // 2])
    ]
    found = []

    def observe(
        site: CallSite, run: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        times = 1 if site.layer is None else len(layers)
        found.append((IsolatedBlock(site.stage, run, args, kwargs).case, site.kind, times))
        return run(*args, **kwargs)

    with step.around(), Signposts(chosen, observe).installed():
        step.run()
    return found


def steps_to_table(case: Case, table: Callable[[], object], step: Case, timer: Timer) -> float:
    """From switching the profiler on for one step to having its table, in plain steps timed just before."""
    ratios = []
    for _ in range(3):
        gc.collect()
        with step.around():
            step_ms = timer(step.run)
        start = time.perf_counter()
        with case.around():
            timer(case.run)
        table()
        ratios.append((time.perf_counter() - start) * 1e3 / step_ms)
    return statistics.median(ratios)


def outermost(block: CallSite) -> CallSite:
    return outermost(block.parent) if block.parent else block


def compare(settings: LlmSettings, threads: int, seconds: float) -> None:
    folder = model_folder(resolve(settings.model_source()))
    device = open_device("torch", find_devices("torch")[0], threads)
    model, timer = llm.load(folder, settings, device).model, wall_timer(device)
    blocks = find_blocks(model.tree)
    with model.running():
        llm.fill_cache(model, device)
        step = llm.decode_case(model)
        ours, isolated = model.breakdown(step, blocks), isolated_blocks(step, blocks)
        peers = [
            ProfiledStep("torch.profiler, ops", step, []),
            ProfiledStep("torch.profiler, blocks", step, blocks),
        ]
        whole = [replace(step, name="control"), *ours.cases, *(peer.case for peer in peers)]
        cases = [step, *whole, *(case for case, _, _ in isolated)]
        timings = sample(cases, timer, Budget(warmup=2, max_seconds=seconds, margin=0))
        parts, plain = ours.parts(timings), timings[step.name].samples_ms
        one_run = {step.name: timings[step.name].model_copy(update={"samples_ms": plain[:1]})}
        tables = [(ours.cases[0], partial(ours.parts, one_run)), *((p.case, p.table) for p in peers)]
        answers = {case.name: steps_to_table(case, table, step, timer) for case, table in tables}

    step_ms = estimate(plain).median
    print(f"  step: {step_ms:.1f} ms in {settings.dtype}, {len(plain)} rounds, threads: {threads}")
    for case in whole:
        table = f"; {answers[case.name]:.1f} steps until its table" if case.name in answers else ""
        print(f"  {case.name}: {change(paired_ratio(timings[case.name].samples_ms, plain))}{table}")

    in_step: dict[str, list[list[float]]] = defaultdict(list)
    for span, members in parts:
        if members and span.layer_kind != OTHER:
            in_step[outermost(members[0]).kind].append(span.samples_ms)
    multiplied: dict[str, list[list[float]]] = defaultdict(list)
    for case, kind, times in isolated:
        multiplied[kind].append([times * ms for ms in timings[case.name].samples_ms])
    for name, kinds in (("kprof's blocks", in_step), ("one layer, multiplied", multiplied)):
        rows = [row for rows in kinds.values() for row in rows]
        print(f"  {name}, against the step: {change(paired_ratio(summed(rows), plain))}")
    shares = Counter({kind: statistics.median(summed(rows)) / step_ms for kind, rows in in_step.items()})
    for kind, share in shares.most_common():
        ratio = paired_ratio(summed(multiplied[kind]), summed(in_step[kind]))
        print(f"    {kind}, {share:.0%} of the step: multiplied against in the step, {change(ratio)}")


def summed(rows: list[list[float]]) -> list[float]:
    return [sum(one_round) for one_round in zip(*rows, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", nargs="+", default=list(MODELS), help="whose layers are all alike")
    parser.add_argument("--context", type=int, default=16)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=30, help="of sampling, for each model")
    options = parser.parse_args()
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Or it logs each start and stop.
    for model in options.model:
        written = {"model": model, "context": options.context, "dtype": MODELS.get(model, "auto")}
        settings = LlmSettings.model_validate(written, context={"folder": Path.cwd()})
        compare(settings, options.threads, options.seconds)
        gc.collect()


if __name__ == "__main__":
    main()
