"""One run laid out in time, and its export in the Trace Event format, which Perfetto opens."""

import json
from collections.abc import Sequence

from kprof.records.store import Record


class Slice(Record):
    """Slices of one track must nest or follow each other: Perfetto drops those that half overlap."""

    track: str
    name: str
    layer_kind: str
    start_us: float
    duration_us: float


def trace_events(title: str, slices: Sequence[Slice]) -> str:
    tracks = {name: number for number, name in enumerate(dict.fromkeys(s.track for s in slices), 1)}
    events: list[dict[str, object]] = [{"ph": "M", "name": "process_name", "pid": 1, "args": {"name": title}}]
    events += [
        {"ph": "M", "name": "thread_name", "pid": 1, "tid": n, "args": {"name": t}} for t, n in tracks.items()
    ]
    for one in sorted(slices, key=lambda s: (s.start_us, -s.duration_us)):
        # Both ends are rounded to Perfetto's nanoseconds, so that rounding cannot make neighbours overlap.
        start_ns, end_ns = round(one.start_us * 1e3), round((one.start_us + one.duration_us) * 1e3)
        times = {"ts": start_ns / 1e3, "dur": (end_ns - start_ns) / 1e3}
        events.append(
            {"ph": "X", "name": one.name, "cat": one.layer_kind, "pid": 1, "tid": tracks[one.track], **times}
        )
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}, separators=(",", ":"))
