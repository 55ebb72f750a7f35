"""`kind: llm`: times prefill and decode of a causal language model, and says where the time goes."""

import time
from collections import Counter
from collections.abc import Sequence
from functools import partial

from kprof.backends import open_device
from kprof.kinds.llm.cost_warnings import cost_warnings
from kprof.kinds.llm.costs import HALF_TYPES, CostCounter, Costs
from kprof.kinds.llm.facts import HostTime, LlmFacts, Paging, Promotion
from kprof.kinds.llm.host_time import ThreadClock, idle_time
from kprof.kinds.llm.language_model import LanguageModel
from kprof.kinds.llm.loading import LoadedModel, load
from kprof.kinds.llm.module_tree import Block, find_blocks
from kprof.kinds.llm.paging import PagingCounter
from kprof.kinds.llm.settings import LlmSettings
from kprof.kinds.llm.weight_types import commonest
from kprof.measure.breakdown import coverage_warnings, with_remainder
from kprof.measure.device import Device
from kprof.measure.sampler import Budget, Case, after_calling, sample, wall_timer
from kprof.models.download import model_folder
from kprof.plan.task import Task
from kprof.records.result import Measurement
from kprof.records.timing import Span, Timing
from kprof.records.warning import ResultWarning

_PIPELINED_SECONDS = 0.5
_PIPELINED_STEPS = 32
_PROFILED_STEPS = 3


def profile(task: Task[LlmSettings]) -> Measurement:
    assert task.device
    device = open_device(task.settings.backend, task.device, task.threads)
    return measure(load(model_folder(task.manifests[0]), task.settings, device), task.settings)


def measure(loaded: LoadedModel, settings: LlmSettings) -> Measurement:
    model, device = loaded.model, loaded.device
    blocks = find_blocks(model.tree)
    found = Measurement()
    with model.running():
        # Memory is read now, before kprof holds a copy of the cache or any recorded input.
        cost_counter = CostCounter(model, blocks, loaded.architecture)
        device.reset_peak()
        _, prefill_costs = cost_counter.run(model.prefill, 0, device.finish)
        start = time.perf_counter()
        output, decode_costs = cost_counter.run(model.decode, settings.context, device.finish)
        rough_step_s = time.perf_counter() - start
        peak_bytes = device.peak_bytes()
        found.warnings += cost_warnings(model, blocks, decode_costs, model.finite(output[1]))

        time_phase = partial(_time_phase, loaded, settings, blocks, found)
        tokens = settings.batch * settings.context
        prefill = Case("prefill", model.prefill, partial(after_calling, model.clear_cache))
        paging = {"prefill": time_phase([prefill], prefill_costs, tokens)}
        fill_cache(model, device)
        cases = [decode_case(model)]
        if model.pipelined:
            steps = min(_PIPELINED_STEPS, max(2, int(_PIPELINED_SECONDS / rough_step_s)))
            cases.append(Case("decode_pipelined", partial(model.pipelined, steps), cases[0].around, steps))
        clock = ThreadClock(cases[-1])
        if not model.profiled:
            cases[-1] = clock.case
        paging["decode"] = time_phase(cases, decode_costs, settings.batch)
        host_time: HostTime | None
        if model.profiled:  # Last of all, because a profiler can leave a GPU's launches slower.
            host_time = idle_time(
                found.timings[-1], [model.profiled(cases[0]) for _ in range(_PROFILED_STEPS)]
            )
        else:
            host_time = clock.host_time(found.timings[-1])

    found.warnings[:0] = model.warnings
    weights = model.tree.all_weights()
    types: Counter[str] = Counter()
    for weight in weights:
        types[weight.type] += weight.size_bytes
    phase_costs = {"prefill": prefill_costs, "decode": decode_costs}
    found.dtype = commonest(decode_costs.dtypes)
    found.facts = LlmFacts(
        architecture=loaded.architecture,
        parameters=sum(weight.elements for weight in weights) if model.counts_flops else None,
        weight_bytes=types.total(),
        weight_types=dict(types.most_common()),
        implementation=model.implementation,
        load_ms=model.load_ms,
        load_peak_bytes=loaded.load_peak_bytes,
        peak_bytes=peak_bytes,
        peak_method=device.peak_method,
        routing={name: routing for name, costs in phase_costs.items() if (routing := costs.routing())},
        paging=paging,
        promotion=decode_costs.promotion() or _promoted_on_load(loaded, settings, types),
        host_time=host_time,
    )
    return found


def _promoted_on_load(loaded: LoadedModel, settings: LlmSettings, types: Counter[str]) -> Promotion | None:
    """transformers follows the type that config.json names, whatever the files hold."""
    expected = settings.dtype != "auto" or any(warning.code == "dtype" for warning in loaded.model.warnings)
    if expected or loaded.stored_type not in HALF_TYPES or commonest(types) != "float32":
        return None
    return Promotion(stored=loaded.stored_type, share=1, stage=None)


def decode_case(model: LanguageModel) -> Case:
    """Needs `fill_cache` first. Every sample then starts from that cache."""
    return Case("decode", model.decode, partial(after_calling, model.restore_cache))


def fill_cache(model: LanguageModel, device: Device) -> None:
    model.clear_cache()
    device.finish(model.prefill())
    model.save_cache()


def _time_phase(
    loaded: LoadedModel,
    settings: LlmSettings,
    blocks: Sequence[Block],
    found: Measurement,
    timed: list[Case],
    costs: Costs,
    tokens: int,
) -> Paging:
    """Samples these cases with the breakdown of the first, and adds it all to `found`."""
    step = timed[0]
    print(f"Timing {step.name}")
    model, breakdown, warnings = loaded.model, None, []
    if step.name in settings.breakdown:
        try:
            breakdown = model.breakdown(step, blocks)
        except MemoryError as error:
            next_step = "Lower `context` or `batch` to get one."
            warnings.append(
                ResultWarning(code="no_breakdown", message=f"no breakdown: {error}", next_step=next_step)
            )
    cases = [*timed, *(breakdown.cases if breakdown else [])]
    counter = PagingCounter()
    timings = sample(cases, wall_timer(loaded.device), Budget.of(settings))
    paging = counter.read()
    timing: Timing = timings[step.name]
    timing.bytes = sum(costs.bytes.values())
    timing.flops = sum(costs.flops.values()) if model.counts_flops else None
    if breakdown:
        timing.method = breakdown.method
        if breakdown.method == "signposts":
            timing.instrumented_ms = timings[breakdown.cases[0].name].samples_ms
        parts: list[Span] = []
        for span, members in breakdown.parts(timings):
            span.bytes = sum(costs.bytes[block] for block in members)
            span.flops = sum(costs.flops[block] for block in members) if model.counts_flops else None
            parts.append(span)
        spans = with_remainder(parts, timing)
        found.spans += spans
        found.timeline += breakdown.timeline(len(timing.samples_ms))
        warnings += coverage_warnings(spans)
    timing.warnings += warnings
    for case in timed:
        timings[case.name].tokens = tokens
        found.timings.append(timings[case.name])
    return paging
