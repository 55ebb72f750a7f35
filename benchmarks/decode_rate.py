"""kprof's decode rate against `mlx_lm.benchmark` and transformers' `generate`, on the same model.

Each peer loads the model itself and runs unchanged. Its trials and kprof's samples take turns in one process,
and each ratio is taken within a round, so that a change in the machine's speed falls on both.
"""

import argparse
import contextlib
import io
import random
import re
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

from kprof.backends import find_devices, open_device
from kprof.kinds.llm import run as llm
from kprof.kinds.llm.settings import LlmSettings
from kprof.measure.sampler import Budget, Case, sample, wall_timer
from kprof.models.download import model_folder, resolve
from kprof.records.stats import estimate, paired_ratio
from kprof.report.formatting import change

TOLERANCE = 0.10
Trial = Callable[[], dict[str, float]]  # Tokens per second, under each name.


def kprof_trial(folder: Path, settings: LlmSettings, threads: int, steps: int) -> Trial:
    device = open_device(settings.backend, find_devices(settings.backend)[0], threads)
    model = llm.load(folder, settings, device).model
    with model.running():
        llm.fill_cache(model, device)
    step = llm.decode_case(model)
    if model.pipelined:
        step, steps = Case("decode_pipelined", partial(model.pipelined, steps), step.around, steps), 1

    def trial() -> dict[str, float]:
        with model.running():
            timing = sample([step], wall_timer(device), Budget(samples=steps, warmup=0))[step.name]
        return {"kprof": 1e3 / statistics.median(timing.samples_ms)}

    print(f"{settings.backend}: kprof's {step.name} on {device.info.name}, {settings.dtype}")
    return trial


def transformers_trial(folder: Path, settings: LlmSettings, prompt: int, steps: int) -> Trial:
    import torch
    import transformers

    device = find_devices("torch")[0].id.replace("metal", "mps")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=settings.dtype).to(device)
    tokens = torch.randint(model.config.vocab_size, (1, prompt), device=device)

    class Stamps:
        """`generate` hands its streamer the prompt, and then each token once it is on the host."""

        def __init__(self) -> None:
            self.times: list[float] = []

        def put(self, _: object) -> None:
            self.times.append(time.perf_counter())

        def end(self) -> None:
            pass

    def trial(mode: Callable[[], Any]) -> float:
        stamps, count = Stamps(), steps + 1
        options = {"do_sample": False, "min_new_tokens": count, "max_new_tokens": count, "streamer": stamps}
        with mode():
            model.generate(tokens, attention_mask=torch.ones_like(tokens), **options)
        return steps / (stamps.times[-1] - stamps.times[1])

    return lambda: {
        "generate": trial(contextlib.nullcontext),
        "generate under inference_mode, as kprof runs": trial(torch.inference_mode),
    }


def mlx_trial(folder: Path, settings: LlmSettings, prompt: int, steps: int) -> Trial:
    import mlx.core as mx
    from mlx_lm import benchmark

    loaded = model, *_ = benchmark.load(str(folder), return_config=True)
    if settings.dtype != "auto":
        model.set_dtype(getattr(mx, settings.dtype))
    mx.eval(model.parameters())
    arguments = ["benchmark", "-p", str(prompt), "-g", str(steps + 1), "-n", "1"]

    def trial() -> dict[str, float]:
        with (
            mock.patch.object(sys, "argv", arguments),
            mock.patch.object(benchmark, "load", return_value=loaded),  # Once, not in every round.
            contextlib.redirect_stdout(io.StringIO()) as printed,
        ):
            benchmark.main()
        rate = float(re.findall(r"generation_tps=([\d.]+)", printed.getvalue())[-1])
        # It starts its clock once the first token is there, and counts that token too.
        return {"mlx_lm.benchmark": rate, "the same, less its first token": rate * steps / (steps + 1)}

    return trial


def compare(trials: list[Trial], seconds: float) -> bool:
    for trial in trials:
        trial()
    rates: dict[str, list[float]] = {}
    order, end = random.Random(0), time.monotonic() + seconds
    while time.monotonic() < end or len(rates.get("kprof", [])) < 3:
        for trial in order.sample(trials, len(trials)):
            for name, rate in trial().items():
                rates.setdefault(name, []).append(rate)
    ours = rates.pop("kprof")
    print(f"  kprof: {estimate(ours).median:.2f} tokens/s, {len(ours)} rounds")
    ratios = {name: paired_ratio(ours, theirs) for name, theirs in rates.items()}
    for name, ratio in ratios.items():
        print(f"  {name}: {estimate(rates[name]).median:.2f} tokens/s; kprof {change(ratio)}")
    met = abs(next(iter(ratios.values())).median - 1) <= TOLERANCE
    print(f"  {'met' if met else 'MISSED'}")
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--backend", nargs="+", default=["torch", "mlx"], choices=["torch", "mlx"])
    parser.add_argument("--dtype", default="float32", help="16-bit matmuls are slow on most CPUs")
    parser.add_argument("--prompt", type=int, default=8, help="tokens")
    parser.add_argument("--steps", type=int, default=16, help="decoded in one trial")
    parser.add_argument("--threads", type=int, default=1, help="of torch")
    parser.add_argument("--seconds", type=float, default=65, help="for each backend")
    options = parser.parse_args()
    met = []
    for backend in options.backend:
        # The peers' caches grow, so kprof's stays at their mean depth. Its pipelined steps grow it too.
        depth = options.prompt + (options.steps // 2 if backend == "torch" else 0)
        written = {"model": options.model, "backend": backend, "dtype": options.dtype, "context": depth}
        settings = LlmSettings.model_validate(written, context={"folder": Path.cwd()})
        with contextlib.redirect_stdout(io.StringIO()):
            folder = model_folder(resolve(settings.model_source()))
        peer = transformers_trial if backend == "torch" else mlx_trial
        ours = kprof_trial(folder, settings, options.threads, options.steps)
        met.append(compare([ours, peer(folder, settings, options.prompt, options.steps)], options.seconds))
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
