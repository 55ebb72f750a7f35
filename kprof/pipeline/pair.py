"""Times a fresh pair of processes, base and variant: round by round, or where memory is short, one by one."""

import contextlib
import math
import random
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from kprof.compare.sequential import PairRatio
from kprof.errors import KprofError
from kprof.measure import turns
from kprof.measure.memory import free_memory_bytes
from kprof.measure.steps import Outputs
from kprof.pipeline.side import Opened, Side
from kprof.plan.host import this_host
from kprof.plan.python_path import path_entries
from kprof.plan.settings import Timed
from kprof.plan.task import Task
from kprof.records.timing import Span

SIDES = BASE, VARIANT = 0, 1
_MIN_ROUNDS, _MIN_FIXED_ROUNDS = 7, 3  # Whatever the time, and whatever `samples` is.
_SETTLED_ROUNDS, _SETTLED_S = 10, 0.2
_ENOUGH_ERROR = 0.007  # Of a pair's ratio. Below it, only another pair narrows the interval.
_PHASE_S = 0.5  # Or more, where processes are slow to start. More pairs tell more than longer ones.
_OVERDUE_SHARE = 0.2
_BREAKDOWN_STEPS, _BREAKDOWN_S = 16, 2.0  # It gets the time of so many steps, up to so many seconds.
_LONG_STEP_MS = 100  # From here on, what the other side left in the caches does not matter.


class TooLarge(KprofError):
    """The two do not fit in memory together."""

    def __init__(self) -> None:
        super().__init__("memory ran out")


@dataclass
class SideSamples:
    opened: Opened
    times_ms: dict[str, list[float]] = field(default_factory=dict)
    spans: dict[str, list[Span]] = field(default_factory=dict)
    outputs: Outputs | None = None
    interrupted: bool = False  # Whether the fastest runs stand for the turns of some phase.


