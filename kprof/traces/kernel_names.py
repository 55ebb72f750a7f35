"""Shortens the names of kernels and ops for people."""

import re
from functools import lru_cache

_LENGTH = re.compile(r"L?(\d+)")
# These only launch the kernel that their first template argument names.
_WRAPPER = re.compile(r"(cutlass::(Kernel\d?|device_kernel)|ck_tile::kentry)$")
_TENSILE = re.compile(r"(Cijk)_\w+?_(MT\d+x\d+x\d+)_.*")


def bare_name(kernel: str) -> str:
    """Without its return type, template arguments and parameters."""
    name = re.sub(r"(\(anonymous namespace\)|<unnamed>)::", "", kernel)
    name = re.sub(r"^void |^std::enable_if<.*?>::type ", "", name)
    return re.split("[<(]", name, maxsplit=1)[0] or kernel


@lru_cache(10_000)
def short_name(name: str) -> str:
    """Of a kernel, an operator or a Tenstorrent op code."""
    if name.startswith("_Z"):
        parts, rest = _mangled_parts(name[2:].removeprefix("N"))
        if _WRAPPER.match("::".join(parts)) and (inner := re.search(r"N(?:S_)?(\d.*)", rest)):
            parts = _mangled_parts(inner[1])[0]
        return parts[-1] if parts else name
    bare = bare_name(name)
    if _WRAPPER.match(bare) and "<" in name:
        bare = bare_name(re.sub(r"^(\d+, )?(\w+::enable_\w+<)?", "", name.partition("<")[2])).rstrip("> ")
    return _TENSILE.sub(r"\1 \2", bare).removeprefix("at::native::").removesuffix("DeviceOperation") or name


def _mangled_parts(text: str) -> tuple[list[str], str]:
    """The namespaces and the name at its start, each of which follows its length, and the rest."""
    parts = []
    while length := _LENGTH.match(text):
        end = length.end() + int(length[1][:4])
        parts.append(text[length.end() : end])
        text = text[end:]
    return parts, text
