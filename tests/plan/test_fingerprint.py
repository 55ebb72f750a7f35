"""No source file can drop out of a fingerprint unwarningd."""

import ast
import importlib.util
import re

import pytest

from kprof.errors import KprofError
from kprof.plan import fingerprint
from kprof.plan.fingerprint import PACKAGE, import_closure, source_digest

FILES = sorted(PACKAGE.rglob("*.py"))


@pytest.fixture
def package(tmp_path, monkeypatch):
    """An empty package in kprof's place."""
    (folder := tmp_path / "kprof/inner").mkdir(parents=True)
    monkeypatch.setattr(fingerprint, "PACKAGE", folder.parent)
    monkeypatch.setattr(fingerprint, "_module_file", fingerprint._module_file.__wrapped__)
    (folder / "__init__.py").touch()
    return folder.parent


def test_every_import_in_the_package_is_followed():
    def parsed(path):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                package = ".".join(path.parent.relative_to(PACKAGE.parent).parts)
                module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (module, *(f"{module}.{alias.name}" for alias in node.names))

    assert len(FILES) > 100
    for path in FILES:
        expected = {fingerprint._module_file(name) for name in parsed(path) if name.startswith("kprof.")}
        assert set(fingerprint._imports(path)) == expected - {None}, path


def test_every_module_and_function_that_a_string_names_exists():
    constants = (n for path in FILES for n in ast.walk(ast.parse(path.read_bytes())))
    texts = {node.value for node in constants if isinstance(node, ast.Constant)}
    names = [text for text in texts if re.fullmatch(r"kprof(\.\w+){2,}(:\w+)?|kprof\.\w+:\w+", str(text))]
    assert len(names) > 20
    for name in set(names) - {"kprof.schema.json"}:
        assert (path := fingerprint._module_file(name)), name
        if function := name.partition(":")[2]:
            assert re.search(rf"^(def|class) {function}\b", path.read_text(), re.MULTILINE), name


def test_relative_imports_are_followed(package):
    (package / "inner/a.py").write_text("from . import b\nfrom ..top import value")
    for name in ("inner/b.py", "top.py", "unused.py"):
        (package / name).touch()
    assert {path.name for path in import_closure(["kprof.inner.a:run"])} == {
        "a.py",
        "b.py",
        "top.py",
        "__init__.py",
    }


@pytest.mark.parametrize(
    "line", ["from .moved import value", "from kprof.inner.moved import value", "import kprof.inner.moved"]
)
def test_an_import_that_leads_nowhere_is_an_error(package, line):
    (package / "inner/a.py").write_text(f"def later():\n    {line}")
    with pytest.raises(KprofError, match=r"a\.py imports kprof\.inner\.moved, which does not exist"):
        import_closure(["kprof.inner.a"])


def test_a_name_or_a_glob_that_leads_nowhere_is_an_error():
    with pytest.raises(KprofError, match=r"names kprof\.moved:run, which does not exist"):
        source_digest(["kprof.moved:run"])
    with pytest.raises(KprofError, match=r"no file of kprof matches 'moved/\*\.txt'"):
        source_digest([], ["moved/*.txt"])
