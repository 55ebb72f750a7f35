"""The settings that kinds share, and what a kind tells the planner about itself."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    model_validator,
)

from kprof.errors import nearest
from kprof.plan.backends import FRAMEWORKS
from kprof.plan.sources import Source
from kprof.plan.variables import THREAD_VARIABLES, Variables

DEFAULT_TIMEOUT_S = 2 * 3600
TIMED_PHASES = 8  # No kind samples more often than this for `max_seconds`.
DEVICES = {
    "auto": "auto",
    "cpu": "cpu",
    "gpu": "gpu",
    "cuda": "cuda",
    "rocm": "cuda",
    "mps": "metal",
    "metal": "metal",
}
_DTYPES = {
    "fp32": "float32",
    "f32": "float32",
    "fp16": "float16",
    "f16": "float16",
    "half": "float16",
    "bf16": "bfloat16",
}


def from_config_folder(path: str, info: ValidationInfo) -> str:
    """A path as written in the config, restated from the working directory so that a project can move."""
    written = Path(path).expanduser()
    return (
        str(written) if written.is_absolute() else os.path.relpath((info.context or {})["folder"] / written)
    )


def _existing(path: str, info: ValidationInfo) -> str:
    found = from_config_folder(path, info)
    if not Path(found).exists():
        raise ValueError(f"there is no file {found} (relative paths start at the config's folder)")
    return found


def _device(name: str) -> str:
    family, colon, index = name.lower().partition(":")
    if family not in DEVICES or (colon and not (DEVICES[family] == "cuda" and index.isdigit())):
        raise ValueError(f"'{name}' is not a device. {nearest(name, [*DEVICES, 'cuda:1'])}")
    return DEVICES[family] + colon + index


def _count(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"expected a number, not {str(value).lower()}")
    if isinstance(value, str) and (match := re.fullmatch(r"(\d+)[kK]", value.strip())):
        return int(match[1]) * 1024
    if isinstance(value, str) and re.fullmatch(r"\d+(\.\d*)?[eE][+-]?\d{1,2}", value):
        return float(value)  # YAML 1.1 reads 1e3 as text.
    return value


def _dtype(value: object) -> object:
    return _DTYPES.get(value.lower(), value.lower()) if isinstance(value, str) else value


Listed = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
DtypeSpelling = BeforeValidator(_dtype)
Dtype = Annotated[Literal["auto", "float32", "float16", "bfloat16"], DtypeSpelling]
Count = Annotated[int, BeforeValidator(_count), Field(gt=0)]
Natural = Annotated[int, BeforeValidator(_count), Field(ge=0)]
Seconds = Annotated[float, BeforeValidator(_count), Field(gt=0)]
ExistingPath = Annotated[str, AfterValidator(_existing)]


@dataclass(frozen=True)
class TaskSpec:
    """One rule's share of a job, and what its result depends on beside the job's inputs."""

    rule: str  # Of workflow/rules/measure.smk.
    runner: str  # `module:function`. It takes a Task, and returns a Measurement.
    libraries: tuple[str, ...] = ()  # Distributions whose version it depends on.
    modules: tuple[str, ...] = ()  # kprof modules that the runner reaches by name, not by import.
    data: tuple[str, ...] = ()  # Other files of the package, as globs.
    ignores: frozenset[str] = frozenset()  # Settings that cannot change its result.


class Settings(BaseModel):
    """The settings of one job: every axis has one value."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    # Keys under which a list means one job per value. For a mapping, that holds for each of its keys.
    axes: ClassVar[tuple[str, ...]] = ()

    # The key that may name another experiment, whose results this one reads.
    after_key: ClassVar[str | None] = None

    # The folder of `results/` in which its jobs keep more than their results.
    cache_folder: ClassVar[str | None] = None

    depends: Annotated[list[ExistingPath], Listed] = Field(
        [], description="More files or folders whose content makes the job stale when it changes."
    )
    env: Variables = Field(
        {},
        description="Environment variables for its jobs. Paths in them start at the working folder. Code on "
        "its `PYTHONPATH` is an input, and comes before the folder of a `source`.",
    )
    timeout_seconds: Seconds | None = Field(
        None,
        description="Ends a job that hangs. By default 2 hours and 16 times any `max_seconds`, for each of "
        "its `repeats`.",
    )

    @classmethod
    def expand(cls, values: dict[str, Any]) -> list[dict[str, Any]]:
        """An experiment as written, as one or more to which the axes then apply."""
        return [values]

    @classmethod
    def suggestions(cls) -> dict[str, list[str]]:
        """For an editor: values to offer for keys that take others too."""
        return {}

    @classmethod
    def key_schemas(cls) -> dict[str, Any]:
        """For an editor: the JSON Schema of keys that take more forms than their type says."""
        return {}

    def job_timeout_s(self) -> float | None:
        """The limit on each task. None for a kind in which `timeout_seconds` limits each of its steps."""
        return self.timeout_seconds or DEFAULT_TIMEOUT_S

    def resource_estimate(self, workers: int, timed: bool) -> tuple[float, float] | None:
        """For a scheduler: a task's MB beside a framework's, and its minutes. By default, a model's."""
        return None

    def task_specs(self) -> tuple[TaskSpec, ...]:
        """In order. The last one's result is the job's."""
        raise NotImplementedError

    def sources(self) -> tuple[Source, ...]:
        return tuple(Source(path) for path in self.depends)

    def builds_on(self, other: "Settings") -> bool:
        """Whether this job of the experiment that `after_key` names is one whose result it reads."""
        return False

    def backend_name(self) -> str | None:
        """The backend whose devices the job needs, if any."""
        return None

    def backend_library(self) -> str | None:
        """The build of that backend, if it is a file and its devices depend on it."""
        return None

    def skip_reason(self) -> str | None:
        """Why the job must be skipped, as far as the settings and the installed libraries show."""
        return None

    @classmethod
    def all_axes(cls) -> tuple[str, ...]:
        return cls.axes

    def machine_name(self) -> str | None:
        return None

    def axis_values(self) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for axis in self.all_axes() if self.machine_name() else self.axes:
            value = getattr(self, axis)
            values |= (
                {f"{axis}.{k}": v for k, v in value.items()} if isinstance(value, dict) else {axis: value}
            )
        return values


