from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import lightgbm
import numpy as np
import pyarrow as pa
import pytest
from ruamel.yaml import YAML

from alsolike.carousels.evaluation import evaluate_carousel
from alsolike.carousels.lists import lists_and_report
from alsolike.carousels.presets import Carousel
from alsolike.cli.demo import write_demo
from alsolike.dataset.limits import Limits
from alsolike.kernels import aggregates
from alsolike.kernels.sparse import CsrMatrix
from alsolike.ranking.attribute_codes import MOST_CATEGORIES
from alsolike.ranking.blend import fit_blend
from alsolike.ranking.rankers import Ranker
from alsolike.ranking.second_stage import split
from alsolike.ranking.training_set import TrainingSet
from alsolike.ranking.two_stage import TwoStage
from alsolike.scoring.rule_settings import RuleSettings
from alsolike.scoring.rules import Rules
from as_on_spark import stored
from helpers import (
    DAY,
    events_table,
    fit,
    goal_of,
    items_only,
    lists_of,
    log_of,
    mlflow_run,
    random_events,
    write_events,
)

FEW_TREES = {"trees": 15, "learning_rate": 0.3}


@pytest.fixture(scope="module")
def log():
    items = list(range(40))
    catalogue = {
        "item_id": items,
        "title": [f"thing {n} of taste{n % 2}" for n in items],
        "tags": [[f"t{n % 3}", f"t{n % 5}"] if n % 7 else None for n in items],
        "price": [str(1 + n / 3) if n % 9 else "n/a" for n in items],
        "added": [f"1969-12-{1 + n % 28:02}" for n in items],
        "in_stock": [n % 4 for n in items],
        "margin": [n % 6 for n in items],
        "empty": pa.nulls(40),
        "nested": [{"a": n} for n in items],
    }
    people = {
        "user_id": list(range(290)),
        "side": ["left", "right"] * 145,
        "age": [20.0, None, 31.5, float("nan"), 50] * 58,
    }
    return log_of(
        random_events(0, users=300, events=4000, days=50), catalogue=catalogue, people=people, events_per_block=2500
    )


def test_dossiers_count_visits_and_other_kinds():
    items, ages, roles = [0, 1, 0, 0, 2, 1], [9, 5, 5, 0.5, 0.25, 0], [0, 0, 0, 0, aggregates.IGNORED, 1]
    events = CsrMatrix(np.array([0, 7]), np.int32([0, *items]), np.ones(7, np.float32))
    had, facts, totals = aggregates.aggregate(events, np.int8([0, *roles]), np.array([9.001, *ages]), 1, 3, 0.01)
    assert had.columns.tolist() == [1, 0]
    columns = [
        aggregates.COUNT,
        aggregates.LAST_AGE,
        aggregates.FIRST_AGE,
        aggregates.VISITS_SINCE,
        aggregates.LAST_GAP,
        aggregates.WEIGHT,
        *range(aggregates.IN_WINDOWS, aggregates.DECAYED),
    ]
    np.testing.assert_equal(facts[:, columns], [[1, 5, 5, 1, np.nan, 2, 0, 0, 1], [3, 0.5, 9, 0, 4.5, 4, 1, 1, 2]])
    np.testing.assert_equal(facts[:, aggregates.OTHER_KINDS :], [[1, 0], [0, np.nan]])
    assert facts[1, aggregates.DECAYED] == pytest.approx(2**-0.5 + 2**-5 + 2**-9)
    assert totals[0, aggregates.COUNT] == 3


def test_the_blend_finds_planted_weights():
    random, queries = np.random.default_rng(0), 4000
    features = random.normal(size=(2, queries * 20)).astype(np.float32)
    utility = (np.array([1.5, -0.7]) @ features + random.gumbel(size=queries * 20)).reshape(queries, 20)
    gain = (utility == utility.max(axis=1, keepdims=True)).ravel().astype(np.float32)
    ones = np.ones(queries)
    training_set = TrainingSet(
        np.arange(queries + 1) * 20, ones, ones, ones, ["share.a", "item.age"], features, gain, gain, gain, {}
    )
    assert fit_blend(training_set) == pytest.approx({"share.a": 1.5, "item.age": -0.7}, abs=0.06)


