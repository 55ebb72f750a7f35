"""`kprof trace` on real servers' traces: its figures against `expected.json`, and its time.

HolisticTraceAnalysis is timed if `--peer-path` or this Python has it.
"""

import argparse
import gzip
import json
import shutil
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

from processes import KPROF, run

MAX_CLASS_ERROR, MAX_FLOPS_ERROR, MAX_OTHER = 0.02, 0.01, 0.05
MAX_OVER_LOADING, ALWAYS_ALLOWED_S, PEER_AIM, ROUNDS = 3, 1.0, 10, 3
LOAD = "import gzip, json, sys; json.load(gzip.open(sys.argv[1]))"
FIND_PEER = "import sys; sys.path += sys.argv[2:]; from hta.trace_analysis import TraceAnalysis"
PEER = f"{FIND_PEER}; TraceAnalysis(trace_dir=sys.argv[1]).get_gpu_kernel_breakdown(visualize=False)"


def accurate(folder: Path, case: dict[str, Any]) -> bool:
    capture = ["--capture", folder / case["capture"]] if "capture" in case else []
    found = json.loads(run(*KPROF, "trace", folder / case["file"], *capture, "--json").stdout)
    classes, device_us = {total["name"]: total for total in found["by_class"]}, found["device_us"]
    times_us = {name: total["time_us"] for name, total in classes.items()}
    equal = (
        found["device_ops"] == case["device_ops"] and abs(device_us - case.get("device_us", device_us)) < 0.06
    )
    errors = [abs(times_us.get(name, 0) - us) / device_us for name, us in case.get("class_us", {}).items()]
    flops_error = abs(classes["gemm"]["flops"] / case["gemm_flops"] - 1) if "gemm_flops" in case else 0
    other = times_us.get("other", 0) / device_us
    figures = [f"totals {'equal' if equal else 'DIFFER'}", f"other {other:.2%}"]
    figures += [f"worst class off by {max(errors):.3%} of the device time"] if errors else []
    figures += [f"GEMM FLOPs off by {flops_error:.2%}"] if "gemm_flops" in case else []
    print(f"{case['file']}: {', '.join(figures)}")
    return (
        equal
        and max(errors, default=0) <= MAX_CLASS_ERROR
        and flops_error <= MAX_FLOPS_ERROR
        and other < MAX_OTHER
    )


def fast(file: Path, peer_paths: list[str] | None) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(file, folder)
        commands: list[list[str | Path]] = [[*KPROF, "trace", file], [sys.executable, "-c", LOAD, file]]
        commands += [] if peer_paths is None else [[sys.executable, "-c", PEER, folder, *peer_paths]]
        rounds = [[run(*command).seconds for command in commands] for _ in range(ROUNDS)]
    ours_s, load_s, *peer_s = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"{file.name}: {ours_s:.2f} s, {ours_s / load_s:.1f} times the {load_s:.2f} s of gzip and json.load"
    )
    for seconds in peer_s:
        print(
            f"  HolisticTraceAnalysis: {seconds:.1f} s, {seconds / ours_s:.1f} times that (aim: {PEER_AIM})"
        )
    return ours_s <= max(MAX_OVER_LOADING * load_s, ALWAYS_ALLOWED_S)


def unpacked_bytes(file: Path) -> int:
    with gzip.open(file) as packed:
        return packed.seek(0, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with the traces and expected.json")
    parser.add_argument(
        "--peer-path", action="append", default=[], help="a folder that `pip --target` filled"
    )
    options = parser.parse_args()
    cases = json.loads((options.folder / "expected.json").read_text())
    met = [accurate(options.folder, case) for case in cases]
    probe = run(sys.executable, "-c", FIND_PEER, "", *options.peer_path, check=False)
    if probe.status:
        print("HolisticTraceAnalysis is not installed, so there is no ratio to it.")
    listed = [options.folder / case["file"] for case in cases if case["file"].endswith(".gz")]
    largest = max(listed, key=unpacked_bytes)
    met.append(fast(largest, None if probe.status else options.peer_path))
    # A capture is larger still, and has hardly a kernel for the other tool to break down.
    met += [fast(options.folder / case["capture"], None) for case in cases if "capture" in case]
    print("Targets met." if all(met) else "A target was missed.")
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
