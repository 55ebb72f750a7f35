"""YAML past a limit is refused before it is built."""

import pytest

from kprof.errors import ConfigError
from kprof.plan.document import MAX_CHARACTERS, MAX_DEPTH, Document


def doubling(levels, merge=False):
    one = "a{n}: &a{n} {{<<: [*a{m}, *a{m}]}}" if merge else "a{n}: &a{n} [*a{m}, *a{m}]"
    return "a0: &a0 {x: " + "y" * 100 + "}\n" + "\n".join(one.format(n=n, m=n - 1) for n in range(1, levels))


def chain(levels):
    return "a0: &a0 x\n" + "\n".join(f"a{n}: &a{n} [*a{n - 1}]" for n in range(1, levels))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (doubling(28), "aliases expand past"),
        (doubling(15, merge=True), "aliases expand past"),
        ("a: &a [*a]", "aliases expand past"),
        ("[" * 5000 + "]" * 5000, "nested deeper than"),
        ("".join(f"{' ' * n}a:\n" for n in range(MAX_DEPTH + 1)), "nested deeper than"),
        (chain(MAX_DEPTH + 1), "nested deeper than"),
        ("#" * (MAX_CHARACTERS + 1), "longer than"),
    ],
    ids=["lists", "merges", "cycle", "brackets", "indents", "aliases in aliases", "long"],
)
def test_past_a_limit(tmp_path, text, words):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(ConfigError, match=f"{words} the limit"):
        Document(tmp_path / "c.yaml")


@pytest.mark.parametrize(
    "text", [doubling(8), doubling(5, merge=True), "[" * MAX_DEPTH + "]" * MAX_DEPTH, chain(MAX_DEPTH)]
)
def test_within_the_limits(tmp_path, text):
    (tmp_path / "c.yaml").write_text(text)
    assert Document(tmp_path / "c.yaml").data
