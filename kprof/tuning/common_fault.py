"""Tells a fault that every config has from one that only some have, at the cost of a few workers."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence

from kprof.errors import KprofError
from kprof.tuning.attempt import Attempt
from kprof.tuning.configs import KernelConfig

MAX_FAULTS = 8  # Configs that may each cost a worker before any has worked.
_SUSPICIOUS = (
    3  # After these, the rest are chosen: neighbours in a space often fail for a reason of their own.
)
_MAX_CANDIDATES = 2000


class CommonFault(KprofError):
    """Configs from all over the space cost a worker each, and none has worked."""


class FaultWatch:
    """The configs that have cost a worker at one step, for as long as none has got through it."""

    def __init__(self, configs: Sequence[KernelConfig], default: KernelConfig) -> None:
        self._configs, self._default = configs, default
        self.faults: list[tuple[KernelConfig, Attempt]] = []

    @property
    def suspicious(self) -> bool:
        return len(self.faults) >= _SUSPICIOUS

    def probes(self) -> Iterator[KernelConfig]:
        """The default, and then each time the config that is farthest from all those tried."""
        sample = random.Random(0).sample(self._configs, min(len(self._configs), _MAX_CANDIDATES))
        values = {k: list(dict.fromkeys(config[k] for config in self._configs)) for k in self._configs[0]}

        def distance(a: KernelConfig, b: KernelConfig) -> float:
            return sum(abs(axis.index(a[k]) - axis.index(b[k])) / len(axis) for k, axis in values.items())

        tried = [config for config, _ in self.faults if config in self._configs]
        default = next((config for config in self._configs if self._default.items() <= config.items()), None)
        if default is not None and default not in tried:
            tried.append(default)
            yield default
        # More than are needed, since one that is rejected or does not compile shows nothing.
        for _ in range(3 * MAX_FAULTS):
            if not (untried := [config for config in sample if config not in tried]):
                return
            tried.append(max(untried, key=lambda one: min((distance(one, t) for t in tried), default=0)))
            yield tried[-1]

    def error(self) -> CommonFault:
        ((reason, count),) = Counter(attempt.reason for _, attempt in self.faults).most_common(1)
        share = "all" if count == len(self.faults) else f"{count} of them"
        return CommonFault(
            f"stopped, because {len(self.faults)} configs from all over the space failed and none worked. "
            f"For {share}: {reason}. Look for the cause in the launch code, its inputs or the device. "
            "If only part of `space` has it, narrow `space`"
        )
