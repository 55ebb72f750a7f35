"""Runs configs on the target or in the interpreter, while other workers compile the next."""

import json
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from itertools import chain, islice

from kprof.kinds.sweep.facts import SweepFacts
from kprof.kinds.sweep.progress import Progress
from kprof.kinds.sweep.runners import Runners
from kprof.plan.fingerprint import digest
from kprof.records.warning import ResultWarning
from kprof.tuning.attempt import Attempt, WorkerStep
from kprof.tuning.common_fault import MAX_FAULTS
from kprof.tuning.configs import ConfigRow, KernelConfig, config_key
from kprof.tuning.outcomes import after_compiling, after_running, disagreement, unpruned
from kprof.tuning.pinning import fixed_grid_warnings
from kprof.tuning.pool import WorkerPool
from kprof.tuning.problem import SpaceInfo
from kprof.tuning.search import Searcher
from kprof.tuning.search_prior import Prior

_SEARCH_AHEAD = 8  # Proposals made before earlier ones have a time are worse proposals.


class Trials:
    """Updates the facts in place. `runners` are the benchmark workers or the interpreter."""

    def __init__(self, facts: SweepFacts, compilers: WorkerPool, runners: Runners) -> None:
        self._facts, self._compilers, self._runners, self._runner = facts, compilers, runners, runners.main
        self._step: WorkerStep = "time" if facts.target.present else "interpret"
        self._limit = facts.shared_limits[-1] if facts.shared_limits else None
        self._rows = {config_key(row.config): row for row in facts.rows}
        self._timed: dict[str, ConfigRow] = {}  # By the identity of what ran.
        self._wrong = dict(self._wrong_before())  # Likewise.
        self._started: set[str | None] = set()  # Likewise.
        self.warnings: list[ResultWarning] = []

    def run_each(self, configs: Sequence[KernelConfig], verb: str) -> None:
        self._try(iter(configs), Progress(verb, len(configs)), ahead=len(configs))

    def run(self, budget: int | None, seed: int, prior: Prior = ()) -> None:
        """Every config that fits, or a search, and then the default and the servers' shipped configs."""
        facts, described = self._facts, self._compilers.ask("describe")
        if budget is None or budget >= len(described.configs):
            fitting = [row.config for row in facts.rows if row.outcome == "fits"]
            self._watch(fitting)
            self.run_each(fitting, "Tried")
        else:
            self._watch(described.configs if budget > MAX_FAULTS else [])
            self._search(described, budget, seed, prior)
        facts.default_row = next((row for row in facts.rows if row.config == described.default), None)
        if facts.default_row is None and described.default_is_valid:
            facts.default_row = self._start(described.default, self._prepare(described.default))()
        for shipped in facts.shipped:
            if config := shipped.config:
                known = next((row for row in facts.rows_and_default() if row.config == config), None)
                shipped.row = known or self._start(config, self._prepare(config))()

    def _watch(self, configs: Sequence[KernelConfig]) -> None:
        self._compilers.watch("screen", configs, self._facts.default)
        self._compilers.watch("compile", configs, self._facts.default)
        self._runner.watch("time", configs, self._facts.default)

    def _search(self, described: SpaceInfo, budget: int, seed: int, prior: Prior) -> None:
        """Learns from every stored trial. Only those that were proposed for this very space cost budget."""
        journal, space = self._runner.journal, digest(described.space)
        proposed = journal.entries("propose")
        stored = {*proposed, *journal.entries("time")}
        known = [config for config in described.configs if config_key(config) in stored]
        spent = sum(mark.asked == space for mark in proposed.values())
        left = max(0, min(budget - spent, len(described.configs) - len(known)))
        searcher, self._rows = Searcher(described.configs, seed, prior), {}
        progress = Progress("Tried", len(known) + left)
        self._try(iter(known), progress, len(known), searcher.tell)

        def proposals() -> Iterator[KernelConfig]:
            # The default goes first if the space holds it, so that no search ends behind it.
            first = [config for config in searcher.untried if config == described.default]
            for config in first:
                searcher.tell(config, None)  # Keeps it from being proposed. Its time follows.
            for config in islice(chain(first, (searcher.ask()[0] for _ in range(left))), left):
                journal.put("propose", config, Attempt(asked=space))
                yield config

        ahead = min(self._compilers.size + 1, _SEARCH_AHEAD) + self._runners.size - 1
        self._try(proposals(), progress, ahead, searcher.tell)

    def _wrong_before(self) -> Iterator[tuple[str, Attempt]]:
        """A binary that was wrong once gets no second chance under another config's name."""
        for key, attempt in self._runner.journal.entries("time").items():
            compiled = attempt.status == "wrong" and self._compilers.stored("compile", json.loads(key))
            if compiled and compiled.identity:
                yield compiled.identity, attempt

    def _try(
        self,
        configs: Iterator[KernelConfig],
        progress: Progress,
        ahead: int,
        tell: Callable[[KernelConfig, float | None], None] = lambda config, ms: None,
    ) -> None:
        coming = deque((config, self._prepare(config)) for config in islice(configs, ahead))
        running: deque[tuple[KernelConfig, bool, Callable[[], ConfigRow]]] = deque()
        while coming or running:
            # Outcomes are taken in order, so other GPUs need a queue while one is slow.
            while coming and len(running) < 2 * self._runners.size - 1:
                config, prepared = coming.popleft()
                stored = self._runner.stored(self._step, config) is not None
                running.append((config, stored, self._start(config, prepared)))
            config, stored, finish = running.popleft()
            row = self._rows[config_key(config)] = finish()
            progress.add(row, stored)
            tell(config, row.median_ms)
            coming.extend((config, self._prepare(config)) for config in islice(configs, 1))
        self._facts.rows = list(self._rows.values())

    def _prepare(self, config: KernelConfig) -> Future[Attempt] | None:
        return self._compilers.start(self._compile, config) if self._facts.target.architecture else None

    def _compile(self, config: KernelConfig) -> Attempt:
        """In a thread of the compilers'. A config that screening rejects is never compiled in full."""
        if self._facts.screening != "early":
            return self._compilers.attempt("compile", config)
        early = self._compilers.attempt("screen", config)
        if after_compiling(config, early, self._facts.target, self._limit).outcome != "fits":
            return early
        full = self._compilers.attempt("compile", config)
        if (mismatch := disagreement(config, early, full)) and all(
            w.code != "screening" for w in self.warnings
        ):
            message = f"the figures of configs that were not compiled in full may be off: {mismatch}"
            next_step = "Report this, and use another Triton meanwhile."
            self.warnings.append(ResultWarning(code="screening", message=message, next_step=next_step))
        return full

    def _start(self, config: KernelConfig, prepared: Future[Attempt] | None) -> Callable[[], ConfigRow]:
        """Returns what waits for its row. A binary that another config has started is not started again."""
        compiled, row = Attempt(), unpruned(config)
        if prepared:
            compiled = prepared.result()
            row = after_compiling(config, compiled, self._facts.target, self._limit)
            self.warnings += fixed_grid_warnings([compiled])  # A search meets configs that pruning never saw.
        if row.outcome != "fits":
            return lambda: row
        known = compiled.identity and (compiled.identity in self._started or compiled.identity in self._wrong)
        self._started.add(compiled.identity)
        return partial(
            self._finish, row, compiled, None if known else self._runners.submit(self._step, config)
        )

    def _finish(self, row: ConfigRow, compiled: Attempt, started: Future[Attempt] | None) -> ConfigRow:
        config = row.config
        if wrong := self._wrong.get(compiled.identity or ""):
            return after_running(row, wrong)
        if same := self._timed.get(compiled.identity or ""):
            return same.model_copy(update={"config": config, "same_as": same.config, "options": row.options})
        row = after_running(row, attempt := (started or self._runners.submit(self._step, config)).result())
        if compiled.identity and row.outcome == "measured":
            self._timed[compiled.identity] = row
        elif compiled.identity and row.outcome == "wrong":
            self._wrong[compiled.identity] = attempt
        return row
