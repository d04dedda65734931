"""An output of each format version, as checks/store_format.py stored it, is still of use."""

import shutil
from dataclasses import make_dataclass
from pathlib import Path

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import alsolike
from alsolike import online
from alsolike.dataset.findings import Finding
from alsolike.engine import codec
from alsolike.io.artifact_layout import FORMAT
from maintenance import holding
from online_helpers import assert_online_is_the_table, ids

STORED = Path(__file__).parents[1] / "stored"


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_the_stored_log_and_model_give_the_stored_lists(project, version):
    shutil.unpack_archive(STORED / f"format-{version}.tar.gz", project.folder, filter="data")
    published = project.lists()
    assert "bought_together, beside 0" in project.run("show", "--item", "0")
    assert "cosine" in project.run("search", "--item", "0")
    shown = project.run("show", "--user", "u17").partition("The list of")[2].strip().splitlines()[3:]
    assert [int(line.split()[1]) for line in shown] == list(map(int, published["u17"]))
    if version == 1:  # it did not store whether there were exclusions
        with pytest.raises(alsolike.InputError, match="`alsolike recommend` once"):
            online.load(project.output)
    else:  # the scores are another CPU's
        model = online.load(project.output)
        assert {user: ids(model.recommend(user)) for user in published} == published
    project.run("recommend")
    assert project.lists() == published != {}
    assert_online_is_the_table(project)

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
    model = online.load(tmp_path / "model")
    for user, rows in then.sort_values("rank").groupby("user_id"):
        assert ids(model.recommend(user)) == rows["item_id"].tolist()


def test_carousels_of_format_1_are_served_after_their_log_is_gone(project):
    shutil.unpack_archive(STORED / "format-1.tar.gz", project.folder, filter="data")
    project.run("run", "--set", "related={}", "model=popular", "fallback=[]", "value_type=amount")
    assert len(list(project.output.glob("_alsolike/logs/*"))) == 1
    assert assert_online_is_the_table(project).related("0", where={"kind": ["a", "b", "c"]})
    project.run("erase", "--user", "u17")
    assert_online_is_the_table(project)


def test_stored_names_are_declared_apart_from_pythons(tmp_path):
    def point(*attributes):
        return codec.stored("test_point", "x y")(make_dataclass("Point", attributes))

    codec.write(point("x", "y")(1, 2), tmp_path / "value", checksummed=True)
    point("across", "up")
    assert vars(codec.read(tmp_path / "value")) == {"across": 1, "up": 2}
    with pytest.raises(TypeError, match="declares no stored names"):
        codec.encode(Finding("any", 1), checksummed=True)