@pytest.mark.parametrize(("leaves", "rows"), [(2, 3000), (16, 3000), (16, 150)])
def test_trees_give_exactly_what_lightgbm_predicts(leaves, rows):
    """150 rows are too few for any split."""
    random, names = np.random.default_rng(0), ["item.category.colour", "item.age", "item.price", "blend"]
    features = random.normal(size=(4, rows)).astype(np.float32)
    features[0], features[3] = random.integers(MOST_CATEGORIES, size=rows), 0
    features[:2][random.random((2, rows)) < 0.2] = np.nan
    gain = np.float32((features[0] % 3 == 1) + np.nan_to_num(features[1], nan=-1) + features[2] > 1)
    ones = np.ones(rows // 10)
    training_set = TrainingSet(np.arange(0, rows + 1, 10), ones, ones, ones, names, features, gain, gain, gain, {})
    trees = Ranker(objective="classifier", leaves=leaves).fit(training_set, 40)
    booster = lightgbm.Booster(model_str=trees.stored.tobytes().decode())
    assert (trees.importance[:3] > 0).all() == (rows > 150)
    edges = np.float32(booster.trees_to_dataframe().query("decision_type == '<='").threshold.clip(-1e9, 1e9).tolist())
    values = np.r_[edges, np.nextafter(edges, 9), np.nextafter(edges, -9), [np.nan, np.inf, -np.inf, 0] * 20]
    values[np.abs(values) <= np.float32(1e-35)] = 0  # as LightGBM reads them
    features[1:] = random.choice(values, (3, rows))
    np.testing.assert_equal(trees(features), booster.predict(features.T, raw_score=True))


def lesson_of(log, goal=None, **settings):
    model = TwoStage(**settings)
    return model.training_set(log, model.feature_schema(log, goal or goal_of(log, True)))


def test_a_windows_features_know_nothing_of_it():
    table = random_events(1, users=200, events=3000, days=29)
    late = table["timestamp"].to_numpy() > 21 * DAY
    changed = table.set_column(
        1, "item_id", pa.array(np.where(late, 39 - table["item_id"].to_numpy(), table["item_id"]))
    )
    first, second = (lesson_of(log_of(each), windows=1) for each in (table, changed))
    np.testing.assert_equal(first.features, second.features)
    assert (first.gain != second.gain).any()


def test_every_sort_of_column_becomes_features_except_those_of_today(log):
    names = lesson_of(
        log, goal_of(log, True, rule_settings=RuleSettings(eligible="Margin > 0")), leave_out="age", windows=1
    ).names
    assert {"affinity.title", "affinity.tags", "item.time.added", "off_usual.price", "user.category.side"} <= {*names}
    assert not [name for name in names if name.split(".")[-1] in ("in_stock", "margin", "empty", "nested")]
    assert "user.number.age" in set(lesson_of(log, windows=1).names) - set(names)


def test_training_and_validation_share_no_user_and_no_window(log):
    training, held_out = split(lesson_of(log))
    assert not {*training.hashes} & {*held_out.hashes}
    assert held_out.window.max() < training.window.min()


def test_the_sample_bounds_what_is_learnt_from(log):
    assert 150 < len(lesson_of(log, sample=200).hashes) < 260


@pytest.mark.parametrize("negatives", ["candidates", "random"])
def test_negatives_come_at_the_set_ratio(log, negatives):
    ranker = Ranker(negatives=negatives, ratio=2)
    training_set = lesson_of(log, rankers=[ranker])
    examples = ranker.examples(training_set, training_set.proposed)
    assert np.mean(examples.gain == 0) == pytest.approx(2 / 3, abs=0.03)
    assert (examples.drawn if negatives == "random" else examples.proposed)[examples.gain == 0].all()


def test_an_ensemble_learns_the_tastes_and_survives_storage(log):
    members = [
        {"objective": "lambdarank"},
        {"objective": "classifier", "negatives": "random"},
        {"learner": "catboost", "objective": "classifier", "ratio": 5},
        {"learner": "catboost"},
    ]
    model = {
        "type": "two_stage",
        "candidates": "popular",
        "weights": {},
        "rankers": [FEW_TREES | each for each in members],
    }
    recommender = fit(log, model, goal := goal_of(log, True))
    findings = recommender.scorers["two_stage"].findings
    assert findings.ndcg["rankers"] > 1.2 * findings.ndcg["popular"]
    assert findings.recall["all sources"] == findings.recall["popular"] > 0.5
    assert sum(findings.importance.values()) == pytest.approx(1)
    loaded = stored(recommender)
    lists = lists_of(loaded, log, 3, goal)
    assert lists == lists_of(recommender, log, 3, goal)
    assert (
        np.mean([int(item) % 2 == int(user) % 2 for user, items in items_only(lists).items() for item in items]) > 0.9
    )


def test_autos_choice_as_a_config_gives_autos_lists(log):
    recommender = fit(log, "auto", goal := goal_of(log, True))
    scorer = recommender.scorers["auto"]
    assert scorer.findings.ndcg["blend"] > 1.2 * scorer.findings.ndcg["recent"]
    assert lists_of(fit(log, scorer.settings, goal), log, 10, goal) == lists_of(recommender, log, 10, goal)


def test_auto_takes_a_ranker_where_a_blend_cannot_see_the_pattern():
    """Everyone goes on to the item that costs seven times as much as their first, which nobody else has had."""
    random, users = np.random.default_rng(0), np.arange(6000)
    level = random.integers(30, size=len(users))
    rows = [(user, 100 + user, 0) for user in users] + [
        (user, level[user] + 8, random.integers(8, 50)) for user in users
    ]
    catalogue = {"item_id": np.r_[np.arange(40), 100 + users], "price": np.exp(np.r_[np.arange(40), level] / 4)}
    log = log_of(events_table(rows), catalogue=catalogue)
    recommender = fit(log, "auto", goal := goal_of(log))
    scorer = recommender.scorers["auto"]
    assert scorer.second.rankers
    assert "above_usual.price" in scorer.findings.top_features(3)
    assert lists_of(fit(log, scorer.settings, goal), log, 10, goal) == lists_of(recommender, log, 10, goal)


def test_a_short_log_gets_a_fixed_blend_and_a_line(log, caplog):
    with caplog.at_level("INFO", "alsolike"):
        recommender = fit(log, "auto", goal := replace(goal_of(log, True), horizon=timedelta(days=40)))
    assert "too short or too small" in caplog.text
    lists = items_only(lists_of(recommender, log, 3, goal))
    assert np.mean([int(item) % 2 == int(user) % 2 for user, items in lists.items() for item in items]) > 0.8


def test_auto_does_without_a_source_that_is_past_the_limit(log):
    sources = fit(log, "auto", goal_of(log, True, limits=Limits(model_size="20KiB"))).scorers["auto"].first.scorers
    assert "als" not in sources
    assert "rp3beta" in sources


def test_cold_users_get_the_popularity_that_auto_chose(log):
    recommender = fit(log, "auto", goal_of(log, True))
    assert recommender.scorers["popular"] is recommender.scorers["auto"].first.scorers["recent"]
    assert list(recommender.for_cold_users.scorers) == ["popular_in_age", "popular"]


def test_todays_columns_reach_no_source():
    def training_set(stock):
        catalogue = {"item_id": list(range(40)), "kind": [n % 3 for n in range(40)], "stock": stock}
        return lesson_of(log_of(random_events(0), catalogue=catalogue), candidates="similar_attributes", windows=1)

    np.testing.assert_equal(training_set([0, 1] * 20).features, training_set([0] * 20 + [1] * 20).features)


def test_floods_do_not_stop_the_backtest():
    flood = events_table([(900 + bot, 0, 29 - n / 1e5) for bot in range(5) for n in range(5000)])
    assert fit(log_of(pa.concat_tables([random_events(0), flood])), "auto").scorers["auto"].findings.recall


@pytest.mark.parametrize("users", [8, 14, 25])
def test_rankers_are_used_only_if_they_could_be_validated(users):
    log = log_of(random_events(0, users=users))
    scorer = fit(log, {"type": "two_stage", "rankers": FEW_TREES}, goal_of(log, True)).scorers["two_stage"]
    assert bool(scorer.second.rankers) == ("rankers" in scorer.findings.ndcg)


def test_cold_users_get_their_segments_list(log):
    model = {"type": "two_stage", "candidates": ["als", {"type": "popular", "segment": "side"}], "rankers": []}
    recommender, block = fit(log, model), log.blocks.collect()[0]
    lists = recommender.lists(block.where(block.time < 0), Rules.of(log, goal_of(log)), 3)
    assert {lists.source_names[source] for source in lists.sources.ravel()} == {"popular_in_side", "popular"}


def test_a_ranked_carousel_beats_a_sequence_whose_first_step_is_poor(log):
    past, goal, recalls = log.before(43 * DAY), goal_of(log, True), []
    for ranker in (None, {"rankers": FEW_TREES | {"negatives": "random"}, "windows": 3}):
        plan = Carousel(model="similar_price", fallback="cooccurrence", ranker=ranker).plan("c", past, goal, 4)
        lists, findings = lists_and_report(plan, past, goal)
        assert sum(findings.importance.values()) == pytest.approx(1 if ranker else 0)
        verdict = evaluate_carousel("c", lists, log.catalogue.ids, 4, plan.truth_scope, log, goal, 43 * DAY)
        recalls += [row.value for row in verdict.metrics if (row.metric, row.slice) == ("recall", "all")]
    assert recalls[1] > 1.1 * recalls[0]


def test_nightly_runs_reuse_the_choice_until_it_is_old_or_the_config_changes(project):
    write_events(
        project, random_events(0, users=200, events=5000, days=90), repeats=True, model={"type": "auto", "windows": 2}
    )
    printed = project.run("run", "--as-of", "1970-02-15")
    assert "times the strongest baseline" in printed
    assert ("On repeat items" in printed, "On new items" in printed) == (True, True)
    assert {"recall.all_sources", "held_out_ndcg.blend", "held_out_ndcg.new.baseline"} <= set(
        mlflow_run(printed).data.metrics
    )
    first, chosen = project.lists(), YAML().load(project.output / "auto.yaml")["model"]
    assert chosen["type"] == "two_stage"
    assert "Using what auto chose" in project.run("run", "--as-of", "1970-02-15", "--set", "k=3")
    assert project.lists() == {user: items[:3] for user, items in first.items()}
    for as_of, options in [("1970-03-20", []), ("1970-03-20", ["--set", "horizon=6d"]), ("1970-02-14", [])]:
        project.run("prepare", "--as-of", as_of)
        assert "Using what auto chose" not in project.run("train", *options)


def test_the_fashion_config_runs(project):
    write_demo(Path("demo"))
    lines = (Path(__file__).parents[2] / "conf/fashion.yaml").read_text().splitlines(True)
    Path("conf.yaml").write_text("".join(line for line in lines if "two_tower" not in line))  # it needs PyTorch
    printed = project.run("run", "--as-of", "2024-04-15", "--set", "model.windows=3", "explain=true")
    assert "trees" in printed
    assert any(name.startswith("importance.") for name in mlflow_run(printed).data.metrics)
    assert {len(items) for items in project.lists().values()} == {12}
    assert set(project.table("popular")["segment"].to_pylist()) == {"all", "country=DE", "country=FR", "country=GB"}
    project.run("report", "--as-of", "2024-04-15", "--set", "evaluation.fit_vectors=false")
    assert "What two_stage goes by" in (project.output / "report.html").read_text()
