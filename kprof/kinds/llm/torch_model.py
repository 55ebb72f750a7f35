"""A transformers causal language model on a torch device."""

import contextlib
import copy
import inspect
import io
import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import torch
import transformers

from kprof.backends.torch import TorchDevice
from kprof.errors import KprofError
from kprof.kinds.llm.language_model import CacheShape
from kprof.kinds.llm.module_tree import Block
from kprof.kinds.llm.settings import LlmSettings
from kprof.kinds.llm.torch_load import load_module
from kprof.kinds.llm.torch_tree import cache_shape, module_tree
from kprof.measure.sampler import Case, wall_timer
from kprof.measure.signposts import CallSite
from kprof.measure.timeline import Timeline
from kprof.records.timeline import Slice
from kprof.records.timing import Span, Timing
from kprof.records.warning import ResultWarning
from kprof.traces.intervals import union

_CACHE_NAMES = ("cache", "past_key_values", "cache_params")
# transformers logs this, once in a process, when it runs a layer as plain ops because its kernel is missing.
_FALLBACK = re.compile(r"`(\w+)` is falling back to its reference .*? because `([\w-]+)`")


def load(folder: Path, settings: LlmSettings, device: TorchDevice) -> "TorchModel":
    module, load_ms = load_module(folder, settings, device)
    return TorchModel(module, device, load_ms)


class TorchModel:
    pipelined = None
    decodes_in_latent = False
    unevaluated = frozenset[str]()

    def __init__(self, module: Any, device: TorchDevice, load_ms: float) -> None:
        self._module, self._device, self.load_ms = module, device, load_ms
        self.tree, self.config = module_tree(module), module.config.get_text_config(decoder=True).to_dict()
        self.implementation = {"attention": str(module.config._attn_implementation)}
        self.warnings: list[ResultWarning] = []
        self.counts_flops = getattr(module, "hf_quantizer", None) is None
        # torch's profiler does not see the kernels of Apple's GPU.
        self.profiled: Callable[[Case], tuple[float, float]] | None = (
            None if device.info.id == "metal" else self._profiled
        )
        accepted = inspect.signature(module.forward).parameters
        self._cache_name = next((name for name in _CACHE_NAMES if name in accepted), _CACHE_NAMES[0])
        # As in `generate`, the head runs on the last position only.
        self._options = {"use_cache": True} | ({"logits_to_keep": 1} if "logits_to_keep" in accepted else {})
        self._cache: Any = None
        self._saved: Any = None

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        handler = logging.StreamHandler(log := io.StringIO())
        transformers.logging.add_handler(handler)
        try:
            with torch.inference_mode():
                yield
        finally:
            transformers.logging.remove_handler(handler)
        for kernel, package in _FALLBACK.findall(log.getvalue()):
            self._note_fallback(kernel, package)

    def _note_fallback(self, kernel: str, package: str) -> None:
        self.implementation[f"kernel {kernel}"] = f"plain torch, without {package}"
        warning = ResultWarning(
            code="fallback",
            message=f"some layers ran as plain torch ops, because the kernels of {package} were not usable",
            next_step=f"Install {package} to time what a deployment would run.",
        )
        if self._device.torch_device.type == "cuda" and warning not in self.warnings:  # GPU kernels only.
            self.warnings.append(warning)

    def set_tokens(self, rows: list[list[int]]) -> None:
        tokens = torch.tensor(rows, device=self._device.torch_device)
        self._prompt, self._next = tokens[:, :-1].contiguous(), tokens[:, -1:].contiguous()

    def forward(self, tokens: torch.Tensor, last: bool = True) -> tuple[torch.Tensor, torch.Tensor]:
        output = self._module(input_ids=tokens, **{self._cache_name: self._cache}, **self._options)
        self._cache = next((output[name] for name in _CACHE_NAMES if name in output), None)
        if self._cache is None:
            raise KprofError("the model returned no cache, so it has no decode step to time")
        logits = output.logits[:, -1]
        return logits.argmax(-1), logits

    def prefill(self) -> tuple[torch.Tensor, torch.Tensor]:
        return self.forward(self._prompt)

    def decode(self) -> tuple[torch.Tensor, torch.Tensor]:
        return self.forward(self._next)

    def clear_cache(self) -> None:
        self._cache = None

    def save_cache(self) -> None:
        self._saved, self._cache = self._cache, None

    def restore_cache(self) -> None:
        """By a copy, because a sliding window or a recurrent state cannot be cropped."""
        self._cache = None
        self._cache = copy.deepcopy(self._saved)

    def cache_shape(self, block: Block, arguments: Sequence[object]) -> CacheShape:
        return cache_shape(block, arguments)

    def finite(self, logits: torch.Tensor) -> bool:
        return not logits.isnan().any().item() and bool(logits.amax().isfinite())

    def breakdown(self, step: Case, blocks: Sequence[Block]) -> "SignpostBreakdown":
        return SignpostBreakdown(step, blocks, self._device)

    def _profiled(self, step: Case) -> tuple[float, float]:
        os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Or it logs each start and stop.
        on_gpu = self._device.torch_device.type == "cuda"
        profiler = torch.autograd.profiler.profile(use_device="cuda" if on_gpu else None, use_kineto=True)
        with step.around(), profiler:
            whole_ms = wall_timer(self._device)(step.run)
        events = profiler.kineto_results.events() if profiler.kineto_results else []
        kernels = [
            (event.start_ns() - events[0].start_ns(), event.end_ns() - events[0].start_ns())
            for event in events
            if event.device_type().name == ("CUDA" if on_gpu else "CPU") and not event.is_user_annotation()
        ]
        return union(kernels) / 1e6, whole_ms


class SignpostBreakdown:
    """Each block of each layer is timed where it runs."""

    method: Literal["signposts", "chains"] = "signposts"

    def __init__(self, step: Case, blocks: Sequence[Block], device: TorchDevice) -> None:
        self._phase, self._timeline = step.name, Timeline(step, blocks, device, numbered=False)
        self.cases = [self._timeline.case]

    def parts(self, timings: Mapping[str, Timing]) -> list[tuple[Span, Sequence[CallSite]]]:
        rows: list[tuple[Span, Sequence[CallSite]]] = []
        counted: set[Block] = set()  # A block that runs under two signposts has its bytes in the first row.
        for span, site in self._timeline.spans(len(timings[self._phase].samples_ms)):
            blocks = [site] if isinstance(site, Block) and site not in counted else []
            counted.update(blocks)
            rows.append((span, blocks))
        return rows

    def timeline(self, samples: int) -> list[Slice]:
        return self._timeline.slices(samples)
