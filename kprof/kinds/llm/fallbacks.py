"""Hears when transformers runs a layer as plain ops for want of its fused kernel, which it only logs."""

import contextlib
import logging
import re
from collections.abc import Callable, Iterator

_SAID = re.compile(r"`(\w+)` is falling back to its reference .*? because `([\w-]+)`")


@contextlib.contextmanager
def noting_fallbacks(note: Callable[[str, str], None]) -> Iterator[None]:
    """`note` gets the kernel's name and its package. transformers says each once in a process."""

    class Listener(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if found := _SAID.search(record.getMessage()):
                note(found[1], found[2])

    logger, listener = logging.getLogger("transformers"), Listener()
    logger.addHandler(listener)
    try:
        yield
    finally:
        logger.removeHandler(listener)
