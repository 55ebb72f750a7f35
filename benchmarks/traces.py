"""`kprof trace` as a whole process: beside tt-perf-report, at ten times the rows, and on a gigabyte.

Larger inputs are made by repeating the rows of a real CSV, or the events of a real PyTorch trace.
"""

import argparse
import gzip
import json
import statistics
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from processes import KPROF, run

MIN_SPEEDUP, MAX_GROWTH, MAX_PEAK_BYTES = 3, 12, 300 * 10**6
SMALL_BYTES, ROUNDS = 2 * 10**6, 5
_HOST, _DEVICE = {"cpu_op", "user_annotation"}, {"kernel", "gpu_memcpy", "gpu_memset"}
_CALLS = {"cuda_runtime", "cuda_driver"}
# The categories that each keeps. All but `whole` also lose their operators' shapes, and so are denser.
SHAPES = {
    "whole": None,
    "plain": _HOST | _CALLS | _DEVICE,
    "cpu": _HOST,
    "gpu": _CALLS | _DEVICE,
    "no-launches": _HOST | _DEVICE,
    "no-kernels": _HOST | _CALLS,
}
# What `kind: trace` does beyond the command: the stored result, whose size is printed.
IMPORT = [
    sys.executable,
    "-c",
    "import sys, pathlib, kprof.kinds.trace.run as job;"
    "import pydantic; found = job.import_file(pathlib.Path(sys.argv[1]));"
    "print(len(found.model_dump_json()) + len(pydantic.TypeAdapter(job.TraceFacts).dump_json(found.facts)))",
]


def repeat_rows(source: Path, target: Path, min_bytes: int) -> Path:
    header, _, rows = source.read_bytes().partition(b"\n")
    with target.open("wb") as file:
        file.write(header + b"\n")
        while file.tell() < min_bytes:
            file.write(rows)
    return target


def shaped_events(source: Path, shape: str) -> list[dict[str, Any]]:
    trace = json.loads(gzip.decompress(data) if (data := source.read_bytes())[:2] == b"\x1f\x8b" else data)
    events = [event for event in trace["traceEvents"] if event["ph"] != "M" and "ts" in event]
    if categories := SHAPES[shape]:
        events = [event for event in events if event.get("cat") in categories]
        for event in events:
            event["args"] = {key: value for key, value in event.get("args", {}).items() if "Input" not in key}
    return events


def repeat_events(source: Path, target: Path, min_bytes: int, shape: str) -> Path:
    """Each copy comes later than the one before, and has ids of its own."""
    events = shaped_events(source, shape)
    ids = [
        (e["args"], key)
        for e in events
        for key in ("correlation", "External id")
        if e.get("args", {}).get(key)
    ]
    period_us = max(e["ts"] + e.get("dur", 0) for e in events) - min(e["ts"] for e in events)
    id_step = max((args[key] for args, key in ids), default=0) + 1
    with target.open("w") as file:
        file.write('{"traceEvents": [')
        separator = ""
        while file.tell() < min_bytes:
            file.write(separator + json.dumps(events)[1:-1])
            separator = ",\n"
            for event in events:
                event["ts"] += period_us
            for args, key in ids:
                args[key] += id_step
        file.write("]}")
    return target


def speed(source: Path, peer: str, scratch: Path) -> bool:
    small = repeat_rows(source, scratch / "1.csv", SMALL_BYTES)
    larger = [
        repeat_rows(small, scratch / f"{n}.csv", int(small.stat().st_size * (n - 0.5))) for n in (10, 100)
    ]
    commands = [
        [peer, "--ignore-signposts", "--tracing-mode", "--no-summary", "--no-advice", small],
        *([*KPROF, "trace", path] for path in (small, *larger)),
    ]
    rounds = [[run(*command).seconds for command in commands] for _ in range(ROUNDS + 1)][1:]
    peer_s, *ours_s = map(statistics.median, zip(*rounds, strict=True))
    speedup, growths = peer_s / ours_s[0], (ours_s[1] / ours_s[0], ours_s[2] / ours_s[1])
    print(f"{small.stat().st_size / 1e6:.1f} MB, median of {ROUNDS} interleaved rounds")
    print(f"  tt-perf-report {peer_s:.2f} s, kprof {ours_s[0]:.3f} s: {speedup:.1f} times faster")
    print(f"  10 times the rows: {ours_s[1]:.2f} s, {growths[0]:.1f} times as long")
    print(f"  10 times those: {ours_s[2]:.2f} s, {growths[1]:.1f} times as long")
    return speedup >= MIN_SPEEDUP and max(growths) <= MAX_GROWTH


def memory(source: Path, scratch: Path, shape: str, min_bytes: int) -> bool:
    if source.suffix == ".csv":
        large = repeat_rows(source, scratch / "large", min_bytes)
    else:
        with ProcessPoolExecutor(1) as pool:  # A child's peak starts from that of this process.
            large = pool.submit(repeat_events, source, scratch / "large", min_bytes, shape).result()
    command, job = run(*KPROF, "trace", large), run(*IMPORT, large)
    print(f"{large.stat().st_size / 1e6:,.0f} MB made of {source.name} ({shape})")
    print(f"  kprof trace: {command.seconds:.0f} s, peak {command.peak_bytes / 1e6:.0f} MB")
    print(f"  kind: trace: {job.seconds:.0f} s, peak {job.peak_bytes / 1e6:.0f} MB")
    print(f"  stored result: {int(job.stdout) / 1e6:.1f} MB")
    return max(command.peak_bytes, job.peak_bytes) < MAX_PEAK_BYTES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("speed", "memory"))
    parser.add_argument("trace", type=Path, help="an ops_perf_results CSV; for memory, also a PyTorch trace")
    parser.add_argument("--peer", default="tt-perf-report", help="the tt-perf-report program")
    parser.add_argument("--shape", choices=SHAPES, default="whole", help="which of a PyTorch trace's events")
    parser.add_argument("--megabytes", type=int, default=1000, help="for memory; the target is for 1000")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.what == "speed":
            met = speed(options.trace, options.peer, Path(scratch))
        else:
            met = memory(options.trace, Path(scratch), options.shape, options.megabytes * 10**6)
    print("Targets met." if met else "A target was missed.")
    sys.exit(not met)


if __name__ == "__main__":
    main()
