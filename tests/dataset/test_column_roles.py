import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from alsolike.dataset.column_roles import ColumnRoles, RoleSettings
from alsolike.dataset.titles import titles_of
from alsolike.errors import InputError
from catalogues import catalogue_of, fashion, feed, shop, shopify, word
from helpers import events_table, log_of

LEVELS = ["department", "category", "type"]


def roles(columns, **given):
    return catalogue_of(columns, **given).roles


def only(columns, *names):
    return {name: columns[name] for name in names}


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        (shop(), ColumnRoles("title", LEVELS)),
        (fashion(), ColumnRoles("prod_name", ["product_group_name", "product_type_name"], [], "product_code")),
        (shopify(), ColumnRoles("Title", ["Type"], [], "Handle")),
        (feed(), ColumnRoles("g:title", ["g:product_type"], [], "g:item_group_id")),
    ],
)
def test_usual_layouts(columns, expected):
    assert roles(columns) == expected


@given(st.integers(0, 10**6), st.permutations(list(shop(1))), st.booleans())
def test_names_and_order_of_columns_change_nothing(seed, order, all_opaque):
    columns = shop(300, seed)
    names = {name: f"c{at}" if all_opaque or name not in ["title", *LEVELS] else name for at, name in enumerate(order)}
    found = roles({names[name]: columns[name] for name in order})
    assert found == ColumnRoles(names["title"], [names[level] for level in LEVELS])


@pytest.mark.parametrize(
    "names",
    [
        ("Bezeichnung", "Warengruppe", "Marke"),
        ("Libellé", "Catégorie", "Marque"),
        ("Название", "Категория", "Бренд"),
        ("商品名称", "分类", "品牌"),
    ],
)
def test_other_languages(names):
    columns = dict(zip(names, only(shop(), "title", "category", "brand").values(), strict=True))
    assert roles(columns) == ColumnRoles(names[0], [names[1]])


@pytest.mark.parametrize("names", [("name", "department", "category"), ("a", "b", "c")])
def test_seven_rows(names):
    titles = ["Tall mug", "Flat plate", "Tea cup", "Deep bowl", "Steel spade", "Wide rake", "Rose seeds"]
    broad, fine = ["Kitchen"] * 4 + ["Garden"] * 3, ["Cups", "Plates", "Cups", "Plates", "Tools", "Tools", "Seeds"]
    found = roles(dict(zip(names, [titles, broad, fine], strict=True)) | {"z": [3, 3, 4, 4, 9, 9, 2]})
    # Seven rows do not show that unnamed columns nest.
    assert found == ColumnRoles(names[0], ["c"] if "c" in names else ["department", "category"])


@pytest.mark.parametrize("as_text", [False, True])
def test_numbers_are_categories_by_name_or_by_nesting(as_text):
    kinds = np.arange(600) % 36
    fine, broad, stars = (values.astype(str if as_text else int) for values in (kinds, kinds // 9, np.arange(600) % 5))
    assert roles({"categoryId": fine, "x": stars}).categories == ["categoryId"]
    assert roles({"a": fine, "b": broad, "x": stars}).categories == ["b", "a"]
    assert roles({"x": stars, "category_rank": fine, "price": broad}).categories == []


def test_of_a_code_and_its_name_the_name_is_the_level():
    columns = only(shop(), "title", "category", "brand")
    codes = np.unique(columns["category"], return_inverse=True)[1]
    opaque = {"title": columns["title"], "label": columns["category"], "x": columns["brand"], "category_id": codes}
    assert roles(opaque).categories == ["label"]


@pytest.mark.parametrize("numeric", [False, True])
@pytest.mark.parametrize("followed", ["a", "b"])
def test_events_decide_between_unnamed_columns(followed, numeric):
    values = {"a": np.arange(210) % 7, "b": np.arange(210) % 10}
    random = np.random.default_rng(0)
    rows = [
        (user, int(item), day)
        for user in range(100)
        for day, item in enumerate(random.choice(np.flatnonzero(values[followed] == user % 7), 5))
    ]
    columns = {name: codes if numeric else list(map(word, codes)) for name, codes in values.items()}
    log = log_of(events_table(rows), catalogue={"id": range(210), **columns})
    assert log.with_roles(RoleSettings()).catalogue.roles.categories == [followed]


def test_titles():
    columns = shop()
    assert roles(only(columns, "url", "slug", "price")).title is None
    assert roles(only(columns, "description", "url")).title == "description"
    assert roles({"description": columns["description"], "x": columns["title"]}).title == "x"
    assert roles({"title": ["Small", "Large"] * 300, "product_title": columns["title"]}).title == "product_title"
    assert roles({"x": [f"{title} | Acme" for title in columns["title"]]}) == ColumnRoles("x")
    assert roles({"x": [f"Home > {word(row % 9)} > {word(row % 300)}" for row in range(600)]}) == ColumnRoles(
        None, ["x"]
    )


def test_empty_and_list_columns():
    columns = only(shop(), "category") | {
        "title": pa.nulls(600, pa.string()),
        "product": pa.nulls(600),
        "name": [" "] * 600,
        "genres": [f"{word(row % 5)}|{word(row % 7)}" for row in range(600)],
        "moods": [[word(row % 5), word(row % 3)] if row % 9 else [] for row in range(600)],
        "vector": [[row / 7, 0.5] for row in range(1, 601)],
        "pictures": [[f"https://cdn.example/{row}/{side}" for side in "ab"] for row in range(600)],
    }
    assert roles(columns) == ColumnRoles(None, ["category"], ["genres", "moods"])
    assert roles({"title": pa.array([], pa.string())}) == ColumnRoles()


def test_a_product_column_that_holds_something_else():
    columns = shop()
    assert roles({"product": columns["title"], "brand": columns["brand"]}) == ColumnRoles("product")
    assert roles({"title": columns["title"], "product": columns["type"]}) == ColumnRoles("title", ["product"])
    assert roles({"product": columns["type"], "brand": columns["brand"]}) == ColumnRoles(None, ["product"])
    assert roles({"title": columns["title"], "parent_id": np.arange(600) // 20}).product is None
    assert roles({"title": columns["title"], "product": ["yes"] * 600}).product is None


def test_the_product_column_that_has_variants_is_preferred():
    assert roles({"product_id": range(8), "style_id": [1, 1, 2, 2, 3, 3, 4, 4]}).product == "style_id"


def test_the_config_overrides_what_is_found():
    assert roles(feed(), title="G:Description", categories="g:brand", product=None) == ColumnRoles(
        "g:description", ["g:brand"]
    )
    assert roles(shop(), title=None, categories=[]) == ColumnRoles()
    with pytest.raises(InputError, match=r"no column 'titel' for `items.title`.*title"):
        roles(shop(), title="titel")


def test_a_variant_has_the_title_of_its_product():
    assert titles_of(catalogue_of(shopify(2))).to_pylist() == ["Bababa shirt"] * 3 + ["Babako shirt"] * 3


def test_without_titles_an_item_is_called_by_its_type_and_details():
    columns = {"code": ["A1", "A2", "A3"], "type": ["Tea", "Tea", "Jam"], "brand": ["Acme", None, "Best"]}
    titles = titles_of(catalogue_of(columns | {"size": ["1 kg", "2 kg", None]}))
    assert titles.to_pylist() == ["Tea, Acme, 1 kg", "Tea, 2 kg", "Jam, Best"]
