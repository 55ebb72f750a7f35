"""The charts of a feed-forward job: each stage against the ceiling, and each layer by stage."""

from collections import Counter
from collections.abc import Iterator

from matplotlib.ticker import MaxNLocator

from kprof.kinds.ffn.facts import FfnFacts
from kprof.kinds.ffn.findings import stage_name
from kprof.kinds.ffn.rates import stage_rates
from kprof.records.run import JobView
from kprof.report.canvas import INK, SERIES, new_axes, to_svg
from kprof.report.figures import number
from kprof.report.parts import Chart, Swatch

_COLOURS = dict(zip(("gate", "up", "activation", "down", "gate_up"), SERIES, strict=False))
_MOST_BARS = 12


def ffn_charts(job: JobView[FfnFacts]) -> Iterator[Chart]:
    yield _bandwidth(job)
    yield _layers(job)


def _bandwidth(job: JobView[FfnFacts]) -> Chart:
    matmuls = [found for found in stage_rates(job.result, job.ceilings) if found.first.weight_bytes]
    shown = sorted(matmuls, key=lambda found: -found.total_ms)[:_MOST_BARS]
    axes, speeds = new_axes(), [found.rate.gb_per_s or 0 for found in shown]
    bars = axes.barh(range(len(shown)), speeds, 0.7, color=[_COLOURS[found.first.part] for found in shown])
    axes.bar_label(bars, list(map(number, speeds)), padding=3)
    names = [f"{stage_name(found.first, job.facts)} {found.first.type}" for found in shown]
    axes.set_yticks(range(len(shown)), names)
    axes.invert_yaxis()
    axes.tick_params(left=False)
    note = "The stage that takes most time comes first."
    if len(shown) < len(matmuls):
        note += f" The table has {len(matmuls) - len(shown)} more."
    if ceiling := job.ceilings.get("bandwidth"):
        speeds.append(ceiling.per_second / 1e9)
        axes.axvline(speeds[-1], color=INK, linestyle="--", linewidth=1)
        note += f" The dashed line is the measured ceiling, {number(speeds[-1])} GB/s."
    axes.set(xlabel="GB/s", xlim=(0, max(speeds) * 1.15))
    return Chart("How fast each matmul reads its weights", to_svg(axes), note)


def _layers(job: JobView[FfnFacts]) -> Chart:
    layers, times = job.facts.layers, dict[str, Counter[int]]()
    for span in job.result.spans:
        if span.part and span.layer is not None:
            times.setdefault(span.part, Counter()).update({span.layer: span.self_ms})
    axes, bottom = new_axes(), [0.0] * len(layers)
    for part, by_layer in times.items():
        heights = [by_layer[layer] for layer in layers]
        axes.bar(range(len(layers)), heights, bottom=bottom, color=_COLOURS[part], width=0.8)
        bottom = [below + height for below, height in zip(bottom, heights, strict=True)]
    stride = -(-len(layers) // 16)
    axes.set_xticks(range(0, len(layers), stride), list(map(str, layers[::stride])))
    axes.set(xlabel="layer", ylabel="ms", ylim=(0, max(bottom) * 1.05))
    axes.yaxis.set_major_locator(MaxNLocator(6))
    axes.grid(axis="y")
    return Chart("Each layer by stage", to_svg(axes), legend=[Swatch(part, _COLOURS[part]) for part in times])
