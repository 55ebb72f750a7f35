"""Reads a YAML file, and remembers the line of every key for error messages."""

import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from kprof.errors import ConfigError
from kprof.redaction import MASK

MAX_CHARACTERS = 1_000_000  # With every alias written out.
MAX_DEPTH = 32


class Document:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with path.open(encoding="utf-8-sig") as file:
                self.text = file.read(MAX_CHARACTERS + 1)
            self._check_limits()
            self._root = yaml.compose(self.text, yaml.SafeLoader)
            self._refuse_duplicates(self._root, set())
            self.data: Any = yaml.safe_load(self.text)
        except OSError as error:
            raise ConfigError(f"{path}: cannot be read: {error.strerror}") from None
        except UnicodeDecodeError:
            raise ConfigError(f"{path}: is not UTF-8 text; save it as UTF-8") from None
        except yaml.MarkedYAMLError as error:
            line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
            raise ConfigError(f"{path}{line}: is not valid YAML: {error.problem}") from None
        except (yaml.YAMLError, ValueError) as error:
            raise ConfigError(f"{path}: is not valid YAML: {error}") from None

    def error(self, location: Sequence[str | int], message: str) -> ConfigError:
        """An error at a path of keys and list positions, such as ("experiments", 0, "backend")."""
        node, line = self._root, 0
        for step in location:
            if isinstance(node, yaml.MappingNode):
                key, node = next(((k, v) for k, v in node.value if k.value == str(step)), (None, None))
                line = key.start_mark.line if key else line
            elif isinstance(node, yaml.SequenceNode) and isinstance(step, int) and step < len(node.value):
                node = node.value[step]
                line = node.start_mark.line
        where = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in location).lstrip(".")
        return ConfigError(f"{self.path}, line {line + 1}: {where}{': ' if where else ''}{message}")

    def masked(self, under: str, secret: Callable[[str], bool]) -> str:
        """The text, without the values of the secret keys of every mapping under the key `under`."""
        spans = {
            (value.start_mark.index, value.end_mark.index)
            for key, mapping in _pairs(self._root)
            if key.value == under
            for name, value in _pairs(mapping)
            if secret(str(name.value))
        }
        text = self.text
        for start, end in sorted(spans, reverse=True):
            ending = text[start:end][len(text[start:end].rstrip()) :]
            text = f"{text[:start]}'{MASK}'{ending}{text[end:]}"
        return text

    def _check_limits(self) -> None:
        """From the parser's events, before anything is built: a few aliases can stand for gigabytes."""
        if len(self.text) > MAX_CHARACTERS:
            raise ConfigError(f"{self.path}: is longer than the limit of {MAX_CHARACTERS:,} characters")
        anchors: dict[str | None, tuple[float, int]] = {}  # Each one's size, and how deep it nests.
        opened: list[tuple[str | None, float]] = []  # Each collection's anchor, and the size before it.
        size, deepest = 0.0, [0]  # The deepest level reached in the file, and in each open collection.
        for event in yaml.parse(self.text, yaml.SafeLoader):
            below = 0
            if isinstance(event, yaml.CollectionStartEvent):
                anchors[event.anchor] = (math.inf, 0)  # An alias inside it would never end.
                opened.append((event.anchor, size))
                deepest.append(0)
                size += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                anchor, before = opened.pop()
                below = deepest.pop() - len(opened)
                anchors[anchor] = (size - before, below)
            elif isinstance(event, yaml.ScalarEvent):
                anchors[event.anchor] = (len(event.value) + 1, 0)
                size += len(event.value) + 1
            elif isinstance(event, yaml.AliasEvent):
                expanded, below = anchors.get(event.anchor, (0, 0))
                size += expanded
            deepest[-1] = max(deepest[-1], len(opened) + below)
            assert event.start_mark
            where = f"{self.path}, line {event.start_mark.line + 1}"
            if deepest[-1] > MAX_DEPTH:
                raise ConfigError(f"{where}: is nested deeper than the limit of {MAX_DEPTH} levels")
            if size > MAX_CHARACTERS:
                raise ConfigError(
                    f"{where}: its aliases expand past the limit of {MAX_CHARACTERS:,} characters"
                )

    def _refuse_duplicates(self, node: yaml.Node | None, visited: set[int]) -> None:
        """YAML keeps the last of two equal keys without a word, and the user meant one of them."""
        if not isinstance(node, yaml.CollectionNode) or id(node) in visited:
            return
        visited.add(id(node))
        lines: dict[str, int] = {}
        for child in node.value:
            if isinstance(node, yaml.MappingNode):
                key, child = child
                name, line = str(key.value), key.start_mark.line + 1
                if name in lines:
                    raise ConfigError(
                        f"{self.path}, line {line}: '{name}' is already set on line {lines[name]}"
                    )
                lines[name] = line
            self._refuse_duplicates(child, visited)


def _pairs(node: yaml.Node | None) -> Iterator[tuple[yaml.Node, yaml.Node]]:
    """Every key with its value, at any depth."""
    for child in node.value if isinstance(node, yaml.CollectionNode) else ():
        if isinstance(node, yaml.MappingNode):
            yield child
            child = child[1]
        yield from _pairs(child)
