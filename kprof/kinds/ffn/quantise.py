"""Quantises planned feed-forward matrices with ggml, into a GGUF file."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import gguf
import numpy as np
from rich.filesize import decimal

from kprof.backends.libggml import Array, GgmlLibrary
from kprof.errors import KprofError
from kprof.kinds.ffn.blocks import FfnBlock
from kprof.kinds.ffn.checkpoint import QuantisePlan, as_float32
from kprof.models.gguf_file import GgufTensor
from kprof.records.store import replacing

_PIECE_WEIGHTS = 2**19


def write_gguf(
    plan: QuantisePlan, blocks: Sequence[FfnBlock], library: GgmlLibrary, threads: int, path: Path
) -> None:
    """Readers see no file or the whole one. Only one quantised matrix is in memory at a time."""
    matrices = [matrix for block in blocks for matrix in block.matrices.values()]
    try:
        with (
            replacing(path, f"{path.stem}.") as file,
            closing(gguf.GGUFWriter(file, plan.model.architecture)) as writer,
            ThreadPoolExecutor(threads) as pool,
        ):
            if top_k := next((block.top_k for block in blocks if block.top_k), None):
                writer.add_expert_used_count(top_k)
            _write_header(writer, matrices)
            for number, matrix in enumerate(matrices, 1):
                print(f"Quantising {number} of {len(matrices)}: {matrix.name} to {matrix.type}")
                rows = [
                    packed
                    for tensor in plan.sources[matrix.name]
                    for packed in pool.map(
                        partial(_quantise, library, matrix, tensor.name), tensor.pieces(_PIECE_WEIGHTS)
                    )
                ]
                writer.write_tensor_data(np.concatenate(rows))
    except OSError as error:
        size = decimal(sum(matrix.size_bytes for matrix in matrices))
        raise KprofError(
            f"{path} could not be written ({error}). It takes {size}: free some, or set `layers`"
        ) from None


def remove_partial_files(path: Path) -> None:
    """Those that a killed writer left."""
    for leftover in path.parent.glob(f".{path.stem}.*.partial"):
        leftover.unlink(missing_ok=True)


def _write_header(writer: gguf.GGUFWriter, matrices: Sequence[GgufTensor]) -> None:
    for matrix in matrices:
        code = gguf.GGMLQuantizationType[matrix.type]
        writer.add_tensor_info(matrix.name, matrix.byte_shape, np.dtype(np.uint8), matrix.size_bytes, code)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()


def _quantise(library: GgmlLibrary, matrix: GgufTensor, source: str, piece: Array) -> Array:
    rows = as_float32(piece)
    if not np.isfinite(rows).all():
        raise KprofError(f"{source} holds values that are not finite: download or save the model again")
    return library.quantise(rows, matrix.type)
