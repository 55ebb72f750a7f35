"""Reads a kernel's resources from Triton's compiler: early, once memory is laid out, or from the binary."""

import re
import subprocess
import tempfile
from typing import Any
from unittest import mock

import triton

from kprof.plan.fingerprint import digest
from kprof.tuning.attempt import Resources
from kprof.tuning.binary import binary_digest
from kprof.tuning.configs import LAUNCH_OPTIONS
from kprof.tuning.dry_run import CompileUnit

# The releases on which stopping early has been compared with compiling in full.
KNOWN_TRITONS = ("3.6", "3.7", "3.8", "3.9")

# Making Triton IR is over half of a screening, and configs that differ only in warps and stages share it.
_ttir: dict[str, str] = {}


class _WatchedOptions:
    """Notes which options the front end reads: a kernel may ask how many warps it has."""

    def __init__(self, options: Any) -> None:
        self._options, self.read = options, set[str]()

    def __getattr__(self, name: str) -> Any:
        self.read.add(name)
        return getattr(self._options, name)


class _LaidOut(Exception):
    """Ends the compile from inside Triton's own list of passes."""


def can_stop_early() -> bool:
    return ".".join(triton.__version__.split(".")[:2]) in KNOWN_TRITONS


def screen(unit: CompileUnit) -> Resources:
    """Runs Triton's own stages and passes, up to the one that lowers to LLVM. Touches no cache."""
    from triton._C import libtriton

    backend = triton.compiler.make_backend(unit.target)
    options = backend.parse_options(dict(unit.options))
    if options.num_ctas > 1 or getattr(options, "instrumentation_mode", ""):
        return compile_fully(unit)  # Cluster barriers and sanitisers may take shared memory later.
    context = libtriton.ir.context()
    libtriton.ir.load_dialects(context)
    backend.load_dialects(context)
    stages: dict[str, Any] = {}
    backend.add_stages(stages, options, unit.source.language)
    metadata = {"target": unit.target, **vars(options)}
    shared = digest(unit.source.hash(), repr({**metadata, **dict.fromkeys(LAUNCH_OPTIONS)}))
    if shared in _ttir:
        module = _parsed(_ttir[shared], context)
    else:
        watched = _WatchedOptions(options)
        functions, modules = backend.get_codegen_implementation(options), backend.get_module_map()
        module = unit.source.make_ir(unit.target, watched, functions, modules, context)
        if "ttir" in stages:  # Gluon has no such stage.
            module = stages["ttir"](module, metadata)
            if not watched.read.intersection(LAUNCH_OPTIONS):
                _ttir[shared] = module.str_nodebug()
    stages.pop("ttir", None)

    def stop(queued: Any, *_: object) -> None:
        queued.run(module, "screen")
        raise _LaidOut

    vendor = libtriton.nvidia if unit.target.backend == "cuda" else libtriton.amd
    try:
        with mock.patch.object(vendor.passes.ttgpuir, "add_to_llvmir", stop):
            for stage in stages.values():
                module = stage(module, metadata)
    except _LaidOut:
        return Resources(
            kernel=unit.source.name,
            shared_bytes=module.get_int_attr("ttg.shared"),
            tensor_columns=module.get_int_attr("ttg.tensor_memory_size") or 0,
            warps=module.get_int_attr("ttg.total-num-warps") or options.num_warps,
            options=_options(unit),
        )
    return compile_fully(unit)


def _parsed(text: str, context: Any) -> Any:
    from triton._C import libtriton

    with tempfile.NamedTemporaryFile("w", suffix=".ttir") as file:
        file.write(text)
        file.flush()
        module = libtriton.ir.parse_mlir_module(file.name, context)
    module.context = context
    return module


def compile_fully(unit: CompileUnit) -> Resources:
    """Leaves the binary in Triton's cache, where the real launch finds it."""
    compiled = triton.compile(unit.source, target=unit.target, options=dict(unit.options))
    found = Resources(
        kernel=unit.source.name,
        shared_bytes=compiled.metadata.shared,
        tensor_columns=getattr(compiled.metadata, "tmem_size", None) or 0,
        warps=compiled.metadata.num_warps,
        options=_options(unit),
        binary=binary_digest(compiled.kernel),
    )
    if unit.target.backend == "cuda":
        usage = _cubin_usage(compiled.kernel, compiled.name)
        found.registers = _figure(r"REG:(\d+)", usage)
        found.spill_bytes = _figure(r"STACK:(\d+)", usage)
    else:
        assembly = compiled.asm.get("amdgcn", "")
        found.registers = _figure(r"\.vgpr_count:\s*(\d+)", assembly)
        found.spill_bytes = _figure(r"\.private_segment_fixed_size:\s*(\d+)", assembly)
        found.waves_per_simd = _figure(r"; Occupancy: (\d+)", assembly)
    return found


def _options(unit: CompileUnit) -> dict[str, int]:
    return {name: unit.options[name] for name in LAUNCH_OPTIONS}


def _cubin_usage(cubin: bytes, kernel: str) -> str:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
        listing = subprocess.run(command, capture_output=True, text=True).stdout
    return listing.partition(f"Function {kernel}:")[2]


def _figure(pattern: str, text: str) -> int | None:
    return int(match[1]) if (match := re.search(pattern, text)) else None
