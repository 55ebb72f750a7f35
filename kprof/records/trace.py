"""What an imported trace stores beside its timings, spans and ops."""

from kprof.records.store import Record


class TraceFacts(Record):
    source_format: str
