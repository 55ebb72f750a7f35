"""What the core asks of a kind's results: its tables, its faults and the phases to compare."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

from kprof.records.timing import Timing
from kprof.records.warning import ResultWarning

if TYPE_CHECKING:
    from kprof.records.run import JobView

Row = dict[str, object]
Columns = Mapping[str, str]  # A table's name to its columns, separated by spaces.
_MAX_NAMED = 3


@dataclass(frozen=True)
class Fault:
    """Something wrong with the answers of the work that was timed."""

    key: str  # The same for the same fault in another run, whatever its figures are.
    text: str
    phase: str | None = None


class Loss(NamedTuple):
    """Something that worked in a baseline, and no longer does."""

    phase: str | None
    verdict: Literal["failed", "missing"]
    reason: str


class Facts:
    """What one kind stores beside timings and spans. A subclass is also a `Record` or a dataclass.

    A result with nothing of its own, such as a skipped one, has this class itself.
    """

    # Those that it adds to `jobs` and `timings`. Any other name is a table of its own.
    columns: ClassVar[Columns] = {}

    # Modules that it loads by name to write tables and files. An edit to one measures nothing again.
    writers: ClassVar[tuple[str, ...]] = ()

    def job_cells(self, job: "JobView[Any]") -> Row:
        return {}

    def timing_cells(self, job: "JobView[Any]", timing: Timing) -> Row:
        return {}

    def table_rows(self, job: "JobView[Any]", table: str) -> Iterable[Row]:
        """Of a table of its own."""
        return ()

    def report_files(self, job: "JobView[Any]") -> Mapping[str, str]:
        """Other files for `reports/`: each one's path from there, and its text."""
        return {}

    def faults(self, warnings: Sequence[ResultWarning]) -> list[Fault]:
        return [Fault(warning.code, warning.message) for warning in warnings if warning.code == "not_finite"]

    def comparable_phases(self, timings: Mapping[str, Timing]) -> Mapping[str, Timing]:
        """Those to compare with another run's, under the names by which they pair up."""
        return timings

    def timings_split_like(self, old: Self) -> list[Timing] | None:
        """If a baseline splits the same work into other phases: this run's times in those."""
        return None

    def unfit(self) -> list[str]:
        """Why the work is not known to run on the GPU that it was checked for."""
        return []

    def why_untimed(self) -> str | None:
        """Why a phase that a baseline has may be missing here."""
        return None

    def lost_since(self, old: Self) -> Iterable[Loss]:
        return ()

    def part_times_ms(self, phase: str) -> Mapping[str, Mapping[str, float]]:
        """Ways to split a phase other than by stage, such as by op class: each part's name and time."""
        return {}

    def implementation_choices(self) -> Mapping[str, str]:
        """What a library chose by itself. A comparison lists those that differ."""
        return {}

    def imported_hardware(self) -> dict[str, object] | None:
        """What the times were taken on, if that is not the machine that ran the job."""
        return None


def first_few(texts: Iterable[str]) -> str:
    listed = list(dict.fromkeys(texts))
    more = f"; and {len(listed) - _MAX_NAMED} more" if len(listed) > _MAX_NAMED else ""
    return "; ".join(listed[:_MAX_NAMED]) + more
