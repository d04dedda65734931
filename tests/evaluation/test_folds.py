import time
from collections import Counter
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from alsolike.engine.on_spark import OnSpark
from alsolike.errors import InputError
from alsolike.evaluation.comparison import compare_models
from alsolike.evaluation.folds import Fold, Split
from alsolike.ranking.fallback_chain import ModelSettings, fit_models
from helpers import DAY, MODELS_FOR_ANY_LOG, goal_of, histories, log_of, random_events


def folds(log, repeats=False, **split):
    return list(Split(**split).folds_of(log, goal_of(log, repeats)))


def by_user(fold, rows):
    ids = np.array(fold.past.catalogue.ids.text.to_pylist())
    return {
        user: ids[items[items >= 0]].tolist()
        for part in fold.held_out.collect()
        for user, items in zip(part.past.users.text.to_pylist(), rows(part), strict=False)
    }


def truths(fold):
    return by_user(fold, lambda part: np.split(part.truth.columns, part.truth.offsets[1:-1]))


def test_cut_offs():
    log = log_of(random_events(0), as_of=30 * DAY)
    assert [fold.past.summary.as_of / DAY for fold in folds(log)] == [9, 16, 23]
    (fold,) = folds(log, split="last_share")
    assert (fold.past.summary.as_of / DAY, fold.goal.horizon.days) == (20, 10)
    assert folds(log_of(random_events(0), as_of=900 * DAY))[-1].past.summary.newest == 22 * DAY
    with pytest.raises(InputError, match="too late for 5 windows of 7d"):
        folds(log, folds=5)


@pytest.mark.parametrize("repeats", [False, True])
def test_evalrs_folds_are_cores_of_samples_with_one_event_held_out(repeats):
    log = log_of(random_events(0, users=400, items=200, events=9000), events_per_block=2000)
    everything, samples = histories(log), folds(log, repeats, split="evalrs", core=5)
    assert len({frozenset(histories(fold.past)) for fold in samples}) == 4
    for fold in samples:
        past, held_out = histories(fold.past), truths(fold)
        whole = {user: {*past[user], item} for user, (item,) in held_out.items()}
        assert 60 < len(past) == len(whole) < 130
        assert min(map(len, whole.values())) >= 5
        assert min(Counter(item for items in whole.values() for item in items).values()) >= 5
        for user, (item,) in held_out.items():
            assert past[user].count(item) == (everything[user].count(item) - 1 if repeats else 0)


@pytest.mark.parametrize("model", MODELS_FOR_ANY_LOG)
def test_changing_everything_from_the_cut_off_on_changes_no_list(model):
    def lists(future_seed, items):
        future = random_events(future_seed, users=70, items=items).filter(pc.field("timestamp") >= 20 * DAY)
        log = log_of(pa.concat_tables([random_events(0).filter(pc.field("timestamp") < 20 * DAY), future]))
        fold = Fold.at(log, 20 * DAY, goal_of(log))
        held_out = compare_models(fold, {"m": partial(fit_models, ModelSettings(model=model))}, 50).held_out
        return by_user(Fold(fold.past, held_out, fold.goal), lambda part: part.lists["m"])

    first, second = lists(1, 40), lists(2, 90)
    assert len(both := first.keys() & second.keys()) > 30
    assert {user: first[user] for user in both} == {user: second[user] for user in both}


def test_a_model_over_its_budget_is_left_out():
    fold, fit = folds(log_of(random_events(0)))[-1], partial(fit_models, ModelSettings(model="popular"))
    result = compare_models(fold, {"slow": fit, "fine": fit}, 3, {"slow": 0, "fine": 999})
    assert list(result.seconds) == list(result.held_out.collect()[0].lists) == ["fine"]


def test_a_budget_stops_work_on_spark(spark):
    tables = OnSpark.of_tables(spark.range(0, 1, 1, 1))
    with pytest.raises(TimeoutError), tables.within(0.5):
        tables.map(lambda _: time.sleep(3600)).collect()
    assert tables.map(len).collect() == [1]
