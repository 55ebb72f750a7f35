"""Tells a trace's format from its content, and reads it."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kprof.errors import KprofError
from kprof.gc_pause import gc_paused
from kprof.traces import nsight, pytorch, tenstorrent
from kprof.traces.events import Events
from kprof.traces.from_events import trace_from
from kprof.traces.locate import several_traces, trace_files
from kprof.traces.op_classes import Rules
from kprof.traces.text import HOW_TO_SAVE, open_text
from kprof.traces.trace import Trace

_FORMATS = (
    "a PyTorch profiler trace in JSON, nor an Nsight Systems export in SQLite, "
    "nor a Tenstorrent ops_perf_results CSV, whose header has OP CODE and OP TYPE"
)
_SQLITE, _NSIGHT_REPORT = b"SQLite format 3\0", b"NVIDIA Tegra Pro"
_RANK_IN_NAME = re.compile(r"(?:(?<![a-z])(?:rank|[tdpe]p)[-_]?\d+[-_]?)+", re.IGNORECASE)


def read_trace(
    path: Path,
    start: str | None = None,
    end: str | None = None,
    capture: Path | None = None,
    rules: Rules = (),
) -> Trace:
    """`path` is a file, or a folder with one trace or one for each rank. `start` and `end` name signposts."""
    files = trace_files(path)
    with gc_paused():  # Parsing makes millions of short-lived containers.
        found = _read(files, start, end, rules)
        captured = _read(trace_files(capture), None, None, ()) if capture else None
        if isinstance(captured, Trace) or (captured and isinstance(found, Trace)):
            raise KprofError(
                f"{capture}: a capture is for the graphs of a GPU. A Tenstorrent CSV holds its own."
            )
        if isinstance(found, Events) and len(files) > 1:
            _name_ranks(found, path, files)
        with _naming(files[0] if len(files) == 1 else path):
            trace = trace_from(found, captured, start, end, rules) if isinstance(found, Events) else found
            if not any(trace.info[op].role == "device" for op in trace.selected):
                bounds = [f" {word} '{name}'" for word, name in (("after", start), ("before", end)) if name]
                ignored = [
                    f": {warning.message}" for warning in trace.warnings if warning.code == "ignored_rows"
                ]
                raise KprofError(f"no device op ran{' and'.join(bounds) or ' in it'}{''.join(ignored)}")
    return trace


def _read(files: list[Path], start: str | None, end: str | None, rules: Rules) -> Trace | Events:
    """A Tenstorrent CSV lists the ops themselves. The others list events, from which the ops follow."""
    events = Events("pytorch")
    for file in files:
        with _naming(file):
            with file.open("rb") as raw:
                magic = raw.read(len(_SQLITE))
            if magic == _SQLITE:
                events.source_format = "nsight"
                nsight.read_events(file, events)
                continue
            if magic == _NSIGHT_REPORT or file.suffix in (".nsys-rep", ".qdrep"):
                command = shlex.join(["nsys", "export", "--type", "sqlite", str(file)])
                raise KprofError(
                    f"only Nsight Systems reads this. Run `{command}`, and name the .sqlite file."
                )
            with open_text(file) as (head, text):
                if not head:
                    raise KprofError("it is empty")
                if pytorch.recognises(head):
                    pytorch.read_events(text, events, file)
                elif tenstorrent.recognises(head) and len(files) == 1:
                    return tenstorrent.read(head, text, start, end, rules)
                else:
                    raise KprofError(f"it is neither {_FORMATS}. {HOW_TO_SAVE}")
    return events


def _name_ranks(events: Events, folder: Path, files: list[Path]) -> None:
    """Files that are not of different ranks are different runs, which must not be added up."""
    with_kernels = {events.processes[thread].scope for thread in set(events.threads) or events.operators}
    scopes = {
        scope: key[0]
        for key, scope in events.scopes.items()
        if scope in with_kernels and isinstance(key, tuple)
    }
    stated = Counter(map(events.rank_names.get, scopes))
    if len(scopes) > 1 and (None in stated or len(stated) < len(scopes)):
        names = {scope: _RANK_IN_NAME.search(str(file.relative_to(folder))) for scope, file in scopes.items()}
        events.rank_names = {scope: found[0].strip("-_") for scope, found in names.items() if found}
        if len(set(events.rank_names.values())) < len(scopes):
            raise several_traces(folder, files)


@contextmanager
def _naming(file: Path) -> Iterator[None]:
    try:
        yield
    except KprofError as error:
        raise KprofError(f"{file}: {error}") from None
    except OSError as error:
        raise KprofError(f"{file} cannot be read: {error.strerror}") from None
