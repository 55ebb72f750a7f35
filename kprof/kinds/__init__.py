"""The kinds of experiment: one folder each, and one line in `KINDS`, by which alone the core reaches them.

A folder holds `settings.py`, `facts.py`, `run.py`, `section.py` and `findings.py`. The first two load no
framework. Nothing is imported until it is asked for, so one kind's code is in no other's fingerprint.
"""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kprof.plan.settings import Settings
    from kprof.records.facts import Facts
    from kprof.records.run import JobView
    from kprof.report.parts import Section


@dataclass(frozen=True)
class Kind:
    folder: str  # Also the field of a stored result that holds its facts.
    settings_class: str
    facts_class: str

    def module(self, name: str) -> str:
        return f"{__name__}.{self.folder}.{name}"

    def settings(self) -> "type[Settings]":
        found: type[Settings] = self._load("settings", self.settings_class)
        return found

    def facts(self) -> "type[Facts]":
        found: type[Facts] = self._load("facts", self.facts_class)
        return found

    def section(self, job: "JobView") -> "Section":
        draw: Callable[[JobView], Section] = self._load("section", "section")
        return draw(job)

    def _load(self, module: str, name: str) -> Any:
        return getattr(importlib.import_module(self.module(module)), name)


KINDS = {
    "llm": Kind("llm", "LlmSettings", "LlmFacts"),
    "ffn": Kind("ffn", "FfnSettings", "FfnFacts"),
    "diffusion": Kind("replay", "DiffusionSettings", "ReplayFacts"),
    "module": Kind("replay", "ModuleSettings", "ReplayFacts"),
    "kernel": Kind("kernel", "KernelSettings", "KernelFacts"),
    "sweep": Kind("sweep", "SweepSettings", "SweepFacts"),
    "trace": Kind("trace", "TraceSettings", "TraceFacts"),
    "estimate": Kind("estimate", "EstimateSettings", "EstimateFacts"),
}
