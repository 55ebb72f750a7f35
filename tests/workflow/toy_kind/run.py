import timeit

from kprof.kinds.sort.facts import SortFacts

from kprof.records.result import Measurement
from kprof.records.timing import Timing


def profile(task):
    items = list(range(task.settings.items, 0, -1))
    seconds = timeit.repeat(lambda: sorted(items), number=1, repeat=9)
    timing = Timing(phase="sort", samples_ms=[one * 1e3 for one in seconds])
    return Measurement(timings=[timing], facts=SortFacts(largest=sorted(items)[-1]))
