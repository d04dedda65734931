from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from alsolike.dataset import near_identical
from alsolike.dataset.item_groups import category_levels, combined, products
from catalogues import catalogue_of, fashion, feed, from_rows, shop, shopify, word


def sets(groups):
    """The rows of each group."""
    found = {}
    for row, group in enumerate([] if groups is None else groups):
        found.setdefault(group, []).append(row)
    return sorted(rows for group, rows in found.items() if group >= 0)


def variants(columns, **given):
    return sets(products(catalogue_of(columns, **given)))


def runs(rows, size):
    return np.arange(rows).reshape(-1, size).tolist()


def without(columns, unwanted):
    return {name: values for name, values in columns.items() if name != unwanted}


@pytest.mark.parametrize("between", [" > ", ">", "/", ".", " » "])
def test_a_path_gives_a_level_for_each_depth(between):
    paths = ["Home Kitchen Mugs", "Home Kitchen Mugs", "Home Kitchen Pans", "Home Garden Tools", "Home Garden", ""]
    levels = category_levels(catalogue_of({"category": [path.replace(" ", between) for path in paths]}))
    assert list(map(sets, levels)) == [[[0, 1, 2], [3, 4]], [[0, 1], [2], [3], [4]]]


def test_a_slash_in_some_categories_is_no_path():
    levels = category_levels(catalogue_of({"category": ["Tea/Coffee", "Tea/Herbs", "Jam", "Jam", "Rice"]}))
    assert list(map(sets, levels)) == [[[0], [1], [2, 3], [4]]]


def test_levels_are_broadest_first_and_variants_have_their_products():
    assert [level.max() + 1 for level in category_levels(catalogue_of(shop()))] == [4, 12, 36]
    assert [len(rows) for rows in sets(*category_levels(catalogue_of(shopify())))] == [36] * 5


def test_combined_groups():
    assert sets(combined(np.array([0, 0, 1, -1, -1]), np.array([2, 2, 2, 0, 0]))) == [[0, 1], [2], [3, 4]]


@pytest.mark.parametrize(
    ("columns", "size"),
    [
        (fashion(), 2),
        (without(fashion(), "product_code"), 2),
        (shopify(), 3),
        (feed(), 2),
        (without(feed(), "g:item_group_id"), 2),
    ],
)
def test_usual_layouts(columns, size):
    assert variants(columns) == runs(len(pa.table(columns)), size)


@pytest.mark.parametrize("none", ["0", "-", "N/A", "", None])
def test_items_without_a_parent_are_not_one_product(none):
    columns = {"parent_sku": [none, "a", "a", none, none]}
    assert variants(columns, ids=["a", "a-s", "a-m", "b", "c"]) == [[0, 1, 2]]


def test_product_ids_are_not_item_ids():
    assert variants({"product": [0, 0, 3, 3, None]}, ids=["1", "2", "5", "4", "3"]) == [[0, 1], [2, 3]]


@pytest.mark.parametrize(
    "titles",
    [
        ("Oxford shirt - Blue", "Oxford Shirt - Light Grey"),
        ("Oxford shirt (red, XL)", "Oxford shirt (black, S)"),
        ("Oxford shirt blue M", "Oxford shirt white L"),
        ("Olive oil 500 ml", "Olive oil 1.5l"),
        ("Trail shoe, size 42", "Trail shoe, size 43"),
        ("Hemd / Grün", "Hemd / Weiß"),
    ],
)
def test_titles_that_end_in_another_size_or_colour(titles):
    columns = {"title": [*titles, "Other"], "price": [5, 7, 9], "weight": [0.2, 0.3, 1], "x": ["A1", "A2", "A3"]}
    assert variants(columns) == [[0, 1]]
    assert variants(columns | {"brand": ["Acme", "Best", "Core"]}) == []
    assert variants(columns | {"y": ["Acme", "Best", "Core"]}) == []


@pytest.mark.parametrize(
    "titles",
    [
        ("Black tea", "Green tea"),
        ("Red wine vinegar", "White wine vinegar"),
        ("The Woman in White", "The Woman in Black"),
        ("Three Colors: Red", "Three Colors: Blue"),
        ("Model S", "Model M"),
        ("Rocky - 2", "Rocky - 3"),
        ("50mm lens", "85mm lens"),
        ("C++ primer", "C primer"),
        ("Red", "Blue"),
        ("Unknown", "Unknown"),
    ],
)
def test_titles_of_different_products(titles):
    assert variants({"title": [*titles, "Other"], "brand": ["Acme", "Acme", "Best"]}) == []


