"""The check before labels pass by position."""

import pytest

from kprof.traces.sequences import first_difference


def test_equal_sequences_have_no_difference():
    assert first_difference(["add", "mm"], ("add", "mm")) is None


@pytest.mark.parametrize(
    ("replayed", "message"),
    [
        (["add", "conv", "add"], "op 2 is mm in eager and conv in the replay"),
        (["mm", "relu"], "op 1 is add in eager and mm in the replay (eager has 3 ops and the replay 2)"),
        (["add", "mm"], "the replay ends before op 3, relu (eager has 3 ops and the replay 2)"),
        (
            ["add", "mm", "relu", "copy"],
            "eager ends before op 4 of the replay, copy (eager has 3 ops and the replay 4)",
        ),
    ],
)
def test_the_first_differing_op_is_named(replayed, message):
    assert first_difference(["add", "mm", "relu"], replayed) == message


def test_an_identity_can_be_more_than_a_name():
    found = first_difference([("mm", 8)], [("mm", 16)], lambda op: f"{op[0]} of {op[1]} rows")
    assert found == "op 1 is mm of 8 rows in eager and mm of 16 rows in the replay"
