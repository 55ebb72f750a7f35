"""The stored result of one job."""

from datetime import UTC, datetime
from typing import Any, Literal

from kprof.kinds.ffn.facts import FfnFacts
from kprof.kinds.kernel.facts import KernelFacts
from kprof.kinds.llm.facts import LlmFacts
from kprof.kinds.replay.facts import ReplayFacts
from kprof.kinds.sweep.facts import SweepFacts
from kprof.records.machine import DeviceInfo, Host
from kprof.records.ops import Op
from kprof.records.store import Record, Stored, Warnings
from kprof.records.timeline import Slice
from kprof.records.timing import Span, Timing
from kprof.traces.summary import TraceFacts


class Measurement(Record):
    """What a runner returns."""

    dtype: str | None = None  # Of the activations, as they really ran.
    timings: list[Timing] = []
    spans: list[Span] = []
    warnings: Warnings = []
    ops: list[Op] = []
    timeline: list[Slice] = []
    llm: LlmFacts | None = None
    ffn: FfnFacts | None = None
    replay: ReplayFacts | None = None
    kernel: KernelFacts | None = None
    sweep: SweepFacts | None = None
    trace: TraceFacts | None = None


class Result(Stored, Measurement):
    """A measurement with its provenance. It holds no experiment name, so that renaming one costs nothing."""

    kind: str
    status: Literal["ok", "skipped"]
    reason: str | None = None
    settings: dict[str, Any]
    fingerprint: str
    inputs: dict[str, str] = {}  # Each model or file, with its commit or content hash.
    command: str
    host: Host
    backend: str | None = None
    device: DeviceInfo | None = None
    threads: int
    versions: dict[str, str]
    duration_s: float
    finished_at: str


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")
