"""The llama.cpp that the tests run on, a process that has loaded it, and the models."""

import functools
import importlib
import importlib.util
import os
import shutil
from pathlib import Path

import pytest

from kprof.isolate import Worker
from kprof.plan.llama_build import library_in
from tests.project import ROOT

HELPERS = "tests.kinds.llm.llama_cpp.tiny_ggufs"
collect_ignore_glob = [] if os.environ.get("CI") or importlib.util.find_spec("gguf") else ["test_*.py"]


@pytest.fixture(scope="session")
def build(require):
    """Its install prefix, or its build folder."""
    found = shutil.which(os.environ.get("LLAMA_QUANTIZE") or "llama-quantize")
    folder = Path(require(found, "llama-quantize on PATH, or in $LLAMA_QUANTIZE")).resolve().parents[1]
    require(library_in(folder), f"a llama.cpp with shared libraries in {folder}")
    return folder


@pytest.fixture(scope="session")
def model(build, tmp_path_factory):
    """`model("moe")` is the path of that family as Q4_K_M."""
    quantised, folder = importlib.import_module(HELPERS).quantised, tmp_path_factory.mktemp("ggufs")
    return functools.cache(functools.partial(quantised, build / "bin", folder))


@pytest.fixture(scope="module")
def on_llama_cpp(build):
    """Calls a function of tiny_ggufs.py with a job's settings."""
    with Worker({"PYTHONPATH": str(ROOT)}) as worker:

        def call(function, path, *arguments, **values):
            values = {"model": str(path), "libllama": str(build), **values}
            return worker.call(f"{HELPERS}:{function}", values, *arguments)

        yield call


@pytest.fixture
def profile(on_llama_cpp):
    return functools.partial(on_llama_cpp, "profile")
