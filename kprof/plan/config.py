"""Checks a config file whole, and lists its jobs."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from kprof.errors import ConfigError, nearest
from kprof.plan.document import Document
from kprof.plan.jobs import Job, axis_lists, combinations, job_count, label
from kprof.plan.kinds.llm import LlmSettings
from kprof.plan.kinds.replay import DiffusionSettings, ModuleSettings
from kprof.plan.kinds.sweep import SweepSettings
from kprof.plan.kinds.trace import TraceSettings
from kprof.plan.settings import Settings

KINDS: dict[str, type[Settings]] = {
    "llm": LlmSettings,
    "diffusion": DiffusionSettings,
    "module": ModuleSettings,
    "sweep": SweepSettings,
    "trace": TraceSettings,
}
MAX_JOBS = 2000


@dataclass(frozen=True)
class Config:
    path: Path
    text: str
    jobs: list[Job]


def load_config(path: Path) -> Config:
    document = Document(path)
    data = document.data
    if not isinstance(data, dict):
        raise document.error((), "expected a mapping with the key 'experiments'")
    for key in data.keys() - {"experiments"}:
        raise document.error((str(key),), f"unknown key. {nearest(key, ['experiments'])}")
    if not isinstance(data.get("experiments"), list) or not data["experiments"]:
        raise document.error(("experiments",), "expected a list of experiments, each starting with '- name:'")
    jobs: list[Job] = []
    for index in range(len(data["experiments"])):
        jobs += _experiment_jobs(document, index, jobs)
    return Config(path, document.text, [_linked(job, jobs, document) for job in jobs])


def _linked(job: Job, jobs: list[Job], document: Document) -> Job:
    key = job.settings.after_key
    if not key or not (name := getattr(job.settings, key)):
        return job
    names = list(dict.fromkeys(other.experiment for other in jobs))
    where = ("experiments", names.index(job.experiment), key)
    if name not in names:
        raise document.error(where, f"no experiment is named '{name}'. {nearest(name, names)}")
    ours, theirs = ([j for j in jobs if j.experiment == each] for each in (job.experiment, name))
    if not any(one.settings.builds_on(other.settings) for one in ours for other in theirs):
        raise document.error(where, f"'{name}' has no job whose result '{job.experiment}' can use")
    return replace(job, after=tuple(other for other in theirs if job.settings.builds_on(other.settings)))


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
    candidates = [KINDS[kind]] if kind else KINDS.values()
    valid = ["name", "kind", *sorted({key for settings in candidates for key in settings.model_fields})]
    for key in (key for key in values if key not in valid):
        raise error(f"unknown key. {nearest(key, valid)}", key)
    if kind is None:
        raise error(f"is required. Valid: {', '.join(KINDS)}.", "kind")
    name = values.pop("name", None)
    if isinstance(name, bool) or not isinstance(name, str | int) or not (name := str(name).strip()):
        raise error("is required, as text", "name")
    if any(job.experiment == name for job in earlier):
        raise error(f"two experiments are named '{name}'", "name")
    del values["kind"]

    jobs: dict[str, Job] = {}
    for variant in KINDS[kind].variants(values):
        lists = axis_lists(variant, KINDS[kind].axes)
        for path in (path for path, choices in lists.items() if not choices):
            raise error("an empty list leaves no job to run", *path)
        if (count := len(earlier) + len(jobs) + job_count(lists)) > MAX_JOBS:
            raise error(f"brings the config to {count:,} jobs, and the limit is {MAX_JOBS:,}")
        for one in combinations(variant, lists):
            try:
                settings = KINDS[kind].model_validate(one, context={"folder": document.path.parent})
            except ValidationError as invalid:
                first = invalid.errors()[0]
                raise error(_explain(first, KINDS[kind]), *first["loc"]) from None
            job = Job(name, label(name, settings, lists), kind, settings)
            if job.label in jobs or any(job.label == other.label for other in earlier):
                raise error(f"lists the job {job.label} twice")
            jobs[job.label] = job
    return list(jobs.values())


def _explain(error: ErrorDetails, settings: type[Settings]) -> str:
    value = error["input"]
    if error["type"] == "missing":
        return "is required"
    if error["type"] == "value_error":
        return str(error["ctx"]["error"])
    if error["type"] == "literal_error":
        valid = re.split(", | or ", error["ctx"]["expected"].replace("'", ""))
        return f"'{value}' is not valid here. {nearest(value, valid)}"
    if isinstance(value, list) and len(error["loc"]) == 1:
        return f"takes one value. A list makes several jobs under: {', '.join(settings.axes)}"
    quote = "; put it in quotes" if error["type"] == "string_type" and value is not None else ""
    return f"{error['msg'].removeprefix('Input ')}, not {value!r}{quote}"
