"""The top of the page for a run of one job, as plain text that a terminal can lay out."""

from kprof.records.store import Record, Stored

ANSWER = "answer.json"


class Share(Record):
    name: str
    share: float  # Of the step.
    time: str
    ceiling: str


class Answer(Stored):
    phase: str  # The one that `step` and `parts` are of.
    figures: list[tuple[str, str, str]]  # Labels, values and notes.
    step: str
    parts: list[Share]  # Empty without a breakdown that passed its check.
    finding: str
    next_steps: list[str]
    warnings: list[str]
