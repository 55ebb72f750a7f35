"""Puts a language model on its device through its backend, and gives it its prompt."""

import importlib
from dataclasses import dataclass
from pathlib import Path

from kprof.errors import Skip
from kprof.kinds.llm.language_model import LanguageModel
from kprof.kinds.llm.module_tree import find_blocks
from kprof.kinds.llm.prompt import token_rows
from kprof.kinds.llm.random_weights import random_rows, random_warnings
from kprof.kinds.llm.settings import LlmSettings
from kprof.kinds.llm.weight_types import commonest, stored_types
from kprof.measure.device import Device
from kprof.models.checkpoint import read_json
from kprof.models.sizes import ModelSizes, read_sizes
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
    architecture = read_sizes(config, model.config)
    if architecture.max_context and settings.context >= architecture.max_context:
        reason = f"token {settings.context + 1} is past the model's {architecture.max_context} positions"
        if any(node.name in _POSITION_TABLES for node in model.tree.walk()):
            raise Skip(reason)
        model.warnings.append(
            ResultWarning(code="context", message=reason, next_step="Only the time is valid.")
        )
    if settings.random_weights:
        routed = any(block.kind == "experts" for block in find_blocks(model.tree))
        model.warnings[:0] = random_warnings(config, routed)
        model.set_tokens(random_rows(settings, architecture.vocab_size))
        return LoadedModel(model, device, architecture, load_peak_bytes)
    rows, warnings = token_rows(folder, settings, architecture.vocab_size)
    model.warnings += warnings
    model.set_tokens(rows)
    return LoadedModel(model, device, architecture, load_peak_bytes, commonest(stored_types(folder)))
