"""The stored result of one job."""

from datetime import UTC, datetime
from typing import Any, Generic, Literal, cast

from pydantic import (
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    TypeAdapter,
    model_serializer,
    model_validator,
)
from typing_extensions import TypeVar

from kprof.kinds import KINDS
from kprof.records.facts import Facts, Fault
from kprof.records.machine import DeviceInfo, Host
from kprof.records.ops import Op
from kprof.records.store import Record, Stored, Warnings
from kprof.records.timeline import Slice
from kprof.records.timing import Span, Timing
from kprof.records.variants import VariantMeasurement

F_co = TypeVar("F_co", bound=Facts, default=Facts, covariant=True)


class Measurement(Record, Generic[F_co]):
    """What a runner returns."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    dtype: str | None = None  # Of the activations, as they really ran.
    timings: list[Timing] = []
    spans: list[Span] = []
    warnings: Warnings = []
    ops: list[Op] = []
    timeline: list[Slice] = []
    variant: VariantMeasurement | None = None  # Of a variant against its base, which has nothing else.
    facts: F_co = Field(cast(F_co, Facts()), exclude=True)

    @property
    def by_phase(self) -> dict[str, Timing]:
        return {timing.phase: timing for timing in self.timings}

    def faults(self) -> list[Fault]:
        return self.facts.faults(self.warnings)


class Result(Stored, Measurement[F_co], Generic[F_co]):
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
    driver: str | None = None  # Of a GPU.
    variables: dict[str, str] | None = None  # Of the environment: those that can change a time, and `env`.
    peak_rss_bytes: int | None = None  # Of the largest of its processes.
    duration_s: float
    finished_at: str

    @property
    def on_cpu(self) -> bool:
        return not self.device or self.device.id == "cpu"

    @property
    def on_cuda(self) -> bool:
        """ROCm too."""
        return bool(self.device and self.device.id.startswith("cuda"))

    @model_validator(mode="before")
    @classmethod
    def _read_facts(cls, values: Any) -> Any:
        """In a file, they stand under the name of their kind's folder."""
        kind = KINDS.get(str(values.get("kind"))) if isinstance(values, dict) else None
        if not kind or values.get(kind.folder) is None:
            return values
        return {**values, "facts": TypeAdapter(kind.facts()).validate_python(values[kind.folder])}

    @model_serializer(mode="wrap")
    def _write_facts(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        values = dump(self) | dict.fromkeys(kind.folder for kind in KINDS.values())
        if type(self.facts) is not Facts:
            values[KINDS[self.kind].folder] = TypeAdapter(type(self.facts)).dump_python(self.facts)
        return dict(values)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")
