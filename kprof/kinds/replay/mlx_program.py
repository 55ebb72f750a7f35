"""A function of MLX arrays. Its replay is `mx.compile`."""

import contextlib
import copy
import io
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import mlx.core as mx
import numpy as np
from mlx.utils import tree_flatten, tree_map

from kprof.backends.mlx import MlxDevice
from kprof.backends.mlx_chains import Chains, arrays_in
from kprof.errors import KprofError
from kprof.kinds.replay.call_sites import modules_of, sites_of
from kprof.kinds.replay.inputs import Args, Kwargs, with_saved
from kprof.kinds.replay.mlx_ops import Counts, count, total
from kprof.kinds.replay.program import Arrays
from kprof.kinds.replay.settings import ReplaySettings
from kprof.measure.sampler import Case
from kprof.measure.signposts import CallSite, Signposts
from kprof.records.dtypes import dtype_name
from kprof.records.ops import Op
from kprof.records.result import Measurement
from kprof.records.timing import OTHER, Timing
from kprof.records.warning import ResultWarning
from kprof.traces.sequences import first_difference
from kprof.traces.summary import EAGER, REPLAY


def seed(value: int) -> None:
    mx.random.seed(value)


def _is_float(value: Any) -> bool:
    return isinstance(value, mx.array) and bool(mx.issubdtype(value.dtype, mx.floating))


def _from_saved(array: Any, replaced: Any) -> Any:
    found = mx.array(array)  # It makes float32 of float64.
    return found.astype(replaced.dtype) if _is_float(replaced) else found


def _outermost(sites: Sequence[CallSite]) -> list[CallSite]:
    """A chain holds whole blocks, so what is inside one gets no chain of its own."""
    blocks = [site for site in sites if site.kind not in ("", OTHER)]
    return [site for site in blocks if not any(site.stage.startswith(f"{outer.stage}.") for outer in blocks)]


@dataclass
class _MlxPhase:
    step: Case
    ops: list[str]
    chains: Chains | None = None
    capture_ms: float = 0
    unlabelled: str | None = None
    warnings: list[ResultWarning] = field(default_factory=list)
    counts: Counts | None = None
    block_counts: list[tuple[CallSite, Counts]] = field(default_factory=list)  # For each call.

    def __post_init__(self) -> None:
        self.cases = self.chains.cases if self.chains else []
        self.op_count: int | None = len(self.ops)

    def breakdown(self, timings: Mapping[str, Timing]) -> Measurement:
        timings[self.step.name].warnings += self.warnings
        if self.counts:
            timings[self.step.name].bytes, timings[self.step.name].flops = self.counts
        if self.chains:
            timings[self.step.name].method = "chains"
            parts = self.chains.parts(timings)
            for span, blocks in parts if self.counts else []:
                span.bytes, span.flops = total(counts for site, counts in self.block_counts if site in blocks)
            return Measurement(spans=[span for span, _ in parts])
        listed = enumerate(self.ops if self.step.name == REPLAY else [], 1)
        ops = [Op(phase=REPLAY, position=n, op=name, evidence="compiled") for n, name in listed]
        return Measurement(ops=ops)


