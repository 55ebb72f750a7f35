"""Holds each of ggml's stages to gguf.dequantize and numpy, before anything is timed."""

from collections.abc import Iterator

import gguf
import numpy as np

from kprof.backends.libggml import Array
from kprof.errors import KprofError
from kprof.kinds.ffn.graphs import Step, Walk

# ggml rounds the activations to 8 bits, which costs about 0.01. Weights that are misread cost about 1.
TOLERANCE = 0.05
_ROWS = 256  # Of each matrix, over all its experts: dequantising a large model whole takes minutes.
_ROWS_PER_EXPERT = 8


def check(walk: Walk, seed: int) -> None:
    """Notes each stage's error, and raises if one is wrong."""
    random = np.random.default_rng(seed)
    for step in walk.steps:
        if step.stage.part == "down":
            # Real activations have outliers, and rounding beside them would pass for a wrong kernel.
            step.inputs[0][:] = random.standard_normal(step.inputs[0].shape)
        # Without a reference the type is no weight type, and ggml has no kernel to call for it.
        expected = list(_matmul_reference(step, random)) if step.weights is not None else None
        step.output.fill(np.nan)
        if status := step.run():
            raise KprofError(f"ggml could not compute {step.stage.path} (status {status})")
        name = step.tensor_name or step.stage.path
        if not np.isfinite(step.output).all():
            raise KprofError(
                f"{name} ({step.stage.type}) gives values that are not finite: "
                "the weights are damaged. Download or make the file again"
            )
        if expected is None:
            step.stage.error = relative_error(step.output, _activation_reference(step, walk.activation))
        else:
            rows = step.output.reshape(-1, step.output.shape[-1])
            got = np.concatenate([rows[place].ravel() for place, _ in expected])
            step.stage.error = relative_error(got, np.concatenate([want.ravel() for _, want in expected]))
        if not step.stage.error <= TOLERANCE:
            raise KprofError(
                f"ggml's result for {name} ({step.stage.type}) differs from gguf.dequantize and numpy by "
                f"{step.stage.error:.2g}, and {TOLERANCE} is allowed, so it is not timed. "
                "Check the file, and try another build under `libggml`"
            )
    walk.run_in_stages()
    last = walk.steps[-1].output
    in_stages = last.copy()
    last.fill(np.nan)
    if walk.run() or not relative_error(last, in_stages) <= TOLERANCE:
        raise KprofError("ggml gives another result for the layers as one graph than stage by stage")


def relative_error(got: Array, want: Array) -> float:
    want = want.astype(np.float64)
    return float(np.sqrt(np.square(got - want).sum() / max(np.square(want).sum(), 1e-60)))


def dequantise(step: Step, rows: Array) -> Array:
    try:
        with np.errstate(all="ignore"):
            return np.array(gguf.dequantize(rows, gguf.GGMLQuantizationType[step.stage.type]))
    except NotImplementedError:
        raise KprofError(
            f"{step.tensor_name} has the type {step.stage.type}, which gguf cannot dequantise, so no result "
            "could be checked: upgrade gguf, or use a file of another type"
        ) from None


def by_expert(step: Step) -> Iterator[tuple[Array, Array, Array]]:
    """For each expert in use, or a dense matrix: its weights, its inputs, and their rows in the output."""
    assert step.weights is not None
    source = step.inputs[0]
    if step.ids is None:
        yield step.weights, source, np.arange(len(source))
        return
    inputs = np.broadcast_to(source, (*step.ids.shape, source.shape[-1]))
    for expert in np.unique(step.ids):
        yield step.weights[expert], inputs[step.ids == expert], np.flatnonzero(step.ids == expert)


def _matmul_reference(step: Step, random: np.random.Generator) -> Iterator[tuple[tuple[Array, ...], Array]]:
    """Places in the output, and what belongs there. The first and last rows are always among them."""
    count, wanted = step.stage.shape[-2], max(_ROWS_PER_EXPERT, _ROWS // (step.stage.experts_read or 1))
    for weights, inputs, places in by_expert(step):
        rows = np.union1d(random.permutation(count)[:wanted], [0, count - 1])
        with np.errstate(all="ignore"):
            want = inputs.astype(np.float64) @ dequantise(step, weights[rows]).T
        yield np.ix_(places, rows), want


def _activation_reference(step: Step, activation: str) -> Array:
    both, width = np.concatenate(step.inputs, axis=-1).astype(np.float64), step.output.shape[-1]
    x, up = both[..., :width], both[..., width:]
    if activation == "silu":
        y = x * (1 + np.tanh(x / 2)) / 2
    elif activation == "gelu":
        y = x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2
    else:
        y = np.maximum(x, 0) ** (2 if activation == "relu2" else 1)
    return np.asarray(y * up if up.size else y)
