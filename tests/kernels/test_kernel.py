import subprocess
import sys

import pytest

import kprof
from tests.project import ROOT

WHOLE = {
    "inputs": print,
    "launch": print,
    "reference": print,
    "space": {"A": (1, 2, 1), "B": [3, 4]},
    "shape": {},
}


def test_the_default_is_the_first_of_each_unless_given():
    kernel = kprof.Kernel(**WHOLE, default={"B": 4})
    assert (kernel.space["A"], kernel.default_config) == ([1, 2], {"A": 1, "B": 4})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"launch": None}, "`launch` must be a function"),
        ({"space": [{"A": 1}]}, "`space` must be a dict"),
        ({"space": {"A": 64}}, "a list of values for 'A'"),
        ({"space": {"A": [object()]}}, "sweep a name for it"),
        ({"check_shape": {"m": 1}}, "`check_shape` has 'm'"),
        ({"cpu_shape": {"m": 1}}, "`cpu_shape` has 'm'"),
        ({"best": "sdpa"}, "`best` must be a function"),
        ({"tolerance": -1}, "`tolerance` must be"),
    ],
)
def test_a_mistake_is_named(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        kprof.Kernel(**WHOLE | change)


def test_defining_a_kernel_or_starting_the_command_loads_no_framework():
    code = (
        "import sys, kprof, kprof.cli; kprof.Kernel; print({'torch', 'triton', 'numpy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "set()\n"
