"""A transformers causal language model on a torch device."""

import copy
import inspect
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Literal

import torch
import transformers

from kprof.backends.torch import TorchDevice
from kprof.errors import KprofError, Skip
from kprof.measure.sampler import Case
from kprof.measure.signposts import Site
from kprof.measure.timeline import Timeline
from kprof.models.anatomy import Block, Node, Weight
from kprof.models.checkpoint import read_json, remote_code_error
from kprof.models.language import CacheShape
from kprof.plan.kinds.llm import LlmSettings
from kprof.records.timeline import Slice
from kprof.records.timing import Notice, Span, Timing

_CACHE_NAMES = ("cache", "past_key_values", "cache_params")
_PAGE_BYTES = 4096


def load(folder: Path, settings: LlmSettings, device: TorchDevice) -> "TorchModel":
    written = read_json(folder / "config.json")
    if "quantization" in written:
        raise Skip(f"{settings.model} is quantised for MLX, and torch cannot load it")
    transformers.logging.disable_progress_bar()
    try:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=settings.trust_remote_code)
        # Looking the class up imports its module, which is no part of loading weights.
        transformers.MODEL_FOR_CAUSAL_LM_MAPPING.get(type(config), None)
        start = time.perf_counter()
        module, report = transformers.AutoModelForCausalLM.from_pretrained(
            folder,
            dtype=settings.dtype,
            trust_remote_code=settings.trust_remote_code,
            output_loading_info=True,
        )
    except ValueError as error:
        if "trust_remote_code" in str(error):
            raise remote_code_error(settings.model) from None
        raise KprofError(f"transformers cannot load {settings.model}: {str(error).splitlines()[0]}") from None
    if missing := sorted(report["missing_keys"]):
        raise KprofError(
            f"model {settings.model} lacks {len(missing)} of its weights, such as {missing[0]}: "
            "name a whole causal language model"
        )
    module.to(device.place).eval()
    if device.info.id == "cpu":
        for weight in module.parameters():  # They are memory-mapped, and not loaded until they are read.
            weight.detach().reshape(-1)[:: _PAGE_BYTES // weight.element_size()].clone()
    device.finish()
    return TorchModel(module, device, (time.perf_counter() - start) * 1e3)


class TorchModel:
    pipelined = None
    decodes_in_latent = False

    def __init__(self, module: Any, device: TorchDevice, load_ms: float) -> None:
        self._module, self._device, self.load_ms = module, device, load_ms
        self.tree = _tree(module, "")
        self.implementation = {"attention": str(module.config._attn_implementation)}
        self.notices: list[Notice] = []
        self.counts_flops = getattr(module, "hf_quantizer", None) is None
        accepted = inspect.signature(module.forward).parameters
        self._cache_name = next((name for name in _CACHE_NAMES if name in accepted), _CACHE_NAMES[0])
        # As in `generate`, the head runs on the last position only.
        self._options = {"use_cache": True} | ({"logits_to_keep": 1} if "logits_to_keep" in accepted else {})
        self._cache: Any = None
        self._kept: Any = None

    def running(self) -> AbstractContextManager[object]:
        return torch.inference_mode()

    def set_tokens(self, rows: list[list[int]]) -> None:
        tokens = torch.tensor(rows, device=self._device.place)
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

    def clear(self) -> None:
        self._cache = None

    def keep(self) -> None:
        self._kept, self._cache = self._cache, None

    def rewind(self) -> None:
        """By a copy, because a sliding window or a recurrent state cannot be cropped."""
        self._cache = None
        self._cache = copy.deepcopy(self._kept)

    def unevaluated(self) -> frozenset[str]:
        return frozenset()

    def cache_shape(self, block: Block, arguments: Sequence[object]) -> CacheShape:
        layers: list[Any] = next((a.layers for a in arguments if isinstance(a, transformers.Cache)), [])
        if block.layer is None or block.layer >= len(layers):
            return CacheShape()
        layer = layers[block.layer]
        states = [
            s for name in ("conv_states", "recurrent_states") for s in getattr(layer, name, {}).values()
        ]
        stored = [
            t
            for t in (getattr(layer, name, None) for name in ("keys", "values"))
            if t is not None and t.ndim == 4
        ]
        return CacheShape(
            position_bytes=sum(t.shape[0] * t.shape[1] * t.shape[3] * t.element_size() for t in stored),
            head_size=sum(t.shape[3] for t in stored),
            window=getattr(layer, "sliding_window", None),
            state_bytes=sum(state.nbytes for state in states if state is not None),
        )

    def finite(self, logits: torch.Tensor) -> bool:
        return not logits.isnan().any().item() and bool(logits.amax().isfinite())

    def breakdown(self, step: Case, blocks: Sequence[Block]) -> "InStep":
        return InStep(step, blocks, self._device)


class InStep:
    """Each block of each layer is timed where it runs."""

    method: Literal["signposts", "chains"] = "signposts"

    def __init__(self, step: Case, blocks: Sequence[Block], device: TorchDevice) -> None:
        self._phase, self._timeline = step.name, Timeline(step, blocks, device, numbered=False)
        self.cases = [self._timeline.case]

    def parts(self, timings: Mapping[str, Timing]) -> list[tuple[Span, Sequence[Site]]]:
        rows: list[tuple[Span, Sequence[Site]]] = []
        counted: set[Block] = set()  # A block that runs under two signposts has its bytes in the first row.
        for span, site in self._timeline.spans(len(timings[self._phase].samples_ms)):
            blocks = [site] if isinstance(site, Block) and site not in counted else []
            counted.update(blocks)
            rows.append((span, blocks))
        return rows

    def timeline(self, samples: int) -> list[Slice]:
        return self._timeline.slices(samples)


def _tree(module: torch.nn.Module, path: str) -> Node:
    buffers = [
        (n, b) for n, b in module.named_buffers(recurse=False) if n not in module._non_persistent_buffers_set
    ]
    weights = [
        Weight(name, tuple(tensor.shape), tensor.nbytes, str(tensor.dtype).removeprefix("torch."), id(tensor))
        for name, tensor in [*module.named_parameters(recurse=False), *buffers]
    ]
    children = [_tree(child, f"{path}.{name}".lstrip(".")) for name, child in module.named_children()]
    return Node(path, module, weights, children)
