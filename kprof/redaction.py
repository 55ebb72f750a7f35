"""Keeps access tokens and control characters out of everything that kprof stores or prints."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

MASK = "[redacted]"
_SECRET_NAME = r"\w*(?:TOKEN|SECRET|PASSWORD|API_KEY|ACCESS_KEY)"
# Each under text that it must hold, which is far quicker to look for.
_SHAPES = {
    "hf_": re.compile(r"hf_[A-Za-z0-9]{30,}"),
    "ghp_": re.compile(r"ghp_[A-Za-z0-9]{30,}"),
    "github_pat_": re.compile(r"github_pat_\w{30,}"),
    "://": re.compile(r"(?<=://)[\w.%~-]*:[^\s/@\"\\]+(?=@)"),
}
_EXPORTED = re.compile(rf"\b({_SECRET_NAME}=)(\"[^\"]*\"|'[^']*'|[^\s,\]\"']+)")
_SHORTEST = 12  # Masking a shorter value would also hit ordinary words and numbers.
_LONGEST = 4096
_MAY_BE_SECRET = re.compile(
    r"TOKEN(?!S|IZER)|SECRET|PASS(W|PHRASE)|CREDENTIAL|COOKIE|(API|ACCESS|PRIVATE)_?KEY"
    r"|(^|_)(KEYS?|PASS|PWD|PAT|DSN)$|(^|_)O?AUTH(ORIZATION)?(_|$)",
    re.IGNORECASE,
)
# A terminal's escape sequences, any other control character but a line end or a tab, and bidi overrides.
_CONTROL = re.compile(
    r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]"
)


def printable(text: str) -> str:
    """Drops what a terminal would obey. Lines and tabs stay."""
    return _CONTROL.sub("", text)


def one_line(name: str) -> str:
    """With a space for each control character."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]", " ", name)


def may_be_secret(variable: str) -> bool:
    return bool(_MAY_BE_SECRET.search(variable))


def redact(text: str) -> str:
    """Masks this user's tokens, what is shaped like a Hugging Face or GitHub token, and passwords in URLs."""
    for secret in _secrets():
        text = text.replace(secret, MASK)
    for mark, shape in _SHAPES.items():
        text = shape.sub(MASK, text) if mark in text else text
    return text


def learn_secrets(config_text: str, stated: Iterable[str] = ()) -> None:
    """A machine's `setup` or an experiment's `env` may hold a token that this process's environment lacks."""
    values = (*stated, *(value.strip("\"'") for _, value in _EXPORTED.findall(config_text)))
    _secrets().extend(value for value in values if len(value) >= _SHORTEST and not value.startswith("$"))


def redact_config(text: str) -> str:
    return _EXPORTED.sub(rf"\1{MASK}", redact(text))


def redact_stream(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """A chunk's last word waits for the next chunk, since it may be half of a token or an escape."""
    held = b""
    for chunk in chunks:
        text = held + chunk
        cut = max(*(text.rfind(end) + 1 for end in b" \t\r\n]"), len(text) - _LONGEST)
        text, held = text[:cut], text[cut:]
        yield _redact_bytes(text)
    yield _redact_bytes(held)


def _redact_bytes(text: bytes) -> bytes:
    return redact(printable(text.decode(errors="surrogateescape"))).encode(errors="surrogateescape")


@cache
def _secrets() -> list[str]:
    values = [value for name, value in os.environ.items() if re.fullmatch(_SECRET_NAME, name.upper())]
    with contextlib.suppress(OSError, ValueError, RuntimeError):
        caches = os.environ.get("XDG_CACHE_HOME", "~/.cache")
        home = os.environ.get("HF_HOME", f"{caches}/huggingface")
        values.append(Path(os.environ.get("HF_TOKEN_PATH", f"{home}/token")).expanduser().read_text())
    found = {value.strip() for value in values}
    return sorted((v for v in found if len(v) >= _SHORTEST and not v.isdigit()), key=len, reverse=True)
