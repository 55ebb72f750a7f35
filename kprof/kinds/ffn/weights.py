"""The cached first task of `kind: ffn` on a safetensors model: its feed-forward weights as a GGUF file."""

from dataclasses import replace
from pathlib import Path

from kprof.backends import libggml
from kprof.errors import KprofError
from kprof.kinds.ffn.blocks import FeedForward, FfnBlock
from kprof.kinds.ffn.checkpoint import QuantisePlan, plan_weights
from kprof.kinds.ffn.quantise import remove_partial_files, write_gguf
from kprof.kinds.ffn.settings import DEFAULT_TYPES, FfnSettings
from kprof.models.download import model_files
from kprof.models.gguf_file import read_header
from kprof.plan.host import this_host
from kprof.plan.task import Task
from kprof.records.result import Measurement


def quantise(task: Task[FfnSettings]) -> Measurement:
    plan, path = _plan(task), task.output.with_suffix(".gguf")
    remove_partial_files(path)
    _write(plan, task.settings, path)
    return Measurement(warnings=plan.model.warnings)


def quantised_model(task: Task[FfnSettings]) -> FeedForward:
    """For the next task: all the model's blocks, of which the picked ones are in the quantised file."""
    assert task.previous
    plan, path = _plan(task), task.previous.with_suffix(".gguf")
    try:
        return _in_file(plan, task.settings, path)
    except (FileNotFoundError, KprofError):
        print(f"{path} is missing or damaged: quantising again")
    _write(plan, task.settings, path)
    return _in_file(plan, task.settings, path)


def _plan(task: Task[FfnSettings]) -> QuantisePlan:
    settings = task.settings
    return plan_weights(
        settings.model, model_files(task.manifests[0]), settings.weight_types or DEFAULT_TYPES
    )


def _write(plan: QuantisePlan, settings: FfnSettings, path: Path) -> None:
    blocks = plan.model.picked(settings.layers)
    write_gguf(plan, blocks, libggml.load(settings.libggml), this_host().threads, path)


def _in_file(plan: QuantisePlan, settings: FfnSettings, path: Path) -> FeedForward:
    stored = {(tensor.name, tensor.type, tensor.shape): tensor for tensor in read_header(path).tensors}

    def located(block: FfnBlock) -> FfnBlock:
        found = {part: stored.get((m.name, m.type, m.shape), m) for part, m in block.matrices.items()}
        return replace(block, matrices=found)

    model = replace(plan.model, blocks=[located(block) for block in plan.model.blocks])
    if not all(matrix.path for block in model.picked(settings.layers) for matrix in block.matrices.values()):
        raise KprofError(f"{path} lacks a matrix that it was written with")
    return model
