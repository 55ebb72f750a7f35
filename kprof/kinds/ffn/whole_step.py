"""Compares a feed-forward job's total with the step of each `llm` job that has the same model."""

from dataclasses import dataclass

from kprof.kinds.ffn.facts import FfnFacts
from kprof.kinds.ffn.rates import model_timing
from kprof.kinds.llm.facts import LlmFacts
from kprof.models.sizes import ModelSizes
from kprof.records.result import Result
from kprof.records.run import JobView
from kprof.records.timing import Timing
from kprof.report.advice import breakdown_holds
from kprof.report.formatting import UNKNOWN, count, duration, percent, plural
from kprof.report.parts import Finding, Section, Table

_FFN_KINDS = ("ffn", "experts", "shared_expert")


@dataclass(frozen=True)
class _LlmStep:
    job: str
    result: Result[LlmFacts]
    timing: Timing

    @property
    def ms(self) -> float:
        return self.timing.median_ms

    @property
    def ffn_ms(self) -> float | None:
        """Without the routers and the rest of a MoE block, which the ggml job does not run."""
        spans = (s for s in self.result.spans if s.phase == self.timing.phase and s.part != "moe")
        times = [span.self_ms for span in spans if span.layer_kind in _FFN_KINDS]
        return sum(times) if times and breakdown_holds(self.result, self.timing) else None

    @property
    def types(self) -> str:
        return max(self.result.facts.weight_types.items(), key=lambda item: item[1], default=(UNKNOWN, 0))[0]


def beside_llm(job: JobView[FfnFacts]) -> Section:
    facts, whole = job.facts, model_timing(job.result)
    steps = [
        _LlmStep(entry.job, result, _nearest_step(result, facts.tokens))
        for entry, result in job.finished
        if isinstance(result.facts, LlmFacts)
        and entry.machine == job.entry.machine
        and _same_model(job.result, result)
    ]
    if not steps:
        return Section([])
    ms = whole.median_ms
    types = dict.fromkeys(stage.type for stage in facts.stages if stage.weight_bytes)
    own = [job.entry.job, _backend(job.result), ", ".join(types), "FFN alone", whole.evidence]
    rows = [[*own, count(facts.tokens), duration(ms), UNKNOWN, UNKNOWN]]
    rows += [
        [
            *(step.job, _backend(step.result), step.types, step.timing.phase, step.timing.evidence),
            count(step.timing.tokens),
            duration(step.ffn_ms),
            duration(step.ms),
            percent(ms / step.ms if step.timing.tokens == facts.tokens else None),
        ]
        for step in steps
    ]
    note = (
        "Other backends, weight types and processes: ggml's time is no part of these steps. "
        "It is compared only with steps of as many tokens. FFN times leave out the routers, and are empty "
        "where a breakdown fails its check."
    )
    if facts.files:
        note += " A GGUF file is matched to a model by its layers and feed-forward sizes."
    columns = ("Job", "Backend", "Weights", "Phase", "Evidence", "Tokens", "FFN", "Step", "ggml's FFN / step")
    table = Table("Beside the whole step", columns, rows, note, job.anchor("llm"), text_columns=5)
    alike = [step for step in steps if step.timing.tokens == facts.tokens]
    if not alike:
        return Section([], blocks=[table])
    best = min(alike, key=lambda step: step.ms)
    text = (
        f"For {plural(facts.tokens, 'token')}, the {best.timing.phase} step of {best.job} takes "
        f"{duration(best.ms)} with {_backend(best.result)} ({best.types})"
        + (f", {duration(best.ffn_ms)} of it in the FFN" if best.ffn_ms and best.ffn_ms <= best.ms else "")
        + f". The FFN alone takes a {whole.evidence} {duration(ms)} with {own[1]} ({own[2]})."
    )
    if facts.files:
        text += " The two are matched by their feed-forward sizes, not by name."
    return Section([Finding(text, table.anchor)], blocks=[table])


def _backend(result: Result) -> str:
    return f"{result.backend} on {result.device.id}" if result.device else str(result.backend)


def _nearest_step(result: Result, tokens: int) -> Timing:
    timings = result.by_phase
    return timings["prefill" if timings["decode"].tokens != tokens == timings["prefill"].tokens else "decode"]


def _same_model(own: Result[FfnFacts], other: Result[LlmFacts]) -> bool:
    if own.facts.files:
        return _same_sizes(own.facts, other.facts.architecture)
    return own.inputs[own.settings["model"]] == other.inputs.get(other.settings["model"])


def _same_sizes(facts: FfnFacts, sizes: ModelSizes) -> bool:
    """GGUF keeps no dependable name of the model that it was made from, and times depend only on sizes."""
    downs = {stage.block: stage.shape for stage in facts.stages if stage.part == "down"}
    if facts.model_layers != sizes.layers or facts.top_k != sizes.top_k:
        return False
    if "experts" in downs:
        return downs["experts"] == [sizes.experts, sizes.hidden_size, sizes.expert_size or sizes.ffn_size]
    return downs.get("ffn") == [sizes.hidden_size, sizes.ffn_size]
