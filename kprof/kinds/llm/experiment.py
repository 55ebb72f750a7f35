"""What several language-model jobs show together. It is shown in the section of an experiment's first job."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from kprof.kinds.llm.facts import LlmFacts
from kprof.kinds.llm.findings import lead_phase, tokens_per_s
from kprof.plan.backends import LLAMA_CPP
from kprof.records.result import Result
from kprof.records.run import Entry, JobView
from kprof.records.stats import Estimate
from kprof.report import charts
from kprof.report.colours import SERIES
from kprof.report.formatting import UNKNOWN, interval, number, size
from kprof.report.grouping import grouped, round_robin, varying
from kprof.report.parts import Chart, Finding, Section, Swatch, Table

_Finished = tuple[Entry, Result[LlmFacts]]

# A chart takes a few tenths of a second and tens of kB, so their number must not grow with a run's size.
CHARTED_JOBS = 12
_MAX_BARS = 12
_LEGEND_CHARACTERS = 44
_PHASES = ("decode", "prefill")
_WORKLOAD = {"context": "context, in tokens", "batch": "sequences in the batch"}
_SIZES = {"layers", "hidden_size", "heads", "kv_heads", "ffn_size", "vocab_size", "experts", "expert_size"}
_PLATFORM = ("backend", "machine", "device")
_LABELS = {
    "quantize": "{}-bit",
    "threads": "threads {}",
    "context": "context {}",
    "batch": "batch {}",
    "attention": "{} attention",
    "gpu_layers": "{} GPU layers",
    "flash_attention": "flash attention {}",
    "cache_type_k": "{} keys",
    "cache_type_v": "{} values",
}
_UNSET_LABELS = {"quantize": "as stored", "threads": "all threads", "machine": "this machine"}


def is_charted(job: JobView[LlmFacts]) -> bool:
    ordered = round_robin(_llm_jobs(job), lambda one: one[0].experiment)
    return all(entry.job != job.entry.job for entry, _ in ordered[CHARTED_JOBS:])


def experiment_section(job: JobView[LlmFacts]) -> Section:
    if not job.siblings or job.siblings[0][0].job != job.entry.job:
        return Section()
    if not is_charted(job):
        return Section(blocks=[*_jobs_table(job)])
    lines, bars = [chart for axis in _WORKLOAD for chart in _line_charts(job, axis)], _side_by_side(job)
    return Section(bars.findings, blocks=[*lines, *bars.blocks, *_jobs_table(job)])


def _line_charts(job: JobView[LlmFacts], axis: str) -> Iterator[Chart]:
    others = [name for name in varying([entry.axes for entry, _ in job.siblings]) if name != axis]
    series = grouped(job.siblings, lambda one: _label(one[0].axes, others))
    if len(series) == len(job.siblings):
        return
    kept = round_robin(series, lambda name: _label(series[name][0][0].axes, _PLATFORM))[: len(SERIES)]
    names = [name for name in series if name in kept]
    note = "Medians with their 95% intervals. Tokens of the whole batch count."
    note += _pipelined_note(job) + _eager_note(job.siblings)
    if len(names) < len(series):
        note += f" {len(names)} of {len(series)} series are drawn: the table has them all."
    legend = _legend(names) if others else ()
    for phase in _PHASES:
        lines = [{e.axes[axis]: y for e, r in series[n] if (y := _lead_rate(r, phase))} for n in names]
        # On two log axes, a rate that keeps up with the batch is a straight line.
        svg = charts.lines(lines, _WORKLOAD[axis], "tokens/s", log=axis == "batch")
        yield Chart(f"{phase.capitalize()} against {axis}", svg, note, legend, job.anchor(f"{phase}-{axis}"))


def _side_by_side(job: JobView[LlmFacts]) -> Section:
    """Only equal work is compared: one model, one context and one batch, in whichever experiment."""
    jobs = [one for one in _llm_jobs(job) if _same_model(one[1], job.result)]
    workloads = {
        name: members
        for name, members in grouped(jobs, lambda one: _label(one[0].axes, _WORKLOAD)).items()
        if members[0][0].experiment == job.entry.experiment and len(set(map(_platform, members))) > 1
    }
    if not workloads:
        return Section()
    compared = [one for members in workloads.values() for one in members]
    differing = [name for name in varying([_setup(one) for one in compared]) if name != "job"]

    def name_of(one: _Finished) -> str:
        return _label(_setup(one), differing)

    if any(len(set(map(name_of, members))) < len(members) for members in workloads.values()):
        differing.append("job")
    results = {label: {name_of(one): one[1] for one in members} for label, members in workloads.items()}
    names = list(dict.fromkeys(map(name_of, round_robin(compared, _platform))))[: len(SERIES)]
    drawn = list(results)[: _MAX_BARS // len(names)]
    decode, prefill = ([b for w in drawn for b in _bars(w, results[w], names, phase)] for phase in _PHASES)
    note = "Medians with their 95% intervals." + " Each group has its own scale." * (len(drawn) > 1)
    if any(bar.marker for bar in decode):
        note += " MLX's decode is pipelined; ◆ and brackets give one step by itself."
    note += _eager_note(compared)
    if len(decode) < len(compared):
        note += f" {len(decode)} of {len(compared)} jobs are drawn: timings.csv has them all."
    what = " and ".join(f"{name}s" for name in _PLATFORM[:2] if name in differing) or "devices"
    svg = charts.bars({"decode, tokens/s": decode, "prefill, tokens/s": prefill}, compact=True)
    chart = Chart(f"{what.capitalize()} side by side", svg, note, _legend(names), job.anchor("side-by-side"))
    return Section(list(_decode_range(drawn[0], results[drawn[0]], chart.anchor)), blocks=[chart])


def _bars(
    workload: str, results: Mapping[str, Result[LlmFacts]], names: Sequence[str], phase: str
) -> Iterator[charts.Bar]:
    """Scaled so that the longest is 1, since workloads can be orders of magnitude apart."""
    rates = [
        (colour, rate, tokens_per_s(result, phase) if lead_phase(result, phase) != phase else None)
        for name, colour in zip(names, SERIES, strict=False)
        if (result := results.get(name)) and (rate := _lead_rate(result, phase))
    ]
    longest = max((max(rate.median, (single or rate).median) for _, rate, single in rates), default=1)
    for colour, rate, single in rates:
        text = number(rate.median) + (f" ({number(single.median)})" if single else "")
        marks = [x and x / longest for x in (rate.low, rate.high, single.median if single else None)]
        yield charts.Bar(workload.replace(", ", "\n"), rate.median / longest, text, colour, *marks)


def _lead_rate(result: Result[LlmFacts], phase: str) -> Estimate | None:
    return tokens_per_s(result, lead_phase(result, phase))


def _pipelined_note(job: JobView[LlmFacts]) -> str:
    pipelined = any(lead_phase(result, "decode") != "decode" for _, result in job.siblings)
    return " MLX's decode is pipelined." * pipelined


def _eager_note(jobs: Iterable[_Finished]) -> str:
    return " Prefill is eager in every mode." * any(result.facts.deployment for _, result in jobs)


def _decode_range(workload: str, results: Mapping[str, Result[LlmFacts]], anchor: str) -> Iterator[Finding]:
    rates = {name: rate.median for name, one in results.items() if (rate := _lead_rate(one, "decode"))}
    if len(rates) > 1:
        slow, *_, fast = sorted(rates, key=rates.__getitem__)
        text = f"At {workload}, decode runs from {number(rates[slow])} tokens/s ({slow}) "
        yield Finding(f"{text}to {number(rates[fast])} ({fast}).", anchor)


def _jobs_table(job: JobView[LlmFacts]) -> Iterator[Table]:
    axes, rows = varying([entry.axes for entry, _ in job.siblings]), []
    # Peaks that count different things cannot be compared, so each way of counting has its own column.
    methods = list(dict.fromkeys(result.facts.peak_method for _, result in job.siblings))
    for entry, result in job.siblings:
        row = [UNKNOWN if entry.axes.get(axis) is None else str(entry.axes[axis]) for axis in axes]
        for rate in (_lead_rate(result, phase) for phase in _PHASES):
            row += [number(rate.median), interval(rate)] if rate else [UNKNOWN, UNKNOWN]
        peak = {result.facts.peak_method: size(result.facts.peak_bytes)}
        rows.append([*row, *(peak.get(method, "") for method in methods)])
    columns = [*map(str.capitalize, axes), "Decode", "95% interval", "Prefill", "95% interval"]
    columns += [f"Peak memory: {method}" for method in methods]
    title, note = "All jobs of this experiment, in tokens/s", "What follows is about the first of them."
    note += _pipelined_note(job) + _eager_note(job.siblings)
    if len(rows) > 1:
        yield Table(title, columns, rows, note, job.anchor("all"), text_columns=len(axes), about={})


def _llm_jobs(job: JobView[LlmFacts]) -> list[_Finished]:
    return [(entry, result) for entry, result in job.finished if isinstance(result.facts, LlmFacts)]


def _same_model(one: Result[LlmFacts], other: Result[LlmFacts]) -> bool:
    """A GGUF file does not go by the name of the model that it was made from, so its sizes decide."""
    if LLAMA_CPP not in (one.backend, other.backend):
        return all(one.settings.get(key) == other.settings.get(key) for key in ("model", "revision"))
    ours, theirs = (r.facts.architecture.model_dump(include=_SIZES, exclude_none=True) for r in (one, other))
    compared = ours.keys() & theirs.keys() | {"layers", "hidden_size", "experts"}
    return all(ours.get(size) == theirs.get(size) for size in compared)


def _setup(job: _Finished) -> dict[str, Any]:
    """What sets it apart from another job of the same work. The dtype is the one that really ran."""
    entry, result = job
    return {
        **{axis: value for axis, value in entry.axes.items() if axis not in _WORKLOAD},
        "device": result.device.id if result.device else None,
        "dtype": result.facts.implementation.get("file type") or result.dtype,
        "file": None,  # Its type stands for it.
        "threads": result.threads,
        "weights": "random weights" if result.settings.get("weights") == "random" else None,
        "job": entry.job,
    }


def _platform(job: _Finished) -> str:
    return _label(_setup(job), _PLATFORM)


def _label(values: Mapping[str, Any], names: Iterable[str]) -> str:
    words = (
        _UNSET_LABELS.get(name) if values.get(name) is None else _LABELS.get(name, "{}").format(values[name])
        for name in names
    )
    return ", ".join(filter(None, words))


def _legend(names: Sequence[str]) -> list[Swatch]:
    """An entry does not wrap, so a long one loses its middle."""
    half = _LEGEND_CHARACTERS // 2
    short = [name if len(name) <= _LEGEND_CHARACTERS else f"{name[:half]}…{name[-half:]}" for name in names]
    return [Swatch(name, colour) for name, colour in zip(short, SERIES, strict=False)]
