"""Writes reference.md from the settings classes. `make docs` runs it."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel

from kprof.kinds import KINDS
from kprof.kinds.replay.settings import ReplaySettings
from kprof.models.settings import ModelChoice
from kprof.plan.config import EXPERIMENT_KEYS, FILE_KEYS, takes_variants
from kprof.plan.machines import Machine
from kprof.plan.settings import Settings, Timed
from kprof.plan.variants import VARIANTS, VariantCheck
from kprof.tuning.settings import CustomTarget, KernelChoice

Row = tuple[str, str]  # A key and its meaning.

PAGE = Path(__file__).with_suffix(".md")
INTRODUCTION = """<!-- `make docs` writes this page from the settings classes. -->
# Look up a config key

A list under an *axis* makes [one job for each value](configuration.md). A kind takes the keys of every
section that names it.
"""
# Classes whose keys are listed once, for all the kinds that have them.
SHARED = {
    Timed: "Timing",
    ModelChoice: "Models",
    ReplaySettings: "Replays",
    KernelChoice: "Kernels and their shapes",
}
NESTED = {CustomTarget: "A target's limits", Machine: "A machine"}


def page() -> str:
    return INTRODUCTION + "".join(_sections())


def _sections() -> Iterator[str]:
    kinds = {name: kind.settings() for name, kind in KINDS.items()}
    yield _section("The file", [(f"`{key}`", text) for key, text in FILE_KEYS.items()])
    named = [
        ("`name`", f"{EXPERIMENT_KEYS['name']} Required."),
        ("`kind`", f"{EXPERIMENT_KEYS['kind']} Values: {_listed(KINDS)}. Required."),
    ]
    yield _section("Every experiment", [*named, *_rows(Settings)])
    variants = [(f"`{VARIANTS}`", EXPERIMENT_KEYS[VARIANTS]), *_rows(VariantCheck)]
    yield _section("Variants", variants, filter(takes_variants, kinds))
    for shared, title in SHARED.items():
        users = {name: settings for name, settings in kinds.items() if issubclass(settings, shared)}
        yield _section(title, _rows(shared, list(users.values())), users)
    for name, settings in kinds.items():
        yield _section(f"`kind: {name}`", _rows(settings, [settings]))
    for model, title in NESTED.items():
        yield _section(title, _rows(model))


def _section(title: str, rows: Iterable[Row], kinds: Iterable[str] = ()) -> str:
    scope = f"For {names}.\n\n" if (names := _listed(kinds)) else ""
    table = [("key", "meaning"), ("---", "---"), *rows]
    return f"\n## {title}\n\n{scope}" + "".join(f"| {' | '.join(row)} |\n" for row in table)


def _rows(model: type[BaseModel], kinds: Iterable[type[Settings]] = ()) -> Iterator[Row]:
    """The keys that no shared class above `model` lists with the same description."""
    above = [shared for shared in (Settings, *SHARED) if issubclass(model, shared) and shared is not model]
    is_settings = issubclass(model, Settings)
    suggested, filled_in = (model.suggestions(), model.expand({})[0]) if is_settings else ({}, {})
    for key, field in model.model_fields.items():
        inherited = [shared.model_fields[key].description for shared in above if key in shared.model_fields]
        if field.description in inherited:
            continue
        axis = bool(kinds) and all(key in kind.all_axes() for kind in kinds)
        default = " Required." if field.is_required() else _default(filled_in.get(key, field.default))
        values = [] if inherited else [*_literals(field.annotation), *suggested.get(key, ())]
        choices = f" Values: {_listed(values)}." if len(values) > 1 else ""
        yield f"`{key}`{' (axis)' * axis}", f"{field.description}{choices}{default}"


def _literals(annotation: Any) -> list[object]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [value for inner in get_args(annotation) for value in _literals(inner)]


def _default(value: object) -> str:
    """Empty where there is none, or where the description gives it."""
    if value in (None, "", [], {}):
        return ""
    if isinstance(value, list):
        value = f"[{', '.join(map(str, value))}]"
    return f" Default: `{str(value).lower() if isinstance(value, bool) else value}`."


def _listed(values: Iterable[object]) -> str:
    return ", ".join(f"`{value}`" for value in values)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
