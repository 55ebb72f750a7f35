"""`kind: module`: a user's own torch or MLX callable, eager against replay."""

import importlib
from collections.abc import Mapping
from typing import Any

from kprof.backends import open_device
from kprof.errors import KprofError, Skip
from kprof.kinds.replay.inputs import Args, Kwargs
from kprof.kinds.replay.run import LoadedProgram
from kprof.kinds.replay.settings import ModuleSettings
from kprof.plan.backends import BACKENDS
from kprof.plan.task import Task
from kprof.records.result import Measurement


def profile(task: Task[ModuleSettings]) -> Measurement:
    return load(task).measure(task.settings)


def load(task: Task[ModuleSettings]) -> LoadedProgram:
    settings = task.settings
    assert task.device
    device = open_device(settings.backend, task.device, task.threads)
    backend = importlib.import_module(str(settings.program_module))
    backend.seed(settings.seed)
    function, args, kwargs = _build(settings)
    return LoadedProgram(backend.program(function, args, kwargs, settings, device), device)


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
