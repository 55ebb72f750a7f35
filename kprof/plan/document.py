"""Reads a YAML file, and remembers the line of every key for error messages."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from kprof.errors import ConfigError


class Document:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.text = path.read_text(encoding="utf-8-sig")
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
