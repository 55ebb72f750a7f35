"""Every warning in the package tells its reader what to do, with keys that the job's kind has."""

import ast
import re
from pathlib import Path

import kprof
from kprof.kinds import KINDS

PACKAGE = Path(kprof.__file__).parent
# Each call that makes a warning, to the position of its next step.
MAKERS = {"ResultWarning": 2, "NoBreakdown": 1, "_not_tuned": 1}
VERBS = (
    "add|build|capture|check|close|compare|delete|export|fix|free|give|ignore|install|keep|let|list|lower|"
    "measure|name|pass|profile|put|raise|read|record|remove|return|run|save|set|stop|take|time|trace|"
    "import|make|send|sweep|try|use|write"
)
IMPERATIVE = re.compile(rf"(^|[.:;,] |Otherwise | or | and )({VERBS}) ", re.IGNORECASE)
KEY = re.compile(r"`([a-z_]+)(?::[^`]*)?`")
ANY_KIND = {"kind", "variants", "other", "launch"}  # The last two are a remainder and a `Kernel`'s function.


def texts(node, scope):
    """Each text that an expression can have. What is filled in from elsewhere is an ellipsis."""
    match node:
        case ast.Constant(str(text)):
            return [text]
        case ast.IfExp():
            return texts(node.body, scope) + texts(node.orelse, scope)
        case ast.FormattedValue():
            return texts(node.value, scope) or ["…"]
        case ast.JoinedStr():
            found = [""]
            for piece in node.values:
                found = [start + end for start in found for end in texts(piece, scope)]
            return found
        case ast.Name():
            return [text for value in assigned(node, scope) for text in texts(value, scope)]
    return []


def assigned(name, scope):
    for node in ast.walk(scope):
        if isinstance(node, ast.Assign) and node.end_lineno < name.lineno:
            target, value = node.targets[0], node.value
            both = isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple)
            pairs = zip(target.elts, value.elts, strict=True) if both else [(target, value)]
            yield from (value for target, value in pairs if getattr(target, "id", None) == name.id)


def next_steps():
    for path in PACKAGE.rglob("*.py"):
        tree = ast.parse(path.read_text())
        for scope in (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)):
            for call in (node for node in ast.walk(scope) if isinstance(node, ast.Call)):
                if position := MAKERS.get(getattr(call.func, "id", None)):
                    named = [word.value for word in call.keywords if word.arg == "next_step"]
                    for text in texts((named or call.args[position:])[0], scope):
                        yield path.relative_to(PACKAGE), text


STEPS = sorted(set(next_steps()))


def test_each_next_step_says_what_to_do():
    assert len(STEPS) > 70
    assert [(str(path), text) for path, text in STEPS if not IMPERATIVE.search(text)] == []


def test_each_key_that_it_names_is_one_of_its_kind():
    keys = {}
    for kind in KINDS.values():
        keys.setdefault(kind.folder, set(ANY_KIND)).update(kind.settings().model_fields)
    unknown = [
        (str(path), key)
        for path, text in STEPS
        for key in KEY.findall(text)
        if path.parts[0] == "kinds" and key not in keys[path.parts[1]]
    ]
    assert unknown == []
