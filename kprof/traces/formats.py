"""Tells a trace's format from its content, and reads it."""

from pathlib import Path

from kprof.errors import KprofError
from kprof.traces import pytorch, tenstorrent
from kprof.traces.locate import trace_file
from kprof.traces.text import HOW_TO_SAVE, open_text
from kprof.traces.trace import Trace

# Each has `recognises(head)` and `read(head, text, start, end)`. They are asked in this order.
FORMATS = {
    "a PyTorch profiler trace in JSON": pytorch,
    "a Tenstorrent ops_perf_results CSV, whose header has OP CODE and OP TYPE": tenstorrent,
}


def read_trace(path: Path, start: str | None = None, end: str | None = None) -> Trace:
    """`path` is a file, or a folder that holds one trace. `start` and `end` name signposts."""
    file = trace_file(path)
    try:
        return _read(file, start, end)
    except KprofError as error:
        raise KprofError(f"{file}: {error}") from None
    except OSError as error:
        raise KprofError(f"{file} cannot be read: {error.strerror}") from None


def _read(file: Path, start: str | None, end: str | None) -> Trace:
    with open_text(file) as (head, text):
        if not head:
            raise KprofError("it is empty")
        if not (reader := next((reader for reader in FORMATS.values() if reader.recognises(head)), None)):
            raise KprofError(f"it is neither {' nor '.join(FORMATS)}. {HOW_TO_SAVE}")
        trace: Trace = reader.read(head, text, start, end)
    if not any(trace.info[op].role == "device" for op in trace.selected):
        bounds = [f" {word} '{name}'" for word, name in (("after", start), ("before", end)) if name]
        ignored = [f": {warning.message}" for warning in trace.warnings if warning.code == "ignored_rows"]
        raise KprofError(f"no device op ran{' and'.join(bounds) or ' in it'}{''.join(ignored)}")
    return trace
