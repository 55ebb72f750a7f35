"""Writes small traces in each format, and reads them as the product does."""

import csv
import io
import json

from kprof.kinds.trace.run import import_file

COLUMNS = {
    "name": "OP CODE",
    "type": "OP TYPE",
    "call": "GLOBAL CALL COUNT",
    "device": "DEVICE ID",
    "ns": "DEVICE KERNEL DURATION [ns]",
    "gap": "OP TO OP LATENCY [ns]",
    "host_ns": "HOST DURATION [ns]",
    "stamp": "HOST START TS",
    "graph": "METAL TRACE ID",
    "session": "METAL TRACE REPLAY SESSION ID",
    "cores": "CORE COUNT",
    "program": "PROGRAM HASH",
}


def op(name, ns, gap=None, **cells):
    return {"name": name, "type": "tt_dnn_device", "device": 0, "ns": ns, "gap": gap, **cells}


def replay(session, *ops, graph=0):
    return [{**one, "graph": graph, "session": session} for one in ops]


def csv_text(*rows, delimiter=","):
    """A row is a dict of cells, or a signpost's name. A key that is not in COLUMNS is a column's name."""
    rows = [{"name": row, "type": "signpost"} if isinstance(row, str) else row for row in rows]
    keys = list(dict.fromkeys([*COLUMNS, *(key for row in rows for key in row)]))
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n")
    writer.writerows([[COLUMNS.get(key, key) for key in keys], *([row.get(k) for k in keys] for row in rows)])
    return text.getvalue()


def event(category, name, ts, dur, tid=1, pid=100, **args):
    return {
        "ph": "X",
        "cat": category,
        "name": name,
        "pid": pid,
        "tid": tid,
        "ts": ts,
        "dur": dur,
        "args": args,
    }


def annotation(name, ts, dur, tid=1):
    return event("user_annotation", name, ts, dur, tid)


def kernel(name, ts, dur, call, stream=7, device=0, category="kernel", **args):
    return event(
        category, name, ts, dur, stream, device, correlation=call, stream=stream, device=device, **args
    )


def launch(ts, call, name="cudaLaunchKernel", tid=1):
    return event("cuda_runtime", name, ts, 1, tid, correlation=call)


def json_text(*events):
    return json.dumps({"deviceProperties": [{"id": 0, "name": "Test GPU"}], "traceEvents": events}, indent=1)


def imported(folder, content, start=None, end=None):
    """The file has no suffix: its format must be told from its content."""
    path = folder / "profile"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return import_file(path, start, end)


def labels(result, phase):
    return [(row.stage, row.layer_kind) for row in result.ops if row.phase == phase and row.role == "device"]


def warnings(result):
    return {warning.code: warning.message for warning in result.warnings}


def samples_us(result):
    return {timing.phase: [round(ms * 1e3, 6) for ms in timing.samples_ms] for timing in result.timings}


def operator(name, ts, dur, *arguments, dtype="c10::BFloat16", **where):
    """An argument is a tensor's sizes as a tuple, or any other value."""
    recorded = {
        "Input Dims": [list(one) if isinstance(one, tuple) else [] for one in arguments],
        "Input type": [dtype if isinstance(one, tuple) else "Scalar" for one in arguments],
        "Concrete Inputs": ["" if isinstance(one, tuple) else str(one) for one in arguments],
    }
    return event("cpu_op", name, ts, dur, **where, **recorded)


def ran(ts, name, us, *called, delay=5):
    """A kernel with its launch, which has `ts` as its id, and with the operator and arguments of `called`."""
    caller = [operator(called[0], ts - 1, 3, *called[1:])] if called else []
    return [*caller, launch(ts, ts), kernel(name, ts + delay, us, ts)]


def h100_text(*events):
    gpu = {"id": 0, "name": "NVIDIA H100 80GB HBM3", "numSms": 132}
    return json.dumps({"deviceProperties": [gpu], "traceEvents": events})


def classes(result):
    return {total.name: total for total in result.facts.by_class}
