"""Loads a build of llama.cpp, with libllama.c compiled against its headers. A process can hold only one."""

import contextlib
import ctypes
import os
import re
import shlex
import subprocess
import sys
import tempfile
from ctypes import CFUNCTYPE, POINTER, c_bool, c_char_p, c_float, c_int, c_int64, c_size_t
from ctypes import c_void_p as pointer
from pathlib import Path
from typing import Any

from kprof.errors import KprofError
from kprof.plan.llama_build import SUFFIX, include_folders

Inspect = CFUNCTYPE(c_bool, pointer, c_bool)
_TOO_OLD = "kprof needs a llama.cpp of September 2025 or later, with the headers of the same build"


class Observer(ctypes.Structure):
    _fields_ = [
        ("inspect", Inspect),
        *((name, pointer) for name in ("stops", "times_ns")),
        *((name, c_int64) for name in ("nodes", "seen", "timed")),
    ]


class TensorInfo(ctypes.Structure):
    _fields_ = [
        *((name, c_char_p) for name in ("name", "op", "type")),
        *((name, c_int64 * 4) for name in ("shape", "strides")),
        *((name, c_int64) for name in ("size_bytes", "flags")),
        ("inputs", pointer * 16),
    ]


# The result's type, then the arguments'. Those of llama.cpp itself take and return no struct.
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "kprof_errors": (c_char_p,),
    "kprof_headers_match": (c_bool,),
    "kprof_start": (c_bool, c_char_p),
    "kprof_is_gpu": (c_bool, pointer),
    "kprof_threadpool": (pointer, c_int),
    "kprof_describe": (None, pointer, POINTER(TensorInfo)),
    "kprof_load": (pointer, POINTER(c_char_p), c_int, pointer, c_int),
    "kprof_context": (pointer, pointer, c_int, c_int, c_int, pointer, c_int, c_char_p, c_char_p, pointer),
    "kprof_step": (c_int, pointer, pointer, c_int, c_int, c_int),
    "kprof_layout": (pointer, pointer, c_int),
    "kprof_matmul": (pointer, pointer, pointer, c_char_p, c_int, c_int, c_int, c_int, pointer),
    "kprof_matmul_run": (c_int, pointer),
    "kprof_matmul_free": (None, pointer),
    "ggml_version": (c_char_p,),
    "ggml_commit": (c_char_p,),
    "ggml_nbytes": (c_size_t, pointer),
    "ggml_backend_tensor_get": (None, pointer, pointer, c_size_t, c_size_t),
    "ggml_backend_dev_count": (c_size_t,),
    "ggml_backend_dev_get": (pointer, c_size_t),
    "ggml_backend_dev_name": (c_char_p, pointer),
    "ggml_backend_dev_description": (c_char_p, pointer),
    "ggml_backend_dev_memory": (None, pointer, POINTER(c_size_t), POINTER(c_size_t)),
    "llama_print_system_info": (c_char_p,),
    "llama_model_free": (None, pointer),
    "llama_model_get_vocab": (pointer, pointer),
    "llama_model_has_encoder": (c_bool, pointer),
    "llama_model_is_recurrent": (c_bool, pointer),
    "llama_vocab_type": (c_int, pointer),
    "llama_vocab_n_tokens": (c_int, pointer),
    "llama_vocab_get_add_bos": (c_bool, pointer),
    "llama_vocab_bos": (c_int, pointer),
    "llama_tokenize": (c_int, pointer, c_char_p, c_int, pointer, c_int, c_bool, c_bool),
    "llama_free": (None, pointer),
    "llama_n_ubatch": (c_int, pointer),
    "llama_get_logits_ith": (POINTER(c_float), pointer, c_int),
    "llama_get_memory": (pointer, pointer),
    "llama_memory_clear": (None, pointer, c_bool),
    "llama_memory_seq_rm": (c_bool, pointer, c_int, c_int, c_int),
    "llama_state_seq_get_size": (c_size_t, pointer, c_int),
    "llama_state_seq_get_data": (c_size_t, pointer, pointer, c_size_t, c_int),
    "llama_state_seq_set_data": (c_size_t, pointer, pointer, c_size_t, c_int),
}


