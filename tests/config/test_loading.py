from datetime import timedelta

import pytest

from alsolike.config.loading import load_config
from alsolike.errors import InputError
from alsolike.io.tracking import _flattened

MINIMAL = "events: {path: log.csv}\noutput: out\n"


@pytest.fixture
def load(tmp_path):
    def load(text, *overrides):
        (tmp_path / "conf.yaml").write_text(text)
        return load_config(tmp_path / "conf.yaml", overrides)

    return load


def test_defaults(load):
    config = load(MINIMAL)
    assert (config.k, config.horizon, config.repeats) == (10, timedelta(days=7), None)
    assert [model.label for model in config.sequence] == ["auto", "popular"]
    assert load(MINIMAL + "model: auto") == config


def test_overrides(load):
    overrides = ["model.rank=8", "events.where=a = 1", "horizon=2h", "spark.spark.ui.enabled=true"]
    config = load(MINIMAL + "model: als", *overrides)
    assert (config.model.rank, config.events[0].where, config.horizon) == (8, "a = 1", timedelta(hours=2))
    assert config.spark == {"spark.ui.enabled": "true"}
    assert load("events: [{path: a}, {path: b}]\noutput: o", "events.1.path=c").events[1].path == "c"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MINIMAL + "horizn: 3d", "unknown key 'horizn'. Did you mean 'horizon'?"),
        (MINIMAL + "model: {type: als, rnak: 3}", "in `model`, unknown key 'rnak'. Did you mean 'rank'?"),
        (MINIMAL + "model: coocurrence", "Did you mean 'cooccurrence'?"),
        (MINIMAL + "model: {rank: 3}", "needs a `type`"),
        (MINIMAL + "model: {type: cooccurrence, window: 0}", "in `model.window`"),
        (MINIMAL + "k: 0", "in `k`"),
        (MINIMAL + "k: true", "in `k`"),
        (MINIMAL + "k: 5\nk: 6", "duplicate key"),
        (MINIMAL + "horizon: 14", "in `horizon`, 14 is not a duration"),
        (MINIMAL + "timezone: Europe/Londn", "Did you mean 'Europe/London'?"),
        (MINIMAL + "model: als\nfallback: als", "need different labels"),
        ("events: {path: a, table: b}\noutput: o", "in `events`, give either `path` or `table`"),
        ("events: {path: a}", "in `output`, this key is required"),
        (MINIMAL + "k: 10001", "in `k`"),
        (MINIMAL + "model: {type: als, rank: 1025}", "in `model.rank`"),
        (MINIMAL + "k: 2024-13-45", "not valid YAML"),
        pytest.param(MINIMAL + "#" * 2**20, "over 1 MiB", id="large"),
        pytest.param("k: " + "[" * 600, "nested too deeply", id="deep"),
        (MINIMAL + "fallback: &again [*again]", "over 100,000 values"),
        ("events: [", "not valid YAML"),
        ("", "is not a config"),
    ],
)
def test_a_bad_config_is_explained(load, text, message):
    with pytest.raises(InputError) as refusal:
        load(text)
    assert message in str(refusal.value)


def test_credentials_are_not_tracked(load):
    text = "events: {path: 's3a://me:hunter2@bucket/log?sig=hunter2'}\noutput: o\nspark: {env.DB_PWD: hunter2}"
    text += "\nitems: {path: 'https://hunter2@host/items', options: {pw: hunter2}}"
    parameters = dict(_flattened(load(text).model_dump(mode="json")))
    assert parameters["events.path"] == "s3a://***@bucket/log?***"
    assert "hunter2" not in str(parameters)
