"""The cached first stage of `kind: ffn` on a safetensors model: its feed-forward weights as a GGUF file."""

from dataclasses import replace
from pathlib import Path

from kprof.backends import libggml
from kprof.errors import KprofError
from kprof.kinds.ffn.blocks import Block, FeedForward
from kprof.kinds.ffn.checkpoint import Plan, plan_weights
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
    """For the stage after: all the model's blocks, of which the picked ones lie in the first stage's file."""
    assert task.previous
    plan, path = _plan(task), task.previous.with_suffix(".gguf")
    try:
        return _in_file(plan, task.settings, path)
    except (FileNotFoundError, KprofError):
        print(f"{path} is missing or damaged: quantising again")
    _write(plan, task.settings, path)
    return _in_file(plan, task.settings, path)


def _plan(task: Task[FfnSettings]) -> Plan:
    settings = task.settings
    return plan_weights(
        settings.model, model_files(task.manifests[0]), settings.weight_types or DEFAULT_TYPES
    )


def _write(plan: Plan, settings: FfnSettings, path: Path) -> None:
    blocks = plan.model.picked(settings.layers)
    write_gguf(plan, blocks, libggml.load(settings.libggml), this_host().threads, path)


def _in_file(plan: Plan, settings: FfnSettings, path: Path) -> FeedForward:
    stored = {(tensor.name, tensor.type, tensor.shape): tensor for tensor in read_header(path).tensors}

    def located(block: Block) -> Block:
        found = {part: stored.get((m.name, m.type, m.shape), m) for part, m in block.matrices.items()}
        return replace(block, matrices=found)

    model = replace(plan.model, blocks=[located(block) for block in plan.model.blocks])
    if not all(matrix.path for block in model.picked(settings.layers) for matrix in block.matrices.values()):
        raise KprofError(f"{path} lacks a matrix that it was written with")
    return model
