"""Times every site inside a running step, by marks that never make the device wait."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from kprof.measure.device import EventDevice
from kprof.measure.sampler import Case
from kprof.measure.signposts import Signposts, Site


class Timeline:
    """`case` is the step with signposts on. Sample it interleaved with the step itself."""

    def __init__(self, step: Case, sites: Sequence[Site], device: EventDevice) -> None:
        self._step, self._device = step, device
        self._marks: list[Any] = []
        self._entered: list[Site | None] = []  # At each mark: the site entered, or None for leaving one.
        self._runs: list[dict[Site, float]] = []
        self._signposts = Signposts(sites, self._observe)
        self.case = replace(step, name=f"{step.name} with signposts", around=self._around)

    def self_ms(self, samples: int) -> dict[Site, list[float]]:
        """For each site that ran, in order of first entry: its self time in the last `samples` runs."""
        runs = self._runs[-samples:]
        return {
            site: [run.get(site, 0.0) for run in runs] for site in dict.fromkeys(s for r in runs for s in r)
        }

    def _observe(
        self, site: Site, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        self._entered.append(site)
        self._marks.append(self._device.mark())
        try:
            return call(*args, **kwargs)
        finally:
            self._marks.append(self._device.mark())
            self._entered.append(None)

    @contextlib.contextmanager
    def _around(self) -> Iterator[None]:
        self._marks, self._entered = [], []
        with self._step.around(), self._signposts.installed():
            yield
        run: dict[Site, float] = defaultdict(float)
        stack: list[Site] = []
        previous = 0.0
        times = self._device.read_marks(self._marks) if self._marks else []
        for site, time_ms in zip(self._entered, times, strict=True):
            if stack:
                run[stack[-1]] += time_ms - previous
            if site:
                stack.append(site)
            else:
                stack.pop()
            previous = time_ms
        self._runs.append(run)
