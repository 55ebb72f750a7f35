"""The table of backends, as the planner needs them: without importing any."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Backend:
    module: str  # Supplies `devices()` and `open_device()`.
    llm: str  # Supplies `load()`, for `kind: llm`.
    libraries: tuple[str, ...]  # Distributions; the first is the backend itself.
    llm_libraries: tuple[str, ...]


BACKENDS = {
    "torch": Backend("kprof.backends.torch", "kprof.models.llm_torch", ("torch",), ("transformers",)),
    "mlx": Backend(
        "kprof.backends.mlx",
        "kprof.models.llm_mlx",
        ("mlx", "mlx-cpu", "mlx-metal"),
        ("mlx-lm", "transformers"),
    ),
}


def install_hint(extra: str) -> str:
    return f"run `pip install -c constraints.txt -e '.[{extra}]'` in kprof's folder"
