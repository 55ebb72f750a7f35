"""Finds the columns of a Tenstorrent `ops_perf_results` CSV, and says what op a row describes."""

import re
from collections.abc import Callable, Iterable
from operator import itemgetter
from typing import NamedTuple

from kprof.errors import KprofError
from kprof.traces.csv_reader import CsvReader
from kprof.traces.op_classes import Rules, first_match, op_class
from kprof.traces.op_costs import matrix_work
from kprof.traces.operators import Operator, tensor
from kprof.traces.trace import OpInfo, Work, printable

OP_CODE, OP_TYPE, DURATION = "OP CODE", "OP TYPE", "DEVICE KERNEL DURATION [ns]"
GAP = "OP TO OP LATENCY [ns]"
_COLLECTIVE = re.compile("AllGather|ReduceScatter|AllReduce")
_CONVERSION = re.compile("[Tt]ilize|InterleavedToSharded|ShardedToInterleaved|Reshard|ConvertTo(CHW|HWC)")
_MAX_TENSORS, _CACHE_SIZE = 4, 50_000


class _TensorColumns(NamedTuple):
    """Column indices."""

    dimensions: list[int]
    dtype: int
    layout: int
    memory: int


class OpColumns:
    def __init__(self, reader: CsvReader, rules: Rules) -> None:
        if missing := [name for name in (OP_CODE, OP_TYPE, DURATION) if not reader.has(name)]:
            raise KprofError(
                f"its header, on line {reader.line}, has no column {' and no '.join(missing)}. "
                "kprof reads the ops_perf_results CSV that Tracy writes: unpack it, if it is in an archive."
            )
        self._csv, self._rules = reader, rules
        index = reader.index
        self.op, self.op_type, self.call = index(OP_CODE), index(OP_TYPE), index("GLOBAL CALL COUNT")
        self.duration, self.gap = index(DURATION), index(GAP)
        self.host_start, self.host_duration = index("HOST START TS"), index("HOST DURATION [ns]")
        self.device, self.architecture = index("DEVICE ID"), index("DEVICE ARCH")
        self.available_cores = index("AVAILABLE WORKER CORE COUNT")
        self.graph, self.launch = index("METAL TRACE ID"), index("METAL TRACE REPLAY SESSION ID")
        self._cycles = index("DEVICE FW START CYCLE"), index("DEVICE FW END CYCLE")
        self._cores, self._fidelity = index("CORE COUNT"), index("MATH FIDELITY")
        self._hash, self._ideal = index("PROGRAM HASH"), index("PM IDEAL [ns]")
        self._inputs, self._outputs = self._tensors("INPUT"), self._tensors("OUTPUT")
        described = [self.op, self._cores, self._fidelity, self._hash, self._ideal]
        for one in (*self._inputs, *self._outputs):
            described += [*one.dimensions, one.dtype, one.layout, one.memory]
        self._described = itemgetter(*described)
        self._cache: dict[str, OpInfo] = {}
        self.max_cores = 0

    def device_op(self, row: list[str]) -> OpInfo:
        key = "\0".join(self._described(row))
        if not (info := self._cache.get(key)):
            if len(self._cache) == _CACHE_SIZE:
                self._cache.clear()
            info = self._cache[key] = self._describe(row)
        return info

    def ran_together(self, before: list[str], row: list[str]) -> bool:
        """Whether two ops that overlap ran on separate cores. A stale start stamp repeats an earlier op's."""
        number = self._csv.optional_number
        (first_start, first_end), (start, end) = (
            [number(one, at) for at in self._cycles] for one in (before, row)
        )
        cores = number(before, self._cores) + number(row, self._cores)
        if cores > number(row, self.available_cores) or not first_start <= start < first_end:
            return False
        return end <= first_end or start > first_start

    def unstamped(self, row: list[str]) -> bool:
        return any(self._csv.optional_number(row, column) == 0 for column in self._cycles)

    def _work(self, op: str, row: list[str]) -> Work | None:
        """Of a matmul, at its logical sizes."""
        sizes = [
            [re.search(r"\d+(?=\]|[.,]0+$|$)", row[i].strip()) for i in t.dimensions]
            for t in self._inputs[:2]
        ]
        if not all(size for each in sizes for size in each):
            return None
        shapes = [tuple(int(size[0][:18]) for size in each if size) for each in sizes]
        tensors = [tensor(shape, row[t.dtype]) for shape, t in zip(shapes, self._inputs, strict=False)]
        return matrix_work(Operator(op, arguments=tuple(tensors)))

    def _tensors(self, side: str) -> list[_TensorColumns]:
        index = self._csv.index
        return [
            _TensorColumns(
                [index(f"{name}_{axis}_PAD[LOGICAL]", f"{name}_{axis}") for axis in "WZYX"],
                *(index(f"{name}_{field}") for field in ("DATATYPE", "LAYOUT", "MEMORY")),
            )
            for name in (f"{side}_{number}" for number in range(_MAX_TENSORS))
        ]

    def _describe(self, row: list[str]) -> OpInfo:
        op, program = printable(row[self.op]) or "(unnamed)", printable(row[self._hash])

        def per_tensor(value: Callable[[_TensorColumns], str], each: bool = False) -> str | None:
            """`inputs -> outputs`. Without `each`, a value that all tensors share is given once."""
            sides = (self._inputs, self._outputs)
            inputs, outputs = ([cell for t in side if (cell := value(t).strip())] for side in sides)
            if not each and len({*inputs, *outputs}) == 1:
                return printable([*inputs, *outputs][0])
            return printable(", ".join(inputs) + (f" -> {', '.join(outputs)}" if outputs else "")) or None

        shapes = per_tensor(lambda tensor: _shape(row[i] for i in tensor.dimensions), each=True)
        cores = self._csv.optional_number(row, self._cores)
        ideal_ns = self._csv.optional_number(row, self._ideal)
        if cores > self.max_cores:
            self.max_cores = int(cores)
        found = first_match(op, self._rules) or op_class(op)
        work = self._work(op, row) if found == "gemm" else None
        return OpInfo(
            "device",
            op,
            identity=f"{op} (program {program})" if program else f"{op} ({shapes})" if shapes else op,
            shapes=shapes,
            dtype=per_tensor(lambda tensor: row[tensor.dtype]),
            layout=per_tensor(lambda tensor: row[tensor.layout]),
            memory=per_tensor(lambda tensor: re.sub(r"^DEV_\d+_", "", row[tensor.memory])),
            cores=int(cores) if cores > 0 else None,
            math_fidelity=printable(row[self._fidelity]) or None,
            # An op without a performance model is given 1 ns.
            ideal_us=ideal_ns / 1e3 if ideal_ns > 1 else None,
            conversion=bool(_CONVERSION.search(op)),
            collective=bool(_COLLECTIVE.search(op)),
            op_class=found,
            work=work,
            carries_work=bool(work),
        )


def _shape(cells: Iterable[str]) -> str:
    """A dimension is written `padded[logical]`. Both are kept only where they differ."""
    sizes = [re.sub(r"^(\d+)(\[\1\]|[.,]0+)$", r"\1", cell.strip()) for cell in cells]
    return "x".join(sizes) if all(sizes) else ""
