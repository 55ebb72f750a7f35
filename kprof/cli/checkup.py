"""Finds out what works on this machine, and how to get the rest."""

import os
import shutil
import signal
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from huggingface_hub import constants, get_token

from kprof.backends import find_devices, try_device
from kprof.errors import KprofError, first_line
from kprof.isolate import Died, Worker
from kprof.plan.backends import BACKENDS, LLAMA_CPP
from kprof.plan.environment import install_hint
from kprof.plan.fingerprint import installed_version
from kprof.plan.host import gpu_in_sight, this_host
from kprof.plan.llama_build import find_library, no_build_reason
from kprof.records.machine import DeviceInfo
from kprof.records.warning import ResultWarning
from kprof.tuning.settings import TRITONS

Check = tuple[bool, str, str]  # Whether it works, what it is, and what was found or is to be done.
_IMPORT_LIMIT_S = 180


def print_checkup() -> None:
    host = this_host()
    print(
        f"kprof {installed_version('kprof') or '(not installed)'}, Python {sys.version.split()[0]}, {host.os}"
    )
    print(f"{host.chip}: {host.threads} usable threads, {host.memory_bytes / 1e9:.0f} GB of memory\n")
    for checks in (_backends, _libraries, _triton_setup, _tools):
        for works, what, detail in checks():
            print(f"{'ok' if works else 'missing':8}{what:19}{detail}", flush=True)


def _backends() -> Iterator[Check]:
    gpus: list[tuple[str, DeviceInfo]] = []
    for name, backend in BACKENDS.items():
        if name == LLAMA_CPP:
            works, found, version = _llama_cpp()
        else:
            distribution, version = backend.libraries[0], _version(backend.libraries[0])
            works, found = _call(distribution, backend.extra, f"{__name__}:_devices", name, backend.rebuild)
        if isinstance(found, list):
            gpus += [(name, device) for device in found if device.id != "cpu"]
            found = f"{version}: " + ", ".join(f"{d.name} ({d.id})" for d in found)
        yield works, name, str(found)
    for name, gpu in gpus:
        yield _on_gpu(f"{name} on {gpu.id}", "a matmul", f"{__name__}:_matmul", name, gpu)
        if gpu.id.startswith("cuda") and any(map(installed_version, TRITONS)):
            yield _on_gpu(f"Triton on {gpu.id}", "a kernel launch", "kprof.kernels.smoke_test:launch", gpu.id)
    if not gpus:
        _, warning = (
            _call("torch", "torch", "kprof.backends:unused_gpu", "torch") if gpu_in_sight() else (False, None)
        )
        absent = "none that a backend can use, so Triton kernels are compiled and checked, but not timed"
        yield (
            False,
            "GPU",
            f"{warning.message}. {warning.next_step}" if isinstance(warning, ResultWarning) else absent,
        )


def _llama_cpp() -> tuple[bool, object, str]:
    """The build that a job without `libllama` would use: its devices or its fault, and what it is."""
    if not (library := find_library()):
        return False, no_build_reason(), ""
    try:
        with Worker(echo=False) as worker:
            build = worker.call("kprof.backends.llama_cpp:describe_build", timeout_s=_IMPORT_LIMIT_S)
            return True, worker.call(f"{__name__}:_devices", LLAMA_CPP, timeout_s=_IMPORT_LIMIT_S), build
    except Died as error:
        fix = f". {BACKENDS[LLAMA_CPP].rebuild}" * (error.status == -signal.SIGILL)
        return False, f"{library} does not work ({error}){fix}", ""
    except KprofError as error:
        return False, error, ""


def _on_gpu(what: str, work: str, function: str, *arguments: object) -> Check:
    """Each in a process of its own, so that one GPU's fault is not taken for another's."""
    try:
        with Worker({"TRITON_INTERPRET": "0"}, echo=False) as worker:
            worker.call(function, *arguments, timeout_s=_IMPORT_LIMIT_S)
    except KprofError as error:
        return False, what, f"{work} failed: {first_line(error)}"
    return True, what, f"{work} ran"


