"""`mode: graph` and `mode: compiled`: decode on a static cache, captured or compiled as a deployment's is.

Prefill stays eager, as in transformers' `generate`, because each prompt has another length.
"""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from numpy.typing import NDArray
from torch._dynamo.exc import TorchDynamoException
from torch._dynamo.utils import counters
from transformers.cache_utils import StaticLayer

from kprof.backends.cuda_capture import capture
from kprof.backends.torch import TorchDevice
from kprof.errors import KprofError, Skip, first_line
from kprof.kinds.llm.facts import Deployment
from kprof.kinds.llm.language_model import Breakdown, NoBreakdown
from kprof.kinds.llm.module_tree import Block
from kprof.kinds.llm.settings import LlmSettings
from kprof.kinds.llm.static_cache import CacheSnapshot
from kprof.kinds.llm.torch_breakdown import CompiledBreakdown, KernelBreakdown
from kprof.kinds.llm.torch_model import TorchModel, next_token
from kprof.kinds.llm.torch_ops import HostOp, watching_ops
from kprof.measure.device import Workload
from kprof.measure.sampler import Case, after_calling
from kprof.records.warning import ResultWarning


def load(folder: Path, settings: LlmSettings, device: TorchDevice) -> "StaticModel":
    if settings.mode == "graph" and device.torch_device.type != "cuda":
        raise Skip(f"`mode: graph` is a CUDA or HIP graph, and {device.info.id} has none: try `compiled`")
    return StaticModel(folder, settings, device)


class StaticModel(TorchModel):
    """Decode is eager until `save_cache`, so that its costs can be counted block by block."""

    def __init__(self, folder: Path, settings: LlmSettings, device: TorchDevice) -> None:
        super().__init__(folder, settings, device)
        self._compiles = settings.mode == "compiled"
        # flash-attn would attend to unused positions, so transformers cuts the cache to the length of a mask.
        # That waits for the GPU. It skips this for a cache that is just full, which no generation has.
        self._needs_mask = settings.attention == "flash"
        self._positions = settings.context + 1 + self._needs_mask
        self._step: Workload = super().decode
        self._uncaptured: Case | None = None  # The work that a CUDA graph replays, if there is one.
        self._deployment: Deployment | None = None
        self._frames = 0
        try:
            static = self._new_cache().is_compileable
        except KeyError:  # A type of layer that has no static form.
            static = False
        if not static:
            raise Skip(f"{settings.model} has no static cache, which `mode: {settings.mode}` needs")
        self.implementation |= {"cache": f"static, of {self._positions:,} positions", "prefill": "eager"}

    def prefill(self) -> tuple[torch.Tensor, torch.Tensor]:
        self._cache = self._new_cache()
        self._mask(self._prompt.shape[1])
        output = super().prefill()
        self._mask(self._prompt.shape[1] + 1)
        return output

    def decode(self) -> Any:
        return self._step()

    def save_cache(self) -> None:
        """Compiles and captures the step too, since it is bound to this cache's tensors."""
        self._saved = CacheSnapshot(self._cache)
        step = Case("decode", super().decode, partial(after_calling, self.restore_cache))
        eager = [tensor.clone() for tensor in self._run(step)]
        found = Deployment()
        if self._compiles:
            step = self._compiled(step, found)
        if self._on_cuda and not self._needs_mask:
            step = self._captured(step, found)
        self._step, self._frames = step.run, counters["frames"]["total"]
        made = ["torch.compile"] * self._compiles + ["one CUDA graph"] * bool(self._uncaptured)
        self.implementation["decode"] = ", in ".join(made)
        self._deployment = found.model_copy(update=dict(next_token(self._run(step), eager)))

    def restore_cache(self) -> None:
        self._saved.restore()
        self._cache = self._saved.cache

    def logits(self, tokens: list[int]) -> tuple[NDArray[Any], int]:
        """As far as the cache holds them, the positions go through the step that is timed, one by one.

        Not where a layer keeps its place in Python, as a sliding window does: a graph has that baked in.
        """
        logits, _ = super().logits(tokens)
        cache = self._saved.cache if self._deployment else None
        if cache is None or self._needs_mask or any(type(layer) is not StaticLayer for layer in cache.layers):
            return logits, 0
        self.restore_cache()
        cache.reset()
        own, decoded = self._next.clone(), tokens[: self._positions]
        for position, token in enumerate(decoded):
            self._next.fill_(token)
            logits[position] = self.on_host(self.decode()[1][0])
        self._next.copy_(own)
        return logits, len(decoded)

    def deployment(self) -> Deployment | None:
        recompiles = counters["frames"]["total"] - self._frames if self._compiles else None
        return self._deployment and self._deployment.model_copy(update={"recompiles": recompiles})

    def breakdown(self, step: Case, blocks: Sequence[Block]) -> Breakdown:
        if step.name == "prefill":
            return super().breakdown(step, blocks)
        if self._on_cuda:
            return KernelBreakdown(step, () if self._compiles else blocks, self._device, self._uncaptured)
        if self._device.info.id == "metal":
            raise NoBreakdown(
                "torch's profiler does not see compiled kernels on MPS",
                "Add a job with `mode: eager`, which has one.",
            )
        return CompiledBreakdown(step)

    def _ops(self, step: Case) -> list[HostOp]:
        """A replay dispatches no op, and transformers chooses otherwise in a capture: so one is watched."""
        if step.name != "decode" or not self._uncaptured:
            return super()._ops(step)
        ops: list[HostOp] = []
        capture(self._uncaptured, partial(watching_ops, ops))
        return ops

    def _mask(self, length: int) -> None:
        if self._needs_mask:
            self._options["attention_mask"] = self._prompt.new_ones(len(self._prompt), length)

    def _new_cache(self) -> Any:
        return transformers.StaticCache(self._module.config, max_cache_len=self._positions)

    def _compiled(self, step: Case, found: Deployment) -> Case:
        print("Compiling decode, which can take minutes")
        # torchao recommends this: without it, a GPU writes out each dequantised matrix before it multiplies.
        options = {"coordinate_descent_tuning": bool(self._bits) and self._on_cuda}
        torch.compiler.reset()
        counters.clear()
        start = time.perf_counter()
        step = replace(step, run=partial(torch.compile(self.forward, options={**options}), self._next))
        try:
            self._run(step)
        except TorchDynamoException as error:
            cause = first_line(error).rstrip(".")
            raise KprofError(
                f"torch.compile failed: {cause}. It needs a C++ compiler and Python's headers, "
                "and on a GPU Triton. The job's log has the rest; `mode: eager` needs none of them"
            ) from error
        found.compile_ms = (time.perf_counter() - start) * 1e3
        found.from_compile_cache = bool(counters["inductor"]["fxgraph_cache_hit"])
        found.graph_breaks = sum(counters["graph_break"].values())
        return step

    def _captured(self, step: Case, found: Deployment) -> Case:
        try:
            replay, found.capture_ms = capture(step)
        except RuntimeError as error:
            if isinstance(error, torch.OutOfMemoryError):
                raise
            reason = f"decode cannot be captured as a CUDA graph: {first_line(error).rstrip('.')}"
            if not self._compiles:
                raise Skip(f"{reason}. Try `mode: compiled`") from None
            next_step = "Its kernels were launched one by one. Remove that cause to time a graph."
            self.warnings.append(ResultWarning("not_captured", reason, next_step))
            return step
        self._uncaptured = step
        return replace(step, run=replay)
