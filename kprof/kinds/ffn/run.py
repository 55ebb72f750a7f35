"""`kind: ffn`: times the stages of a model's feed-forward blocks on ggml, over memory-mapped weights."""

import contextlib
import resource
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from rich.filesize import decimal
from threadpoolctl import threadpool_limits

from kprof.backends import libggml
from kprof.backends.cpu import missing_feature
from kprof.backends.ggml import GgmlDevice
from kprof.errors import KprofError, Skip
from kprof.kinds.ffn.blocks import FeedForward, FfnBlock, read_gguf
from kprof.kinds.ffn.correctness import TOLERANCE, check
from kprof.kinds.ffn.facts import GRAPH, WHOLE_MODEL, FfnFacts, FfnStage
from kprof.kinds.ffn.gate import compare_gates, let_threads_sleep
from kprof.kinds.ffn.graphs import FfnGraph
from kprof.kinds.ffn.settings import FfnSettings
from kprof.kinds.ffn.weights import quantised_model
from kprof.measure.breakdown import adds_up, coverage_warnings, typical_ms, with_remainder
from kprof.measure.sampler import Budget, Case, after_calling, sample, wall_timer
from kprof.models.download import model_files
from kprof.plan.task import Task
from kprof.records.machine import GgmlBuild
from kprof.records.result import Measurement
from kprof.records.timing import Span, Timing
from kprof.records.warning import ResultWarning

_ASSUMED_CACHE_BYTES = 64 * 10**6  # Where the system does not say, as on a Mac.
_CACHES_TO_BE_COLD = 2


@contextlib.contextmanager
def checked_graph(task: Task[FfnSettings]) -> Iterator[tuple[FeedForward, FfnGraph, GgmlDevice]]:
    assert task.device
    settings, library = task.settings, libggml.load(task.settings.libggml)
    files = model_files(task.manifests[0]) if settings.gguf else []
    model = read_gguf(settings.model, files) if files else quantised_model(task)
    blocks, (activation, _) = model.picked(settings.layers), _activation(model, settings)
    with libggml.GgmlRuntime(library, task.threads) as runtime, threadpool_limits(task.threads, "blas"):
        device = GgmlDevice(task.device, runtime)
        _skip_if_too_large(blocks, _weight_bytes(blocks), settings.tokens, device.free_bytes())
        print(f"Checking {len(blocks)} blocks on ggml {library.build.version}")
        graph = FfnGraph(runtime, blocks, settings.tokens, activation, settings.repack, settings.seed)
        check(graph, settings.seed)
        yield model, graph, device


def _weight_bytes(blocks: Sequence[FfnBlock]) -> int:
    return sum(matrix.size_bytes for block in blocks for matrix in block.matrices.values())


def profile(task: Task[FfnSettings]) -> Measurement:
    assert task.device
    settings, budget = task.settings, Budget.of(task.settings)
    with checked_graph(task) as (model, graph, device):
        print("Timing the stages")
        let_threads_sleep(task.threads)
        timing, spans = time_graph(graph, device, budget)
        print("Timing the gate in float32")
        gate, gate_timings = compare_gates(graph, model, device, budget, task.threads)
    library, blocks = graph.runtime.library, model.picked(settings.layers)
    cycled_bytes, (activation, activation_source) = _weight_bytes(blocks), _activation(model, settings)
    stages, picked = [kernel.stage for kernel in graph.kernels], len(blocks) < len(model.blocks)
    # With no dtype, so that no float matmul ceiling is applied to integer kernels.
    found = Measurement(timings=[timing], spans=spans, warnings=list(model.warnings))
    # Only the whole model's timing has tokens: the tokens/s of a few layers would mean nothing.
    if picked:
        found.timings.append(_whole_model(model, settings.tokens, stages, timing, spans))
    else:
        timing.tokens = settings.tokens
    found.timings += gate_timings
    in_cache = _cache_warnings(cycled_bytes, task.device.cache_bytes, picked)
    found.warnings += [*in_cache, *_build_warnings(library.build, stages, settings.repack)]
    found.facts = FfnFacts(
        architecture=model.architecture,
        files=[path.name for path in model_files(task.manifests[0])] if settings.gguf else [],
        tokens=settings.tokens,
        model_layers=len(model.layers),
        activation=activation,
        activation_source=activation_source,
        top_k=next((block.top_k for block in blocks if block.top_k), None),
        cycled_bytes=cycled_bytes,
        in_cache=bool(in_cache),
        tolerance=TOLERANCE,
        ggml=library.build,
        stages=stages,
        gate=gate,
    )
    return found


def time_graph(graph: FfnGraph, device: GgmlDevice, budget: Budget) -> tuple[Timing, list[Span]]:
    """The layers as one graph, interleaved with the same work stage by stage."""
    passes: list[list[float]] = []
    on_other_experts = partial(after_calling, graph.advance)
    cases = [
        Case(GRAPH, graph.run, on_other_experts),
        Case("stages", lambda: passes.append(graph.run_in_stages()), on_other_experts),
    ]
    stages = [kernel.stage for kernel in graph.kernels]

    def parts(timing: Timing) -> list[Span]:
        return _stage_spans(stages, passes[-len(timing.samples_ms) :])

    def check(timings: Mapping[str, Timing]) -> bool:
        return adds_up(parts(timings[GRAPH]), timings[GRAPH])

    faults = resource.getrusage(resource.RUSAGE_SELF).ru_majflt
    timings = sample(cases, wall_timer(device), budget, check=check)
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_majflt - faults
    timing = timings[GRAPH]
    timing.method, timing.instrumented_ms = "signposts", timings["stages"].samples_ms
    _set_costs(timing, stages)
    spans = with_remainder(parts(timing), timing)
    timing.warnings += coverage_warnings(spans, timing)
    if faults > max(len(passes), 64):  # A few are the program's own code.
        message = f"the process waited for the disk {faults:,} times, so these times include disk reads"
        timing.warnings.append(
            ResultWarning(code="paging", message=message, next_step="Free memory, or set `layers`.")
        )
    return timing, spans


