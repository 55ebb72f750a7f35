"""`kind: llm`: times prefill and decode of a causal language model, and says where the time goes."""

import contextlib
import importlib
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from kprof.backends import open_device
from kprof.errors import Skip
from kprof.measure.breakdown import coverage_notices, with_remainder
from kprof.measure.device import Device
from kprof.measure.sampler import Budget, Case, sample, wall_timer
from kprof.models.anatomy import Block, find_blocks
from kprof.models.architecture import read_architecture
from kprof.models.census import Census, Watcher
from kprof.models.checkpoint import read_json
from kprof.models.count_notices import count_notices
from kprof.models.download import model_folder
from kprof.models.language import LanguageModel
from kprof.models.prompt import token_rows
from kprof.plan.backends import BACKENDS
from kprof.plan.kinds.llm import LlmSettings
from kprof.plan.task import Task
from kprof.records.llm import Architecture, LlmFacts
from kprof.records.result import Measurement
from kprof.records.timing import Notice, Span, Timing

_POSITION_TABLES = ("wpe", "embed_positions", "position_embeddings")
_PIPELINED_SECONDS = 0.5
_PIPELINED_STEPS = 32


@dataclass(frozen=True)
class Loaded:
    """A model on its device, with its prompt set."""

    model: LanguageModel
    device: Device
    architecture: Architecture
    load_peak_bytes: int | None


def profile(task: Task[LlmSettings]) -> Measurement:
    assert task.device
    device = open_device(task.settings.backend, task.device, task.threads)
    return measure(load(model_folder(task.manifests[0]), task.settings, device), task.settings)


def load(folder: Path, settings: LlmSettings, device: Device) -> Loaded:
    architecture = read_architecture(read_json(folder / "config.json"))
    backend = importlib.import_module(BACKENDS[settings.backend].llm)
    print(f"Loading {settings.model} on {device.info.name} ({device.info.id})")
    device.reset_peak()
    model: LanguageModel = backend.load(folder, settings, device)
    load_peak_bytes = device.peak_bytes()
    if architecture.max_context and settings.context >= architecture.max_context:
        reason = f"token {settings.context + 1} is past the model's {architecture.max_context} positions"
        if any(node.name in _POSITION_TABLES for node in model.tree.walk()):
            raise Skip(reason)
        model.notices.append(
            Notice(code="context", message=reason, next_step="The time holds; the output may not.")
        )
    rows, notices = token_rows(
        folder,
        settings.prompt,
        settings.batch,
        settings.context + 1,
        architecture.vocab_size,
        settings.seed,
        settings.trust_remote_code,
    )
    model.notices += notices
    model.set_tokens(rows)
    return Loaded(model, device, architecture, load_peak_bytes)


def measure(loaded: Loaded, settings: LlmSettings) -> Measurement:
    model, device = loaded.model, loaded.device
    blocks = find_blocks(model.tree)
    found = Measurement(notices=list(model.notices))
    with model.running():
        # Memory is read now, before kprof holds a copy of the cache or any recorded input.
        watcher = Watcher(model, blocks, loaded.architecture)
        device.reset_peak()
        _, prefill_census = watcher.run(model.prefill, 0, device.finish)
        start = time.perf_counter()
        output, decode_census = watcher.run(model.decode, settings.context, device.finish)
        rough_step_s = time.perf_counter() - start
        peak_bytes = device.peak_bytes()
        found.notices += count_notices(model, blocks, decode_census, model.finite(output[1]))

        prefill, decode = prefill_case(model), decode_case(model)
        phase = partial(_phase, loaded, settings, blocks, found)
        phase(prefill, prefill_census, settings.batch * settings.context, [])
        fill_cache(model, device)
        steps = min(_PIPELINED_STEPS, max(2, int(_PIPELINED_SECONDS / rough_step_s)))
        beside = (
            [Case("decode_pipelined", partial(model.pipelined, steps), decode.around, steps)]
            if model.pipelined
            else []
        )
        phase(decode, decode_census, settings.batch, beside)

    weights = model.tree.all_weights()
    types: Counter[str] = Counter()
    for weight in weights:
        types[weight.type] += weight.size_bytes
    censuses = {"prefill": prefill_census, "decode": decode_census}
    found.dtype = next((dtype for dtype, _ in decode_census.dtypes.most_common(1)), None)
    found.llm = LlmFacts(
        architecture=loaded.architecture,
        parameters=sum(weight.elements for weight in weights) if model.counts_flops else None,
        weight_bytes=types.total(),
        weight_types=dict(types.most_common()),
        implementation=model.implementation,
        load_ms=model.load_ms,
        load_peak_bytes=loaded.load_peak_bytes,
        peak_bytes=peak_bytes,
        peak_method=device.peak_method,
        routing={name: routing for name, census in censuses.items() if (routing := census.routing())},
    )
    return found


def prefill_case(model: LanguageModel) -> Case:
    return Case("prefill", model.prefill, partial(_after, model.clear))


def decode_case(model: LanguageModel) -> Case:
    """Needs `fill_cache` first. Every sample then starts from that cache."""
    return Case("decode", model.decode, partial(_after, model.rewind))


def fill_cache(model: LanguageModel, device: Device) -> None:
    model.clear()
    device.finish(model.prefill())
    model.keep()


@contextlib.contextmanager
def _after(set_up: Callable[[], None]) -> Iterator[None]:
    set_up()
    yield


def _phase(
    loaded: Loaded,
    settings: LlmSettings,
    blocks: Sequence[Block],
    found: Measurement,
    step: Case,
    census: Census,
    tokens: int,
    beside: list[Case],
) -> None:
    """Samples one phase with its breakdown, and adds both to `found`."""
    print(f"Timing {step.name}")
    model, breakdown, notices = loaded.model, None, []
    if step.name in settings.breakdown:
        try:
            breakdown = model.breakdown(step, blocks)
        except MemoryError as error:
            next_step = "Lower `context` or `batch` to get one."
            notices.append(Notice(code="no_breakdown", message=f"no breakdown: {error}", next_step=next_step))
    cases = [step, *beside, *(breakdown.cases if breakdown else [])]
    timings = sample(cases, wall_timer(loaded.device), Budget.of(settings))
    timing: Timing = timings[step.name]
    timing.bytes = sum(census.bytes.values())
    timing.flops = sum(census.flops.values()) if model.counts_flops else None
    if breakdown:
        timing.method = breakdown.method
        if breakdown.method == "signposts":
            timing.instrumented_ms = timings[breakdown.cases[0].name].samples_ms
        parts: list[Span] = []
        for span, members in breakdown.parts(timings):
            span.bytes = sum(census.bytes[block] for block in members)
            span.flops = sum(census.flops[block] for block in members) if model.counts_flops else None
            parts.append(span)
        spans = with_remainder(parts, timing)
        found.spans += spans
        found.timeline += breakdown.timeline(len(timing.samples_ms))
        notices += coverage_notices(spans)
    timing.notices += notices
    for case in (step, *beside):
        timings[case.name].tokens = tokens
        found.timings.append(timings[case.name])
