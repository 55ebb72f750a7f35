"""`reports/` folders with chosen times, for tests of comparisons."""

import random
import statistics

from kprof.pipeline.aggregate import Expected, aggregate
from kprof.records.merge import merge
from kprof.records.result import Measurement
from kprof.records.timing import Span, Timing
from tests.records.samples import llm_result

STAGES = {"layers.0.attn": 2, "layers.0.mlp": 3, "layers.1.attn": 2, "layers.1.mlp": 3}


def timed(
    stages=STAGES, speeds=(1, 1.01, 0.99, 1.005, 0.995), phases=("decode",), seed=0, pace=None, **changes
):
    """One process for each of `speeds`, by which all its times are multiplied.

    With a `pace`, the calibration loop takes that times the speed.
    """
    draw, runs = random.Random(str((stages, speeds, seed))), []
    for speed in speeds:
        runs.append(run := Measurement())
        for phase in phases:
            samples = [sum(stages.values()) * speed * draw.lognormvariate(0, 0.002) for _ in range(9)]
            scale = statistics.median(samples) / sum(stages.values())
            calibration_us = [20 * pace * speed] if pace else []
            run.timings.append(Timing(phase=phase, samples_ms=samples, calibration_us=calibration_us))
            run.spans += [
                Span(phase=phase, stage=stage, layer_kind=stage.rpartition(".")[2], self_ms=ms * scale)
                for stage, ms in stages.items()
            ]
    found = merge(runs) if len(runs) > 1 else runs[0]
    return llm_result().model_copy(update={"timings": found.timings, "spans": found.spans, **changes})


def scaled(factor, only=""):
    return {stage: ms * factor if only in stage else ms for stage, ms in STAGES.items()}


def write_run(folder, *jobs, config="config.yaml"):
    """A job is a result, or (name, axes, result). A string in a result's place is why it failed."""
    folder.mkdir()
    listed = []
    for index, job in enumerate(jobs):
        name, axes, result = job if isinstance(job, tuple) else ("job", {}, job)
        path = folder / f"{index}.json"
        if isinstance(result, str):
            path.with_suffix(".log").write_text(f"kprof: failed: {result}")
        else:
            result.write(path)
        shown = ",".join(f"{key}={value}" for key, value in axes.items())
        label = f"{name}[{shown}]" if shown else name
        listed.append(Expected(name, label, getattr(result, "kind", "llm"), axes, path))
    aggregate(folder / "reports", listed, {}, config, "", "kprof run")
    return folder / "reports"
