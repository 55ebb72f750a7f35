from typing import ClassVar

from kprof.records.facts import Facts
from kprof.records.store import Record


class SortFacts(Record, Facts):
    columns: ClassVar = {"sorts": "largest"}

    largest: int

    def table_rows(self, job, table):
        return [{"largest": self.largest}]
