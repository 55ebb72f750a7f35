"""Writes small GGUF files, and runs `kind: ffn` on them in this process. Skips without the `gguf` extra."""

import importlib.util
import os

import numpy as np
import pytest

if not os.environ.get("CI") and not all(map(importlib.util.find_spec, ("gguf", "ggml"))):
    pytest.skip("needs the gguf extra", allow_module_level=True)

import gguf

from kprof.backends import cpu, libggml
from kprof.kinds.ffn import gate as ffn_gate
from kprof.kinds.ffn import run as ffn
from kprof.kinds.ffn import weights as ffn_quantise
from kprof.kinds.ffn.settings import FfnSettings
from kprof.models.download import fetch
from kprof.plan.task import Task
from kprof.records.manifest import Manifest

HIDDEN, WIDTH, EXPERTS, TOP_K = 256, 512, 8, 2
TYPES = {"gate": "Q4_K", "up": "Q4_K", "down": "Q6_K"}


def block(layer, types=TYPES, experts=(), suffix="", hidden=HIDDEN, width=WIDTH):
    """Each tensor's name, to its type and shape."""
    shapes = {"down": (hidden, width), "gate_up": (2 * width, hidden)}
    return {
        f"blk.{layer}.ffn_{part}{suffix}.weight": (name, (*experts, *shapes.get(part, (width, hidden))))
        for part, name in types.items()
    }


def dense(layers=2, **settings):
    return {name: tensor for layer in range(layers) for name, tensor in block(layer, **settings).items()}


def write(path, tensors, architecture="llama", metadata=None, **options):
    """With random weights. Keys of `metadata` follow the architecture's name."""
    random, writer = np.random.default_rng(0), gguf.GGUFWriter(path, architecture, **options)
    for key, value in (metadata or {}).items():
        (writer.add_float32 if isinstance(value, float) else writer.add_uint32)(
            f"{architecture}.{key}", value
        )
    writer.add_token_list([f"word{number}" for number in range(2000)])
    for name, (kind, shape) in tensors.items():
        # Quantising takes time, so some rows come again and again.
        rows = libggml.load().quantise(random.standard_normal((31, shape[-1])) / 16, kind)
        data = rows[random.integers(len(rows), size=shape[:-1])]
        writer.add_tensor(name, data, raw_dtype=gguf.GGMLQuantizationType[kind])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def profile(model, scratch, cache_bytes=1000, **values):
    """The job's measurement, through the download and quantise tasks."""
    written = {"model": str(model), "samples": 3, "warmup": 1, **values}
    settings = FfnSettings.model_validate(written, context={"folder": scratch})
    fetch(settings.sources()[0], scratch / "manifest.json")
    device = cpu.info().model_copy(update={"cache_bytes": cache_bytes})
    shared = {"versions": {}, "threads": 1, "manifests": (Manifest.read(scratch / "manifest.json"),)}
    first = Task("ffn", settings, "", "", scratch / "quantised.json", **shared)
    if not settings.gguf:
        ffn_quantise.quantise(first)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ffn_gate, "_EVICTION_BYTES", 2**16)
        return ffn.profile(
            Task("ffn", settings, "", "", scratch, device=device, previous=first.output, **shared)
        )


def profile_on(library, model, scratch):
    return profile(model, scratch, libggml=str(library))


def types_of(found):
    return {(s.layer, s.block, s.part): s.type for s in found.facts.stages if s.part != "activation"}


def codes(found):
    return [warning.code for warning in found.warnings]
