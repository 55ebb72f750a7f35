"""Settings of `kind: trace`: a profile that was taken elsewhere, or a script to profile here."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from kprof.errors import KprofError
from kprof.hardware.sheets import sheet_name
from kprof.plan.settings import ExistingPath, Listed, Settings, TaskSpec
from kprof.plan.sources import Source
from kprof.traces.locate import trace_files
from kprof.traces.op_classes import Rules, user_rules
from kprof.traces.script import PROFILER

Text = Annotated[str, Field(min_length=1)]
_RUNNER = "kprof.kinds.trace.run:import_trace"


class TraceSettings(Settings):
    file: ExistingPath | None = Field(
        None, description="A trace, or a folder with one, or with one for each rank."
    )
    script: ExistingPath | None = Field(
        None, description="In place of `file`: a script to run under torch's profiler."
    )
    args: Annotated[list[Annotated[str, Field(coerce_numbers_to_str=True)]], Listed] = Field(
        [], description="The script's arguments."
    )
    capture: ExistingPath | None = Field(
        None, description="The trace of the graphs' capture, or a folder of them."
    )
    start: Text | None = Field(None, description="The signpost or annotation at which the range starts.")
    end: Text | None = Field(None, description="Where it ends. `NAME_end` is the end of `NAME`.")
    op_classes: dict[str, Annotated[list[Text], Listed]] = Field(
        {}, description="Regular expressions for each class's operators or kernels, tried before kprof's own."
    )
    target: Annotated[list[Annotated[str, AfterValidator(sheet_name)]], Listed] = Field(
        [], description="GPUs to project the ops with shapes to."
    )

    @field_validator("file", "capture")
    @classmethod
    def _holds_a_trace(cls, path: str | None) -> str | None:
        try:
            files = trace_files(Path(path)) if path else []
        except KprofError as error:
            raise ValueError(str(error)) from None
        return str(files[0]) if len(files) == 1 else path

    @model_validator(mode="after")
    def _one_input(self) -> Self:
        if bool(self.file) == bool(self.script):
            raise ValueError("set either `file`, which is a trace, or `script`, which kprof then profiles")
        if self.args and not self.script:
            raise ValueError("`args` are a script's: set `script` in place of `file`, or remove them")
        try:
            self.rules()
        except KprofError as error:
            raise ValueError(f"in `op_classes`, {error}") from None
        return self

    def rules(self) -> Rules:
        return user_rules(
            (name, pattern) for name, patterns in self.op_classes.items() for pattern in patterns
        )

    def task_specs(self) -> tuple[TaskSpec, ...]:
        if self.script:
            return (TaskSpec("profile", _RUNNER, libraries=("torch",), modules=(PROFILER,)),)
        return (TaskSpec("import_trace", _RUNNER),)

    def sources(self) -> tuple[Source, ...]:
        """Of a folder, only the traces in it are inputs: the rest can be gigabytes."""
        traces = [str(file) for path in (self.file, self.capture) if path for file in trace_files(Path(path))]
        return (*map(Source, [self.script, *traces] if self.script else traces), *super().sources())