def _triton_setup() -> Iterator[Check]:
    """Triton compiles a C launcher at its first launch."""
    if not (installed := list(filter(installed_version, TRITONS))):
        return
    if "triton" in installed and (other := next((name for name in installed if name != "triton"), None)):
        fix = f"run `pip uninstall triton {other}`, then install {_version(other)} again"
        yield False, other, f"`triton` is installed too, and the two overwrite each other's files: {fix}"
    named = os.environ.get("CC")
    compiler = shutil.which(named) if named else shutil.which("gcc") or shutil.which("clang")
    fix = f"CC names {named}, which is not there" if named else "install gcc or clang, or set CC"
    yield bool(compiler), "C compiler", compiler or f"for Triton's launches: {fix}"
    header = Path(sysconfig.get_path("include", "posix_prefix"), "Python.h")
    fix = f"for Triton's launches: {header} is not there. Install python{sysconfig.get_python_version()}-dev"
    yield header.is_file(), "Python.h", str(header) if header.is_file() else fix


def _libraries() -> Iterator[Check]:
    triton = next(filter(installed_version, TRITONS), "triton")
    for distribution, module, extra, use in (
        ("transformers", "transformers", "torch", "language models"),
        ("mlx-lm", "mlx_lm", "mlx", "language models on MLX"),
        ("diffusers", "diffusers", "diffusion", "diffusion models"),
        (triton, "triton", "triton", "sweeps and kernels"),
        ("gguf", "gguf", "gguf", "GGUF files"),
    ):
        works, problem = _call(distribution, extra, "kprof.cli.checkup:_import", module)
        if module == "triton" and sys.platform != "linux":
            problem = "it is published for Linux only"
        yield works, module, f"{_version(distribution)}, for {use}" if works else f"for {use}: {problem}"


def _tools() -> Iterator[Check]:
    compiler = next(filter(None, map(shutil.which, (os.environ.get("CXX", "c++"), "g++", "clang++"))), None)
    fix = "for torch.compile, mx.compile on a CPU and ggml: install g++, or run `xcode-select --install`"
    yield bool(compiler), "C++ compiler", compiler or fix
    sbatch, plugin = shutil.which("sbatch"), installed_version("snakemake-executor-plugin-slurm")
    yield bool(plugin), "cluster executors", f"Slurm plugin {plugin}" if plugin else install_hint("cluster")
    yield bool(sbatch), "Slurm", sbatch or "only a cluster's login node needs it"
    cache = Path(constants.HF_HUB_CACHE)
    folder = next(path for path in (cache, *cache.absolute().parents) if path.exists())
    room = f"{cache}, {shutil.disk_usage(folder).free / 1e9:.0f} GB free"
    writable = os.access(folder, os.W_OK)
    yield writable, "model cache", room if writable else f"{cache} cannot be written: set HF_HOME"
    token = bool(get_token())
    yield (
        token,
        "hub token",
        "found" if token else "only gated and private models need one: run `hf auth login`",
    )


def _call(
    distribution: str, extra: str, function: str, argument: str, rebuild: str = ""
) -> tuple[bool, object]:
    """In a process of its own, since a broken install can crash the one that imports it."""
    if not installed_version(distribution):
        return False, install_hint(extra)
    try:
        with Worker(echo=False) as worker:
            return True, worker.call(function, argument, timeout_s=_IMPORT_LIMIT_S)
    except KprofError as error:
        illegal = isinstance(error, Died) and error.status == -signal.SIGILL
        fix = f". {rebuild}" if illegal and rebuild else ": reinstall it"
        return False, f"{_version(distribution)} is installed, but does not work ({error}){fix}"


def _devices(backend: str) -> list[DeviceInfo]:
    """With some work on the CPU, since a build for another processor can load and only then crash."""
    found = find_devices(backend)
    for device in (device for device in found if device.id == "cpu"):
        _matmul(backend, device)
    return found


def _matmul(backend: str, device: DeviceInfo) -> None:
    try_device(backend, device, 1)


def _import(module: str) -> None:
    __import__(module)


def _version(distribution: str) -> str:
    return f"{distribution} {installed_version(distribution)}"
