"""Checks each of ggml's stages against gguf.dequantize and numpy, before anything is timed."""

from collections.abc import Iterator

import gguf
import numpy as np

from kprof.backends.libggml import Array
from kprof.errors import KprofError
from kprof.kinds.ffn.graphs import FfnGraph, StageKernel

# ggml rounds the activations to 8 bits, which costs about 0.01. Weights that are misread cost about 1.
TOLERANCE = 0.05
_ROWS = 256  # Of each matrix, over all its experts: dequantising a large model whole takes minutes.
_ROWS_PER_EXPERT = 8


def check(graph: FfnGraph, seed: int) -> None:
    """Notes each stage's error, and raises if one is wrong."""
    random = np.random.default_rng(seed)
    for kernel in graph.kernels:
        if kernel.stage.part == "down":
            # Real activations have outliers, and rounding beside them would pass for a wrong kernel.
            kernel.inputs[0][:] = random.standard_normal(kernel.inputs[0].shape)
        # Without a reference the type is no weight type, and ggml has no kernel to call for it.
        expected = list(_matmul_reference(kernel, random)) if kernel.weights is not None else None
        kernel.output.fill(np.nan)
        if status := kernel.run():
            raise KprofError(f"ggml could not compute {kernel.stage.path} (status {status})")
        name = kernel.tensor_name or kernel.stage.path
        if not np.isfinite(kernel.output).all():
            raise KprofError(
                f"{name} ({kernel.stage.type}) gives values that are not finite: "
                "the weights are damaged. Download or make the file again"
            )
        if expected is None:
            got, want = kernel.output, _activation_reference(kernel, graph.activation)
        else:
            rows = kernel.output.reshape(-1, kernel.output.shape[-1])
            got = np.concatenate([rows[index].ravel() for index, _ in expected])
            want = np.concatenate([values.ravel() for _, values in expected])
        kernel.stage.error = relative_error(got, want)
        if not kernel.stage.error <= TOLERANCE:
            raise KprofError(
                f"ggml's result for {name} ({kernel.stage.type}) differs from gguf.dequantize and numpy by "
                f"{kernel.stage.error:.2g}, and {TOLERANCE} is allowed, so it is not timed. "
                "Check the file, and try another build under `libggml`"
            )
    graph.run_in_stages()
    last = graph.kernels[-1].output
    in_stages = last.copy()
    last.fill(np.nan)
    if graph.run() or not relative_error(last, in_stages) <= TOLERANCE:
        raise KprofError("ggml gives another result for the layers as one graph than stage by stage")


def relative_error(got: Array, want: Array) -> float:
    want = want.astype(np.float64)
    return float(np.sqrt(np.square(got - want).sum() / max(np.square(want).sum(), 1e-60)))


def dequantise(kernel: StageKernel, rows: Array) -> Array:
    try:
        with np.errstate(all="ignore"):
            return np.array(gguf.dequantize(rows, gguf.GGMLQuantizationType[kernel.stage.type]))
    except NotImplementedError:
        raise KprofError(
            f"{kernel.tensor_name} has the type {kernel.stage.type}, which gguf cannot dequantise, so "
            "no result could be checked: upgrade gguf, or use a file of another type"
        ) from None


def by_expert(kernel: StageKernel) -> Iterator[tuple[Array, Array, Array]]:
    """For each expert in use, or a dense matrix: its weights, its inputs, and their rows in the output."""
    assert kernel.weights is not None
    source = kernel.inputs[0]
    if kernel.ids is None:
        yield kernel.weights, source, np.arange(len(source))
        return
    inputs = np.broadcast_to(source, (*kernel.ids.shape, source.shape[-1]))
    for expert in np.unique(kernel.ids):
        yield kernel.weights[expert], inputs[kernel.ids == expert], np.flatnonzero(kernel.ids == expert)


def _matmul_reference(
    kernel: StageKernel, random: np.random.Generator
) -> Iterator[tuple[tuple[Array, ...], Array]]:
    """Indices into the output, with their expected values. The first and last rows are always included."""
    count, wanted = kernel.stage.shape[-2], max(_ROWS_PER_EXPERT, _ROWS // (kernel.stage.experts_read or 1))
    for weights, inputs, output_rows in by_expert(kernel):
        rows = np.union1d(random.permutation(count)[:wanted], [0, count - 1])
        with np.errstate(all="ignore"):
            want = inputs.astype(np.float64) @ dequantise(kernel, weights[rows]).T
        yield np.ix_(output_rows, rows), want


def _activation_reference(kernel: StageKernel, activation: str) -> Array:
    both, width = np.concatenate(kernel.inputs, axis=-1).astype(np.float64), kernel.output.shape[-1]
    x, up = both[..., :width], both[..., width:]
    if activation == "silu":
        y = x * (1 + np.tanh(x / 2)) / 2
    elif activation == "gelu":
        y = x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2
    else:
        y = np.maximum(x, 0) ** (2 if activation == "relu2" else 1)
    return np.asarray(y * up if up.size else y)
