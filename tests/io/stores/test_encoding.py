import json
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from alsolike.io.stores.encoding import Scattered, encoded

TEXT = st.text(max_size=4) | st.sampled_from(['"', "\\", "\0", "\r\n", "007"])
ITEM = st.fixed_dictionaries(
    {
        "item_id": TEXT,
        "score": st.floats(allow_nan=False, allow_infinity=False),
        "reason": st.none() | TEXT,
        "because": st.none() | st.lists(TEXT, max_size=2),
    }
)
SCHEMA = pa.schema(
    {"carousel": pa.string(), "id": pa.string(), "rank": pa.int32(), "item_id": pa.string(), "score": pa.float64()}
    | {"reason": pa.string(), "because": pa.list_(pa.string())}
)


def decoded(batches, is_sorted=False):
    return [
        (name, whose, json.loads(text))
        for name, ids, items in encoded("table", batches, is_sorted, "\0")
        for whose, text in zip(ids.to_pylist(), items.to_pylist(), strict=True)
    ]


@given(st.dictionaries(st.tuples(TEXT, TEXT), st.lists(ITEM, min_size=1, max_size=4), max_size=6), st.integers(1, 9))
def test_lists_come_back_whole_however_they_are_cut_into_batches(lists, size):
    rows = [
        {"carousel": carousel, "id": whose, "rank": rank, **item}
        for (carousel, whose), items in lists.items()
        for rank, item in enumerate(items, 1)
    ]
    expected = [(f"table:{carousel}", whose, items) for (carousel, whose), items in lists.items()]
    assert decoded(pa.Table.from_pylist(rows, SCHEMA).to_batches(size)) == expected


@pytest.mark.parametrize("number", [7, Decimal("7.00")])
def test_numbers_as_ids_become_the_text_that_the_log_has(number):
    rows = pa.record_batch({"id": [number], "rank": [1], "item_id": [number], "because": [[number]]})
    assert decoded([rows]) == [("table", "7", [{"item_id": "7", "because": ["7"]}])]


@pytest.mark.parametrize(("ids", "ranks"), [("aa", [2, 1]), ("aba", [1, 1, 2]), ("a", [2]), ("aa", [1, 3])])
def test_a_list_that_may_have_rows_elsewhere_is_noticed(ids, ranks):
    with pytest.raises(Scattered):
        decoded([pa.record_batch({"id": list(ids), "rank": ranks, "item_id": ranks})])


def test_sorted_rows_may_have_gaps_in_their_ranks():
    rows = pa.record_batch({"id": ["a", "a"], "rank": [2, 4], "item_id": ["x", "y"]})
    assert decoded([rows], is_sorted=True) == [("table", "a", [{"item_id": "x"}, {"item_id": "y"}])]
