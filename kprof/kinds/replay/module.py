"""`kind: module`: a user's own torch or MLX callable, eager against replay."""

import importlib
import site
import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kprof.backends import open_device
from kprof.errors import KprofError, Skip
from kprof.kinds.replay.inputs import Args, Kwargs
from kprof.kinds.replay.run import measure
from kprof.kinds.replay.settings import ModuleSettings
from kprof.plan.backends import BACKENDS
from kprof.plan.fingerprint import PACKAGE
from kprof.plan.task import Task
from kprof.records.result import Measurement
from kprof.records.warning import ResultWarning


def profile(task: Task[ModuleSettings]) -> Measurement:
    settings = task.settings
    assert task.device
    device = open_device(settings.backend, task.device, task.threads)
    backend = importlib.import_module(str(settings.program_module))
    backend.seed(settings.seed)
    imported_before = set(sys.modules)
    function, args, kwargs = _build(settings)
    found = measure(backend.program(function, args, kwargs, settings, device), settings, device)
    if untracked := _untracked_files(set(sys.modules) - imported_before, settings):
        message = f"editing {', '.join(untracked[:3])} would not make this job stale, although it is imported"
        found.warnings.append(ResultWarning("unwatched", message, "List it, or its folder, under `depends`."))
    return found


def _untracked_files(modules: set[str], settings: ModuleSettings) -> list[str]:
    """Imports that only running the code shows, such as those through `sys.path` or an editable install."""
    installed = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    tracked = [source.location for source in settings.sources()]
    known = [Path(folder).resolve() for folder in (*installed, str(PACKAGE), *tracked)]
    names = (getattr(sys.modules.get(name), "__dict__", {}).get("__file__") for name in modules)
    files = {Path(name).resolve() for name in names if isinstance(name, str) and Path(name).is_file()}
    return sorted(str(file) for file in files if not any(file.is_relative_to(folder) for folder in known))


def _build(settings: ModuleSettings) -> tuple[Any, Args, Kwargs]:
    build = settings.user_object().load()
    built = build() if callable(build) else build
    if not isinstance(built, tuple | list) or len(built) != 2 or not callable(built[0]):
        raise KprofError(f"{settings.source} must return (module, arguments), not a {type(built).__name__}")
    function, arguments = built
    args, kwargs = (), {}
    if isinstance(arguments, Mapping):
        kwargs = dict(arguments)
    else:
        args = tuple(arguments) if isinstance(arguments, tuple | list) else (arguments,)
    classes = (base for value in (function, *args, *kwargs.values()) for base in type(value).__mro__)
    packages = {base.__module__.partition(".")[0] for base in classes}
    if settings.backend not in packages and (others := packages & set(BACKENDS)):
        raise Skip(f"{settings.source} builds for {min(others)}, not {settings.backend}: set `backend`")
    return function, args, kwargs
