"""The catalogue and the carousels that `init` proposes."""

import json
import logging
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from alsolike.cli import init, main
from alsolike.cli.catalogue_search import CatalogueSearch
from alsolike.config.job_config import JobConfig
from alsolike.config.loading import load_config
from alsolike.errors import InputError
from alsolike.spark.session import start_spark
from catalogues import word
from helpers import events_table, log_of

ITEMS = range(1, 61)
PRODUCTS = [f"{item},{word(item)} mug,{word(500 + item % 4)}" for item in ITEMS]


def written(path, *lines):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("\n".join(lines) + "\n", encoding="utf-8")


def write_log(path="log.csv"):
    rows = [
        f"{user},{(7 * user + day) % 60 + 1},2024-01-{day + 1:02},{'view' if day % 3 else 'purchase'}"
        for user in range(20)
        for day in range(20)
    ]
    written(path, "user_id,item_id,timestamp,event", *rows)


def found(path="log.csv", items=ITEMS):
    spark = start_spark({})  # it follows the working folder
    log = log_of(events_table([(1, item, 0) for item in items]))
    best = CatalogueSearch(spark, JobConfig(events={"path": path}, output="out"), log, init._USUAL_NAMES).best()
    return best and best.section


def test_the_proposed_catalogue_and_carousels_run(project, capsys):
    write_log("data/log.csv")
    written("data/products [new].csv", "id,c1,c2", *PRODUCTS[:-1])
    written("data/links.csv", "item_id,other_id", *(f"{item},{7 * item}" for item in ITEMS))
    written("data/broken.parquet", "not parquet")
    written("data/broken.json", "{")
    assert main(["init", "data/log.csv", "--set", "model=cooccurrence"]) == 0
    assert "broken" not in "".join(capsys.readouterr())
    text, config = Path("conf.yaml").read_text(), load_config(Path("conf.yaml"))
    assert (config.items.item, list(config.related)) == ("id", ["similar", "bought_together", "view_to_purchase"])
    assert "59 of the log's 60 items. The others are not recommended" in text
    assert "Found title: c1; categories: c2" in text
    assert "title c1 categories c2 (4 values)" in " ".join(project.run("check").split())
    project.run("run")
    assert set(project.table("related")["carousel"].to_pylist()) == set(config.related)


@pytest.mark.parametrize(("setting", "related"), [("items.path=own/list.csv", ["similar"]), ("items=null", [])])
def test_a_given_items_is_kept(project, setting, related):
    written("log.csv", "user_id,item_id", *(f"{item % 7},{item}" for item in ITEMS))
    for path in ("products.csv", "own/list.csv"):
        written(path, "item_id,title,category", *PRODUCTS)
    assert main(["init", "log.csv", "--set", setting]) == 0
    config = load_config(Path("conf.yaml"))
    assert (config.items and config.items.path, list(config.related)) == ("own/list.csv" if related else None, related)


def test_a_catalogue_that_lacks_many_items_is_only_mentioned(project):
    written("log.csv", "user_id,item_id", *(f"{item % 7},{item}" for item in ITEMS))
    written("products.csv", "item_id,title,category", *PRODUCTS[:45])
    assert main(["init", "log.csv"]) == 0
    text = (conf := Path("conf.yaml")).read_text()
    assert load_config(conf).items is None
    assert "only 75% of the log's items" in text
    conf.write_text(text.replace("# items:", "items:").replace("# rules:", "rules:"))
    assert (load_config(conf).items.path, load_config(conf).rules.listed_only) == ("products.csv", False)


def test_neighbours_that_are_no_catalogue(project):
    written("log.csv", "item_id,title,category", *PRODUCTS)  # the log itself, however it looks
    written("users.csv", "id,name,city", *PRODUCTS)
    written("people.csv", "user_id,name,city", *PRODUCTS)
    written("stores.csv", "id,name,city", *PRODUCTS, "61,Last,Oslo")
    written("product_categories.csv", "id,name,parent", *PRODUCTS, "61,Last,Oslo")
    written("returns.csv", "item_id,user_id,timestamp", *(f"{item},1,2024-01-01" for item in ITEMS))
    written("tags.csv", "item_id,tag,by", *PRODUCTS, *PRODUCTS)
    written("old_items.csv", "item_id,title,category", *PRODUCTS[:20])
    written("item_ids.csv", "item_id", *map(str, ITEMS))
    written("items.csv", "item_id,title")
    written("out/items.csv", "item_id,title,category", *PRODUCTS)
    assert found() is None


def test_ids_that_cannot_match_by_chance_need_no_usual_name(project):
    write_log()
    rows = [json.dumps({"nazwa": word(item), "kod": f"K-{item}"}) for item in ITEMS]
    written("towary.json", *rows)
    assert found(items=[f"K-{item}" for item in ITEMS]) == {"path": "towary.json", "item": "kod"}


@pytest.mark.parametrize("path", ["data/days", "data/days/", "data/days/*.csv"])
def test_a_folder_of_parquet_beside_a_folder_of_events(project, path):
    write_log("data/days/1.csv")
    table = pa.table({"item_id": ITEMS, "title": list(map(word, ITEMS)), "shelf": [item % 2 for item in ITEMS]})
    pq.write_to_dataset(table, "data/range", ["shelf"])
    assert found(path) == {"path": "data/range"}


def test_a_catalogue_without_a_header(project):
    write_log()
    written("movies.dat", *(row.replace(",", "::") for row in PRODUCTS))
    level = logging.getLogger("alsolike").level
    assert found() == {"path": "movies.dat", "columns": ["item_id", "column_2", "column_3"]}
    assert logging.getLogger("alsolike").level == level


@pytest.mark.parametrize(
    ("users", "days", "horizon", "reason"),
    [
        (120, range(0, 200, 5), "7d", "within 5 d, and the last 7 d had 120 users"),
        (120, range(0, 200, 40), "14d", "within 40 d, but a log of 160 d is too short to backtest a longer horizon"),
        (120, [0], "1d", "no user comes back on another day, and a log of 0 d is too short"),
    ],
)
def test_the_comment_on_the_horizon_explains_the_choice(users, days, horizon, reason):
    chosen, comment = init._horizon(log_of(events_table([(user, 1, day) for user in range(users) for day in days])))
    assert chosen == horizon
    assert reason in comment


def test_a_horizon_that_is_lengthened_to_have_test_users_says_so():
    rows = [(f"{day}.{user}", 1, day + again) for day in range(200) for user in range(10) for again in (0, 1)]
    assert "within 1 d, but the last 1 d had only 10 users" in init._horizon(log_of(events_table(rows)))[1]


def test_items_without_rows():
    with pytest.raises(InputError, match="`items` table has no rows with an id"):
        log_of(events_table([(1, "a", 0)]), catalogue={"id": pa.array([], pa.string())})
