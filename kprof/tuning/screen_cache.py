"""Screens kernels in forked processes, which a crash or a hang costs alone, and keeps what they find."""

import contextlib
import gc
import os
import signal
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from typing import Literal, NoReturn

import psutil
import triton
import triton.compiler.code_generator  # Or else each child would import it.
from triton._C import libtriton
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.errors import PTXASError

from kprof.errors import KprofError
from kprof.plan.fingerprint import digest, source_digest
from kprof.tuning.attempt import Attempt, is_transient
from kprof.tuning.dry_run import CompileUnit
from kprof.tuning.journal import Journal
from kprof.tuning.problem import summary
from kprof.tuning.screen import compile_fully, screen

Step = Literal["screen", "compile"]


@dataclass
class _Child:
    pid: int
    units: list[CompileUnit]  # Those that it has yet to answer for, in order.
    since_s: float = field(default_factory=time.monotonic)


class ScreenCache:
    """An attempt is `rejected` if it fails in a way that Triton's autotuner skips, and else `failed`."""

    def __init__(self, folder: Path | None, workers: int, timeout_s: float) -> None:
        self._folder, self._workers, self._timeout_s = folder, workers, timeout_s
        self._journals: dict[str, Journal] = {}
        self._unstored: dict[tuple[Step, str], Attempt] = {}
        library = Path(libtriton.__file__).stat()
        self._compiler = digest(triton.__version__, library.st_size, source_digest([__name__]))
        self.fresh: set[str] = set()  # The keys of the units that were not stored.

    def attempt(self, step: Step, unit: CompileUnit) -> Attempt:
        self.fill(step, [unit])
        found = self._stored(step, unit)
        assert found
        return found

    def fill(self, step: Step, units: Sequence[CompileUnit]) -> None:
        missing = list({unit.key: unit for unit in units if not self._stored(step, unit)}.values())
        missing.sort(key=lambda unit: unit.source.hash())  # Neighbours share their Triton IR.
        share = -(-len(missing) // self._workers) or 1
        children = dict(_fork(step, missing[at : at + share]) for at in range(0, len(missing), share))
        while children:
            left_s = min(child.since_s for child in children.values()) + self._timeout_s - time.monotonic()
            ready = wait(list(children), max(left_s, 0))
            for pipe, child in list(children.items()):
                if pipe not in ready and time.monotonic() < child.since_s + self._timeout_s:
                    continue
                attempt, alive = self._receive(pipe, pipe in ready, child.units[0])
                self._store(step, child.units.pop(0), attempt)
                child.since_s = time.monotonic()
                if not (alive and child.units):
                    _end(pipe, children.pop(pipe))
                    children.update([_fork(step, child.units)] if child.units else [])

    def _receive(self, pipe: Connection, ready: bool, unit: CompileUnit) -> tuple[Attempt, bool]:
        if not ready:
            reason = f"compiling {unit.source.name} took over {self._timeout_s:g} s"
            return Attempt(status="unknown", reason=reason, timeout_s=self._timeout_s), False
        try:
            return pipe.recv(), True
        except EOFError:
            return Attempt(status="unknown", reason=f"the compiler crashed on {unit.source.name}"), False

    def _journal(self, unit: CompileUnit) -> Journal:
        """One for each kernel. Triton's own key covers the functions and constants that the kernel uses."""
        variables = sorted(libtriton.get_cache_invalidating_env_vars().items())
        name = digest(self._compiler, unit.source.fn.cache_key, repr(unit.target), variables)
        if name not in self._journals:
            self._journals[name] = Journal(self._folder and self._folder / f"{name}.jsonl")
        return self._journals[name]

    def _stored(self, step: Step, unit: CompileUnit) -> Attempt | None:
        kept = self._unstored.get((step, unit.key))
        return kept or self._journal(unit).get(step, {"unit": digest(unit.key)}, self._timeout_s)

    def _store(self, step: Step, unit: CompileUnit, attempt: Attempt) -> None:
        self.fresh.add(unit.key)
        self._unstored[step, unit.key] = attempt
        # A crash may have been a kill for memory, so the next run tries again.
        if (attempt.status != "unknown" or attempt.timeout_s) and not is_transient(attempt.reason):
            with contextlib.suppress(OSError, KprofError):  # A cache that cannot be written only costs time.
                self._journal(unit).put(step, {"unit": digest(unit.key)}, attempt)


def _fork(step: Step, units: list[CompileUnit]) -> tuple[Connection, _Child]:
    """A unit holds the script's own objects, which cannot be sent to another process."""
    ours, theirs = Pipe(duplex=False)
    if not (pid := os.fork()):
        ours.close()
        _serve(step, units, theirs)
    theirs.close()
    return ours, _Child(pid, units)


def _serve(step: Step, units: list[CompileUnit], pipe: Connection) -> NoReturn:
    try:
        gc.freeze()
        for stream in (1, 2):  # With each error, MLIR prints a whole module, and Triton all of the PTX.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        for unit in units:
            try:
                pipe.send(Attempt(kernels=[(screen if step == "screen" else compile_fully)(unit)]))
            except Exception as error:
                skipped = isinstance(error, CompileTimeAssertionFailure | PTXASError | triton.OutOfResources)
                reason = f"{unit.source.name} does not compile: {summary(error)}"
                pipe.send(Attempt(status="rejected" if skipped else "failed", reason=reason))
    finally:
        os._exit(0)


def _end(pipe: Connection, child: _Child) -> None:
    pipe.close()
    with contextlib.suppress(psutil.Error):
        for assembler in psutil.Process(child.pid).children(recursive=True):
            assembler.kill()
    os.kill(child.pid, signal.SIGKILL)
    os.waitpid(child.pid, 0)
