"""What is known of a script's Triton launches, and of the places where the script could not be followed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kprof.records.store import Record
from kprof.records.warning import ResultWarning
from kprof.tuning.configs import ConfigRow
from kprof.tuning.winners import Winner

RUNS = ("fits", "measured")


class ScriptLaunch(Record):
    """One kernel with one set of arguments, and each config that would be tried for them."""

    name: str
    file: str
    line: int  # Of the kernel's `def`.
    called_at: str  # file:line
    key: str | None = None  # The values by which its autotuner tells launches apart.
    rows: list[ConfigRow] = []
    guessed_at: str | None = None  # file:line of an earlier read of an unknown value, which may change it.
    optional: bool = False  # It is only compiled, or the script catches its OutOfResources.
    fault: str | None = None  # Why it may fail although a config fits.

    @property
    def label(self) -> str:
        return f"{self.name}[{self.key}]" if self.key else self.name

    def runs(self, limit: int | None) -> bool:
        return bool(self.fitting(limit)) and not (self.guessed_at or self.fault)

    def finalists(self) -> list[ConfigRow]:
        return sorted((row for row in self.rows if row.final_ms), key=lambda row: row.final_ms or 0)

    def fitting(self, limit: int | None) -> list[ConfigRow]:
        return [row for row in self.rows if row.under(limit).outcome in RUNS]

    def verdict(self, row: ConfigRow) -> tuple[str, str | None]:
        """A row's outcome and reason. What follows a guess is not known, whatever the compiler says of it."""
        if not self.guessed_at:
            return row.outcome, row.reason
        guessed = f"it follows a value read on the host at {self.guessed_at}; with a guess for that"
        return "unknown", f"{guessed}, {row.reason or 'it is within the limits'}"


class Gap(Record):
    """Where launches may have been missed."""

    file: str
    line: int | None = None
    reason: str

    def __str__(self) -> str:
        return f"{self.file}{f':{self.line}' if self.line else ''}: {self.reason}"


@dataclass(frozen=True)
class ScriptSpec:
    """What a worker needs to run a script."""

    file: Path
    arguments: tuple[str, ...]
    seed: int
    workers: int
    timeout_s: float  # For compiling one config.
    cache: Path | None


@dataclass
class Screened:
    launches: list[ScriptLaunch]
    gaps: list[Gap]
    warnings: list[ResultWarning] = field(default_factory=list)
    early: bool = True
    configs: int = 0
    fresh: int = 0  # Those that no earlier run had screened.
    mismatch: str | None = None  # With a full compile.


@dataclass
class Tuned:
    """The times of one autotuned launch, by `config_key`."""

    name: str
    file: str
    line: int
    key: str
    median_ms: dict[str, float | None] = field(default_factory=dict)  # None if the GPU refused it.
    final_samples_ms: dict[str, list[float]] = field(default_factory=dict)
    winner: Winner | None = None
    checked: bool = False  # The outputs of its configs were compared.
    dispute: str | None = None  # How they differ.

    @property
    def label(self) -> str:
        return f"{self.name}[{self.key}]"

    def is_of(self, launch: ScriptLaunch) -> bool:
        return (self.name, self.file, self.line, self.key) == (
            launch.name,
            launch.file,
            launch.line,
            launch.key,
        )


def unfit(launches: Sequence[ScriptLaunch], gaps: Sequence[Gap], limit: int | None) -> Iterator[str]:
    """Each reason why the script is not known to run under this limit."""
    running = {(launch.file, launch.line) for launch in launches if launch.fitting(limit)}
    for launch in launches:
        where = f"{launch.name} ({launch.file}:{launch.line})"
        if launch.fitting(limit):
            yield from [f"{where} may fail: {launch.fault}"] if launch.fault else []
        elif not (launch.guessed_at or (launch.optional and (launch.file, launch.line) in running)):
            least = min((row.under(limit) for row in launch.rows), key=lambda row: row.shared_bytes or 0)
            yield f"{where} has no config that fits: {least.reason}"
    yield from map(str, gaps)
    if not launches:
        yield "no Triton launch was seen, so nothing was checked"
