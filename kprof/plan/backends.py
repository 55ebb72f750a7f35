"""The table of backends, as the planner needs them: without importing any."""

from collections.abc import Iterable
from dataclasses import dataclass

from kprof.plan.environment import install_hint
from kprof.plan.fingerprint import installed_version


@dataclass(frozen=True)
class Backend:
    module: str  # Supplies `devices()` and `open_device()`.
    libraries: tuple[str, ...]  # Distributions; the first is the backend itself.
    extra: str = "all"  # The one of kprof's extras that installs it.
    framework: bool = True  # Whether it runs Python's models, so that any kind's `backend` may name it.
    rebuild: str = "Install a build of it for this processor"  # After an illegal instruction.
    crashed: str | None = None  # What to try after any other crash.
    data: tuple[str, ...] = ()  # Its files in the package that are not Python.


LLAMA_CPP = "llama.cpp"
BACKENDS = {
    "torch": Backend("kprof.backends.torch", ("torch",), extra="torch"),
    "mlx": Backend("kprof.backends.mlx", ("mlx", "mlx-cpu", "mlx-metal"), extra="mlx"),
    # ggml-python only supplies libggml, and a job may bring its own.
    "ggml": Backend(
        "kprof.backends.ggml",
        ("ggml-python", "gguf"),
        extra="gguf",
        framework=False,
        rebuild="ggml is compiled for the processor that builds it. Rebuild it on the oldest one that will "
        "run it, with `pip install --force-reinstall --no-deps --no-cache-dir ggml-python`, "
        "or set `libggml` to such a build",
    ),
    # Each job names a build, which is not a distribution. The module's `use_library()` loads it.
    LLAMA_CPP: Backend(
        "kprof.backends.llama_cpp",
        ("gguf",),
        extra="llama-cpp",
        framework=False,
        rebuild="This llama.cpp was built for another processor: build it on this one, and set `libllama`",
        crashed="llama.cpp may say why in the log. If `llama-bench` of the same build runs this model with "
        "these settings, check that the headers beside `libllama` are of that build",
        data=("backends/libllama.c",),
    ),
}
FRAMEWORKS = [name for name, one in BACKENDS.items() if one.framework]


def missing_library(distributions: Iterable[str], extra: str) -> str | None:
    """The reason to skip a job that needs these, if there is one."""
    missing = next((name for name in distributions if not installed_version(name)), None)
    return missing and f"{missing} is not installed: {install_hint(extra)}"