def test_a_colour_may_lead_or_end_a_name_of_several_words():
    titles = ["Pink kitchen scales", "Kitchen scales blue", "Small kitchen scales", "Pink kitchen clock"]
    assert variants({"title": titles}) == [[0, 1, 2]]


def test_goods_of_one_title_and_category_are_variants():
    assert variants({"title": ["Milk", "Milk", "Milk", "Soap"], "category": ["Dairy", "Dairy", "Bath", "Bath"]}) == [
        [0, 1]
    ]


def test_with_a_column_of_colours_the_colour_may_stand_anywhere():
    assert variants({"title": ["Red mug", "Blue mug", "Red pan"], "x": ["Red", "Blue", "Red"]}) == [[0, 1]]


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"genres": ["Drama|War", "Drama|War", "Comedy|War"], "language": ["en", "en", "de"]},
        {"author": ["Ann Lee", "Bo Chan", "Cy Dale"]},
        {"director": ["Ann Lee", "Ann Lee", "Cy Dale"], "year": [1948, 1996, 2001]},
        {"director": ["Ann Lee", "Ann Lee", "Cy Dale"], "x": ["1948-05-04", "1996-12-25", "2001-01-01"]},
        {"director": ["Ann Lee", "Ann Lee", "Cy Dale"], "imdb": ["tt01", "tt02", "tt03"]},
        {"author": [None, None, "Cy Dale"]},
    ],
)
def test_works_that_share_a_title_stay_apart(more):
    assert variants({"title": ["Hamlet", "Hamlet", "Other"]} | more) == []


def test_a_work_has_no_colours():
    assert variants({"title": ["Colours - Red", "Colours - Blue"], "director": ["Ann Lee"] * 2}) == []


def test_an_item_that_is_listed_twice():
    columns = {"title": ["Hamlet", "HAMLET", "Other"], "author": ["Ann Lee", "Ann Lee", "Bo Chan"], "price": [1, 2, 3]}
    assert variants(columns) == [[0, 1]]


def test_a_title_that_hundreds_share_is_a_placeholder():
    assert variants({"title": ["Gift"] * 150, "brand": ["Acme"] * 150}) == []


def test_without_titles_the_type_maker_and_size_must_agree():
    columns = from_rows(
        {"type": word(row // 6), "manufacturer_id": row // 3 % 2, "size": f"{8 + (row % 3 == 2)} OZ"}
        for row in range(300)
    )
    assert variants(columns) == [[row, row + 1] for row in range(0, 300, 3)]
    assert variants(without(columns, "size") | {"organic": ["yes"] * 300}) == []


@given(st.integers(0, 10**6), st.permutations(list(shop(1))), st.booleans())
def test_planted_variants_and_no_others_are_found_whatever_the_names_and_order(seed, order, opaque):
    random, columns = np.random.default_rng(seed), shop(200, seed)
    copied = sorted(random.choice(200, 20, replace=False).tolist())
    for row in copied:
        own = {"colour": "Green", "price": 99.5, "url": f"https://shop.example/{row}"}
        for name, values in columns.items():
            values.append(own.get(name, values[row]))
    renamed = {f"c{at}" if opaque else name: columns[name] for at, name in enumerate(order)}
    assert variants(renamed) == [[row, 200 + at] for at, row in enumerate(copied)]


def test_variants_are_found_once_for_all_copies_of_a_catalogue(monkeypatch):
    catalogue = catalogue_of(without(feed(), "g:item_group_id"))
    first = products(catalogue)
    monkeypatch.delattr(near_identical, "by_title")
    assert np.array_equal(products(replace(catalogue)), first)


@pytest.mark.parametrize("columns", [shop(), feed(), shopify()])
def test_columns_that_a_backtest_has_emptied(columns):
    catalogue = catalogue_of(columns)
    emptied = replace(catalogue, attributes=pa.table(dict.fromkeys(columns, pa.nulls(len(catalogue.ids)))))
    assert (products(emptied), category_levels(emptied)) == (None, [])
