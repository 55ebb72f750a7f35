"""Times prefill and decode of a GGUF model on llama.cpp, and says where the time goes."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from kprof.backends.libllama import Observer
from kprof.backends.llama_cpp import LlamaDevice, open_device, use_library
from kprof.errors import KprofError
from kprof.kinds.llm.facts import LlmFacts, Paging
from kprof.kinds.llm.fit import require_fit
from kprof.kinds.llm.llama_cpp.costs import GraphCosts, count_costs
from kprof.kinds.llm.llama_cpp.description import callback_warning, implementation, model_sizes, run_warnings
from kprof.kinds.llm.llama_cpp.graph import record
from kprof.kinds.llm.llama_cpp.memory import memory_need
from kprof.kinds.llm.llama_cpp.model import LlamaContext, LlamaModel
from kprof.kinds.llm.llama_cpp.stages import stages
from kprof.kinds.llm.llama_cpp.timeline import NodeTimeline
from kprof.kinds.llm.paging import PagingCounter
from kprof.kinds.llm.prompt import context_warnings, encoded_rows
from kprof.kinds.llm.settings import LlmSettings
from kprof.measure.breakdown import adds_up, coverage_warnings, with_remainder
from kprof.measure.sampler import Budget, Case, sample, wall_timer
from kprof.models.download import model_files
from kprof.models.gguf_file import GgufHeader, read_model
from kprof.plan.task import Task
from kprof.records.result import Measurement
from kprof.records.timing import Timing

# The other things that GGUF files hold, by `general.type`.
_PARTS = {
    "adapter": "an adapter: merge it into its base model with llama-export-lora",
    "mmproj": "the encoder of a model's images or sound: name the language model's own file",
    "imatrix": "an importance matrix: name the model's own file",
}


def profile(task: Task[LlmSettings]) -> Measurement:
    assert task.device
    use_library(task.settings.libllama)
    return measure(model_files(task.manifests[0]), task.settings, open_device(task.device, task.threads))


def measure(paths: Sequence[Path], settings: LlmSettings, device: LlamaDevice) -> Measurement:
    with opened(paths, settings, device) as (model, header):
        return _measure_loaded(model, header)


@contextlib.contextmanager
def opened(
    paths: Sequence[Path], settings: LlmSettings, device: LlamaDevice
) -> Iterator[tuple[LlamaModel, GgufHeader]]:
    header = read_model(paths)
    for tensor in (tensor for tensor in header.tensors if tensor.type_error):
        raise KprofError(f"{tensor.name} in {paths[0].name} {tensor.type_error}")
    if part := _PARTS.get(str(header.metadata.get("general.type"))):
        raise KprofError(f"{paths[0].name} is not a whole model but {part}")
    require_fit(memory_need(header, settings, on_gpu=bool(device.gpu)), settings, device)
    print(f"Loading {settings.model} on {device.info.name} ({device.info.id}) with {device.library.path}")
    device.reset_peak()
    with LlamaModel(paths, settings, device) as model:
        yield model, header


def _measure_loaded(model: LlamaModel, header: GgufHeader) -> Measurement:
    settings, device, found = model.settings, model.device, Measurement()
    load_peak_bytes, sizes = device.peak_bytes(), model_sizes(header, model.vocab_size)
    names = {tensor.name for tensor in header.tensors}
    found.warnings += context_warnings(settings.context, sizes.max_context, "position_embd.weight" in names)
    rows, warnings = encoded_rows(model.encode, settings, model.vocab_size)

    # A callback cannot be taken off a context, and on a GPU even an idle one makes llama.cpp wait. So the
    # step has a context without one, and memory is read before there is a second.
    device.reset_peak()
    plain = LlamaContext(model, rows)
    plain.prefill.run()
    peak_bytes, finite = device.peak_bytes(), bool(np.isfinite(plain.logits()).all())
    observer = Observer()
    observed = LlamaContext(model, rows, observer)

    costs: dict[str, GraphCosts] = {}
    paging: dict[str, Paging] = {}
    for step, twin in ((plain.prefill, observed.prefill), (plain.decode, observed.decode)):
        print(f"Timing {step.name}")
        for context in (plain, observed) if step is plain.decode else ():
            context.fill_cache(costs["prefill"].recurrent)
        nodes = record(twin, observer, device.library, names)
        labels = stages(nodes)
        costs[step.name] = count_costs(nodes, labels)
        timeline = NodeTimeline(twin, observer, labels) if step.name in settings.breakdown else None
        paging[step.name] = _time_phase(model, step, timeline, costs[step.name], found)

    types: Counter[str] = Counter()
    for tensor in header.tensors:
        types[tensor.type] += tensor.size_bytes
    found.warnings += [*warnings, *run_warnings(model, sizes, costs["decode"], finite)]
    found.dtype = costs["decode"].dtypes.most_common(1)[0][0]
    found.facts = LlmFacts(
        architecture=sizes,
        parameters=sum(int(np.prod(t.shape)) for t in header.tensors if not t.name.startswith("rope_")),
        weight_bytes=types.total(),
        weight_types=dict(types.most_common()),
        implementation=implementation(model, header, nodes, plain.chunk),
        load_ms=model.load_ms,
        load_peak_bytes=load_peak_bytes,
        peak_bytes=peak_bytes,
        peak_method=device.peak_method,
        routing={name: routing for name, one in costs.items() if (routing := one.routing())},
        paging=paging,
    )
    return found


def _time_phase(
    model: LlamaModel, step: Case, timeline: NodeTimeline | None, costs: GraphCosts, found: Measurement
) -> Paging:
    """Samples the step beside its breakdown, and adds both to `found`."""
    settings, counter = model.settings, PagingCounter()
    cases = [step, timeline.case] if timeline else [step]

    def check(timings: Mapping[str, Timing]) -> bool:
        plain = timings[step.name]
        return not timeline or adds_up(list(timeline.spans(len(plain.samples_ms)).values()), plain)

    timings = sample(cases, wall_timer(model.device), Budget.of(settings), check=check)
    paging, timing = counter.read(), timings[step.name]
    timing.tokens = settings.batch * (settings.context if step.name == "prefill" else 1)
    timing.bytes, timing.flops = costs.bytes.total(), costs.flops.total()
    found.timings.append(timing)
    if timeline:
        timing.method, timing.instrumented_ms = "signposts", timings[timeline.case.name].samples_ms
        parts = timeline.spans(len(timing.samples_ms))
        for stage, span in parts.items():
            span.bytes, span.flops = costs.bytes[stage], costs.flops[stage]
        spans = with_remainder(list(parts.values()), timing)
        found.spans += spans
        found.timeline += timeline.slices(len(timing.samples_ms))
        timing.warnings += coverage_warnings(spans, timing)
        if model.device.gpu:
            timing.warnings.append(callback_warning(timing, len(timeline.segments)))
    return paging
