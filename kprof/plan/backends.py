"""The table of backends, as the planner needs them: without importing any."""

from collections.abc import Iterable
from dataclasses import dataclass

from kprof.plan.environment import install_hint
from kprof.plan.fingerprint import installed_version


@dataclass(frozen=True)
class Backend:
    module: str  # Supplies `devices()` and `open_device()`.
    llm: str  # Supplies `load()`, for `kind: llm`.
    program: str  # Supplies `seed()` and `program()`, for `kind: module`.
    libraries: tuple[str, ...]  # Distributions; the first is the backend itself.
    llm_libraries: tuple[str, ...]
    extra: str  # The one of kprof's extras that installs it.


BACKENDS = {
    "torch": Backend(
        "kprof.backends.torch",
        "kprof.models.llm_torch",
        "kprof.replay.torch_program",
        ("torch",),
        ("transformers",),
        "torch",
    ),
    "mlx": Backend(
        "kprof.backends.mlx",
        "kprof.models.llm_mlx",
        "kprof.replay.mlx_program",
        ("mlx", "mlx-cpu", "mlx-metal"),
        ("mlx-lm", "transformers"),
        "mlx",
    ),
    # For `kind: ffn` alone. ggml-python only supplies libggml, and a job may bring its own.
    "ggml": Backend("kprof.backends.ggml", "", "", ("ggml-python", "gguf"), (), "gguf"),
}
FRAMEWORKS = [name for name, backend in BACKENDS.items() if backend.llm]  # What `backend` may name.


def missing_library(distributions: Iterable[str], extra: str) -> str | None:
    """The reason to skip a job that needs these, if there is one."""
    missing = next((name for name in distributions if not installed_version(name)), None)
    return missing and f"{missing} is not installed: {install_hint(extra)}"
