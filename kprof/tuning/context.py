"""Where one job tunes a kernel: its target, its device, its worker pools and their journals."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from kprof.hardware.gpus import ARCHITECTURES, TARGETS, Target, is_device, of_architecture
from kprof.isolate import Worker
from kprof.models.download import model_folder
from kprof.plan.fingerprint import digest, source_digest, versions
from kprof.plan.host import cpu_identity, gpu_identity
from kprof.plan.task import Task
from kprof.records.machine import DeviceInfo
from kprof.records.warning import ResultWarning
from kprof.tuning.code_key import code_digest
from kprof.tuning.journal import Journal
from kprof.tuning.model_shape import ModelShape, read_model_shape
from kprof.tuning.pool import WorkerPool
from kprof.tuning.problem import ProblemSpec
from kprof.tuning.settings import BENCHMARK, COMPILER, INTERPRETER, MAX_COMPILERS, OPENER, KernelChoice

S = TypeVar("S", bound=KernelChoice)

ANY_TARGET = TARGETS["sm_80"]  # Where there is none: any architecture shows whether a launch uses Triton.
_CHECKER = "kprof.tuning.correctness:OutputChecker"
_SAMPLING = {"samples", "warmup", "max_seconds"}
# These leave each config's outcome as it is, or reach a journal's key by the worker's arguments or its site.
_NOT_IN_KEY = {"timeout_seconds", "target", "device", "threads", "machine", "repeats", *_SAMPLING}


@dataclass(frozen=True)
class SweepContext(Generic[S]):
    settings: S
    threads: int
    device: DeviceInfo | None = None
    folder: Path | None = None  # Of the journals. Without one, nothing is stored.
    depends: tuple[str, ...] = ()  # The versions of the files under `depends`.
    site: str | None = None  # Of the Task. Without one, this host.
    model: ModelShape | None = None
    opener: str = OPENER
    remeasure_ns: int = 0  # Of the Task.

    def model_warnings(self, shape: Collection[str]) -> list[ResultWarning]:
        """About the keys of this shape that the config leaves to the model."""
        return self.model.warnings(set(shape) - set(self.settings.shape)) if self.model else []

    def must_ask_the_device(self) -> bool:
        """Whether the target is a GPU whose limits only its driver knows."""
        architecture = self.device and self.device.architecture
        return not self.settings.target and architecture is not None and architecture not in ARCHITECTURES

    def target(self) -> Target | None:
        """The one named, or else the job's GPU, if Triton has a backend for it."""
        named, device = self.settings.named_target(), self.device
        if device is None or device.architecture is None:
            return named
        if named:
            return named.model_copy(update={"present": is_device(named, device)})
        if not self.must_ask_the_device():
            return of_architecture(device.architecture, name=device.name, present=True)
        with Worker() as worker:
            limits = worker.call("kprof.tuning.benchmark:driver_limits", int(device.id.partition(":")[2]))
        return Target(name=device.name, architecture=device.architecture, present=True, **limits)

    def compilers(self, target: Target, size: int) -> WorkerPool:
        return self.pool(COMPILER, target, size=max(1, min(size, MAX_COMPILERS)), OMP_NUM_THREADS="1")

    def interpreter(self, target: Target, checker: str = _CHECKER) -> WorkerPool:
        return self.pool(INTERPRETER, target, checker, TRITON_INTERPRET="1")

    def benchmark(self) -> WorkerPool:
        return self.pool(BENCHMARK, self.opener, self.device, self.threads)

    def pool(self, factory: str, *arguments: object, size: int = 1, **env: str) -> WorkerPool:
        """Each worker holds a `factory(spec, *arguments)`."""
        settings = self.settings
        journal = Journal(self.folder and self.folder / f"{self._journal_key(factory, arguments)}.jsonl")
        journal.forget_times(self.remeasure_ns)
        timeout_s = settings.timeout_seconds + (
            2 * (settings.max_seconds or 0) if factory == BENCHMARK else 0
        )
        # The interpreter's time is not a kernel's, whatever the user's shell has set.
        env = {"TRITON_INTERPRET": "0"} | env
        spec = ProblemSpec(settings, self.model.sizes if self.model else None)
        return WorkerPool(factory, (spec, *arguments), env, journal, timeout_s, size)

    def _journal_key(self, factory: str, arguments: tuple[object, ...]) -> str:
        settings, user = self.settings, self.settings.user_object()
        return digest(
            factory,
            repr(arguments),
            factory == BENCHMARK and [settings.model_dump(include=_SAMPLING), source_digest([self.opener])],
            # Several machines may share the folder, and each has journals of its own.
            self.site or [cpu_identity(), gpu_identity()],
            settings.model_dump(mode="json", include=KernelChoice.model_fields.keys() - _NOT_IN_KEY),
            self.model and self.model.sizes,
            self.depends,
            user and code_digest(*user.files()),
            source_digest([factory, *settings.kernel_modules()]),
            versions(settings.libraries()),
        )


def task_context(task: Task[S], folder: Path | None = None) -> SweepContext[S]:
    settings, model = task.settings, None
    if settings.model:
        with Worker() as worker:  # This process loads no framework.
            reader = f"{read_model_shape.__module__}:{read_model_shape.__name__}"
            model = worker.call(reader, model_folder(task.manifests[0]), settings.model)
    depends = tuple(each.version for each in task.manifests[bool(settings.model) :][: len(settings.depends)])
    return SweepContext(
        settings, task.threads, task.device, folder, depends, task.site, model, remeasure_ns=task.remeasure_ns
    )
