"""The config's `machines:`, and the site that each comes to in a run."""

import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from kprof.plan.fingerprint import digest
from kprof.plan.host import cpu_identity, gpu_identity, this_host
from kprof.plan.settings import Count, ExistingPath, Listed, from_config_folder
from kprof.plan.variables import speed_variables
from kprof.records.run import INDEX

DEFAULT = "default"  # The machine of the jobs that name none.
ANY_GPU = "any"
CPUS = 4  # Of a job that does not take a whole node, unless `cpus` is set.


def _word(text: str) -> str:
    """These reach a scheduler's command line, so nothing that a shell reads as syntax gets through."""
    if not re.fullmatch(r"\w[\w.,:@+-]*", text, re.ASCII):
        raise ValueError(f"takes letters, digits and . , : @ + - _, not {text!r}")
    return text


def reports_folder(path: str) -> str:
    if not (Path(path) / INDEX).is_file():
        raise ValueError(f"{path} has no {INDEX}: name the `reports` folder of a run")
    if Path(path).resolve() == Path("reports").resolve():
        raise ValueError(f"this run rewrites {path}: name a copy of it")
    return path


Word = Annotated[str, AfterValidator(_word)]
ReportsFolder = Annotated[ExistingPath, AfterValidator(reports_folder)]


class Machine(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True, coerce_numbers_to_str=True
    )

    partition: Word | None = Field(None, description="Where timing runs.")
    gpu: Word | None = Field(
        None, description="The scheduler's name of the GPU's type, or `any`. A job gets one GPU."
    )
    constraint: Word | None = Field(None, description="Passed to the scheduler.")
    account: Word | None = Field(None, description="Passed to the scheduler.")
    qos: Word | None = Field(None, description="Passed to the scheduler.")
    cpu_partition: Word | None = Field(None, description="Where compiling and quantising run.")
    expect: Annotated[str, Field(pattern=r"[A-Za-z0-9]")] | None = Field(
        None,
        description="Words that a device's or the processor's name must hold, such as `A100 80GB`. By "
        "default, `gpu`.",
    )
    setup: Annotated[list[str], Listed] = Field(
        [], description="Commands that bash runs before each job. No other text of a config reaches a shell."
    )
    python: Annotated[str, Field(min_length=1)] | None = Field(
        None,
        description="One with kprof's dependencies and this machine's backends. It runs the login node's "
        "copy of kprof.",
    )
    exclusive: bool = Field(True, description="`false` lets other jobs share the node, with a warning.")
    cpus: Count | None = Field(
        None, description="Cores for one job. By default all, or 4 on a shared or CPU node."
    )
    memory_gb: Count | None = Field(None, description="What a job first asks for. By default, an estimate.")
    minutes: Count | None = Field(
        None, description="The time that a job first asks for. By default, an estimate."
    )
    reports: ReportsFolder | None = Field(
        None, description="A copy of another machine's `reports/` folder, whose jobs join the report."
    )

    @field_validator("python")
    @classmethod
    def _path_or_command(cls, python: str | None, info: ValidationInfo) -> str | None:
        if not python or "/" not in python:
            return python
        path = from_config_folder(python, info)
        return path if "/" in path else f"./{path}"

    @model_validator(mode="after")
    def _copied_or_run(self) -> Self:
        if self.reports and (others := self.model_fields_set - {"reports"}):
            raise ValueError(
                f"`reports` joins results that were measured elsewhere, so `{min(others)}` has no use"
            )
        return self

    @property
    def needs_scheduler(self) -> bool:
        return bool(self.partition or self.gpu or self.constraint)

    @property
    def expected_device(self) -> str | None:
        """What the name of one of its devices must hold."""
        return self.expect or self.gpu

    @property
    def thread_limit(self) -> int | None:
        """Not every scheduler confines a job to the CPUs that it was given."""
        return self.cpus or (None if self.exclusive else CPUS)

    def threads(self, usable: int) -> int:
        return min(usable, self.thread_limit or usable)

    def launcher(self) -> list[str]:
        """The command that starts its Python. `setup` is the one setting that a shell runs."""
        python = self.python or sys.executable
        if not self.setup:
            return [python]
        script = ['kprof=("$@")', "set --", "{ :", *self.setup, "} </dev/null", 'exec "${kprof[@]}"']
        return ["bash", "-ec", "\n".join(script), "setup", python]


@dataclass(frozen=True)
class Site:
    """Where jobs run. Without a key, that is this host and this Python, which the planner can ask itself."""

    name: str | None = None
    key: str | None = None  # Changes when it has to be probed again.
    machine: Machine = field(default_factory=Machine)
    scheduled: bool = False  # Any node that the scheduler picks, and not this host.

    @property
    def helper_threads(self) -> int:
        """Of a task that runs on a CPU node."""
        return self.machine.cpus or CPUS


def site_of(name: str | None, machine: Machine | None, cluster: bool) -> Site:
    if machine is None and not cluster:
        return Site()
    machine = machine or Machine()
    scheduled = cluster or machine.needs_scheduler
    host = None if scheduled else [cpu_identity(), gpu_identity(), this_host().threads]
    key = digest(
        machine_identity(machine), machine.expect, _installed_beside(machine.python), speed_variables(), host
    )
    return Site(name, key, machine, scheduled)


def machine_identity(machine: Machine) -> object:
    """The settings that can change a result. Who pays for a job, and how long it may take, cannot."""
    return machine.model_dump(
        include={"partition", "gpu", "constraint", "setup", "python", "exclusive", "cpus"}
    )


def device_matches(expected: str, names: Iterable[str]) -> bool:
    """By whole words, so that `a10` is not an A100, though `rtx4090` is an RTX 4090."""

    def words(text: str) -> list[str]:
        return re.findall(r"[a-z0-9]+", text.lower())

    def runs(name: list[str]) -> set[str]:
        return {"".join(name[start:end]) for end in range(len(name) + 1) for start in range(end)}

    return any(runs(words(name)).issuperset(words(expected)) for name in names)


def _installed_beside(python: str | None) -> list[str]:
    """The packages of a Python, as far as they can be seen from here without running it."""
    if python and "/" not in python:
        return []  # Which one it is depends on `setup`.
    prefix = Path(python).parent.parent if python else Path(sys.prefix)
    return sorted(path.name for path in prefix.glob("lib/python*/site-packages/*.dist-info"))
