"""Puts a language model on its device through its backend, and gives it its prompt."""

import importlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from kprof.kinds.llm.language_model import LanguageModel
from kprof.kinds.llm.module_tree import find_blocks
from kprof.kinds.llm.prompt import context_warnings, token_rows
from kprof.kinds.llm.random_weights import random_rows, random_warnings
from kprof.kinds.llm.settings import LlmSettings
from kprof.kinds.llm.weight_types import commonest, stored_types
from kprof.measure.device import Device
from kprof.models.checkpoint import read_json
from kprof.models.quantisation import Quantisation, read_quantisation
from kprof.models.sizes import ModelSizes, read_sizes
from kprof.records.dtypes import FLOAT_TYPES
from kprof.records.warning import ResultWarning

_POSITION_TABLES = ("wpe", "embed_positions", "position_embeddings")


@dataclass(frozen=True)
class LoadedModel:
    """A model on its device, with its prompt set."""

    model: LanguageModel
    device: Device
    architecture: ModelSizes
    load_peak_bytes: int | None
    stored_type: str | None = None  # Of most of the checkpoint's bytes.


def load(folder: Path, settings: LlmSettings, device: Device) -> LoadedModel:
    config = read_json(folder / "config.json")
    backend = importlib.import_module(str(settings.model_module))
    print(f"Loading {settings.model} on {device.info.name} ({device.info.id})")
    device.reset_peak()
    model: LanguageModel = backend.load(folder, settings, device)
    load_peak_bytes = device.peak_bytes()
    stated, quantisation = read_sizes(config), read_quantisation(folder)
    architecture = stated if model.layout.failure else model.layout.sizes(stated.model_type)
    architecture.max_context = stated.max_context
    position_table = any(node.name in _POSITION_TABLES for node in model.tree.walk())
    model.warnings += context_warnings(settings.context, architecture.max_context, position_table)
    if settings.random_weights:
        routed = any(block.kind == "experts" for block in find_blocks(model.tree))
        model.warnings[:0] = random_warnings(quantisation, routed)
        model.set_tokens(random_rows(settings, architecture.vocab_size))
        return LoadedModel(model, device, architecture, load_peak_bytes)
    rows, warnings = token_rows(folder, settings, architecture.vocab_size)
    stored = stored_types(folder)
    model.warnings += [*warnings, *_unpacked_warnings(model, quantisation, stored)]
    model.set_tokens(rows)
    return LoadedModel(model, device, architecture, load_peak_bytes, commonest(stored))


def _unpacked_warnings(
    model: LanguageModel, quantisation: Quantisation | None, stored: Counter[str]
) -> Iterator[ResultWarning]:
    """A loader that has no kernel for a checkpoint's type may widen the weights, and only log that it did."""
    loaded = Counter(weight.type for weight in model.tree.all_weights() if weight.multiplies)
    method = "fp8" if any(name.startswith("F8") for name in stored) else quantisation and quantisation.method
    if method and loaded.keys() <= set(FLOAT_TYPES):
        name = (quantisation.method if quantisation else method).upper()
        yield ResultWarning(
            code="unquantised",
            message=f"{name} was not timed: the loader unpacked the checkpoint to {commonest(loaded)}",
            next_step=f"Times and bytes are those of {commonest(loaded)}. To time {name}, use a device and "
            "a library that have kernels for it.",
        )
