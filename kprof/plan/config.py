"""Checks a config file whole, and lists its jobs."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from kprof.errors import ConfigError, nearest
from kprof.kinds import KINDS
from kprof.plan.document import Document
from kprof.plan.jobs import Job, axis_lists, combinations, job_count, label
from kprof.plan.machines import DEFAULT, Machine, ReportsFolder
from kprof.redaction import learn_secrets, may_be_secret, one_line, redact_config

MAX_JOBS = 2000
_KEYS = ("experiments", "machines", "baseline")


@dataclass(frozen=True)
class Config:
    path: Path
    text: str  # Without its secrets.
    jobs: list[Job]
    machines: dict[str, Machine]
    baseline: Path | None

    def copied(self) -> dict[str, Path]:
        """The `reports/` folders of other machines, by those machines' names."""
        return {name: Path(machine.reports) for name, machine in self.machines.items() if machine.reports}


def load_config(path: Path) -> Config:
    document = Document(path)
    data = document.data
    if not isinstance(data, dict):
        raise document.error((), "expected a mapping with the key 'experiments'")
    for key in data.keys() - set(_KEYS):
        raise document.error((str(key),), f"unknown key. {nearest(key, _KEYS)}")
    machines = _machines(document)
    experiments = data.get("experiments") or []
    if not isinstance(experiments, list) or not (experiments or any(m.reports for m in machines.values())):
        raise document.error(("experiments",), "expected a list of experiments, each starting with '- name:'")
    jobs: list[Job] = []
    for index in range(len(experiments)):
        added = _experiment_jobs(document, index, jobs)
        for job in added:
            _check_machine(job.settings.machine_name(), machines, document, index)
        jobs += added
    baseline = data.get("baseline")
    if baseline is not None:
        baseline = Path(_validated(ReportsFolder, baseline, document, "baseline"))
    stated = (value for job in jobs for name, value in job.settings.env.items() if may_be_secret(name))
    learn_secrets(document.text, set(stated))
    text = redact_config(document.masked("env", may_be_secret))
    return Config(path, text, [_linked(job, jobs, document) for job in jobs], machines, baseline)


def _validated(kind: Any, value: object, document: Document, *keys: str) -> Any:
    try:
        return TypeAdapter(kind).validate_python(value, context={"folder": document.path.parent})
    except ValidationError as invalid:
        first = invalid.errors()[0]
        raise document.error((*keys, *first["loc"]), _explain(first)) from None


def _machines(document: Document) -> dict[str, Machine]:
    written = document.data.get("machines") or {}
    if not isinstance(written, dict):
        raise document.error(("machines",), "expected a mapping from each machine's name to its settings")
    machines = {}
    for name, values in ((str(name), values or {}) for name, values in written.items()):
        if name != one_line(name):
            raise document.error(("machines", name), "has a control character in its name: remove it")
        if not isinstance(values, dict):
            raise document.error(("machines", name), "expected a mapping, such as {partition: gpu}")
        for key in values.keys() - Machine.model_fields.keys():
            hint = nearest(key, Machine.model_fields)
            raise document.error(("machines", name, str(key)), f"unknown key. {hint}")
        machines[name] = _validated(Machine, values, document, "machines", name)
    if DEFAULT in machines and machines[DEFAULT].reports:
        raise document.error(("machines", DEFAULT), "is where jobs run that name no machine: rename this one")
    return machines


def _check_machine(name: str | None, machines: dict[str, Machine], document: Document, index: int) -> None:
    where = ("experiments", index, "machine")
    if name is not None and name not in machines:
        hint = nearest(name, machines) if machines else "Describe it under the top-level key `machines`."
        raise document.error(where, f"no machine is named '{name}'. {hint}")
    if name and machines[name].reports:
        raise document.error(
            where, f"'{name}' is a copied report, whose jobs all join by themselves: remove it here"
        )


