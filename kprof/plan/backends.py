"""The table of backends, as the planner needs them: without importing any."""

from collections.abc import Iterable
from dataclasses import dataclass

from kprof.plan.environment import install_hint
from kprof.plan.fingerprint import installed_version


@dataclass(frozen=True)
class Backend:
    """One module may fill all three roles. A backend runs only the kinds whose role it names."""

    module: str  # Supplies `devices()` and `open_device()`.
    libraries: tuple[str, ...]  # Distributions; the first is the backend itself.
    program: str = ""  # Supplies `seed()` and `program()`, for `kind: module`.
    llm: str = ""  # Supplies `load()`, for `kind: llm`.
    llm_libraries: tuple[str, ...] = ()
    extra: str = "all"  # The one of kprof's extras that installs it.


BACKENDS = {
    "torch": Backend(
        "kprof.backends.torch",
        ("torch",),
        program="kprof.kinds.replay.torch_program",
        llm="kprof.kinds.llm.torch_model",
        llm_libraries=("transformers",),
        extra="torch",
    ),
    "mlx": Backend(
        "kprof.backends.mlx",
        ("mlx", "mlx-cpu", "mlx-metal"),
        program="kprof.kinds.replay.mlx_program",
        llm="kprof.kinds.llm.mlx_model",
        llm_libraries=("mlx-lm", "transformers"),
        extra="mlx",
    ),
    # For `kind: ffn` alone. ggml-python only supplies libggml, and a job may bring its own.
    "ggml": Backend("kprof.backends.ggml", ("ggml-python", "gguf"), extra="gguf"),
}
FRAMEWORKS = [name for name, one in BACKENDS.items() if one.program or one.llm]  # What `backend` may name.


def missing_library(distributions: Iterable[str], extra: str) -> str | None:
    """The reason to skip a job that needs these, if there is one."""
    missing = next((name for name in distributions if not installed_version(name)), None)
    return missing and f"{missing} is not installed: {install_hint(extra)}"