class LlamaLibrary:
    """The functions of `_FUNCTIONS`, as attributes."""

    def __init__(self, path: Path) -> None:
        self.path = path = path.absolute()
        library = _load_with_ggml(path)
        if not hasattr(library, "llama_backend_init"):
            raise KprofError(f"{path} is not llama.cpp's library: set `libllama` to libllama{SUFFIX}")
        compiled = _compile(path)
        for name, (result, *arguments) in _FUNCTIONS.items():
            function = getattr(compiled if name.startswith("kprof_") else library, name, None)
            if not function:
                raise KprofError(f"{path} has no {name}: {_TOO_OLD}")
            function.restype, function.argtypes = result, arguments
            setattr(self, name, function)
        if not self.kprof_headers_match():
            raise KprofError(
                f"the headers in {include_folders(path)[0]} are of another version than {path}: "
                "build llama.cpp again, or put the headers of its own release there"
            )
        if not self.kprof_start(bytes(path.resolve().parent)):
            raise KprofError(f"{path} finds no CPU backend: keep libggml-cpu in the same folder")

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name)

    @property
    def build(self) -> str:
        return f"ggml {self.ggml_version().decode()}, commit {self.ggml_commit().decode()}"

    @property
    def cpu_features(self) -> list[str]:
        """Those that the build uses, which may be fewer than the processor has."""
        sections = re.split(r"(\w+) : ", self.llama_print_system_info().decode())
        stated = re.findall(r"(\w+) = (\S+)", sections[sections.index("CPU") + 1])
        return [name if value == "1" else f"{name}={value}" for name, value in stated]

    def failure(self, what: str, fix: str) -> KprofError:
        """With the first error that llama.cpp logged, which is the cause of the others."""
        cause = self.kprof_errors().decode(errors="replace").strip().partition("\n")[0]
        return KprofError(f"llama.cpp ({self.build}) could not {what}{cause and f' ({cause})'}. {fix}")


def _load_with_ggml(path: Path) -> ctypes.CDLL:
    """Its own ggml first: a build that was moved would find none by itself, or that of another build."""
    real = path.resolve()
    backends = (one for one in real.parent.glob(f"libggml-*{SUFFIX}") if "-cpu-" not in one.name)
    for part in (real.with_name(f"libggml-base{SUFFIX}"), *backends, real.with_name(f"libggml{SUFFIX}")):
        with contextlib.suppress(OSError):
            ctypes.CDLL(str(part))
    try:
        return ctypes.CDLL(str(real), ctypes.RTLD_GLOBAL)
    except OSError as error:
        raise KprofError(f"{path} does not load as a shared library ({error}): check `libllama`") from None


def _compile(library: Path) -> ctypes.CDLL:
    """It takes a fraction of a second, so nothing is kept. Its symbols come from what is already loaded."""
    compiler, includes = shlex.split(os.environ.get("CC") or "cc"), include_folders(library)
    flags = ["-O1", "-shared", "-fPIC", "-Wno-deprecated-declarations"]
    flags += ["-Werror=implicit-function-declaration", *(f"-I{folder}" for folder in includes)]
    flags += ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []
    with tempfile.TemporaryDirectory(prefix="kprof-") as folder:
        output = f"{folder}/callback{SUFFIX}"
        command = [*compiler, *flags, str(Path(__file__).with_suffix(".c")), "-o", output]
        try:
            done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        except OSError:
            raise KprofError(
                f"llama.cpp's per-node callback needs a C compiler, and {compiler[0]} does not run: "
                "install gcc or clang, run `xcode-select --install` on a Mac, or set CC"
            ) from None
        if done.returncode:
            print(done.stderr)
            cause = re.search(r"error: (.*)", done.stderr)
            raise KprofError(
                f"{compiler[0]} could not compile kprof's callback against {includes[0]}/llama.h"
                f"{f' ({cause[1]})' if cause else ''}: {_TOO_OLD}"
            )
        try:
            return ctypes.CDLL(output)
        except OSError as error:
            cause_text = str(error).removeprefix(f"{output}: ")
            raise KprofError(f"{library} does not fit its headers ({cause_text}): {_TOO_OLD}") from None
