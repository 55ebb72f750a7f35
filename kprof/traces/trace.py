"""A trace in memory, whatever its format: the ops in launch order, stored column by column."""

import re
from array import array
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from kprof.records.warning import ResultWarning
from kprof.traces.columns import Coded

UNKNOWN = float("nan")
GRID_MARK = " (grid "  # In a kernel's identity, after its name.
_MAX_TEXT_LENGTH = 240
_ANSI_COLOURS = re.compile(r"\x1b\[[0-9;]*m")


class Work(NamedTuple):
    """What one call of an operator computes and moves at least."""

    op_class: str
    name: str  # For people, with its sizes.
    dims: tuple[int, ...]  # Of a GEMM: the batch, M, N and K.
    dtype: str | None  # As a data sheet names it.
    flops: int
    bytes: int


class Gpu(NamedTuple):
    """As the trace describes it."""

    name: str
    memory_bytes: int | None
    sms: int | None


class OpInfo(NamedTuple):
    """An op's name and properties. Identical ops share one instance."""

    role: Literal["device", "copy", "host", "absent"]
    op: str
    identity: str = ""  # Equal for an eager op and its replay. Empty for one that only a replay has.
    kernel: str | None = None
    grid: str | None = None
    shapes: str | None = None
    dtype: str | None = None
    memory: str | None = None
    layout: str | None = None
    cores: int | None = None
    math_fidelity: str | None = None
    ideal_us: float | None = None
    conversion: bool = False  # It only changes a tensor's layout.
    collective: bool = False
    op_class: str = "other"
    work: Work | None = None  # Of the operator's call that it is a kernel of.
    carries_work: bool = False  # One kernel of each call does, so that the work is counted once.


# A row that is no op of its own: it was only captured, or is another device's share of an earlier one.
ABSENT = OpInfo("absent", "")


class OpLabel(NamedTuple):
    """The signposts around an op. None where there was none."""

    stage: str | None = None
    layer_kind: str | None = None
    layer: int | None = None


class OpContext(NamedTuple):
    """The section that an op is in, the replay and the step that it is part of, and the rank that ran it."""

    section: str | None = None
    occurrence: int = 0  # Tells apart sections of one name.
    graph: str | None = None
    launch: str | None = None
    step: int | None = None
    rank: int = 0


class Stream(NamedTuple):
    device: str
    name: str


@dataclass
class Trace:
    """An op takes about 30 bytes here, so that millions fit. A time that is not known is NaN."""

    source_format: str
    info: Coded[OpInfo] = field(default_factory=Coded)
    label: Coded[OpLabel] = field(default_factory=Coded)
    context: Coded[OpContext] = field(default_factory=Coded)
    duration_us: "array[float]" = field(default_factory=lambda: array("d"))
    gap_us: "array[float]" = field(default_factory=lambda: array("d"))
    # These two stay empty where ops follow each other on one stream.
    start_us: "array[float]" = field(default_factory=lambda: array("d"))
    streams: Coded[Stream] = field(default_factory=Coded)
    # Ops outside it count for nothing, but their labels can still be copied to a replay.
    selected: range = range(0)

    device: str | None = None
    devices: int = 1
    cores: int | None = None
    has_gaps: bool = True
    has_labels: bool = False  # Whether any `m:` or `c:` signpost was sent.
    busy_us: float | None = None
    unlisted_host_ops: int = 0
    captured_ops: int = 0
    replays: int = 0
    host_only: bool = False  # It has no kernels, and its ops are operators.
    gpus: list[Gpu] = field(default_factory=list)  # Each model once.
    ranks: list[str] = field(default_factory=list)
    steps: list[str] = field(default_factory=list)  # The phase of each.
    partial_steps: set[int] = field(default_factory=set)  # Those with a launch that has no kernels.
    launch_coverage: float = 1
    overlap_us: float = 0
    idle_us: dict[str, float] = field(default_factory=lambda: defaultdict(float))  # By what the host did.
    idle_gaps: Counter[str] = field(default_factory=Counter)  # Likewise, how many gaps.
    signposts: list[str] = field(default_factory=list)
    warnings: list[ResultWarning] = field(default_factory=list)


def printable(text: str, max_length: int = _MAX_TEXT_LENGTH) -> str:
    """Text from a file, made short and safe to print."""
    text = text.strip()
    if len(text) > max_length:
        text = f"{text[: max_length - 1]}…"
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else " " for c in _ANSI_COLOURS.sub("", text)).strip()
