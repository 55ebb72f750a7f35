import inspect
import runpy

import pytest

pytest.importorskip("triton")

from kprof.tuning.host_code import only_shown, passing_truth


@pytest.mark.parametrize(
    ("code", "shown"),
    [
        ("print(f'{read():.2f}', abs(read()))", True),
        ("error = read(); assert error < 2, error", True),
        ("seen = []; seen.append(read()); print(max(seen))", True),
        ("if read() > 2:\n    raise ValueError('no')\nelse:\n    print('yes')", True),
        ("print('yes' if read() else 'no')", True),
        ("print(launch(read()))", False),
        ("size = read(); twice = size * 2; launch(twice)", False),
        ("if read():\n    launch(1)", False),
        ("if not read():\n    size = 2", False),
        ("read() and launch(1)", False),
        ("[print, launch][read()](1)", False),
        ("[launch(1) for _ in range(read())]", False),
        ("def f():\n    return read()\nf()", False),
        ("size = read()\ndef f():\n    launch(size)", False),
        ("def f():\n    global size\n    size = read()\nf(); launch(size)", False),
    ],
)
def test_a_value_steers_unless_it_is_only_shown(tmp_path, code, shown):
    found = set()
    (tmp_path / "code.py").write_text(code)
    names = {"read": lambda: found.add(only_shown(inspect.currentframe().f_back)) or 1, "launch": str}
    runpy.run_path(str(tmp_path / "code.py"), names)
    assert found == {shown}


@pytest.mark.parametrize(
    "code",
    [
        "assert read()",
        "assert not read()",
        "assert unknown",
        "assert not unknown",
        "if read(): raise ValueError",
        "if not read(): raise ValueError",
        "if not unknown: raise ValueError",
    ],
)
def test_a_guess_lets_a_check_pass(tmp_path, code):
    guesses = []

    def read(*_):
        guesses.append(passing_truth(inspect.currentframe().f_back))
        return guesses[-1]

    (tmp_path / "code.py").write_text(code)
    runpy.run_path(str(tmp_path / "code.py"), {"read": read, "unknown": type("T", (), {"__bool__": read})()})
    assert len(guesses) == 1
