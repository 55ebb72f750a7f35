"""Runs `kind: llm` in the test's own process, and plants things in its model."""

import json
import shutil
from collections import Counter

import pytest

from kprof.backends import find_devices, open_device
from kprof.kinds.llm import run as llm
from kprof.kinds.llm.settings import LlmSettings

both = pytest.mark.parametrize("backend", ["torch", "mlx"])


def prepare(folder, backend, device="cpu", **settings):
    written = {"model": str(folder), "backend": backend, "context": 10, "samples": 3, "warmup": 1, **settings}
    valid = LlmSettings.model_validate(written, context={"folder": folder})
    info = next(info for info in find_devices(backend) if info.id == device)
    return llm.load(folder, valid, open_device(backend, info, 1)), valid


def profile(folder, backend, **settings):
    return llm.measure(*prepare(folder, backend, **settings))


def total(found, field, phase="decode", by="layer_kind"):
    sums = Counter()
    for span in found.spans:
        sums[getattr(span, by)] += getattr(span, field) if span.phase == phase else 0
    return +sums


def module_at(loaded, path):
    return next(node.module for node in loaded.model.tree.walk() if node.path == path)


def spy(module, action):
    """Runs `action(*arguments)` at the start of each call of this one module."""
    base = type(module)

    def call(self, *args, **kwargs):
        action(*args, *kwargs.values())
        return base.__call__(self, *args, **kwargs)

    object.__setattr__(module, "__class__", type(base.__name__, (base,), {"__call__": call}))


def edited(tiny, tmp_path, model="llama", weights=True, **changes):
    """A copy of a tiny model with another config. Without `weights`, that file is all that there is."""
    folder = tmp_path / "edited"
    shutil.copytree(tiny(model), folder) if weights else folder.mkdir()
    config = json.loads((tiny(model) / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))
    return folder
