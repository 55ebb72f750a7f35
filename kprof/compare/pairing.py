"""Reads the jobs of two `reports/` folders, pairs them by name and axes, and says how a pair differs."""

import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kprof.compare.comparison import Difference
from kprof.errors import KprofError
from kprof.kinds import KINDS
from kprof.records.result import Result
from kprof.records.run import INDEX, Entry, Run

_NOT_STORED = object()


@dataclass(frozen=True, eq=False)
class ComparedJob:
    """One job of one run."""

    entry: Entry
    result: Result | None
    config_folder: str  # The folder of its config, on the machine that ran it.

    def axis(self, name: str) -> Any:
        """An entry may leave out an axis that its config does not set. Its result still knows the value."""
        if name in self.entry.axes:
            return self.entry.axes[name]
        if not self.result:
            return _NOT_STORED
        setting, _, key = name.partition(".")
        if not key:
            return self.result.settings.get(setting, _NOT_STORED)
        return getattr(self.result.facts, setting, {}).get(key)


def read_jobs(folder: Path) -> list[ComparedJob]:
    """`folder` is a `reports/` folder, or the one that holds it."""
    found = next((place for place in (folder, folder / "reports") if (place / INDEX).is_file()), None)
    if not found:
        problem = f"has no {INDEX}" if folder.is_dir() else "is not a folder"
        raise KprofError(f"{folder} {problem}: name the `reports` folder of a run")
    try:
        run = Run.read(found / INDEX)
        results = run.results(found)
    except OSError as error:
        problem = f"{error.filename} cannot be read ({error.strerror})"
        raise KprofError(f"{problem}: copy the whole `reports` folder") from None
    return [ComparedJob(entry, results.get(entry.job), str(Path(run.config).parent)) for entry in run.entries]


def pair(old: Sequence[ComparedJob], new: Sequence[ComparedJob]) -> dict[ComparedJob, ComparedJob]:
    """Old to new. An axis that one run does not know at all is passed over, or else at its default."""
    listed = {_identity(job.entry): job for job in new}
    pairs = {job: listed.pop(key) for job in old if (key := _identity(job.entry)) in listed}
    fits = [(a, b) for a in old if a not in pairs for b in listed.values() if _same_axes(a, b)]
    return pairs | _unambiguous([(a, b) for a, b in fits if _at_defaults(a, b)]) | _unambiguous(fits)


def _unambiguous(fits: list[tuple[ComparedJob, ComparedJob]]) -> dict[ComparedJob, ComparedJob]:
    uses = Counter(job for both in fits for job in both)
    return {a: b for a, b in fits if uses[a] == uses[b] == 1}


def _at_defaults(old: ComparedJob, new: ComparedJob) -> bool:
    """Whether each axis that the old run's kprof lacked is at its default, which is what that one ran."""
    fields = KINDS[new.entry.kind].settings().model_fields if new.entry.kind in KINDS else {}
    added = (name for name in new.entry.axes if old.axis(name) is _NOT_STORED)
    return bool(old.result) and all(
        name in fields and new.axis(name) == fields[name].default for name in added
    )


def _identity(entry: Entry) -> str:
    axes = {name: value for name, value in entry.axes.items() if value is not None}
    return json.dumps([entry.experiment, entry.kind, axes], sort_keys=True)


def _same_axes(old: ComparedJob, new: ComparedJob) -> bool:
    if (old.entry.experiment, old.entry.kind) != (new.entry.experiment, new.entry.kind):
        return False
    values = ((old.axis(name), new.axis(name)) for name in old.entry.axes | new.entry.axes)
    return all(a == b or _NOT_STORED in (a, b) for a, b in values)


def differences(old: ComparedJob, new: ComparedJob) -> Iterator[Difference]:
    if not old.result or not new.result:
        return
    job, shared_inputs = new.entry.job, tuple(old.result.inputs.keys() & new.result.inputs.keys())
    before = _conditions(old.result, old.config_folder, shared_inputs)
    after = _conditions(new.result, new.config_folder, shared_inputs)
    # What was only compiled or checked is the same on any machine.
    if not (old.result.timings and new.result.timings):
        before["hardware"] = after["hardware"] = {}
    if old.result.variables is None or new.result.variables is None:  # An earlier kprof recorded none.
        before["environment"] = after["environment"] = {}
        after["version"]["driver"] = before["version"]["driver"] = None
    for group in before:
        for name in before[group] | after[group]:
            was, now = before[group].get(name), after[group].get(name)
            # A setting that only one kprof has is no choice of the user's, nor is hardware that one can name.
            in_both = name in before[group] and name in after[group]
            if was != now and (in_both or group not in ("setting", "hardware")):
                values = {"group": group, "name": name, "old": _text(was), "new": _text(now), "jobs": [job]}
                yield Difference.model_validate(values)


def _conditions(
    result: Result, config_folder: str, shared_inputs: tuple[str, ...]
) -> dict[str, dict[str, Any]]:
    def local(value: Any) -> Any:
        """A path as the config has it, so that two checkouts do not differ in every one."""
        if isinstance(value, list):
            return list(map(local, value))
        moved = isinstance(value, str) and value.startswith("/") and not value.startswith(shared_inputs)
        return os.path.relpath(value, config_folder) if moved and config_folder.startswith("/") else value

    # The machine that read an imported file has no part in its times.
    hardware, system = result.facts.imported_hardware(), {}
    if not hardware:
        device = result.device and result.device.name
        hardware = {"chip": result.host.chip, "device": device, "thread count": result.threads}
        system = {"host": result.host.name, "operating system": result.host.os}
    ran = {"dtype as run": result.dtype, **result.facts.implementation_choices()}
    return {
        "hardware": hardware,
        "version": {**result.versions, "driver": result.driver},
        "environment": result.variables or {},
        "setting": {name: local(value) for name, value in result.settings.items() if name != "env"} | ran,
        "input": {local(place): version[:19] for place, version in result.inputs.items()},
        "system": system,
    }


def _text(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)
