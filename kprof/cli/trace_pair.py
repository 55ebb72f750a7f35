"""Lets `kprof compare` take a trace in place of a `reports/` folder, as a run of one job."""

from pathlib import Path
from typing import Any

from kprof.compare.pairing import ComparedJob, read_jobs
from kprof.kinds.trace.run import import_file
from kprof.records.result import Result
from kprof.records.run import INDEX, Entry
from kprof.traces.summary import REST


def jobs_or_trace(path: Path) -> list[ComparedJob]:
    ranks = path.is_dir() and any(path.glob("*.trace.json*"))
    if not ranks and (not path.is_file() or path.name == INDEX):
        return read_jobs(path)
    found = import_file(path)
    found.timings = [timing for timing in found.timings if timing.phase != REST]
    # Nothing of this machine has a part in an imported trace, so its provenance stays empty.
    provenance: dict[str, Any] = {"kind": "trace", "status": "ok", "settings": {}, "versions": {}}
    result = Result.model_construct(**dict(found), **provenance)
    return [
        ComparedJob(Entry(experiment="trace", job="trace", kind="trace", axes={}, status="ok"), result, "")
    ]
