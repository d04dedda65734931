"""The Python API and the Estimators, against the same models in memory."""

import numpy as np
import pyarrow as pa
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.feature import SQLTransformer
from pyspark.ml.recommendation import ALS as StockALS
from pyspark.sql import functions as F

import alsolike
from alsolike import InputError, online
from alsolike.engine.shards import InMemory
from alsolike.ml import ALS, ALSModel, Recommender, TopKEvaluator
from alsolike.models.als import Als
from alsolike.models.base import MODELS
from alsolike.scoring.given_pairs import scored_pairs
from alsolike.scoring.rules import Rules
from helpers import DAY, as_text, events_table, fit, goal_of, items_only, lists_of, log_of, random_events, recommend
from online_helpers import ids

EVENTS = random_events(3)


@pytest.fixture(scope="module")
def session(spark):
    """As a user has it: without our settings, and not in UTC."""
    plain = spark.newSession()
    plain.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    return plain


@pytest.fixture(scope="module")
def events(session):
    frame = session.createDataFrame(EVENTS)
    return frame.select(
        F.col("user_id").cast("int").alias("Who"),
        F.col("item_id").alias("what.id"),
        F.timestamp_micros("timestamp").cast("string").alias("When"),
    )


@pytest.fixture(scope="module")
def data(events):
    columns = {"user": "Who", "item": "what.id", "time": "When"}
    items = events.sparkSession.range(40).toDF("what.id")
    return alsolike.read(events, **columns, items=items, k=5, repeats=False, limits={"events_per_block": 300})


def listed(frame):
    found = {}
    for row in sorted(frame.collect(), key=lambda row: row["rank"]):
        found.setdefault(row["user_id"], []).append(row["item_id"])
    return as_text(found)


def test_lists_equal_those_in_memory_and_survive_saving(data, session, tmp_path):
    settings = session.conf.getAll
    past = data.before("1970-01-21 09:00")  # midnight UTC
    fitted = past.fit("cooccurrence", window=3)
    expected = items_only(recommend(log_of(EVENTS, as_of=20 * DAY), {"type": "cooccurrence", "window": 3}, 5))
    lists = fitted.recommend(5)
    assert listed(lists) == expected
    assert dict(lists.dtypes)["user_id"] == "int"
    assert session.conf.getAll == settings

    (tmp_path / "mine.txt").write_text("stays")
    data.fit("popular").save(tmp_path)
    fitted.save(tmp_path)
    loaded = alsolike.load(tmp_path, session)
    some = session.createDataFrame([("7",), ("007",), (None,)], "user_id string")
    popular = [str(row.item_id) for row in loaded.popular().orderBy("rank").collect()]
    assert listed(loaded.recommend(users=some)) == {"7": expected["7"], "007": popular}
    assert listed(by_list := loaded.recommend(users=[7, 999], explain=True)) == {"7": expected["7"], "999": popular}
    assert dict(by_list.dtypes)["user_id"] == "int"
    assert {user: as_text({0: ids(online.load(tmp_path).recommend(user))})["0"] for user in expected} == expected
    assert loaded.recommend(5, some.limit(0)).count() == 0
    assert loaded.settings == {"type": "cooccurrence", "window": 3}
    assert (tmp_path / "mine.txt").exists()
    assert len(list(tmp_path.rglob("model.bin"))) == 1

    had = {(str(row["user_id"]), str(row["item_id"])) for row in EVENTS.to_pylist()}
    fresh = listed(data.refresh(loaded).recommend(5))
    assert len(fresh) == 60
    assert not had & {(user, item) for user, items in fresh.items() for item in items}


@pytest.mark.parametrize("model", ["cooccurrence", "als", "auto"])
def test_given_pairs_get_the_score_and_rank_that_they_have_in_the_lists(model):
    log = log_of(EVENTS, events_per_block=300)
    recommender, asked = fit(log, model), [(user, item) for user in range(0, 70, 3) for item in range(45)]
    pairs = pa.table(list(zip(*asked * 2, strict=True)), ["user_id", "item_id"])
    tables = scored_pairs(InMemory([pairs]), recommender, log, Rules.of(log, goal_of(log)), 5).collect()
    found = {(row["user_id"], row["item_id"]): row for row in pa.concat_tables(tables).to_pylist()}
    assert sum(map(len, tables)) == len(found) == 20 * log.item_count
    ranked = {
        (user, item): (rank, score, source)
        for user, rows in lists_of(recommender, log, 5).items()
        for rank, (item, score, source) in enumerate(rows, 1)
        if int(user) % 3 == 0
    }
    assert {pair: row["rank"] for pair, row in found.items() if row["rank"]} == {
        pair: rank for pair, (rank, _, _) in ranked.items()
    }
    own = {pair: score for pair, (_, score, source) in ranked.items() if source == model}
    assert {pair: found[pair]["score"] for pair in own} == pytest.approx(own, rel=1e-4)
    for (user, item), row in found.items() if model == "auto" else ():
        assert (user, item) in own or row["score"] < min(score for pair, score in own.items() if pair[0] == user)


