"""Finds the columns of a Tenstorrent `ops_perf_results` CSV, and says what op a row describes."""

import re
from collections.abc import Iterable
from operator import itemgetter
from typing import NamedTuple

from kprof.errors import KprofError
from kprof.traces.sheet import Sheet
from kprof.traces.trace import What, plain

OP_CODE, OP_TYPE, DURATION = "OP CODE", "OP TYPE", "DEVICE KERNEL DURATION [ns]"
GAP = "OP TO OP LATENCY [ns]"
_COLLECTIVE = re.compile("AllGather|ReduceScatter|AllReduce")
_CONVERSION = re.compile("[Tt]ilize|InterleavedToSharded|ShardedToInterleaved|Reshard|ConvertTo(CHW|HWC)")
_MOST_TENSORS, _MOST_REMEMBERED = 4, 50_000


class _Tensor(NamedTuple):
    """Column indices."""

    dimensions: list[int]
    dtype: int
    layout: int
    memory: int


class Columns:
    def __init__(self, sheet: Sheet) -> None:
        if missing := [name for name in (OP_CODE, OP_TYPE, DURATION) if not sheet.has(name)]:
            raise KprofError(
                f"its header, on line {sheet.line}, has no column {' and no '.join(missing)}. "
                "kprof reads the ops_perf_results CSV that Tracy writes."
            )
        self._sheet = sheet
        self.op, self.op_type = sheet.index(OP_CODE), sheet.index(OP_TYPE)
        self.duration, self.gap = sheet.index(DURATION), sheet.index(GAP)
        self.host_start, self.host_duration = sheet.index("HOST START TS"), sheet.index("HOST DURATION [ns]")
        self.call = sheet.index("GLOBAL CALL COUNT")
        self.device, self.architecture = sheet.index("DEVICE ID"), sheet.index("DEVICE ARCH")
        self.available_cores = sheet.index("AVAILABLE WORKER CORE COUNT")
        self.graph, self.launch = sheet.index("METAL TRACE ID"), sheet.index("METAL TRACE REPLAY SESSION ID")
        self._cores, self._fidelity = sheet.index("CORE COUNT"), sheet.index("MATH FIDELITY")
        self._hash, self._ideal = sheet.index("PROGRAM HASH"), sheet.index("PM IDEAL [ns]")
        self._inputs, self._outputs = self._tensors("INPUT"), self._tensors("OUTPUT")
        described = [self.op, self._cores, self._fidelity, self._hash, self._ideal]
        for tensor in (*self._inputs, *self._outputs):
            described += [*tensor.dimensions, tensor.dtype, tensor.layout, tensor.memory]
        self._described = itemgetter(*described)
        self._known: dict[str, What] = {}
        self.most_cores = 0

    def device_op(self, row: list[str]) -> What:
        key = "\0".join(self._described(row))
        if not (what := self._known.get(key)):
            if len(self._known) == _MOST_REMEMBERED:
                self._known.clear()
            what = self._known[key] = self._describe(row)
        return what

    def _tensors(self, side: str) -> list[_Tensor]:
        index = self._sheet.index
        return [
            _Tensor(
                [index(f"{name}_{axis}_PAD[LOGICAL]", f"{name}_{axis}") for axis in "WZYX"],
                *(index(f"{name}_{field}") for field in ("DATATYPE", "LAYOUT", "MEMORY")),
            )
            for name in (f"{side}_{number}" for number in range(_MOST_TENSORS))
        ]

    def _describe(self, row: list[str]) -> What:
        op, program = plain(row[self.op]) or "(unnamed)", plain(row[self._hash])
        sides = (self._inputs, self._outputs)
        shapes = _flow(([_shape(row[i] for i in t.dimensions) for t in side] for side in sides), each=True)
        cores, ideal_ns = self._sheet.detail(row, self._cores), self._sheet.detail(row, self._ideal)
        if cores > self.most_cores:
            self.most_cores = int(cores)
        return What(
            "device",
            op,
            identity=f"{op} (program {program})" if program else f"{op} ({shapes})" if shapes else op,
            shapes=shapes,
            dtype=_flow([row[t.dtype] for t in side] for side in sides),
            layout=_flow([row[t.layout] for t in side] for side in sides),
            memory=_flow([re.sub(r"^DEV_\d+_", "", row[t.memory]) for t in side] for side in sides),
            cores=int(cores) if cores > 0 else None,
            math_fidelity=plain(row[self._fidelity]) or None,
            # An op without a performance model is given 1 ns.
            ideal_us=ideal_ns / 1e3 if ideal_ns > 1 else None,
            conversion=bool(_CONVERSION.search(op)),
            collective=bool(_COLLECTIVE.search(op)),
        )


def _shape(cells: Iterable[str]) -> str:
    """A dimension is written `padded[logical]`. Both are kept only where they differ."""
    sizes = [re.sub(r"^(\d+)(\[\1\]|[.,]0+)$", r"\1", cell.strip()) for cell in cells]
    return "x".join(sizes) if all(sizes) else ""


def _flow(sides: Iterable[list[str]], each: bool = False) -> str | None:
    """`inputs -> outputs`. Without `each`, a value that all tensors share is given once."""
    inputs, outputs = ([cell.strip() for cell in side if cell.strip()] for side in sides)
    if not each and len({*inputs, *outputs}) == 1:
        return plain([*inputs, *outputs][0])
    return plain(", ".join(inputs) + (f" -> {', '.join(outputs)}" if outputs else "")) or None
