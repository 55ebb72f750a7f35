"""Walks a JSON document of any size, holding one small value at a time."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from kprof.errors import KprofError

_CHUNK, _TAIL, _MAX_VALUE_LENGTH = 1 << 18, 1 << 14, 1 << 26
_NEXT_OBJECT = re.compile(r"\}\s*,\s*\{")
_CONTENT = re.compile(r"[^ \t\r\n]")
_COMMA = re.compile(r"[ \t\r\n]*,[ \t\r\n]*")
# Profilers write control characters into names as they are.
_DECODER = json.JSONDecoder(strict=False)


class JsonStream:
    def __init__(self, text: TextIO) -> None:
        self._text, self._buffer, self._at = text, "", 0
        self._lines_before = self._characters_before = 0

    @property
    def where(self) -> str:
        line = self._lines_before + self._buffer.count("\n", 0, self._at) + 1
        return f"line {line} (character {self._characters_before + self._at:,})"

    def peek(self) -> str:
        """The next character that is not white space. Empty at the end."""
        while not (found := _CONTENT.search(self._buffer, self._at)):
            self._at = len(self._buffer)
            if not self._refill():
                return ""
        self._at = found.start()
        return found[0]

    def keys(self) -> Iterator[str]:
        """Of an object. The caller reads each key's value before asking for the next."""
        self._take("{")
        while self.peek() != "}":
            key = self.value()
            self._take(":")
            yield str(key)
            if self.peek() != "}":
                self._take(",")
        self._take("}")

    def items(self) -> Iterator[Any]:
        """Of an array."""
        self._take("[")
        batched_until = -1
        while self.peek() != "]":
            batch = self._batch() if self._characters_before > batched_until else []
            batched_until = self._characters_before
            yield from batch or [self.value()]
            if comma := _COMMA.match(self._buffer, self._at):
                self._at = comma.end()
            elif self.peek() != "]":
                self._take(",")
        self._take("]")

    def _batch(self) -> list[Any]:
        """The objects up to the buffer's last that looks whole, in one call. Empty if it was not whole."""
        ends = [
            found.start() + 1
            for found in _NEXT_OBJECT.finditer(self._buffer, max(self._at, len(self._buffer) - _TAIL))
        ]
        if not ends:
            return []
        try:
            values: list[Any] = _DECODER.decode(f"[{self._buffer[self._at : ends[-1]]}]")
        except (RecursionError, ValueError):
            return []
        self._at = ends[-1]
        return values

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                # The longest token that is an error until it is whole is `-Infinity`.
                at_end = error.msg.startswith("Unterminated") or len(self._buffer) - error.pos < 10
                if at_end and self._refill():
                    continue
                self._at = len(self._buffer) if at_end else error.pos
                raise self._error(error.msg.lower()) from None
            except (RecursionError, ValueError):
                raise self._error("a value is too deeply nested or too long") from None
            # A number at the buffer's end may go on in the next chunk.
            if len(self._buffer) - end > 2 or not self._refill():
                self._at = end
                return value

    def finish(self) -> None:
        if self.peek():
            raise self._error("more text follows the end of the document")

    def _take(self, character: str) -> None:
        if self.peek() != character:
            raise self._error(f"expecting '{character}'")
        self._at += 1

    def _refill(self) -> bool:
        pending = len(self._buffer) - self._at
        if pending > _MAX_VALUE_LENGTH:
            raise KprofError(f"the value at {self.where} has over {_MAX_VALUE_LENGTH:,} characters")
        if not (chunk := self._text.read(max(_CHUNK, pending))):
            return False
        self._lines_before += self._buffer.count("\n", 0, self._at)
        self._characters_before += self._at
        self._buffer, self._at = self._buffer[self._at :] + chunk, 0
        return True

    def _error(self, problem: str) -> KprofError:
        if self._at >= len(self._buffer):
            return KprofError(f"it is cut off at {self.where}. Export or copy the trace again.")
        return KprofError(f"it is not valid JSON at {self.where}: {problem}")