def test_a_pipeline_transforms_is_judged_and_is_loaded_again(events, session, tmp_path):
    columns = {"userCol": "Who", "itemCol": "what.id"}
    recommender = Recommender(model="cooccurrence", timeCol="When", repeats=False, **columns).setK(5)
    pipeline = Pipeline(stages=[SQLTransformer(statement="SELECT * FROM __THIS__"), recommender])
    pipeline.save(str(tmp_path / "estimator"))
    again = Pipeline.load(str(tmp_path / "estimator"))
    again.fit(events, {again.getStages()[1].window: 3}).save(str(tmp_path / "model"))
    model = PipelineModel.load(str(tmp_path / "model"))

    lists = items_only(recommend(log_of(EVENTS), {"type": "cooccurrence", "window": 3}, 5))
    nested = model.stages[1].recommendForAllUsers(5).collect()
    assert as_text({row["Who"]: [one["what.id"] for one in row["recommendations"]] for row in nested}) == lists

    second = float(lists["1"][1])
    rows = [(1, second, "a"), (1, second, "twice"), (1, 999.0, "new item"), (999, 1.0, "new user"), (None, 1.0, "none")]
    scored = model.transform(session.createDataFrame(rows, ["Who", "what.id", "note"]))
    found = {row["note"]: (np.isnan(row["prediction"]), row["list_rank"]) for row in scored.collect()}
    assert found == {"a": (False, 2), "twice": (False, 2)} | dict.fromkeys(
        ["new item", "new user", "none"], (True, None)
    )
    of_user_1 = (1 / np.log2(3)) / (1 + 1 / np.log2(3))
    assert TopKEvaluator(**columns).evaluate(scored) == pytest.approx(of_user_1 / 2)
    only_a = model.stages[1].setEventCol("note").setTarget("A").transform(scored.drop("prediction", "list_rank"))
    assert TopKEvaluator(**columns).evaluate(only_a) == pytest.approx(1 / np.log2(3))


def test_als_stands_in_for_pyspark_mls(session, tmp_path):
    random = np.random.default_rng(0)
    users, items = random.normal(size=(150, 2)), random.normal(size=(40, 2))
    user, item = np.nonzero(random.random((150, 40)) < 0.6)
    ratings = session.createDataFrame(
        pa.table(
            {
                "user": user.astype("int32"),
                "item": item.astype("int32"),
                "rating": 3 + (users[user] * items[item]).sum(1),
            }
        )
    )
    training, test = ratings.randomSplit([0.9, 0.1], seed=1)
    assert {param.name for param in StockALS().params} <= {param.name for param in ALS().params}
    ALS(rank=2, maxIter=10, regParam=0.01, numUserBlocks=3).fit(training).save(str(tmp_path / "als"))
    model, stock = (
        ALSModel.load(str(tmp_path / "als")),
        StockALS(maxIter=1, numUserBlocks=1, numItemBlocks=1).fit(training),
    )
    assert model.rank == 2
    assert model.transform(test).dtypes == stock.transform(test).dtypes
    assert model.recommendForAllUsers(3).dtypes == stock.recommendForAllUsers(3).dtypes
    assert model.transform(test).agg(F.avg((F.col("prediction") - F.col("rating")) ** 2)).first()[0] < 0.02
    implicit = ALS(implicitPrefs=True, rank=2, maxIter=2, coldStartStrategy="drop").fit(training)
    assert implicit.transform(session.createDataFrame([(0, 0), (-1, 0)], "user int, item int")).count() == 1


def test_frames_stand_for_exclusions_pairs_and_vectors(session):
    rated = session.createDataFrame(
        EVENTS.append_column("value", pa.array([4] * len(EVENTS))).drop_columns("timestamp")
    )
    barred = session.createDataFrame([(1, item) for item in range(38)], "user_id long, item_id long")
    data = alsolike.read(rated, repeats=True, rules={"exclude": barred})
    assert sorted(listed(data.fit("als", iterations=1).recommend(5))["1"]) == ["38", "39"]
    predicted = data.ratings(pairs=barred, predictors="biases", split="random")["predicted_ratings"]
    assert [row["rating"] for row in predicted.collect()] == [4] * 38
    own = session.createDataFrame([(0, [1.0, 0.0]), (1, [0.6, 0.8])], "item_id long, vector array<double>")
    pair = session.createDataFrame([(0, 1)], "item_id long, related_id long")
    (row,) = data.vectors(own=own, weight=0, pairs=pair, similar=0).tables["similarities"].collect()
    assert row["similarity"] == pytest.approx(0.6)


