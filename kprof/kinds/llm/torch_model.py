"""A transformers causal language model on a torch device."""

import contextlib
import copy
import inspect
import io
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import transformers
from numpy.typing import NDArray

from kprof.backends.torch import TorchDevice
from kprof.errors import KprofError
from kprof.kinds.llm.facts import Deployment, NextToken
from kprof.kinds.llm.language_model import Breakdown
from kprof.kinds.llm.module_tree import Block
from kprof.kinds.llm.settings import LlmSettings
from kprof.kinds.llm.torch_attention import choices, implementation_name, set_attention
from kprof.kinds.llm.torch_breakdown import KernelBreakdown, SignpostBreakdown
from kprof.kinds.llm.torch_load import load_module
from kprof.kinds.llm.torch_ops import HostOp, watching_ops
from kprof.kinds.llm.torch_quantize import DirectUses, quantize, require_kernel, require_quantisable
from kprof.measure.sampler import Case, wall_timer
from kprof.models.layers import Layout
from kprof.models.torch_layers import module_tree, read_layout
from kprof.records.warning import ResultWarning
from kprof.traces.intervals import union
from kprof.traces.torch_profiler import profile_on_gpu

_CACHE_NAMES = ("cache", "past_key_values", "cache_params")
# transformers logs this, once in a process, when it runs a layer as plain ops because its kernel is missing.
_FALLBACK = re.compile(r"`(\w+)` is falling back to its reference .*? because `([\w-]+)`")


def load(folder: Path, settings: LlmSettings, device: TorchDevice) -> "TorchModel":
    return TorchModel(folder, settings, device)


def next_token(output: Sequence[torch.Tensor], reference: Sequence[torch.Tensor]) -> NextToken:
    """Each is a step's tokens and logits."""
    logits, expected = output[1].float(), reference[1].float()
    # A model may rule tokens out with -inf, and two of those do not differ.
    difference = torch.where(logits == expected, 0, logits - expected).abs().max()
    return NextToken(
        same_tokens=torch.equal(output[0], reference[0]),
        logit_difference=difference.item() if difference.isfinite() else None,
    )


class TorchModel:
    pipelined = None
    decodes_in_latent = False
    unevaluated = frozenset[str]()

    def __init__(self, folder: Path, settings: LlmSettings, device: TorchDevice) -> None:
        attention = settings.attention and implementation_name(settings.attention)
        if settings.quantize:
            require_kernel(settings.quantize, device)
        module, self.load_ms = load_module(folder, settings, device)
        self._module, self._device, self._on_cuda = module, device, device.torch_device.type == "cuda"
        if attention:
            set_attention(module, attention)
        self.implementation = {"attention": str(module.config._attn_implementation)}
        self.warnings: list[ResultWarning] = []
        self._bits = settings.quantize
        self._unquantised: Sequence[torch.Tensor] | None = None
        if self._bits:
            require_quantisable(module, self._bits)
        self.tree = module_tree(module)
        self.counts_flops = getattr(module, "hf_quantizer", None) is None
        # torch's profiler does not see the kernels of Apple's GPU.
        self.profiled: Callable[[Case], tuple[float, float]] | None = (
            None if device.info.id == "metal" else self._profiled
        )
        accepted = inspect.signature(module.forward).parameters
        self._cache_name = next((name for name in _CACHE_NAMES if name in accepted), _CACHE_NAMES[0])
        # As in `generate`, the head runs on the last position only.
        self._options: dict[str, Any] = {"use_cache": True} | (
            {"logits_to_keep": 1} if "logits_to_keep" in accepted else {}
        )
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
        if self._bits:
            self._quantise(self._bits)

    def _quantise(self, bits: int) -> None:
        """After one eager step on these tokens, so that the two sets of weights are never both in memory."""
        direct = DirectUses()
        with self.running(), direct:
            self.forward(self._prompt)
            self._unquantised = [tensor.clone() for tensor in self.forward(self._next)]
        self.clear_cache()
        self._device.finish()
        self.implementation["quantisation"], warnings, ms = quantize(self._module, bits, self._device, direct)
        self.warnings += warnings
        self.load_ms += ms
        self.tree = module_tree(self._module)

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

    @cached_property
    def layout(self) -> Layout:
        return read_layout(self._module)

    def finite(self, logits: torch.Tensor) -> bool:
        return not logits.isnan().any().item() and bool(logits.amax().isfinite())

    def on_host(self, logits: torch.Tensor) -> NDArray[Any]:
        return logits.to("cpu", torch.float32, copy=True).numpy()

    def logits(self, tokens: list[int]) -> tuple[NDArray[Any], int]:
        sequence = torch.tensor([tokens], device=self._device.torch_device)
        return self.on_host(self._module(input_ids=sequence).logits[0]), 0

    def breakdown(self, step: Case, blocks: Sequence[Block]) -> Breakdown:
        return (KernelBreakdown if self._on_cuda else SignpostBreakdown)(step, blocks, self._device)

    def deployment(self) -> Deployment | None:
        return None

    def against_unquantised(self, step: Case) -> NextToken | None:
        return next_token(self._run(step), self._unquantised) if self._unquantised else None

    def choices(self, step: Case) -> dict[str, str]:
        names = {op.name for op in self._ops(step)}
        return {f"{what} in {step.name}": chosen for what, chosen in choices(self._module, names)}

    def _run(self, step: Case) -> Any:
        with step.around():
            output = step.run()
        self._device.finish(output)
        return output

    def _ops(self, step: Case) -> list[HostOp]:
        ops: list[HostOp] = []
        with step.around(), watching_ops(ops):
            self._device.finish(step.run())
        return ops

    def _profiled(self, step: Case) -> tuple[float, float]:
        timer = wall_timer(self._device)
        if not self._on_cuda:
            ops: list[HostOp] = []
            with step.around(), watching_ops(ops):
                whole_ms = timer(step.run)
            return union((op.start_ms, op.end_ms) for op in ops), whole_ms
        times_ms: list[float] = []
        try:
            with step.around():
                trace = profile_on_gpu(lambda: times_ms.append(timer(step.run)))
        except (KprofError, RuntimeError):
            return 0, 0
        return (trace.busy_us or 0) / 1e3, times_ms[0]
