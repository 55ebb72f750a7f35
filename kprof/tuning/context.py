"""One sweep's circumstances: its target, its device, its workers and where they store what they find."""

from dataclasses import dataclass
from pathlib import Path

from kprof.hardware.gpus import ARCHITECTURES, is_device, of_architecture
from kprof.hardware.target import Target
from kprof.isolate import Worker
from kprof.kinds.sweep.settings import SweepSettings
from kprof.plan.fingerprint import digest, source_digest, versions
from kprof.plan.host import cpu_identity, gpu_identity
from kprof.records.machine import DeviceInfo
from kprof.tuning.code_key import code_digest
from kprof.tuning.journal import Journal
from kprof.tuning.pool import Crew
from kprof.tuning.problem import Request
from kprof.tuning.settings import BENCH, COMPILER, INTERPRETER

_MAX_COMPILERS = 32  # Each imports torch, and takes about half a gigabyte.
# Settings that choose which configs are tried, or for how long, and leave each one's outcome as it is.
_CHOOSING = {"space", "budget", "shortlist", "shared_limit", "timeout_seconds", "target", "device", "threads"}
_SAMPLING = {"samples", "warmup", "max_seconds"}
# A machine may be renamed, and the key has its identity. A sweep is never repeated.
_IDLE = {"machine", "repeats"}


@dataclass(frozen=True)
class Workshop:
    request: Request
    threads: int
    device: DeviceInfo | None = None
    folder: Path | None = None  # Of the journals. Without one, nothing is stored.
    depends: tuple[str, ...] = ()  # The versions of the files under `depends`.
    opener: str = "kprof.backends.torch:open_device"
    site: str | None = None  # Of the Task. Without one, this host.

    @property
    def settings(self) -> SweepSettings:
        return self.request.settings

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
            limits = worker.call(f"{BENCH}:present_limits", int(device.id.partition(":")[2]))
        return Target(name=device.name, architecture=device.architecture, present=True, **limits)

    def compilers(self, target: Target, size: int) -> Crew:
        env = {"TRITON_INTERPRET": "0", "OMP_NUM_THREADS": "1"}
        return self._crew(f"{COMPILER}:Compiler", (target,), env, [], max(1, min(size, _MAX_COMPILERS)))

    def interpreter(self, target: Target) -> Crew:
        return self._crew(f"{INTERPRETER}:Interpreter", (target,), {"TRITON_INTERPRET": "1"}, [])

    def bench(self) -> Crew:
        sampling = self.settings.model_dump(include=_SAMPLING)
        method = [sampling, source_digest([self.opener])]
        arguments = (self.opener, self.device, self.threads)
        # The interpreter's time is not a kernel's, whatever the user's shell has set.
        return self._crew(f"{BENCH}:Bench", arguments, {"TRITON_INTERPRET": "0"}, method)

    def _crew(
        self, factory: str, arguments: tuple[object, ...], env: dict[str, str], more: object, size: int = 1
    ) -> Crew:
        settings, user = self.settings, self.settings.user_object()
        key = digest(
            factory,
            repr(arguments),
            more,
            # Several machines may share the folder, and each has journals of its own.
            self.site or [cpu_identity(), gpu_identity()],
            settings.model_dump(mode="json", exclude=_CHOOSING | _SAMPLING | _IDLE),
            self.request.model_sizes,
            self.depends,
            user and code_digest(*user.files()),
            source_digest([factory, *settings.kernel_modules()]),
            versions(settings.libraries()),
        )
        journal = Journal(self.folder and self.folder / f"{key}.jsonl")
        sampling_s = 2 * (settings.max_seconds or 0) if factory.startswith(BENCH) else 0
        timeout_s = settings.timeout_seconds + sampling_s
        return Crew(factory, (self.request, *arguments), env, journal, timeout_s, size)