def test_a_rule_finds_the_catalogues_ids_under_their_name_in_the_events(events, session):
    items = session.createDataFrame([(item, item % 2) for item in range(40)], ["what.id", "stock"])
    columns = {"user": "Who", "item": "what.id", "time": "When"}
    data = alsolike.read(events, **columns, items=items, repeats=True, rules={"eligible": "stock > 0"})
    assert {row["item_id"] % 2 for row in data.fit("popular").recommend().collect()} == {1}


def test_each_key_of_each_model_is_a_param():
    names = {param.name for param in Recommender().params}
    assert {key for model in MODELS.values() for key in model.model_fields} - names == {"type"}


def test_bad_calls_name_their_cause(data, events, tmp_path):
    fitted = data.fit("popular")
    for call, cause in [
        (lambda: alsolike.read(events), "no column 'user_id'"),
        (lambda: alsolike.read(events.toPandas()), "createDataFrame"),
        (lambda: alsolike.read({"path": "events.csv"}), "spark.read"),
        (lambda: alsolike.read(events, output="out"), "unknown key 'output'"),
        (lambda: alsolike.read(events.withColumn("Who", F.lit(0.5)), user="Who", item="what.id", time=None), "whole"),
        (lambda: data.fit("als", rnak=3), "Did you mean 'rank'"),
        (lambda: data.before("2030-01-01"), "earlier time"),
        (lambda: data.before("yesterday"), "not a time"),
        (lambda: fitted.recommend(0), "from 1 to"),
        (lambda: fitted.score(events.withColumn("Score", F.lit(1)), "Who", "what.id"), "already has"),
        (lambda: alsolike.load(tmp_path), "No model was saved"),
        (lambda: Recommender(usercol="Who"), "Did you mean 'userCol'"),
        (lambda: Recommender(rules={"exclude": events}).write(), "`rules` cannot be saved"),
        (lambda: ALS().fit(events), "Set `userCol`"),
        (lambda: alsolike.read("logs/events.csv"), "spark.read"),
        (lambda: data.before("1970-01-10").refresh(fitted), "later than the log's"),
    ]:
        with pytest.raises(InputError, match=cause):
            call()


def test_keys_change_a_model_that_is_given_as_an_object(data):
    assert data.fit(Als(iterations=1), rank=8).settings == {"type": "als", "iterations": 1, "rank": 8}


def test_many_iterations_of_mllib_do_not_overflow_the_stack(session):
    data = alsolike.read(session.createDataFrame(EVENTS.drop_columns("timestamp")), repeats=True)
    assert data.fit("als", solver="mllib", rank=2, iterations=30).recommend(1).count() == 60


@pytest.mark.parametrize("model", ["auto", "popular"])
def test_a_refresh_with_a_few_events_adds_them_to_the_models_log(session, tmp_path, model):
    def frame(rows):
        return session.createDataFrame(events_table(rows))

    old = [(row["user_id"], row["item_id"], 200 + row["timestamp"] / DAY) for row in EVENTS.to_pylist()]
    items, users = session.range(40).toDF("item_id"), session.range(60).toDF("user_id").withColumn("side", F.lit("x"))
    fitted = alsolike.read(frame(old), items=items, users=users, repeats=False).fit(model)
    before = listed(fitted.recommend(5))
    strangers = [(user, item, 900) for user in (101, 102) for item in (37, 39)]
    own = [row for row in old if row[0] == 2]
    few = [(100, 0, 900), (1, int(before["1"][0]), 900), *own, *strangers]
    alsolike.read(frame(few), repeats=False).refresh(fitted).save(tmp_path)
    refreshed = alsolike.load(tmp_path, session)
    lists = listed(refreshed.recommend(5))
    assert lists.keys() == {"1", "2", "100", "101", "102"}
    assert {len(items) for items in lists.values()} == {5}
    assert not {"37", "39"} & {*lists["100"]}
    assert not {*lists["1"]} & {before["1"][0], *(str(item) for user, item, _ in old if user == 1)}
    assert refreshed.popular(5).collect() == fitted.popular(5).collect()
    assert refreshed.log.summary.events == len(old) + len(few) - len(own) - (len(own) - len({*own}))


