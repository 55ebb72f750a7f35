"""Checks a config file whole, and lists its jobs."""

import importlib.util
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from kprof.errors import ConfigError, nearest
from kprof.kinds import KINDS
from kprof.plan.document import Document
from kprof.plan.jobs import Job, Variant, axis_lists, combinations, job_count, label
from kprof.plan.machines import DEFAULT, Machine, ReportsFolder
from kprof.plan.python_path import path_entries
from kprof.plan.settings import Settings, Timed
from kprof.plan.variables import without_secrets
from kprof.plan.variants import SHARED_KEYS, STEPS_MODULE, VARIANT_KEYS, VARIANTS, VariantCheck, changed
from kprof.redaction import learn_secrets, may_be_secret, one_line, redact_config

MAX_JOBS = 2000
_Error = Callable[..., ConfigError]  # Takes a message, and the keys below an experiment.
# The keys that no settings class holds, with their descriptions.
FILE_KEYS = {
    "experiments": "The list of experiments.",
    "machines": "Named machines, each with its settings. One named `default` takes the jobs that name none.",
    "baseline": "A copy of an earlier run's `reports/` folder. The report compares this run with it.",
}
EXPERIMENT_KEYS = {
    "name": "Unique. Changing it measures nothing again.",
    "kind": "The question that it answers.",
    VARIANTS: "Named changes, such as `{int8: {quantize: 8}}`. Each is timed in turns with the job.",
}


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
    for key in data.keys() - FILE_KEYS.keys():
        raise document.error((str(key),), f"unknown key. {nearest(key, FILE_KEYS)}")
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


def _validated(kind: Any, value: object, document: Document, *keys: str | int) -> Any:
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
    if job.variant:
        job = replace(job, variant=replace(job.variant, base=_linked(job.variant.base, jobs, document)))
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
    same_machine = job.settings.machine_name() == other.settings.machine_name()
    return same_machine and not other.variant and job.settings.builds_on(other.settings)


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
    if not kind or takes_variants(kind):
        valid += VARIANT_KEYS
    elif key := next((key for key in VARIANT_KEYS if key in values), None):
        raise error(_why_no_variants(kind), key)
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
    variants = _variants(values.pop(VARIANTS, None), model, error)
    stated = {key: values.pop(key) for key in VariantCheck.model_fields if key in values}
    check = _validated(VariantCheck, stated, document, "experiments", index) if stated or variants else None

    def validated(one: dict[str, Any], *keys: str) -> Settings:
        try:
            return model.model_validate(one, context={"folder": document.path.parent})
        except ValidationError as invalid:
            first = invalid.errors()[0]
            raise error(_explain(first, () if keys else model.all_axes()), *keys, *first["loc"]) from None

    def with_variants(job: Job, one: dict[str, Any]) -> Iterator[Job]:
        yield job
        for variant, changes in variants.items():
            settings = validated(changed(one, changes), VARIANTS, variant)
            _check_python_path(job.settings, settings, error, variant)
            shown = changes | ({"env": without_secrets(changes["env"])} if changes.get("env") else {})
            assert check
            yield Job(
                name, f"{job.label} with {variant}", kind, settings, (), Variant(variant, shown, job, check)
            )

    jobs: dict[str, Job] = {}
    taken = {job.label for job in earlier}
    for expanded in model.expand(values):
        lists = axis_lists(expanded, model.all_axes())
        for path in (path for path, choices in lists.items() if not choices):
            raise error("an empty list leaves no job to run", *path)
        if (count := len(earlier) + len(jobs) + job_count(lists) * (1 + len(variants))) > MAX_JOBS:
            raise error(f"brings the config to {count:,} jobs, and the limit is {MAX_JOBS:,}")
        for one in combinations(expanded, lists):
            settings = validated(one)
            for job in with_variants(Job(name, label(name, settings, lists), kind, settings), one):
                if job.label in jobs or job.label in taken:
                    raise error(f"lists the job {job.label} twice")
                jobs[job.label] = job
    return list(jobs.values())


def takes_variants(kind: str) -> bool:
    return importlib.util.find_spec(KINDS[kind].module(STEPS_MODULE)) is not None


def _why_no_variants(kind: str) -> str:
    timed = issubclass(KINDS[kind].settings(), Timed)
    why = "has no one step that a variant could take turns with" if timed else "times nothing itself"
    others = ", ".join(filter(takes_variants, KINDS))
    return f"`kind: {kind}` {why}. Write the change as a second experiment, or use one of: {others}"


def _variants(written: object, model: type[Settings], error: _Error) -> dict[str, dict[str, Any]]:
    """Each one's changes, by its name."""
    if not isinstance(written := {} if written is None else written, dict):
        raise error("expected a mapping from names to changes, such as {int8: {quantize: 8}}", VARIANTS)
    valid, found = sorted(model.model_fields.keys() - set(SHARED_KEYS)), {}
    for key, changes in written.items():
        name = str(key)
        if (
            isinstance(key, bool)
            or not isinstance(key, str | int)
            or not name
            or name != one_line(name).strip()
        ):
            raise error("a variant's name is one line of text: put it in quotes", VARIANTS, name)
        if not isinstance(changes := {} if changes is None else changes, dict):
            raise error(f"expected the keys that it changes, as in {{mine: {{{name}: ...}}}}", VARIANTS, name)
        for setting in (str(setting) for setting in changes if setting not in valid):
            shared = setting in ("name", "kind", *SHARED_KEYS, *VARIANT_KEYS)
            unknown = f"unknown key. {nearest(setting, valid)}"
            message = (
                "is the same for a variant and its base: set it on the experiment" if shared else unknown
            )
            raise error(message, VARIANTS, name, setting)
        found[name] = changes
    return found


def _check_python_path(base: Settings, own: Settings, error: _Error, variant: str) -> None:
    """Python passes over an entry that is not there, and the same code would be compared with itself."""
    for entry in sorted({*path_entries(base.env)} ^ {*path_entries(own.env)}):
        if not Path(entry).exists():
            where = (VARIANTS, variant) if entry in path_entries(own.env) else ()
            message = f"there is no folder {entry} (paths in `env` start at the working folder)"
            raise error(message, *where, "env", "PYTHONPATH")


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