def _linked(job: Job, jobs: list[Job], document: Document) -> Job:
    key = job.settings.after_key
    if not key or not (name := one_line(getattr(job.settings, key) or "")):
        return job
    names = list(dict.fromkeys(other.experiment for other in jobs))
    where = ("experiments", names.index(job.experiment), key)
    if name not in names:
        raise document.error(where, f"no experiment is named '{name}'. {nearest(name, names)}")
    ours, theirs = ([j for j in jobs if j.experiment == each] for each in (job.experiment, name))
    if not any(_builds_on(one, other) for one in ours for other in theirs):
        raise document.error(where, f"'{name}' has no job whose result '{job.experiment}' can use")
    return replace(job, after=tuple(other for other in theirs if _builds_on(job, other)))


def _builds_on(job: Job, other: Job) -> bool:
    return job.settings.machine_name() == other.settings.machine_name() and job.settings.builds_on(
        other.settings
    )


def _experiment_jobs(document: Document, index: int, earlier: list[Job]) -> list[Job]:
    def error(message: str, *keys: str | int) -> ConfigError:
        return document.error(("experiments", index, *keys), message)

    written = document.data["experiments"][index]
    if not isinstance(written, dict):
        raise error("expected a mapping with 'name' and 'kind'")
    values = {str(key): value for key, value in written.items()}
    kind = values.get("kind")
    if kind is not None and (not isinstance(kind, str) or kind not in KINDS):
        raise error(f"'{kind}' is not a kind. {nearest(kind, KINDS)}", "kind")
    candidates = [KINDS[name].settings() for name in ([kind] if kind else KINDS)]
    valid = ["name", "kind", *sorted({key for settings in candidates for key in settings.model_fields})]
    for key in (key for key in values if key not in valid):
        raise error(f"unknown key. {nearest(key, valid)}", key)
    if kind is None:
        raise error(f"is required. Valid: {', '.join(KINDS)}.", "kind")
    name = values.pop("name", None)
    if isinstance(name, bool) or not isinstance(name, str | int) or not (name := one_line(str(name)).strip()):
        raise error("is required, as text", "name")
    if any(job.experiment == name for job in earlier):
        raise error(f"two experiments are named '{name}'", "name")
    del values["kind"]

    model = KINDS[kind].settings()
    jobs: dict[str, Job] = {}
    taken = {job.label for job in earlier}
    for expanded in model.expand(values):
        lists = axis_lists(expanded, model.all_axes())
        for path in (path for path, choices in lists.items() if not choices):
            raise error("an empty list leaves no job to run", *path)
        if (count := len(earlier) + len(jobs) + job_count(lists)) > MAX_JOBS:
            raise error(f"brings the config to {count:,} jobs, and the limit is {MAX_JOBS:,}")
        for one in combinations(expanded, lists):
            try:
                settings = model.model_validate(one, context={"folder": document.path.parent})
            except ValidationError as invalid:
                first = invalid.errors()[0]
                raise error(_explain(first, model.all_axes()), *first["loc"]) from None
            job = Job(name, label(name, settings, lists), kind, settings)
            if job.label in jobs or job.label in taken:
                raise error(f"lists the job {job.label} twice")
            jobs[job.label] = job
    return list(jobs.values())


def _explain(error: ErrorDetails, axes: tuple[str, ...] = ()) -> str:
    value = error["input"]
    if error["type"] == "missing":
        return "is required"
    if error["type"] == "value_error":
        return str(error["ctx"]["error"])
    if error["type"] == "literal_error":
        valid = re.split(", | or ", error["ctx"]["expected"].replace("'", ""))
        return f"'{value}' is not valid here. {nearest(value, valid)}"
    if isinstance(value, list) and len(error["loc"]) == 1:
        return "takes one value" + (f". A list makes several jobs under: {', '.join(axes)}" if axes else "")
    quote = "; put it in quotes" if error["type"] == "string_type" and value is not None else ""
    return f"{error['msg'].removeprefix('Input ')}, not {value!r}{quote}"
