"""An output of each format version, as checks/store_format.py stored it, is still of use."""

import shutil
import subprocess
import sys
from dataclasses import make_dataclass
from pathlib import Path

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import alsolike
from alsolike.dataset.findings import Finding
from alsolike.engine import codec
from alsolike.io.artifact_layout import FORMAT
from maintenance import holding

STORED = Path(__file__).parents[1] / "stored"


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_the_stored_log_and_model_give_the_stored_lists(project, version):
    shutil.unpack_archive(STORED / f"format-{version}.tar.gz", project.folder, filter="data")
    published = project.lists()
    assert "bought_together, beside 0" in project.run("show", "--item", "0")
    assert "cosine" in project.run("search", "--item", "0")
    project.run("recommend")
    assert project.lists() == published != {}

    (manifest,) = project.output.glob("_alsolike/models/*/manifest.json")
    text = manifest.read_text()
    manifest.write_text(text.replace(f'"format": {version}', f'"format": {FORMAT + 1}'))
    assert "newer alsolike" in project.refusal("recommend")
    manifest.write_text(text)

    assert "recommendations is back at" in project.run("rollback")
    project.run("erase", "--user", "u17")
    assert project.lists() == {user: items for user, items in published.items() if user != "u17"} != published
    assert holding(project.output, "u17") == []


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_saved_model_gives_the_lists_that_it_gave(spark, tmp_path, version):
    shutil.unpack_archive(STORED / f"saved-{version}.tar.gz", tmp_path, filter="data")
    then = pd.read_csv(tmp_path / "lists.csv", dtype={"item_id": str})
    now = alsolike.load(tmp_path / "model").recommend().toPandas()
    assert_frame_equal(
        *(lists.set_index(["user_id", "rank"]).sort_index() for lists in (now, then)), check_index_type=False
    )


WITHOUT_SPARK = """
import sys
from pathlib import Path

import pyarrow as pa

from alsolike.dataset.cleaned import Events
from alsolike.dataset.packing import build_log
from alsolike.engine import codec
from alsolike.engine.shards import InMemory

recommender, catalogue, summary, rules, _ = codec.read(Path(sys.argv[1]))
events = pa.table({"user_id": ["visitor"], "item_id": ["0"], "timestamp": [summary.newest]})
(block,) = build_log([Events(InMemory([events]))])[0].blocks.collect()
item = catalogue.ids.text.to_pylist().index("0")
block = type(block)(**vars(block) | {"item": block.item + item, "item_count": len(catalogue.ids)})
print(*catalogue.ids.text.take(recommender.lists(block, rules, 4).items[0]).to_pylist())
assert not {"pyspark", "py4j", "delta"} & set(sys.modules)
"""


@pytest.mark.parametrize("name", ["format", "saved"])
def test_a_model_from_a_job_or_from_python_makes_a_list_without_spark(tmp_path, name):
    shutil.unpack_archive(STORED / f"{name}-{FORMAT}.tar.gz", tmp_path, filter="data")
    (model,) = tmp_path.rglob("model.bin")
    items = subprocess.check_output([sys.executable, "-c", WITHOUT_SPARK, model], text=True).split()
    assert len(set(items) - {"0"}) == 4


def test_stored_names_are_declared_apart_from_pythons(tmp_path):
    def point(*attributes):
        return codec.stored("test_point", "x y")(make_dataclass("Point", attributes))

    codec.write(point("x", "y")(1, 2), tmp_path / "value", checksummed=True)
    point("across", "up")
    assert vars(codec.read(tmp_path / "value")) == {"across": 1, "up": 2}
    with pytest.raises(TypeError, match="declares no stored names"):
        codec.encode(Finding("any", 1), checksummed=True)
