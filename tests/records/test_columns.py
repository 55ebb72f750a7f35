from kprof.compare.comparison import COMPARISON_COLUMNS
from kprof.records.columns import axis_types, column_names, column_types
from kprof.records.tables import table_columns


def test_every_column_has_a_type():
    """To mend a failure, put the type after the column's name where its table lists it: `rounds:int`."""
    tables, axes = table_columns() | {"comparison": COMPARISON_COLUMNS}, axis_types()
    columns = [(table, *item) for table, listed in tables.items() for item in column_types(listed).items()]
    assert [(table, name) for table, name, found in columns if not found and name not in axes] == []


def test_a_stated_type_comes_before_a_known_name_and_that_before_a_unit():
    listed = "rank:str rank_ms bytes_per_expert cache_bytes agrees novel"
    assert column_names(listed)[0] == "rank"
    assert list(column_types(listed).values()) == [str, float, int, int, bool, None]


def test_an_axis_has_the_type_of_its_setting():
    expected = {"context": int, "threads": int, "repack": bool, "flash_attention": bool, "target": str}
    assert axis_types().items() >= expected.items()
