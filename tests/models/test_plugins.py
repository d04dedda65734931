"""A user's own model, named in the config."""

import sys

import pytest

from alsolike.errors import InputError
from alsolike.models import base
from alsolike.ranking.fallback_chain import ModelSettings
from alsolike.settings import validated
from helpers import events_table, log_of, recommend

MODULE = """
from typing import Literal

import numpy as np

from alsolike.scoring.lists import CommonList
from alsolike.models.base import Model


class Rarest(Model):
    type: Literal["rarest"] = "rarest"
    power: float = 1

    def fit(self, log, goal):
        return CommonList((1 / log.summary.item_events**self.power).astype(np.float32))
"""
LOG = log_of(events_table([(1, "a", 0), (2, "a", 0), (2, "b", 0), (3, "c", 0), (4, "c", 0)]))


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    (tmp_path / "my_models.py").write_text(MODULE)
    (about := tmp_path / "my_models-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: my_models\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[alsolike.models]\nlong_tail = my_models:Rarest\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(base, "MODELS", dict(base.MODELS))
    yield
    sys.modules.pop("my_models", None)


@pytest.mark.parametrize("name", ["my_models:Rarest", "long_tail"])
def test_it_is_found_and_written_back_under_that_name(name):
    assert recommend(LOG, {"type": name, "power": 2}, 1)["3"] == [("b", 1, "rarest")]
    assert ModelSettings(model={"type": name, "power": 2}).described_models()[0] == {"type": name, "power": 2}


@pytest.mark.parametrize(
    ("name", "message"),
    [("my_model:Rarest", "cannot be imported"), ("my_models:np", "not a subclass"), ("longtail", "unknown model")],
)
def test_a_name_that_leads_to_no_model_is_refused(name, message):
    with pytest.raises(InputError, match=message):
        validated(ModelSettings, {"model": name}, "conf.yaml")