def _stage_spans(stages: Sequence[FfnStage], passes: Sequence[Sequence[float]]) -> list[Span]:
    samples = [list(times) for times in zip(*passes, strict=True)]
    return [
        Span(
            phase=GRAPH,
            stage=stage.path,
            layer_kind=stage.block,
            layer=stage.layer,
            part=stage.part,
            self_ms=ms,
            samples_ms=times,
            bytes=stage.weight_bytes,
            flops=stage.flops or 0,
        )
        for stage, ms, times in zip(stages, typical_ms(samples), samples, strict=True)
    ]


def _set_costs(timing: Timing, stages: Sequence[FfnStage]) -> None:
    timing.bytes = sum(stage.weight_bytes for stage in stages)
    timing.flops = sum(stage.flops or 0 for stage in stages)


def _whole_model(
    model: FeedForward, tokens: int, timed: Sequence[FfnStage], measured: Timing, spans: Sequence[Span]
) -> Timing:
    """An untimed stage takes the time per byte of the most similar timed ones. It has no interval."""
    ms = {span.stage: span.self_ms for span in spans}
    stages = [stage for block in model.blocks for stage in block.stages(tokens)]
    total_ms, unmatched = 0.0, []
    for stage in stages:
        candidates = [other for other in timed if bool(other.weight_bytes) == bool(stage.weight_bytes)]
        similar = [other for other in candidates if other.work == stage.work]
        if not similar:
            unmatched.append(stage)
            similar = [other for other in candidates if other.type == stage.type] or candidates
        per_byte = sum(ms[other.path] for other in similar) / sum(other.bytes for other in similar)
        total_ms += ms.get(stage.path, stage.bytes * per_byte)
    scale = total_ms / sum(ms[stage.path] for stage in timed)
    whole = Timing(
        phase=WHOLE_MODEL,
        samples_ms=[measured.median_ms * scale],
        evidence="modelled",
        tokens=tokens,
    )
    _set_costs(whole, stages)
    if unmatched:
        message = (
            f"{len(unmatched)} stages, such as {unmatched[0].path} ({unmatched[0].type}), have a type or "
            "shape that no timed layer has, so their time is scaled by bytes"
        )
        whole.warnings.append(
            ResultWarning(
                code="unlike_layers", message=message, next_step=f"Add {unmatched[0].layer} to `layers`."
            )
        )
    return whole


def _activation(model: FeedForward, settings: FfnSettings) -> tuple[str, str]:
    name = settings.activation or model.activation
    if name == "relu2" and any(block.gated for block in model.blocks):
        if settings.activation:
            raise KprofError(f"model {model.model} has a gate, and ggml has no gated relu2: use relu")
        return "relu", "in place of relu2"
    return name, "as the config sets it" if settings.activation else model.activation_source


def _skip_if_too_large(blocks: Sequence[FfnBlock], weight_bytes: int, tokens: int, free_bytes: int) -> None:
    # The arrays of a block, and the check's copies of them in float64.
    widest = max((block.top_k or 1) * sum(block.matrices["down"].shape[-2:]) for block in blocks)
    if (needed := weight_bytes + 48 * tokens * widest) > free_bytes:
        raise Skip(
            f"these layers need {decimal(needed)} at {tokens:,} tokens and {decimal(free_bytes)} "
            "is free, so the disk would be timed: pick fewer with `layers`, or lower `tokens`"
        )


def _cache_warnings(cycled_bytes: int, cache_bytes: int | None, picked: bool) -> list[ResultWarning]:
    size = cache_bytes or _ASSUMED_CACHE_BYTES
    if cycled_bytes >= _CACHES_TO_BE_COLD * size:
        return []
    fit = "may fit" if not cache_bytes else "fit" if cycled_bytes <= size else "partly fit"
    cache = f"{cache_bytes / 1e6:,.0f} MB cache" if cache_bytes else "cache, whose size is not known"
    return [
        ResultWarning(
            code="in_cache",
            message=f"the {round(cycled_bytes / 1e6, 2):g} MB of timed weights {fit} in the {cache}",
            next_step="A real step reads them from memory, so the totals may be too low. Add to `layers`."
            if picked
            else "They can be read faster than in a real step. Time that with `kind: llm` on llama.cpp.",
        )
    ]


def _build_warnings(build: GgmlBuild, stages: Sequence[FfnStage], repack: bool) -> Iterator[ResultWarning]:
    if feature := missing_feature(build.features):
        yield ResultWarning(
            code="slow_build",
            message=f"this ggml was built without {feature}, which makes its kernels many times slower",
            next_step="If the processor has it, build ggml on this machine and set `libggml`.",
        )
    if repack and all(stage.layout in (None, libggml.MAPPED) for stage in stages):
        yield ResultWarning(
            code="not_repacked",
            message="this ggml has no other layout for these types and shapes on this processor",
            next_step="Remove `repack`: the weights were read as mapped, as they are without it.",
        )
