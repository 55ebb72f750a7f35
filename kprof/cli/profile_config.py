"""The config that `kprof profile` writes, and the report that it replaces. Neither costs a user a file."""

import itertools
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from kprof.cli.run import CONFIG_NAMES
from kprof.errors import KprofError
from kprof.pipeline.folder import locked
from kprof.plan.config import load_config
from kprof.plan.fingerprint import digest
from kprof.plan.folders import REPORTS, RESULTS
from kprof.records.answer import ANSWER, Answer
from kprof.records.ledger import Ledger
from kprof.records.run import CHANGED, INDEX, PAGE, JobView, Run
from kprof.records.store import unwritable, write_atomically
from kprof.redaction import one_line

_SEAL = "# `kprof profile` replaces this file, unless you edit it. {}\n"


def config_path() -> Path:
    """The one that a plain `kprof run` takes, unless the user has one of their own."""
    default, *others = map(Path, CONFIG_NAMES)
    numbered = (Path(f"kprof-profile-{number}.yaml") for number in itertools.count(2))
    names: Iterator[Path] = itertools.chain(
        [] if any(map(os.path.lexists, others)) else [default], [Path("kprof-profile.yaml")], numbered
    )
    return next(path for path in names if not os.path.lexists(path) or _is_untouched(_text(path)))


def write_config(path: Path, command: str, experiment: dict[str, Any]) -> None:
    listed = yaml.safe_dump({"experiments": [experiment]}, sort_keys=False, allow_unicode=True)
    text = f"# {one_line(command)}\n{listed}"
    if _text(path) != (sealed := _SEAL.format(digest(text)) + text):
        with unwritable(RESULTS), locked():  # A run that is under way reads the file again for its answer.
            write_atomically(path, sealed)


def written(path: Path) -> tuple[str, dict[str, Any]]:
    """The command and the experiment of an earlier `write_config`. Both are empty if there was none."""
    if not (text := _text(path)):
        return "", {}
    return text.split("\n")[1].removeprefix("# "), yaml.safe_load(text)["experiments"][0]


def finished_run(path: Path) -> Run | None:
    """None if the workflow stopped before it wrote this config's report."""
    if not (REPORTS / PAGE).exists():
        return None
    run = Run.read(REPORTS / INDEX)
    return run if run.config_text == load_config(path).text else None


def finished_job(path: Path) -> JobView | None:
    if not (run := finished_run(path)) or run.entries[0].status != "ok":
        return None
    return run.views(REPORTS, run.results(REPORTS))[run.entries[0].job]


def ranked_phase() -> str | None:
    """The one whose parts the finished report's screen shows."""
    return Answer.read(REPORTS / ANSWER).phase if (REPORTS / ANSWER).exists() else None


def keep_users_report() -> str | None:
    """Copies a report that came from a config of the user's. Returns what to tell them."""
    try:
        run = Run.read(REPORTS / INDEX)
    except (KprofError, OSError):
        return None
    if _is_untouched(run.config_text):
        return None
    moment = re.sub(r"\D", "", run.finished_at)[:14]
    kept = RESULTS / CHANGED / f"{REPORTS}-{moment}"
    with unwritable(kept):
        for name in (name for name in Ledger(REPORTS).names() if (REPORTS / name).is_file()):
            (kept / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(REPORTS / name, kept / name)
    return f"The report of {one_line(run.config)} is kept in {kept}/"


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""


def _is_untouched(text: str) -> bool:
    rest = text.partition("\n")[2]
    return text == _SEAL.format(digest(rest)) + rest
