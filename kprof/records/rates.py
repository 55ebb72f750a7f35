"""Compares time, bytes and FLOPs with the ceilings. That is done here, so no stored job holds a ceiling."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from kprof.records.machine import Ceiling
from kprof.records.result import Result
from kprof.records.timing import Span, Timing

K = TypeVar("K")
NEAR_CEILING = 0.7  # From this share on, a better kernel has little to gain.
_MUCH_FASTER = 1.5


@dataclass(frozen=True)
class Rate:
    """Some work, the time that it took, and the device's ceilings. What does not follow from them is None."""

    ms: float
    bytes: int | None
    flops: int | None
    peak_bytes_per_s: float | None
    peak_flops_per_s: float | None

    @property
    def gb_per_s(self) -> float | None:
        return self.bytes / self.ms / 1e6 if self.bytes and self.ms > 0 else None

    @property
    def flops_per_s(self) -> float | None:
        return self.flops / self.ms * 1e3 if self.flops and self.ms > 0 else None

    @property
    def bandwidth_ms(self) -> float | None:
        """The time that its bytes take at the bandwidth ceiling."""
        return self.bytes / self.peak_bytes_per_s * 1e3 if self.bytes and self.peak_bytes_per_s else None

    @property
    def matmul_ms(self) -> float | None:
        return self.flops / self.peak_flops_per_s * 1e3 if self.flops and self.peak_flops_per_s else None

    @property
    def bandwidth_share(self) -> float | None:
        return self.bandwidth_ms / self.ms if self.bandwidth_ms and self.ms > 0 else None

    @property
    def matmul_share(self) -> float | None:
        return self.matmul_ms / self.ms if self.matmul_ms and self.ms > 0 else None

    @property
    def compute_bound(self) -> bool:
        """Whether the matmul ceiling is the lower of the two for this work."""
        return (self.matmul_ms or 0) > (self.bandwidth_ms or 0)

    @staticmethod
    def tokens_per_s_at(ms: float | None, tokens: int | None) -> float | None:
        return tokens / ms * 1e3 if tokens and ms else None


def rate(
    ms: float, size_bytes: int | None, flops: int | None, dtype: str | None, ceilings: Mapping[str, Ceiling]
) -> Rate:
    bandwidth, matmul = ceilings.get("bandwidth"), ceilings.get(dtype or "")
    return Rate(
        ms,
        size_bytes,
        flops,
        bandwidth.per_second if bandwidth else None,
        matmul.per_second if matmul else None,
    )


def step_rate(result: Result, timing: Timing, ceilings: Mapping[str, Ceiling]) -> Rate:
    return rate(timing.median_ms, timing.bytes, timing.flops, result.dtype, ceilings)


def grouped_rates(
    result: Result, phase: str, key: Callable[[Span], K | None], ceilings: Mapping[str, Ceiling]
) -> dict[K, Rate]:
    """Adds up a phase's spans by key, in order of first appearance. A key of None leaves a span out."""
    groups: dict[K, list[Span]] = {}
    for span in result.spans:
        if span.phase == phase and (name := key(span)) is not None:
            groups.setdefault(name, []).append(span)
    return {
        name: rate(
            sum(span.self_ms for span in spans),
            _total(span.bytes for span in spans),
            _total(span.flops for span in spans),
            result.dtype,
            ceilings,
        )
        for name, spans in groups.items()
    }


def faster_matmul(result: Result, ceilings: Mapping[str, Ceiling]) -> Ceiling | None:
    """Of the type that the result's backend was measured to multiply much faster than the one that ran."""
    ran = ceilings.get(result.dtype or "")
    own = (c for c in ceilings.values() if c.dtype and c.backend == result.backend)
    best = max(own, key=lambda ceiling: ceiling.per_second, default=None)
    return best if best and ran and best.per_second > _MUCH_FASTER * ran.per_second else None


def _total(counts: Iterable[int | None]) -> int | None:
    known = list(counts)
    return None if None in known else sum(count or 0 for count in known)
