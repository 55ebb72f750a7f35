"""`kind: llm`: times prefill and decode of a causal language model, and says where the time goes."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from kprof.backends import open_device
from kprof.kinds.llm.cost_warnings import cost_warnings
from kprof.kinds.llm.costs import CostCounter, Costs
from kprof.kinds.llm.deployment import deployment_warnings, quantisation_warnings
from kprof.kinds.llm.facts import HOST_WAIT, HostTime, LlmFacts, Paging, Promotion
from kprof.kinds.llm.good_engine import estimates
from kprof.kinds.llm.host_time import ThreadClock, idle_time
from kprof.kinds.llm.language_model import Breakdown, ByKernel, Inspectable, LanguageModel, NoBreakdown
from kprof.kinds.llm.loading import LoadedModel, load
from kprof.kinds.llm.module_tree import Block, find_blocks
from kprof.kinds.llm.new_depth import time_new_depths
from kprof.kinds.llm.paging import PagingCounter
from kprof.kinds.llm.settings import LlmSettings
from kprof.kinds.llm.weight_types import commonest
from kprof.measure.breakdown import adds_up, coverage_warnings, with_remainder
from kprof.measure.device import Device
from kprof.measure.sampler import Budget, Case, after_calling, sample, wall_timer
from kprof.models.download import model_folder
from kprof.plan.task import Task
from kprof.records.dtypes import HALF_TYPES
from kprof.records.result import Measurement
from kprof.records.timing import Timing
from kprof.records.warning import has_warning

_PIPELINED_SECONDS = 0.5
_PIPELINED_STEPS = 32
_PROFILED_STEPS = 3


@dataclass(frozen=True)
class _SampledPhase:
    timed: list[Timing]  # The step's is the first.
    sampled: dict[str, Timing]  # With those of the breakdown's cases.
    breakdown: Breakdown | None
    costs: Costs
    paging: Paging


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
        cost_counter = CostCounter(model, blocks)
        device.reset_peak()
        _, prefill_costs = cost_counter.run(model.prefill, 0, device.finish)
        start = time.perf_counter()
        output, decode_costs = cost_counter.run(model.decode, settings.context, device.finish)
        rough_step_s = time.perf_counter() - start
        peak_bytes = device.peak_bytes()
        found.warnings += cost_warnings(model, blocks, decode_costs, model.finite(output[1]))

        paging: dict[str, Paging] = {}
        to_profile: list[_SampledPhase] = []

        def time_phase(step: Case, timed: list[Case], costs: Costs, tokens: int) -> None:
            phase = _time_phase(loaded, settings, blocks, step, timed, costs, tokens)
            found.timings += phase.timed
            paging[step.name] = phase.paging
            if phase.breakdown and not phase.breakdown.cases:
                to_profile.append(phase)
            else:  # At once, so that the inputs that it recorded are freed.
                _add_breakdown(phase, model, found)

        prefill = Case("prefill", model.prefill, partial(after_calling, model.clear_cache))
        time_phase(prefill, [prefill], prefill_costs, settings.batch * settings.context)
        if prefill.name in settings.breakdown:
            fill_cache(model, device)
        else:  # The last sample has filled it.
            model.save_cache()
        cases = [decode := decode_case(model)]
        if model.pipelined:
            steps = min(_PIPELINED_STEPS, max(2, int(_PIPELINED_SECONDS / rough_step_s)))
            cases.append(Case("decode_pipelined", partial(model.pipelined, steps), decode.around, steps))
        clock = ThreadClock(cases[-1])
        if not model.profiled:
            cases[-1] = clock.case
        time_phase(decode, cases, decode_costs, settings.batch)
        deployment = model.deployment() if isinstance(model, Inspectable) else None
        found.warnings += deployment_warnings(deployment) if deployment else ()
        against_unquantised = model.against_unquantised(decode) if isinstance(model, Inspectable) else None
        found.warnings += quantisation_warnings(against_unquantised) if against_unquantised else ()
        grows_on_gpu = isinstance(model, Inspectable) and not deployment and device.info.id.startswith("cuda")
        new_depth = time_new_depths(loaded, settings.context) if grows_on_gpu else None

        # Profiles come last of all, because a profiler can leave a GPU's launches slower.
        for phase in to_profile:
            _add_breakdown(phase, model, found)
        host_time = _idle_time(model, decode, found) if model.profiled else clock.host_time(found.timings[-1])
        if isinstance(model, Inspectable):
            model.implementation |= model.choices(prefill) | model.choices(decode)

    found.warnings[:0] = model.warnings
    weights = model.tree.all_weights()
    types: Counter[str] = Counter()
    for weight in weights:
        types[weight.type] += weight.size_bytes
    phase_costs = {"prefill": prefill_costs, "decode": decode_costs}
    found.dtype = commonest(decode_costs.dtypes)
    profiles: dict[str, object] = {phase.timed[0].phase: phase.breakdown for phase in to_profile}
    kernels = {name: each.kernels for name, each in profiles.items() if isinstance(each, ByKernel)}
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
        deployment=deployment,
        against_unquantised=against_unquantised,
        new_depth=new_depth,
        estimates=estimates(loaded, settings, found, kernels),
    )
    return found


def _promoted_on_load(loaded: LoadedModel, settings: LlmSettings, types: Counter[str]) -> Promotion | None:
    """transformers follows the type that config.json names, whatever the files hold."""
    expected = settings.dtype != "auto" or has_warning(loaded.model.warnings, "dtype")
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
    step: Case,
    timed: list[Case],
    costs: Costs,
    tokens: int,
) -> _SampledPhase:
    """Samples `timed` with the breakdown of `step`, which is the first of them less its thread clock."""
    print(f"Timing {step.name}")
    model, breakdown, warnings = loaded.model, None, []
    if step.name in settings.breakdown:
        try:
            breakdown = model.breakdown(step, blocks)
        except MemoryError as error:
            warnings.append(NoBreakdown(str(error), "Lower `context` or `batch` to get one.").warning)
        except NoBreakdown as error:
            warnings.append(error.warning)
    cases = [*timed, *(breakdown.cases if breakdown else [])]

    def check(timings: Mapping[str, Timing]) -> bool:
        if not breakdown or not breakdown.cases:
            return True
        return adds_up([span for span, _ in breakdown.parts(timings)], timings[step.name])

    counter = PagingCounter()
    timings = sample(cases, wall_timer(loaded.device), Budget.of(settings), check=check)
    paging = counter.read()
    timing = timings[step.name]
    timing.bytes = sum(costs.bytes.values())
    timing.flops = sum(costs.flops.values()) if model.counts_flops else None
    timing.warnings += warnings
    for case in timed:
        timings[case.name].tokens = tokens
    return _SampledPhase([timings[case.name] for case in timed], timings, breakdown, costs, paging)


def _add_breakdown(phase: _SampledPhase, model: LanguageModel, found: Measurement) -> None:
    timing, breakdown, costs = phase.timed[0], phase.breakdown, phase.costs
    if not breakdown:
        return
    try:
        parts = breakdown.parts(phase.sampled)
    except NoBreakdown as error:
        timing.warnings.append(error.warning)
        return
    timing.method = breakdown.method
    if breakdown.cases and breakdown.method != "chains":
        timing.instrumented_ms = phase.sampled[breakdown.cases[0].name].samples_ms
    for span, members in parts:
        span.bytes = sum(costs.bytes[block] for block in members)
        span.flops = sum(costs.flops[block] for block in members) if model.counts_flops else None
    spans = with_remainder([span for span, _ in parts], timing)
    if breakdown.method == "op_classes":  # Costs are counted by block, and a fused kernel is of no one block.
        spans = [span.model_copy(update={"bytes": None, "flops": None}) for span in spans]
    found.spans += spans
    found.timeline += breakdown.timeline(len(timing.samples_ms))
    timing.warnings += coverage_warnings(spans, timing)


def _idle_time(model: LanguageModel, decode: Case, found: Measurement) -> HostTime | None:
    """The breakdown's own figure if it has one, so that the two cannot differ."""
    for span in found.spans:
        if (span.phase, span.layer_kind) == (decode.name, HOST_WAIT):
            return HostTime(phase=span.phase, method="idle", host_ms=span.self_ms)
    assert model.profiled
    return idle_time(found.timings[-1], [model.profiled(decode) for _ in range(_PROFILED_STEPS)])
