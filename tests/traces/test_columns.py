"""A trace's columns give back what a list would, in a few bytes for each op."""

import tracemalloc

from hypothesis import given
from hypothesis import strategies as st

from kprof.traces.columns import Coded, indices_by
from kprof.traces.events import Events
from kprof.traces.from_events import trace_from
from kprof.traces.operators import operator


def test_a_column_keeps_its_values_as_they_outgrow_one_byte_and_two():
    appended, assigned = Coded(range(70_000)), Coded([None], 300)
    for index in range(300):
        assigned[index] = -index
    assert (list(appended), list(assigned)) == (list(range(70_000)), list(range(0, -300, -1)))
    assigned.fill([0, 2], "x")
    assert list(assigned.at(range(3))) == ["x", -1, "x"]
    appended.keep([69_999, 256, 3])
    assert (list(appended), list(appended.at([2, 0])), appended[1]) == ([69_999, 256, 3], [3, 69_999], 256)


@given(st.lists(st.sampled_from([None, 0, 1, "a"])))
def test_indices_are_grouped_by_their_keys(keys):
    expected = {key: [index for index, own in enumerate(keys, 5) if own == key] for key in keys}
    assert {key: list(found) for key, found in indices_by(keys, 5).items()} == expected


def peak_bytes(operators):
    tracemalloc.start()
    try:
        events, add = Events("pytorch"), operator("aten::add")
        thread = events.thread(0, 1, 1)
        for number in range(operators):
            events.operators[thread].add(2 * number, 2 * number + 1, add)
        assert len(trace_from(events, None, None, None, ()).info) == operators
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_the_five_million_operators_of_a_gigabyte_take_under_225_megabytes():
    peak_bytes(1)  # It compiles the class rules.
    assert (peak_bytes(3000) - peak_bytes(1000)) / 2000 * 5e6 < 225e6
