"""What a kind supplies to take `variants`: its steps, ready to time, and their outputs.

The kind's `steps.py` has a context manager `steps(task, phases)`, which yields `Steps` with those of the
named phases that it has. It runs in a process of its own, for the base and for the variant alike. If it also
has `imports(settings)`, the modules that this names are imported by both sides at once.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from kprof.measure.sampler import Budget, Case, Timer
from kprof.records.timing import Span
from kprof.records.verdict import Verdict
from kprof.records.warning import ResultWarning

# Of the relative error. In float32, another order of summation costs under 1e-5, and TF32 up to 1e-3.
# A 16-bit type costs about 1e-2 over a few layers.
FLOAT32_TOLERANCE, NARROW_TOLERANCE = 1e-3, 5e-2


@dataclass(frozen=True)
class ArrayOutputs:
    arrays: Mapping[str, Sequence[NDArray[Any]]]  # Names that only one side has are left out.
    inputs: object = None  # Equal for two sides that were given the same.
    tolerance: float = FLOAT32_TOLERANCE  # The larger of the two sides' holds.
    verified: bool = False  # Whether it was also checked against a reference of its own.
    not_run: Mapping[str, object] = field(default_factory=dict)  # Code, with all that could change it.
    remark: str | None = None


@dataclass(frozen=True)
class TokenOutputs:
    """Of a language model."""

    logits: NDArray[Any]  # A row for each position of a text.
    steps: Mapping[tuple[object, ...], NDArray[Any]]  # One row for each timed step, by its phase and input.
    inputs: object = None
    remark: str | None = None


Outputs = ArrayOutputs | TokenOutputs


@dataclass(frozen=True)
class Step:
    case: Case
    timer: Timer
    # Samples the breakdown beside the step. It is asked for after all timing, and only if the time changed.
    spans: Callable[[Budget], Sequence[Span]] = lambda budget: ()


@dataclass(frozen=True)
class Steps:
    phases: Mapping[str, Step]
    outputs: Callable[[], Outputs]
    untimed: Mapping[str, tuple[Verdict, str]] = field(default_factory=dict)  # Phases that it lost, and why.
    warnings: Sequence[ResultWarning] = ()


def tolerance_of(dtypes: Iterable[str | None]) -> float:
    narrow = any(dtype and dtype.startswith(("float16", "bfloat16", "float8")) for dtype in dtypes)
    return NARROW_TOLERANCE if narrow else FLOAT32_TOLERANCE
