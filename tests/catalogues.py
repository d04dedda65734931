"""Made-up catalogues in the layouts that shops export. Each is a dict of columns, without the id."""

import itertools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from alsolike.dataset.column_roles import RoleSettings, find_roles
from alsolike.dataset.ids import Ids
from alsolike.dataset.log import Catalogue

_SYLLABLES = ["ba", "ko", "mi", "ru", "te", "lo", "sa", "vi", "ne", "du"]
COLOURS = ["Black", "White", "Red", "Blue"]


def word(number):
    """A different word for each number."""
    return "".join(_SYLLABLES[int(digit)] for digit in f"{number:03}").title()


class _IdsInGivenOrder(Ids):
    """Their hashes are made up, so they are found by their text."""

    def find(self, others):
        return np.array(pc.index_in(others.text, self.text).fill_null(-1))


def catalogue_of(columns, ids=None, pairs=None, **given):
    """Its rows stay in the order given."""
    table = pa.table(columns)
    listed, text = np.ones(len(table), bool), ids or [f"i{row}" for row in range(len(table))]
    ids = _IdsInGivenOrder(pa.array(text, pa.large_string()), np.arange(len(table), dtype=np.uint64))
    return Catalogue(ids, listed, table, find_roles(table, listed, RoleSettings(**given), pairs))


def from_rows(rows):
    rows = list(rows)
    return {name: [row[name] for row in rows] for name in rows[0]}


def shop(items=600, seed=0):
    """4 departments of 3 categories of 3 types. Brands and colours cut across them, and nothing has variants."""
    random = np.random.default_rng(seed)
    return from_rows(
        {
            "title": f"{word(item)} {word(kind + 500)}",
            "description": f"The {word(item)} is made to last, and it is a pleasure to use. " * 3,
            "department": word(kind // 9 + 700),
            "category": word(kind // 3 + 600),
            "type": word(kind + 500),
            "brand": word(800 + random.integers(25)),
            "colour": COLOURS[random.integers(4)],
            "price": round(random.uniform(1, 90), 2),
            "year": int(random.integers(2010, 2024)),
            "url": f"https://shop.example/p/{word(item)}",
            "slug": f"{word(item)}-{word(kind)}".lower(),
        }
        for item, kind in enumerate(random.integers(36, size=items).tolist())
    )


def fashion(styles=200):
    """Like H&M's articles: a code beside each name, and each style in two colours."""
    return from_rows(
        {
            "product_code": 100_000 + style,
            "prod_name": f"{word(style)} top",
            "product_type_no": 250 + style % 20,
            "product_type_name": word(500 + style % 20),
            "product_group_name": word(600 + style % 20 // 5),
            "colour_group_code": colour,
            "colour_group_name": COLOURS[colour],
            "index_code": "ABC"[style % 3],
            "index_name": word(700 + style % 3),
            "detail_desc": f"A fitted top in soft {word(style)} jersey with narrow shoulder straps.",
        }
        for style in range(styles)
        for colour in (style % 4, (style + 1) % 4)
    )


def shopify(styles=60):
    """Only a product's first row has its title, text, vendor and type."""
    return from_rows(
        {
            "Handle": f"{word(style)}-shirt".lower(),
            "Title": first and f"{word(style)} shirt",
            "Body (HTML)": first and f"<p>The {word(style)} shirt</p>",
            "Vendor": first and word(800 + style % 7),
            "Type": first and word(500 + style % 5),
            "Tags": first and f"cotton, {word(style % 4)}",
            "Option1 Name": first and "Size",
            "Option1 Value": size,
            "Variant Grams": "200",
            "Variant Inventory Policy": "deny",
            "Variant Price": "19.90",
            "Image Src": f"https://cdn.example/{style}.jpg",
        }
        for style, size in itertools.product(range(styles), "SML")
        for first in [size == "S" or None]
    )


def feed(styles=100):
    """Like a Google Merchant feed."""
    return from_rows(
        {
            "g:title": f"{word(style)} jacket - {colour}",
            "g:description": f"The {word(style)} jacket keeps you dry in any weather.",
            "g:link": f"https://shop.example/{style}?colour={colour}",
            "g:availability": ["in stock", "out of stock", "preorder"][style % 3],
            "g:price": f"{20 + style}.00 EUR",
            "g:gtin": f"{4_000_000_000_000 + 7 * style + len(colour)}",
            "g:brand": word(800 + style % 7),
            "g:age_group": ["adult", "kids", "infant"][style % 3],
            "g:product_type": f"Home > {word(600 + style % 2)} > {word(500 + style % 10)}",
            "g:color": colour,
            "g:item_group_id": f"G{style}",
        }
        for style, colour in itertools.product(range(styles), ["Red", "Blue"])
    )
