"""Fixtures for all tests. Nothing here imports a framework or Snakemake until a test asks for it."""

import os
import shutil
from pathlib import Path

import pytest

from tests.project import Project
from tests.tiny_models import TinyModels

# Two threads that wait for each other are dozens of times slower when anything else runs.
os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a CUDA or ROCm device")


@pytest.fixture(scope="session")
def require():
    """`require(found, "what")` skips the test if the thing is missing. In CI it fails the test."""

    def check(found, what):
        if not found:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")
        return found

    return check


@pytest.fixture(scope="session")
def real_data(require):
    return Path(
        require(os.environ.get("KPROF_REAL_DATA"), "real traces and tuned configs in $KPROF_REAL_DATA")
    )


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """`tiny("llama")` is the folder of a small model with random weights."""
    return TinyModels(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="session", autouse=True)
def probe_cache(tmp_path_factory):
    """The tests share real probes of this machine, and leave the user's alone."""
    os.environ["KPROF_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def new_project(tmp_path_factory):
    return lambda name="project": Project(tmp_path_factory.mktemp(name))


@pytest.fixture
def project(new_project):
    return new_project()


@pytest.fixture(scope="session")
def browser(require):
    from playwright.sync_api import sync_playwright

    found = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    path = require(os.environ.get("CHROMIUM") or next(found, None), "Chromium on PATH, or in $CHROMIUM")
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])
        yield chromium
        chromium.close()
