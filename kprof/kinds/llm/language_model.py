"""What a backend supplies to profile a causal language model."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, runtime_checkable

from numpy.typing import NDArray

from kprof.kinds.llm.facts import Deployment, NextToken
from kprof.kinds.llm.module_tree import Block
from kprof.measure.sampler import Case
from kprof.measure.signposts import CallSite
from kprof.models.layers import Layout
from kprof.models.modules import ModuleNode
from kprof.records.ops import Op
from kprof.records.timeline import Slice
from kprof.records.timing import Method, Span, Timing
from kprof.records.warning import ResultWarning


class NoBreakdown(Exception):
    """The step is still timed."""

    def __init__(self, reason: str, next_step: str) -> None:
        super().__init__(reason)
        self.warning = ResultWarning("no_breakdown", f"no breakdown: {reason}", next_step)


class Breakdown(Protocol):
    """One way to time a step's blocks. Its cases are sampled interleaved with the step.

    One without cases profiles the step in `parts`, which is then called after all timing.
    """

    cases: list[Case]

    @property
    def method(self) -> Method: ...

    def parts(self, timings: Mapping[str, Timing]) -> list[tuple[Span, Sequence[CallSite]]]:
        """Each row with its time, and the blocks that it stands for."""

    def timeline(self, samples: int) -> list[Slice]:
        """One of the last `samples` runs, if the blocks were timed where they ran."""


@runtime_checkable
class ByKernel(Protocol):
    """A breakdown from a profile."""

    kernels: list[Op]  # Of its median step, once it has given its parts.


class LanguageModel(Protocol):
    """A loaded model with its cache. `prefill` and `decode` return the next tokens first, then the logits."""

    tree: ModuleNode
    load_ms: float
    implementation: dict[str, str]
    warnings: list[ResultWarning]
    counts_flops: bool  # False if its weights are packed in a way that kprof cannot unpack.
    decodes_in_latent: bool  # Whether one token attends to a latent cache as it is, without expanding it.
    pipelined: Callable[[int], object] | None  # Generates that many tokens, overlapping host and device.
    # Runs a step under a profiler, and gives its milliseconds in kernels (0 if none was seen) and in all.
    profiled: Callable[[Case], tuple[float, float]] | None

    def running(self) -> AbstractContextManager[object]:
        """The settings under which the backend's own generation runs."""

    def set_tokens(self, rows: list[list[int]]) -> None:
        """All but the last token of each row are the prompt. The last is the one to decode."""

    def forward(self, tokens: Any, last: bool = True) -> Any:
        """One pass over (batch, length) tokens. Unless it is the `last`, only the cache is wanted."""

    def prefill(self) -> Any: ...

    def decode(self) -> Any: ...

    def clear_cache(self) -> None:
        """Empties the cache."""

    def save_cache(self) -> None:
        """After a prefill: remembers the cache, for `restore_cache`."""

    def restore_cache(self) -> None: ...

    @property
    def unevaluated(self) -> frozenset[str]:
        """The stages whose output is never computed in a pass that is not the last."""

    @property
    def layout(self) -> Layout:
        """Of the model as it was loaded."""

    def finite(self, logits: Any) -> bool: ...

    def on_host(self, logits: Any) -> NDArray[Any]:
        """A copy, in float32."""

    def logits(self, tokens: list[int]) -> tuple[NDArray[Any], int]:
        """At each position of one sequence, and how many went through a compiled or captured decode step."""

    def breakdown(self, step: Case, blocks: Sequence[Block]) -> Breakdown:
        """Raises MemoryError if there is too little memory for one, and NoBreakdown for another reason."""


@runtime_checkable
class Inspectable(Protocol):
    """A language model whose library decides, as it runs, what a step is made of."""

    def deployment(self) -> Deployment | None:
        """Of a compiled or captured decode step, up to now."""

    def against_unquantised(self, step: Case) -> NextToken | None:
        """Runs the decode step once, if kprof quantised the weights."""

    def choices(self, step: Case) -> dict[str, str]:
        """Runs the step once under a profiler, and names the implementations that ran."""
