"""Models in the layout of `Fitted.save`, written without Spark."""

import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq

from alsolike import online
from alsolike.engine import codec
from alsolike.io.artifact_layout import FORMAT, new_run_id
from alsolike.ranking.fitted_model import RefreshSettings
from alsolike.scoring.rules import Rules
from helpers import fit, goal_of


def save(folder, log, recommender, goal=None, k=10, item_type="string"):
    """Over an earlier save. Returns the artifact's folder."""
    earlier = list(folder.glob("_alsolike/saved/*"))
    artifact = folder / f"_alsolike/saved/{new_run_id()}_{log.summary.as_of}"
    (artifact / "blocks").mkdir(parents=True)
    for block in log.blocks.collect():
        table = pa.table({"parcel": [b"".join(codec.encode(block, checksummed=True))]})
        options = {"compression": "none", "use_dictionary": False, "write_statistics": False}
        pq.write_table(table, artifact / f"blocks/part-{block.number}.parquet", **options)
    rules = Rules.of(log, goal or goal_of(log))
    codec.write((recommender, log.catalogue, log.summary, rules, RefreshSettings()), artifact / "model.bin", True)
    manifest = {"format": FORMAT, "models": [], "id_types": {"user": "string", "item": item_type}, "k": k}
    (artifact / "manifest.partial").write_text(json.dumps(manifest))
    (artifact / "manifest.partial").rename(artifact / "manifest.json")
    for old in earlier:
        shutil.rmtree(old)
    return artifact


def loaded(folder, log, model, goal=None, **options):
    save(folder, log, fit(log, model, goal), goal, **options)
    return online.load(folder)


def ids(answer):
    return [row.item_id for row in answer]


def triples(answer):
    return [row[:3] for row in answer]


def rows_by(table, *keys):
    """{key: [row, ...]}, best first."""
    found = {}
    for row in sorted(table.to_pylist(), key=lambda row: row["rank"]):
        found.setdefault(tuple(row[key] for key in keys), []).append(row)
    return found


def assert_online_is_the_table(project, model=None):
    """Every row of `recommendations`, `popular` and `related`, with its score, source and reason."""
    model = model or online.load(project.output)
    for (user,), rows in rows_by(project.table("recommendations"), "user_id").items():
        answer = model.recommend(user)
        assert answer.known_user
        assert answer == [
            (row["item_id"], row["score"], row["source"], row.get("reason"), tuple(row.get("because", ())))
            for row in rows
        ]
    popular = rows_by(project.table("popular"), "segment")["all",]
    assert [row[:2] for row in model.recommend("nobody")] == [(row["item_id"], row["score"]) for row in popular]
    if (project.output / "related").exists():
        for (name, item), rows in rows_by(project.table("related"), "carousel", "item_id").items():
            assert triples(model.related(item, name)) == [
                (row["related_id"], row["score"], row["source"]) for row in rows
            ]
    return model