def test_implicit_als_takes_a_negative_rating_as_pyspark_ml_does(session):
    rows = [(user, item, 1.0) for user in range(40) for item in range(user % 2, 12, 2) if (user, item) != (0, 0)]
    pairs, scores = session.createDataFrame([(0, 0)], "user int, item int"), []
    for estimator in (StockALS(numUserBlocks=1, numItemBlocks=1), ALS()):
        estimator.setParams(implicitPrefs=True, rank=4, maxIter=8, regParam=0.01, alpha=10.0, seed=1)
        for more in ([], [(0, 0, -10.0)]):
            ratings = session.createDataFrame(rows + more, "user int, item int, rating float")
            scores.append(estimator.fit(ratings).transform(pairs).first()["prediction"])
    assert scores[2] == pytest.approx(scores[0], abs=0.15)
    assert scores[3] == pytest.approx(scores[1], abs=0.15)
    assert scores[3] < scores[2] / 3


def test_the_evaluator_takes_no_low_rating_for_a_hit(session):
    rows = [(user, item, 5.0) for user in range(1, 9) for item in range(user // 4 + 2)] + [(0, 9, 1.0)]
    model = Recommender(model="popular", ratingCol="stars", k=2)
    model = model.fit(session.createDataFrame(rows, "user_id int, item_id int, stars double"))
    held_out = session.createDataFrame(
        [(0, 0, 1.0), (0, 1, 1.0), (0, 3, 5.0)], "user_id int, item_id int, stars double"
    )
    assert TopKEvaluator().evaluate(model.transform(held_out)) == 0
    assert TopKEvaluator().evaluate(model.transform(held_out.withColumn("stars", 6 - F.col("stars")))) == 1


def test_such_a_refresh_keeps_the_models_signals_rules_and_id_types(session, tmp_path):
    rows = [(f"u{user}", item, 200, "like") for user in range(9) for item in ["a", "1", "2", "3", "4"][: 1 + user % 5]]
    events = session.createDataFrame(events_table(rows, "event"))
    items = session.createDataFrame([(item, item != "2") for item in "a1234"], "item_id string, fine boolean")
    rules = {"eligible": "fine", "exclude": session.createDataFrame([("u0", "4")], "user_id string, item_id string")}
    alsolike.read(events, items=items, signals={"meh": "negative"}, rules=rules, repeats=True).fit("popular").save(
        tmp_path
    )
    few = session.createDataFrame(events_table([("u0", 1, 201, "meh")], "event"))
    assert listed(alsolike.read(few).refresh(alsolike.load(tmp_path, session)).recommend(5)) == {"u0": ["a", "3"]}


def test_dataframes_may_name_their_ids_as_the_events_do(spark, tmp_path):
    rows = [(user, item, 1_700_000_000 + item * 86_400) for user in range(6) for item in range(user + 1)]
    events = spark.createDataFrame(rows, "who long, sku long, timestamp long")
    never = spark.createDataFrame([(0, 1)], "who long, sku long")
    data = alsolike.read(events, user="who", item="sku", repeats=False, horizon="2d", rules={"exclude": never})
    data.fit("popular").save(tmp_path)
    fitted = alsolike.load(tmp_path)
    assert {(row.user_id, row.item_id) for row in fitted.recommend(users=never).collect()} == {
        (0, i) for i in range(2, 6)
    }
    assert fitted.score(never).columns == ["who", "sku", "score"]
    lists = spark.createDataFrame([(3, 3, 1)], "who long, sku long, rank long")
    metrics = data.evaluate(lists, as_of="2023-11-17").where(
        "model = 'lists' AND metric = 'hit_rate' AND slice = 'all'"
    )
    assert metrics.first().value == pytest.approx(1 / 3)


def test_als_starts_from_a_previous_model(spark):
    def lists(fitted):
        return sorted(fitted.recommend(3).collect())

    data = alsolike.read(spark.createDataFrame(random_events(0).drop_columns("timestamp")), repeats=True)
    first = data.fit("als", rank=4, iterations=1, warm_start=True)
    assert lists(data.fit("als", rank=4, iterations=1, previous=first)) == lists(first)
    assert lists(data.fit("als", rank=4, iterations=1, warm_start=True, previous=first)) != lists(first)


def test_a_refreshed_model_keeps_its_k(spark):
    events = spark.createDataFrame(random_events(0).drop_columns("timestamp"))
    fitted = alsolike.read(events, repeats=True, k=3).fit("popular")
    for newer in (events, events.limit(5)):
        assert alsolike.read(newer, repeats=True).refresh(fitted).popular().count() == 3