class MlxProgram:
    method = "mx.compile"

    def __init__(
        self, function: Any, args: Args, kwargs: Kwargs, settings: ReplaySettings, device: MlxDevice
    ) -> None:
        modules = modules_of(function)
        if settings.input:
            args, kwargs = with_saved(function, args, kwargs, settings.input, _from_saved)
        if settings.dtype != "auto":
            dtype = getattr(mx, settings.dtype)
            args, kwargs = tree_map(lambda v: v.astype(dtype) if _is_float(v) else v, (args, kwargs))
            for module in modules.values():
                module.set_dtype(dtype)
        mx.eval([module.eval().parameters() for module in modules.values()], arrays_in((args, kwargs)))
        self._function, self._arguments, self._device = function, (args, kwargs), device
        self._sites, self._working = _outermost(sites_of(modules)), self._arguments
        self._saved = [
            (m, _new_handles(dict(m)), dict(vars(m))) for top in modules.values() for m in top.modules()
        ]
        self._inputs = arrays_in(self._arguments)
        self._eager: _MlxPhase | None = None
        self.dtype: str | None = None

    def running(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    def eager(self, signposts: bool) -> _MlxPhase:
        step = Case(EAGER, lambda: self._call(*self._inputs), self._restored)
        chains, warnings = None, []
        try:
            if signposts and any(_holds_arrays(leaf) for _, leaf in tree_flatten(self._arguments)):
                raise KprofError("an argument holds arrays, such as a cache, that every run would change")
            chains = Chains(None, step, self._sites, self._device.free_bytes() // 2) if signposts else None
        except (MemoryError, KprofError) as error:
            next_step = "Use smaller inputs, and plain arrays."
            warnings.append(ResultWarning("no_breakdown", f"no breakdown: {error}", next_step))
        self._eager = _MlxPhase(step, _primitives(_run_once(step)), chains, warnings=warnings)
        self._count(self._eager)
        return self._eager

    def _count(self, eager: _MlxPhase) -> None:
        calls: list[tuple[CallSite, Any, Args, Kwargs]] = []

        def observe(site: CallSite, call: Any, args: Args, kwargs: Kwargs) -> Any:
            calls.append((site, call, args, kwargs))
            return call(*args, **kwargs)

        with self._restored(), Signposts(self._sites if eager.chains else [], observe).installed():
            eager.step.run()
        try:
            with self._restored():
                eager.block_counts = [(site, count(call, args, kwargs)) for site, call, args, kwargs in calls]
            with self._restored():
                eager.counts = count(self._call, tuple(self._inputs), {})
        except (ValueError, RuntimeError) as error:
            message = f"bytes and FLOPs are not known, because MLX cannot export the function: {error}"
        else:
            if None not in eager.counts:
                return
            message = (
                "the total bytes are not known, because they depend on which experts are picked"
                if eager.counts.bytes is None
                else "the total FLOPs are not known, because they cannot be counted for a fused or custom op"
            )
        next_step = (
            "Times hold. Compare them with a variant's, since there may be no ceiling to judge them by."
        )
        eager.warnings.append(ResultWarning("no_flops", message, next_step))

    def capture(self, signposts: bool) -> _MlxPhase:
        """MLX compiles in the first call, so the capture time includes one run."""
        compiled = mx.compile(
            lambda *arrays: self._call(*arrays), inputs=[mx.random.state], outputs=[mx.random.state]
        )
        step = Case(REPLAY, lambda: compiled(*self._inputs), self._restored)
        start = time.perf_counter()
        mx.eval(_run_once(step))
        capture_ms = (time.perf_counter() - start) * 1e3
        ops, unlabelled = _primitives(_run_once(step)), None
        if self._eager and signposts:
            unlabelled = (
                first_difference(self._eager.ops, ops) or "MLX cannot time the ops of a compiled function"
            )
        # Fusion keeps the matmuls, and moves fewer bytes by an amount that MLX does not export.
        counts = Counts(None, self._eager.counts.flops) if self._eager and self._eager.counts else None
        return _MlxPhase(step, ops, capture_ms=capture_ms, unlabelled=unlabelled, counts=counts)

    def outputs(self, step: Case) -> Arrays:
        seed(0)
        arrays = _run_once(step)
        self.dtype = next((dtype_name(a) for a in arrays if _is_float(a)), None)
        return [np.array(a.astype(mx.float32), np.float64) if _is_float(a) else np.array(a) for a in arrays]

    @contextlib.contextmanager
    def _restored(self) -> Iterator[None]:
        """Before and after: a run may change a module's state, and a capture leaves tracers in it."""
        self._working = tree_map(lambda v: copy.deepcopy(v) if _holds_arrays(v) else v, self._arguments)
        self._restore_modules()
        try:
            yield
        finally:
            self._restore_modules()

    def _restore_modules(self) -> None:
        for module, members, attributes in self._saved:
            module.clear()
            dict.update(module, _new_handles(members))
            vars(module).update(attributes)

    def _call(self, *arrays: Any) -> list[Any]:
        given = iter(arrays)
        # New handles, so that a write in place changes nothing for the next run.
        args, kwargs = tree_map(
            lambda v: copy.copy(next(given)) if isinstance(v, mx.array) else v, self._working
        )
        if not (found := arrays_in([self._function(*args, **kwargs)])):
            raise KprofError("the model returned no MLX array: return what it computes, or set `backend`")
        return found


program = MlxProgram


def _new_handles(members: dict[str, Any]) -> dict[str, Any]:
    """A write in place changes only the handle that it goes through. `mx.array` would copy the data."""
    return {
        name: copy.copy(value) if isinstance(value, mx.array) else value for name, value in members.items()
    }


def _holds_arrays(value: object) -> bool:
    return bool(arrays_in(getattr(value, "__dict__", {})))


def _run_once(step: Case) -> Any:
    with step.around():
        return step.run()


def _primitives(outputs: Any) -> list[str]:
    """Of the graph behind outputs that have not been evaluated."""
    graph = io.StringIO()
    mx.export_to_dot(graph, *outputs)
    return re.findall(r'label ="([^"]*)"', graph.getvalue())
