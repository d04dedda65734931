import json
import re
import runpy
import shlex
import shutil
from datetime import date
from pathlib import Path

import matplotlib.pyplot as plt
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from pyarrow.csv import write_csv
from ruamel.yaml import YAML

import alsolike
from alsolike.api.demo_logs import demo_shop
from alsolike.cli.command import main, parser
from alsolike.cli.demo import write_demo
from alsolike.config.loading import load_config
from alsolike.models import base
from helpers import events_table, log_of, recommend

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
LEAST = {"events": {"path": "events.csv"}, "output": "out"}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.S)


def test_the_config_reference_is_current():
    generated = "\n".join(runpy.run_path(str(ROOT / "docs/config_reference.py"))["lines"]())
    assert (ROOT / "docs/reference/config.md").read_text(encoding="utf-8") == generated
    assert not re.findall(r".*\|  (?:At most.*)?\|$", generated, re.M), "these keys have no docstring"


@pytest.mark.parametrize("path", sorted(ROOT.glob("conf/*.yaml")), ids=lambda path: path.name)
def test_shipped_configs_load(path):
    assert load_config(path).output == "out"


def examples(language):
    return [
        pytest.param(text, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, text in enumerate(blocks(page, language))
    ]


@pytest.mark.parametrize("text", examples("yaml"))
def test_the_manuals_configs_load(text, tmp_path):
    (tmp_path / "conf.yaml").write_text(json.dumps(LEAST | YAML(typ="safe").load(text), default=str))
    assert load_config(tmp_path / "conf.yaml").output


@pytest.mark.parametrize("text", examples("sh"))
def test_the_manuals_commands_exist_and_their_options_are_taken(text, tmp_path):
    (conf := tmp_path / "conf.yaml").write_text(json.dumps(LEAST))
    for words in filter(None, (shlex.split(line, comments=True) for line in text.replace("\\\n", " ").splitlines())):
        if words[0] == "alsolike":
            load_config(conf, getattr(parser().parse_args(words[1:]), "set", []))
        assert all((ROOT / word).exists() for word in words if re.match(r"(\./|benchmarks/|checks/)[\w/.-]+$", word))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for file, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!http)(\S+?)\)", page.read_text())):
        target = page.parent / (file or page.name)
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def test_the_readmes_first_steps_run(project, spark):
    events = demo_shop(300)["events"]
    times = pc.subtract(events["timestamp"], date(2024, 4, 1) - date(2011, 11, 25))
    columns = [events["user_id"], events["item_id"], times, events["price"]]
    (project.folder / "logs/by-day").mkdir(parents=True)
    write_csv(pa.table(columns, ["CustomerID", "StockCode", "InvoiceDate", "Quantity"]), "logs/by-day/1.csv")
    Path("conf.yaml").write_text(blocks(ROOT / "README.md", "yaml")[0])
    for line in re.findall(r"^alsolike ((?:run|evaluate|show) .*)", (ROOT / "README.md").read_text(), re.M):
        assert main(shlex.split(line, comments=True)) == 0
    assert {len(items) for items in project.lists().values()} == {10}
    assert ("auto", "warm", "ndcg") in project.metrics()
    names = {"alsolike": alsolike, "events": spark.read.csv(str(project.folder / "logs/by-day"), header=True)}
    exec(blocks(ROOT / "README.md", "python")[0], names)
    assert names["lists"].count() == 10 * len(events["user_id"].unique())


def test_the_python_page_runs(project, capsys):
    names = {}
    exec("\n".join(blocks(ROOT / "docs/reference/python.md", "python")), names)
    assert all(0 < ndcg < 1 for ndcg in names["found"].avgMetrics)
    assert len(set(names["found"].avgMetrics)) == 2
    assert not list(project.folder.iterdir())


def test_the_manuals_new_model_works(monkeypatch):
    monkeypatch.setattr(base, "MODELS", dict(base.MODELS))
    exec(blocks(ROOT / "docs/architecture.md", "python")[0], {})
    log = log_of(events_table([(1, "a", 0), (2, "a", 0), (2, "b", 0), (3, "c", 0)]))
    assert recommend(log, "favourites", 1)["3"] == [("a", pytest.approx(2), "favourites")]


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebooks_run_and_plot(project, path, monkeypatch):
    plt.switch_backend("agg")
    drawn = []
    monkeypatch.setattr(plt, "show", lambda: (drawn.append(plt.gca().has_data()), plt.close()))
    cells = json.loads(path.read_text())["cells"]
    exec("\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"), {})
    assert len(drawn) >= 2
    assert all(drawn)


def test_the_shop_config_runs_on_the_demos_files(project):
    write_demo(project.folder / "demo")
    shutil.copy(ROOT / "conf/shop.yaml", project.folder / "conf.yaml")
    project.run("run")
    assert {len(items) for items in project.lists().values()} == {12}
