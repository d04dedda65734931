from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from alsolike.dataset.ids import Ids
from alsolike.errors import InputError


def round_trip(values, id_type):
    ids, numbers = Ids.encode(pa.array(values, id_type))
    return ids.typed(id_type).take(numbers).to_pylist()


@given(st.lists(st.integers(-(2**63), 2**63 - 1)))
def test_integers_come_back(values):
    assert round_trip(values, pa.int64()) == values


@given(st.lists(st.text(st.characters(exclude_characters=".", exclude_categories=["Cs"]), min_size=1)))
def test_texts_come_back(values):
    assert round_trip(values, pa.string()) == values


@pytest.mark.parametrize(
    ("values", "id_type"),
    [
        (["007", "7", "NA", "null", " ", "1.10", "1.1", "007.0", "v1.0"], pa.string()),
        ([Decimal(10**30), Decimal(10**30 + 1)], pa.decimal128(38, 0)),
        ([Decimal("1.50"), Decimal("2.00"), Decimal("0.00")], pa.decimal128(9, 2)),
    ],
)
def test_awkward_ids_come_back(values, id_type):
    assert round_trip(values, id_type) == values


@given(st.sets(st.integers(0, 30)), st.sets(st.integers(0, 30)), st.sampled_from([0, 61]))
def test_ids_are_found_even_if_their_hashes_collide(known, wanted, dropped_bits):
    index, others = (Ids.encode(pa.array(list(each), pa.int64()))[0] for each in (known, wanted))
    index, others = (Ids(ids.text, ids.hashes >> dropped_bits) for ids in (index, others))
    numbers = {text: number for number, text in enumerate(index.text.to_pylist())}
    assert index.find(others).tolist() == [numbers.get(text, -1) for text in others.text.to_pylist()]


def test_one_id_however_it_is_written():
    forms = [[17850], [17850.0], ["17850.0", "17850", "17850.00"], [Decimal("17850.0")]]
    encoded = [Ids.encode(pa.array(form))[0] for form in forms]
    assert [ids.text.to_pylist() for ids in encoded] == [["17850"]] * 4
    assert len({int(ids.hashes[0]) for ids in encoded}) == 1


@pytest.mark.parametrize("values", [[None, "", "a"], [None, float("nan"), 1.0], [None, "", "1.0"]])
def test_only_null_and_empty_are_missing(values):
    assert Ids.encode(pa.array(values))[1].tolist() == [-1, -1, 0]


@pytest.mark.parametrize("values", [np.array([1.5]), np.array([2.0**53]), np.float32([2**24]), np.array([np.inf])])
def test_floats_that_may_have_merged_are_refused(values):
    with pytest.raises(InputError, match="floating-point"):
        Ids.encode(pa.array(values))


@pytest.mark.parametrize("text", ["007", "A1", "0x10"])
def test_a_type_that_would_change_an_id_is_refused(text):
    with pytest.raises(InputError, match="id_types"):
        Ids.encode(pa.array([text]))[0].typed(pa.int64())


@given(st.sets(st.integers(), min_size=1).map(lambda values: [str(value) for value in values]), st.integers(1, 9))
def test_split_join_and_find(values, count):
    ids, _ = Ids.encode(pa.array(values))
    assert Ids.encode(pa.array(values[::-1]))[0].text == ids.text
    assert Ids.join([ids[part] for _, part in ids.split(count)]).text == ids.text
    assert ids[1:].find(ids).tolist() == list(range(-1, len(ids) - 1))


@given(st.lists(st.tuples(st.integers(-(2**70), 2**70), st.sampled_from(["", ".0", ".00"]), st.booleans())))
def test_a_zero_fraction_never_tells_ids_apart_and_a_leading_zero_always_does(drawn):
    texts = [f"0{number}" if padded else f"{number}{fraction}" for number, fraction, padded in drawn]
    assert round_trip(texts, pa.string()) == [f"{'0' * padded}{number}" for number, _, padded in drawn]
