"""`items.embed` with a real model, which is downloaded from the hub."""

from importlib.util import find_spec

import pytest

import alsolike
from alsolike.engine import codec
from helpers import events_table, write_events

pytestmark = pytest.mark.skipif(not find_spec("sentence_transformers"), reason="it needs alsolike[text]")

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TITLES = {"puppy": "Puppy drinking dish", "dog": "Dog water bowl", "soap": "Soap dish", "lamp": "Brass desk lamp"}
TITLES |= {"light": "Reading light", "scarf": "Woollen scarf", "cake": "Cake tin"}
EVENTS = [("a", "puppy", 0), ("b", "lamp", 1), ("c", "soap", 2), ("d", "soap", 9), ("d", "cake", 16), ("c", "cake", 17)]


def configure(project, embed=MODEL, **titles):
    rows = "".join(f"{item},{title}\n" for item, title in (TITLES | titles).items())
    (project.folder / "items.csv").write_text(f"item_id,title\n{rows}")
    items = {"path": "items.csv", "embed": embed}
    write_events(project, events_table(EVENTS), items=items, model="similar_text", k=1, horizon="7d")


def test_jobs_embed_each_text_once_and_recommend_by_meaning(project):
    configure(project)
    assert "Embedd" not in project.run("check")
    assert "Embedded 7 new or changed texts, reused 0" in project.run("run", "--as-of", "1970-01-11")
    assert (project.lists()["a"], project.lists()["b"]) == (["dog"], ["light"])
    (model,) = project.output.rglob("model.bin")
    assert codec.read(model)[1].text is None
    assert "Embedd" not in project.run("evaluate")

    configure(project, dog="Garden spade", scarf="Feeding bowl for small dogs")
    assert "Embedded 2 new or changed texts, reused 5" in project.run("prepare")
    assert "Embedd" not in project.run("train") + project.run("recommend")
    assert project.lists()["a"] == ["scarf"]
    assert "Embedded 0 new or changed texts, reused 7" in project.run("backtest", "--set", "backtest.folds=1")


def test_python_reads_a_model_from_a_folder_and_saves_the_vectors(spark, tmp_path):
    from sentence_transformers import SentenceTransformer

    SentenceTransformer(MODEL, device="cpu").save(str(tmp_path / "encoder"))
    events = spark.createDataFrame([row[:2] for row in EVENTS], ["user_id", "item_id"])
    items = spark.createDataFrame(list(TITLES.items()), ["item_id", "words"])
    embed = {"model": str(tmp_path / "encoder"), "columns": "words"}
    data = alsolike.read(events, items={"table": items, "embed": embed}, repeats=False, time=None)
    data.fit("similar_text").save(tmp_path / "saved")
    (row,) = alsolike.load(tmp_path / "saved").recommend(1).where("user_id = 'a'").collect()
    assert row.item_id == "dog"


def test_a_wrong_model_is_refused_plainly(project, monkeypatch):
    (project.folder / "broken").mkdir()
    (project.folder / "broken/config.json").write_text("{")
    configure(project, "broken")
    assert "An executor cannot load" in project.refusal("run")

    def absent(*_, **__):
        raise OSError("Repository Not Found")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", absent)
    configure(project, "someone/unknown")
    assert "the hub did not give it: Repository Not Found" in project.refusal("check")