class Timed(Settings):
    machine: Annotated[str, Field(coerce_numbers_to_str=True)] | None = Field(
        None, description="One of the config's `machines`. By default, this one."
    )
    device: Annotated[str, AfterValidator(_device)] = Field(
        "auto",
        description="`auto` takes a GPU if there is one, and `cuda:1` picks one. An absent device skips the "
        "job.",
    )
    threads: Count | None = Field(
        None,
        description="CPU threads. By default one for each usable core, or on a Mac each performance core. "
        "`OMP_NUM_THREADS` in `env` sets it too.",
    )
    samples: Count | None = Field(
        None, description="A fixed count of samples, with no time limit unless `max_seconds` is set."
    )
    warmup: Natural | None = Field(None, description="A fixed count of warm-up runs.")
    max_seconds: Seconds | None = Field(
        None,
        description="The budget for sampling each phase: 10 by default. A sweep's default is 0.25 for each "
        "config and 10 for the final.",
    )
    repeats: Count = Field(1, description="Measures in this many fresh processes. A sweep ignores it.")
    seed: Natural = Field(0, description="Fixes the inputs and the order of the samples.")

    @model_validator(mode="before")
    @classmethod
    def _threads_from_env(cls, values: Any) -> Any:
        """kprof sets these variables itself, and the result must state the count that ran."""
        env = values.get("env") if isinstance(values, dict) else None
        for name in (name for name in THREAD_VARIABLES if isinstance(env, dict) and name in env):
            if values.get("threads") is None:
                values = {**values, "threads": values["env"][name]}
            elif str(values["threads"]) != str(values["env"][name]):
                raise ValueError(f"{name} in `env` differs from the thread count: set only `threads`")
        return values

    def job_timeout_s(self) -> float | None:
        sampling_s = 2 * TIMED_PHASES * (self.max_seconds or 0)
        return self.timeout_seconds or self.repeats * (DEFAULT_TIMEOUT_S + sampling_s)

    @classmethod
    def all_axes(cls) -> tuple[str, ...]:
        return (*cls.axes, "machine")

    def machine_name(self) -> str | None:
        return self.machine

    @classmethod
    def suggestions(cls) -> dict[str, list[str]]:
        return {"device": list(DEVICES)} | ({"backend": FRAMEWORKS} if "backend" in cls.model_fields else {})
