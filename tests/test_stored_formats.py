"""An output of each format version, as checks/store_format.py stored it, is still of use."""

import shutil
from pathlib import Path

import pytest

from alsolike.store.workspace import FORMAT
from maintenance import holding

STORED = Path(__file__).with_name("stored")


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
