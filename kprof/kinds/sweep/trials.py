"""On the target GPU: checks and times configs one by one, while other workers compile those to come."""

import json
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from itertools import chain, islice

from kprof.kinds.sweep.facts import SweepFacts
from kprof.kinds.sweep.progress import Progress
from kprof.kinds.sweep.prune import disagreement
from kprof.kinds.sweep.shortlist import screening_warning
from kprof.plan.fingerprint import digest
from kprof.records.warning import ResultWarning
from kprof.tuning.attempt import Attempt
from kprof.tuning.configs import Config, ConfigRow, config_key
from kprof.tuning.outcomes import after_compiling, after_running, unpruned
from kprof.tuning.pinning import fixed_grid_warnings
from kprof.tuning.pool import WorkerPool
from kprof.tuning.problem import SpaceInfo
from kprof.tuning.search import Searcher

_SEARCH_AHEAD = 8  # Proposals made before earlier ones have a time are worse proposals.


class Trials:
    def __init__(self, facts: SweepFacts, compilers: WorkerPool, benchmark: WorkerPool) -> None:
        self._facts, self._compilers, self._benchmark = facts, compilers, benchmark
        self._limit = facts.shared_limits[-1] if facts.shared_limits else None
        self._rows = {config_key(row.config): row for row in facts.rows}
        self._timed: dict[str, ConfigRow] = {}  # By the identity of what ran.
        self._wrong = dict(self._wrong_before())  # Likewise.
        self.warnings: list[ResultWarning] = []
        self.grid_warnings: list[ResultWarning] = []  # A search meets configs that pruning never saw.

    def run(self, budget: int | None, seed: int) -> None:
        """Updates the facts in place."""
        described: SpaceInfo = self._compilers.ask("describe")
        if budget is None or budget >= len(described.configs):
            fitting = [row.config for row in self._facts.rows if row.outcome == "fits"]
            self._try(iter(fitting), Progress("Tried", len(fitting)), ahead=len(fitting))
        else:
            self._search(described, budget, seed)
        self._facts.rows = list(self._rows.values())
        self._facts.default_row = next((r for r in self._facts.rows if r.config == described.default), None)
        if self._facts.default_row is None and described.default_is_valid:
            self._facts.default_row = self._trial(described.default, self._prepare(described.default))

    def _search(self, described: SpaceInfo, budget: int, seed: int) -> None:
        """Learns from every stored trial. Only those that were proposed for this very space cost budget."""
        journal, space = self._benchmark.journal, digest(described.space)
        proposed = journal.entries("propose")
        stored = {*proposed, *journal.entries("time")}
        known = [config for config in described.configs if config_key(config) in stored]
        spent = sum(mark.asked == space for mark in proposed.values())
        left = max(0, min(budget - spent, len(described.configs) - len(known)))
        searcher, self._rows = Searcher(described.configs, seed), {}
        progress = Progress("Tried", len(known) + left)
        self._try(iter(known), progress, len(known), searcher.tell)

        def proposals() -> Iterator[Config]:
            # The default goes first if the space holds it, so that no search ends behind it.
            first = [config for config in searcher.untried if config == described.default]
            for config in first:
                searcher.tell(config, None)  # Keeps it from being proposed. Its time follows.
            for config in islice(chain(first, (searcher.ask()[0] for _ in range(left))), left):
                journal.put("propose", config, Attempt(asked=space))
                yield config

        self._try(proposals(), progress, min(self._compilers.size + 1, _SEARCH_AHEAD), searcher.tell)

    def _wrong_before(self) -> Iterator[tuple[str, Attempt]]:
        """A binary that was wrong once gets no second chance under another config's name."""
        for key, attempt in self._benchmark.journal.entries("time").items():
            compiled = attempt.status == "wrong" and self._compilers.stored("compile", json.loads(key))
            if compiled and compiled.identity:
                yield compiled.identity, attempt

    def _try(
        self,
        configs: Iterator[Config],
        progress: Progress,
        ahead: int,
        tell: Callable[[Config, float | None], None] = lambda config, ms: None,
    ) -> None:
        coming = deque((config, self._prepare(config)) for config in islice(configs, ahead))
        while coming:
            config, prepared = coming.popleft()
            stored = self._benchmark.stored("time", config) is not None
            row = self._rows[config_key(config)] = self._trial(config, prepared)
            progress.add(row, stored)
            tell(config, row.median_ms)
            coming.extend((config, self._prepare(config)) for config in islice(configs, 1))

    def _prepare(self, config: Config) -> Future[Attempt] | None:
        return self._compilers.start(self._compile, config) if self._facts.target.architecture else None

    def _compile(self, config: Config) -> Attempt:
        """In a thread of the compilers'. A config that screening rejects is never compiled in full."""
        if self._facts.screening != "early":
            return self._compilers.attempt("compile", config)
        early = self._compilers.attempt("screen", config)
        if after_compiling(config, early, self._facts.target, self._limit).outcome != "fits":
            return early
        full = self._compilers.attempt("compile", config)
        if (doubt := disagreement(config, early, full)) and not self.warnings:
            self.warnings.append(screening_warning(doubt))
        return full

    def _trial(self, config: Config, prepared: Future[Attempt] | None) -> ConfigRow:
        compiled = prepared.result() if prepared else Attempt()
        self.grid_warnings += [
            new for new in fixed_grid_warnings([compiled]) if new not in self.grid_warnings
        ]
        row = (
            after_compiling(config, compiled, self._facts.target, self._limit)
            if prepared
            else unpruned(config)
        )
        if row.outcome != "fits":
            return row
        if wrong := self._wrong.get(compiled.identity or ""):
            return after_running(row, wrong)
        if twin := self._timed.get(compiled.identity or ""):
            return twin.model_copy(update={"config": config, "same_as": twin.config, "options": row.options})
        row = after_running(row, attempt := self._benchmark.attempt("time", config))
        if compiled.identity and row.outcome == "measured":
            self._timed[compiled.identity] = row
        elif compiled.identity and row.outcome == "wrong":
            self._wrong[compiled.identity] = attempt
        return row