@dataclass(frozen=True)
class Pair:
    """What one pair is to do. Each of its methods gives the base's samples and the variant's."""

    tasks: tuple[Task[Timed], Task[Timed]]
    module: str
    phases: Sequence[str]
    with_outputs: bool
    deadline_s: float  # By `time.monotonic`.
    order: random.Random

    def in_rounds(self, changed: Callable[[str, PairRatio], bool]) -> list[SideSamples]:
        """`changed` says whether a phase with this ratio needs its stages."""
        started, room, seed = time.monotonic(), free_memory_bytes(), self.order.getrandbits(32)
        with contextlib.ExitStack() as stack:
            threads = stack.enter_context(ThreadPoolExecutor(2))
            sides = [stack.enter_context(Side(self.tasks[n], n == BASE, seed)) for n in SIDES]
            list(threads.map(lambda n: sides[n].call("prepare", self.tasks[n], self.module), SIDES))
            # Threads that wait for each other on too few cores are dozens of times slower.
            at_once = sum(task.threads for task in self.tasks) <= this_host().threads
            each = threads.map if at_once else map
            found = list(each(lambda n: self._open(sides[n], n), SIDES))
            if sum(samples.opened.peak_rss_bytes for samples in found) > room:
                raise TooLarge
            start_s = time.monotonic() - started
            phases = [phase for phase in found[BASE].opened.phases if phase in found[VARIANT].opened.phases]
            for done, phase in enumerate(phases):
                limit_s = self._limit_s(start_s / len(phases), len(phases) - done)
                taken = self._rounds(sides, phase, limit_s)
                for samples, times in zip(found, turns.times_ms(taken), strict=True):
                    samples.times_ms[phase] = times
                    samples.interrupted |= turns.interrupted(taken)
            wanted = [p for p in phases if changed(p, PairRatio.of_rounds(*(s.times_ms[p] for s in found)))]
            for n in SIDES:
                self._finish(sides[n], n, found[n], wanted)
        return found

    def one_by_one(self) -> list[SideSamples]:
        found, seed = {}, self.order.getrandbits(32)
        for n in self.order.sample(SIDES, 2):
            started = time.monotonic()
            with Side(self.tasks[n], n == BASE, seed) as side:
                side.call("prepare", self.tasks[n], self.module)
                found[n] = samples = self._open(side, n)
                phases, start_s = samples.opened.phases, time.monotonic() - started
                for done, phase in enumerate(phases):
                    limit_s = self._limit_s(start_s / len(phases), 2 * len(phases) - done)
                    (samples.times_ms[phase],) = turns.times_ms(self._rounds([side], phase, limit_s))
                self._finish(side, n, samples, phases)
        return [found[n] for n in SIDES]

    def _open(self, side: Side, n: int) -> SideSamples:
        return SideSamples(side.call("open_steps", self.tasks[n], self.module, self.phases))

    def _limit_s(self, start_s: float, phases_left: int) -> float:
        settings = self.tasks[BASE].settings
        if settings.samples:
            return settings.max_seconds or math.inf
        # A slow start, such as a compilation, would be wasted on the fewest rounds.
        left_s = max((self.deadline_s - time.monotonic()) / phases_left, start_s * _OVERDUE_SHARE)
        return min(max(_PHASE_S, start_s / 2), settings.max_seconds or math.inf, left_s)

    def _rounds(self, sides: Sequence[Side], phase: str, limit_s: float) -> list[list[turns.Turn]]:
        """They end by their precision or their time, and never by the ratio that they show."""
        settings = self.tasks[BASE].settings
        short = min(side.call("warm_up", phase, settings.warmup) for side in sides) < _LONG_STEP_MS
        taken: list[list[turns.Turn]] = [[] for _ in sides]
        start, cpu = time.monotonic(), None
        while not self._enough(taken, time.monotonic() - start, limit_s):
            for n in self.order.sample(range(len(sides)), len(sides)):
                turn, cpu = sides[n].call("take_turn", phase, short, cpu)
                if min(turn) <= 0:
                    raise KprofError(f"{phase} is shorter than the timer can resolve: time a larger shape")
                taken[n].append(turn)
        return taken

    def _enough(self, taken: list[list[turns.Turn]], elapsed_s: float, limit_s: float) -> bool:
        rounds, wanted = len(taken[0]), self.tasks[BASE].settings.samples
        if rounds < (_MIN_FIXED_ROUNDS if wanted else _MIN_ROUNDS):
            return False
        if elapsed_s > limit_s or wanted:
            return elapsed_s > limit_s or rounds >= (wanted or 0)
        # Not after every round, which would soon take longer than the rounds do.
        if rounds % _SETTLED_ROUNDS or elapsed_s < _SETTLED_S:
            return False
        times = turns.times_ms(taken)
        paired = times if len(times) == len(SIDES) else [[1.0] * rounds, *times]
        return PairRatio.of_rounds(*paired).error <= _ENOUGH_ERROR

    def _finish(self, side: Side, n: int, samples: SideSamples, phases: Sequence[str]) -> None:
        if self.with_outputs:
            self._require_own_path(side, n)
            samples.outputs = side.call("outputs")
        for phase in phases:
            wanted_s = _BREAKDOWN_STEPS * min(samples.times_ms[phase]) / 1e3
            samples.spans[phase] = side.call("spans", phase, min(max(wanted_s, 0.5), _BREAKDOWN_S))

    def _require_own_path(self, side: Side, n: int) -> None:
        """Otherwise the same code would be compared with itself, and pass."""
        own, other = (path_entries(self.tasks[each].settings.env) for each in (n, 1 - n))
        entries = [entry for entry in own if entry not in other]
        if entries and not side.call("imported_from", entries):
            raise KprofError(
                f"{'its base' if n == BASE else 'it'} imported nothing from {', '.join(entries)} on its "
                "PYTHONPATH: name the folder that holds the package, or name the other file in the config"
            )
