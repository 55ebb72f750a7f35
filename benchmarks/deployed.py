"""`mode: compiled` and `quantize: 8` against the eager step of the same model: its next token, and its time.

The three take turns in one process, and each ratio is taken within a round. The target is that each runs and
gives the eager step's token, or else a token that eager ranks nearly as high. Speed is only reported.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

import torch

from kprof.backends import find_devices, open_device
from kprof.kinds.llm.loading import load
from kprof.kinds.llm.run import decode_case, fill_cache
from kprof.kinds.llm.settings import LlmSettings
from kprof.measure.sampler import Budget, sample, wall_timer
from kprof.models.download import model_folder, resolve
from kprof.report.formatting import change, duration, size

VARIANTS = {"eager": {}, "mode: compiled": {"mode": "compiled"}, "quantize: 8": {"quantize": 8}}
NEAR_TIE = 0.5  # Eager's probability of the other token, over that of its own.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--dtype", default="float32", help="16-bit matmuls are slow on most CPUs")
    parser.add_argument("--context", type=int, default=32)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=15, help="of sampling")
    options = parser.parse_args()
    device = open_device("torch", find_devices("torch")[0], options.threads)
    written = {"model": options.model, "dtype": options.dtype, "context": options.context}
    settings = LlmSettings.model_validate(written, context={"folder": Path.cwd()})
    folder = model_folder(resolve(settings.model_source()))
    models, cases, logits = {}, [], {}
    with torch.inference_mode():
        for name, changes in VARIANTS.items():
            models[name] = model = load(folder, settings.model_copy(update=changes), device).model
            fill_cache(model, device)
            cases.append(step := replace(decode_case(model), name=name))
            with step.around():
                logits[name] = step.run()[1][0].float().clone()
        timings = sample(cases, wall_timer(device), Budget(max_seconds=options.seconds, margin=0))

    met, eager = True, logits["eager"]
    for name, model in models.items():
        token, timing = int(logits[name].argmax()), timings[name]
        weights = size(sum(weight.size_bytes for weight in model.tree.all_weights()))
        print(f"{name}: {duration(timing.summary().median)} a step, {weights} of weights, next token {token}")
        if name == "eager":
            continue
        odds = float((eager[token] - eager.max()).exp())
        same = "eager's token" if odds == 1 else f"another token, {odds:.2f} times as likely under eager"
        print(f"  {same}; logits differ by at most {float((logits[name] - eager).abs().max()):.2g}")
        print(f"  time against eager: {change(timing.over(timings['eager']))}")
        met &= odds >= NEAR_TIE
        if made := model.deployment():
            cached = " from torch's cache" * made.from_compile_cache
            print(f"  compiled in {duration(made.compile_ms)}{cached}; recompiles: {made.recompiles}")
            met &= not made.recompiles
    print("met" if met else "MISSED")
    sys.exit(not met)


if __name__ == "__main__":
    main()
