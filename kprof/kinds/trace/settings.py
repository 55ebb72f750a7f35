"""Settings of `kind: trace`: a profile taken on other hardware."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, field_validator

from kprof.errors import KprofError
from kprof.plan.settings import ExistingPath, Settings, TaskSpec
from kprof.plan.sources import Source
from kprof.traces.locate import trace_file

Signpost = Annotated[str, Field(min_length=1)]


class TraceSettings(Settings):
    file: ExistingPath
    start: Signpost | None = None
    end: Signpost | None = None

    @field_validator("file")
    @classmethod
    def _one_file(cls, path: str) -> str:
        """Of a folder, only the trace in it is an input: the rest can be gigabytes."""
        try:
            return str(trace_file(Path(path)))
        except KprofError as error:
            raise ValueError(str(error)) from None

    def task_specs(self) -> tuple[TaskSpec, ...]:
        return (TaskSpec("import_trace", "kprof.kinds.trace.run:import_trace"),)

    def sources(self) -> tuple[Source, ...]:
        return (Source(self.file), *super().sources())
