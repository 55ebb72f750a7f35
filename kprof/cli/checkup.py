"""Finds out what works on this machine, and how to get the rest."""

import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from huggingface_hub import constants, get_token

from kprof.errors import KprofError
from kprof.isolate import Worker
from kprof.plan.backends import BACKENDS
from kprof.plan.environment import install_hint
from kprof.plan.fingerprint import installed_version
from kprof.plan.host import gpu_identity, this_host
from kprof.tuning.settings import TRITONS

Check = tuple[bool, str, str]  # Whether it works, what it is, and what was found or is to be done.
_IMPORT_LIMIT_S = 180


def print_checkup() -> None:
    host = this_host()
    print(
        f"kprof {installed_version('kprof') or '(not installed)'}, Python {sys.version.split()[0]}, {host.os}"
    )
    print(f"{host.chip}: {host.threads} usable threads, {host.memory_bytes / 1e9:.0f} GB of memory\n")
    for checks in (_backends, _libraries, _tools):
        for works, what, detail in checks():
            print(f"{'ok' if works else 'missing':8}{what:18}{detail}", flush=True)


def _backends() -> Iterator[Check]:
    any_gpu = False
    for name, backend in BACKENDS.items():
        works, found = _call(backend.libraries[0], backend.extra, "kprof.backends:find_devices", name)
        if isinstance(found, list):
            any_gpu |= any(device.id != "cpu" for device in found)
            found = f"{_version(backend.libraries[0])}: " + ", ".join(f"{d.name} ({d.id})" for d in found)
        yield works, name, str(found)
    if not any_gpu:
        hidden = "a driver shows one that no backend sees: install torch's CUDA or ROCm build"
        absent = "none, so Triton kernels are compiled and checked, but not timed"
        yield False, "GPU", hidden if gpu_identity()["nodes"] else absent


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


def _call(distribution: str, extra: str, function: str, argument: str) -> tuple[bool, object]:
    """In a process of its own, since a broken install can crash the one that imports it."""
    if not installed_version(distribution):
        return False, install_hint(extra)
    try:
        with Worker(echo=False) as worker:
            return True, worker.call(function, argument, timeout_s=_IMPORT_LIMIT_S)
    except KprofError as error:
        return False, f"{_version(distribution)} is installed, but does not work ({error}): reinstall it"


def _import(module: str) -> None:
    __import__(module)


def _version(distribution: str) -> str:
    return f"{distribution} {installed_version(distribution)}"
