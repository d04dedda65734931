"""Follows the guide's pages as a reader does, in one folder, and compares what they show with what is printed.

A `yaml` block that starts with `# NAME.yaml` is saved under that name, and `sh` and `python` blocks are run. A command
that ends in `# fails` must exit with 1. A `text` block quotes the previous block's output; `...` marks cut lines.
"""

import re
import runpy
import shlex
import subprocess
from collections import Counter
from datetime import date
from pathlib import Path

import pandas as pd
import pytest

from alsolike.cli import main
from online_helpers import assert_online_is_the_table

ROOT = Path(__file__).parents[1]
GUIDE = ROOT / "docs/guide"
DECIMAL = re.compile(r"-?\d+\.\d+")


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


def cells(line, timed):
    """Widths may differ, as may the last digits of a figure on another CPU. With `timed`, the last cell is seconds."""
    words = re.sub("-{3,}", "---", line).replace("(", "( ").replace(")", " )").replace(";", " ;").split()
    if timed and words and DECIMAL.fullmatch(words[-1]):
        words.pop()
    return [float(word) if DECIMAL.fullmatch(word) else word for word in words]


def assert_quoted(shown, printed):
    """The shown lines were printed, in that order."""
    timed = shown.splitlines()[0].endswith("seconds")
    remaining = (cells(line, timed) for line in printed.splitlines())
    for line in shown.splitlines():
        if line != "...":
            wanted = [pytest.approx(c, rel=1e-3, abs=5e-3) if isinstance(c, float) else c for c in cells(line, timed)]
            assert any(found == wanted for found in remaining), f"The page shows\n{line}\nbut the output is\n{printed}"


def run_command(line):
    program, *arguments = shlex.split(line, comments=True)
    if program == "./spark-submit.sh":  # it needs a cluster
        assert (ROOT / "jobs" / f"{arguments[0]}.py").is_file()
    elif program == "curl" or arguments[:1] in (["serve"], ["export"]):  # they need servers, as their own tests have
        assert program == "curl" or Path(arguments[1]).is_file()
    elif program != "alsolike":
        print(subprocess.run(line, shell=True, check=True, capture_output=True, text=True).stdout)
    elif arguments != ["demo"] or not Path("demo").exists():  # every page starts with it, and once is enough
        assert main(arguments) == (1 if line.endswith("# fails") else 0), line


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("guide")


@pytest.fixture
def follow(project, folder, capsys, monkeypatch):
    """Follows a page. Then `project` reads the tables under `output`."""
    monkeypatch.chdir(folder)

    def follow(page, output):
        printed = ""
        for language, text in blocks(GUIDE / page):
            if language == "text":
                assert_quoted(text, printed)
            elif language == "sh":
                for line in text.splitlines():
                    run_command(line)
            elif language == "python":
                exec(text, {})
            elif language == "yaml":
                if name := re.match(r"# (\S+\.yaml)\n", text):
                    Path(name[1]).write_text(text)
            else:
                assert language == "crontab"
            printed = "".join(capsys.readouterr())
        project.output = folder / output

    return follow


def read(path):
    return pd.read_csv(path, dtype={"user_id": str, "item_id": str})


def published_days(project):
    tables = ["recommendations", "popular", "related"]
    return {time.date() for name in tables for time in project.table(name)["as_of"].to_pylist()}


def test_the_tutorial_and_then_production(follow, project, tmp_path):
    follow("tutorial.md", "out")
    assert published_days(project) == {date(2024, 4, 30)}
    assert {len(items) for items in project.lists().values()} == {10}
    assert len(project.lists()) == pd.read_csv("orders.csv", sep=";")["Customer ID"].nunique()

    runpy.run_path(str(GUIDE / "draw.py"))["draw"](tmp_path)
    assert {path.name for path in tmp_path.glob("*.svg")} == {path.name for path in GUIDE.glob("*.svg")}

    follow("production.md", "out")
    assert published_days(project) == {date(2024, 4, 15)}
    assert ("auto", "all", "ndcg") in project.metrics()


def test_the_shop(follow, project):
    follow("shop.md", "out-shop")
    catalogue = read("demo/items.csv").set_index("item_id").to_dict("index")
    for items in project.lists().values():
        assert (items[0], len(items)) == ("00012", 6)
        assert all(catalogue[item]["stock"] > 0 for item in items)
        assert max(Counter(catalogue[item]["category"] for item in items).values()) <= 4
    assert "because" in project.table("recommendations").column_names


def test_the_media_service(follow, project):
    follow("media.md", "out-media")
    listed = {(user, item) for user, items in project.lists().items() for item in items}

    def listed_among(events):
        return listed & set(zip(events.user_id, events.item_id, strict=True))

    assert not listed_among(read("demo/watches.csv"))
    assert not listed_among(read("demo/ratings.csv").query("rating <= 4"))
    assert listed_among(read("demo/bookmarks.csv"))


def test_the_marketplace(follow, project):
    follow("marketplace.md", "out-marketplace")
    listings, rows = read("listings.csv").set_index("item_id"), project.table("related").to_pandas()
    rows = rows.join(listings[["seller", "stock"]], on="related_id")
    assert len(rows) == 3 * 4 * len(listings)
    assert rows.stock.min() > 0
    assert not rows.query("carousel == 'view_to_purchase'").duplicated(["item_id", "seller"]).any()
    same_seller = rows.query("carousel == 'same_seller'")
    assert same_seller.seller.equals(same_seller.item_id.map(listings.seller))


def test_serving(follow, project):
    follow("serving.md", "out-site")
    assert_online_is_the_table(project)
    names = {}
    for language, text in blocks(ROOT / "docs/reference/online.md"):
        if language == "python":
            exec(text.replace('"out"', '"out-site"'), names)
    assert names["model"].stock.sold_out


def test_judging(follow, project):
    follow("judging.md", "out-judging")
    assert {"cooccurrence", "als", "ease", "popular"} <= {model for model, _, _ in project.metrics()}
    assert "<html" in (project.output / "report.html").read_text(encoding="utf-8")


def test_the_readme_shows_the_tutorials_output():
    tutorial = "".join(text for language, text in blocks(GUIDE / "tutorial.md") if language == "text")
    (shown,) = (text for language, text in blocks(ROOT / "README.md") if language == "text")
    assert set(filter(None, shown.splitlines())) <= set(tutorial.splitlines())


@pytest.mark.parametrize("shown", ["2 b 0.5000\n1 a 0.9000", "1 c 0.9000", "1 a 0.8000"])
def test_a_wrong_quotation_is_noticed(shown):
    printed = "1  a  0.9000\n2  b  0.5000\n"
    assert_quoted("1 a 0.9001\n...", printed)
    with pytest.raises(AssertionError):
        assert_quoted(shown, printed)
