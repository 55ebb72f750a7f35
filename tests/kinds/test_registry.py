"""The core knows no kind, and one kind's code is in no other's fingerprint."""

import ast
import re

import pytest

from kprof.kinds import KINDS
from kprof.plan.config import load_config
from kprof.plan.fingerprint import PACKAGE, import_closure
from tests.project import ROOT

# These are also a layer kind, a Python module, and a trace's categories and units.
ORDINARY_WORDS = {"ffn", "module", "kernel", "trace"}


def names_of_kinds(source):
    """Where a module compares with a kind's name, spells it in a message, or reaches into its folder."""
    any_kind, folders = "|".join(KINDS), "|".join(kind.folder for kind in KINDS.values())
    yield from re.findall(rf"kind: (?:{any_kind})\b|kinds[./](?:{folders})\b", source)
    yield from re.findall(
        rf"(?:entry|job|result|task)\.kind (?:==|!=|in|not in) \(?\"(?:{any_kind})\"", source
    )
    yield from re.findall(rf"KINDS\[\"\w+|result\.(?:{folders})\b", source)
    constants = (node.value for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant))
    yield from (value for value in constants if value in KINDS.keys() - ORDINARY_WORDS)


@pytest.mark.parametrize(
    "source", ['"`kind: ffn`"', 'entry.kind == "trace"', 'x = {"llm": 1}', "import kprof.kinds.sweep.run"]
)
def test_a_kinds_name_is_found(source):
    assert list(names_of_kinds(source))


def test_no_core_module_names_a_kind():
    core = (path for path in PACKAGE.rglob("*.py") if path.parts[len(PACKAGE.parts)] not in ("kinds", "cli"))
    found = {str(path): names for path in core if (names := list(names_of_kinds(path.read_text())))}
    assert found == {}


def test_a_job_depends_on_its_own_kinds_folder_alone():
    jobs = load_config(ROOT / "config/config.yaml").jobs
    assert {job.kind for job in jobs} == set(KINDS)
    for job in jobs:
        files = import_closure(name for spec in job.settings.task_specs() for name in job.modules(spec))
        writers = {
            name.partition(":")[0].replace(".", "/") + ".py" for name in KINDS[job.kind].facts().writers
        }
        assert not {str(path.relative_to(ROOT)) for path in files} & writers
        folders = {path.parent.name for path in files if path.parent.parent == PACKAGE / "kinds"}
        assert folders - {KINDS[other.kind].folder for other in job.after} == {KINDS[job.kind].folder}, (
            job.label
        )
