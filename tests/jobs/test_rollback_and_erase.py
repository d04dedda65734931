"""One output over several nights. checks/ has the longer stories."""

import os
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from alsolike.dataset.ids import Ids
from alsolike.engine import codec
from alsolike.errors import InputError
from alsolike.io import tracking
from alsolike.io.artifact_layout import new_run_id
from alsolike.io.artifacts import Workspace
from alsolike.io.delta import locks
from alsolike.io.files import Files
from alsolike.jobs import report
from alsolike.models.als import Als
from alsolike.ranking.fallback_chain import ModelSettings, fit_models
from alsolike.ranking.refreshing import with_counts_refitted
from alsolike.ranking.user_vectors import without_vectors_of
from helpers import (
    as_text,
    events_table,
    fit,
    goal_of,
    items_only,
    lists_of,
    log_of,
    random_events,
    recommend,
    write_events,
)


def test_guards_refresh_rollback_and_erasure(project, spark):
    table = random_events(0, users=80, items=200, events=3000)
    names = pc.binary_join_element_wise("user", table["user_id"].cast(pa.string()), "end", "-")
    table = table.set_column(0, "user_id", names)
    write_events(project, table, model="popular", k=3)
    project.run("run", "--as-of", "1970-01-25")
    first = project.lists()

    assert "looks stalled" in project.refusal("run", "--as-of", "1970-02-05")
    assert "Only 1 users" in project.refusal("prepare", "--set", "events.where=user_id = 'user-1-end'")

    project.run("prepare")
    project.run("recommend")
    assert as_text(project.lists()) == items_only(recommend(log_of(table), "popular", 3)) != first
    assert "has the user 'user-7'. Nothing was changed" in project.refusal("erase", "--user", "user-7")
    project.run("rollback")
    assert project.lists() == first
    assert project.table("popular")["as_of"].unique() == project.table("recommendations")["as_of"].unique()
    assert "no earlier version" in project.refusal("rollback")

    (theirs := project.output / "recommendations/part-of-mine.parquet").write_text("mine")
    under_way = Workspace(spark, str(project.output)).begin("models", new_run_id(), 0)
    message = project.refusal("erase", "--user", "user-7-end", "typo", writes=True)
    assert "has the user 'typo'. The others are erased" in message
    under_way.write_value("recommender", "user-7-end")
    with pytest.raises(InputError, match="erased while this job ran"):
        under_way.complete({})
    assert project.lists() == {user: items for user, items in first.items() if user != "user-7-end"}
    stored = b"".join(path.read_bytes() for path in project.output.rglob("*") if path.is_file())
    assert (b"user-7-end" in stored, b"user-8-end" in stored, theirs.exists()) == (False, True, True)


def test_after_a_rollback_the_restored_nights_steps_stay_and_are_used(project):
    write_events(project, random_events(0), k=3)
    project.run("run", "--as-of", "1970-01-20")
    first, artifacts = project.lists(), set(project.output.glob("_alsolike/[lm]*/*"))
    project.run("run", "--as-of", "1970-01-22", "--set", "model=popular", "--force")
    project.run("rollback")
    project.run("clean", "--now")
    assert set(project.output.glob("_alsolike/[lm]*/*")) == artifacts
    project.run("recommend")
    assert project.lists() == first


def test_a_refresh_counts_again_inside_two_stages():
    """Where nothing else is fitted or learnt, it therefore equals training, also for users without events."""
    candidates = [{"type": "popular", "name": "recent", "confidence": {"half_life": "2d"}}, "trending"]
    weights = {"share.recent": 1, "share.trending": 0.3, "item.users_half_life_1": 0.5}
    model = {"type": "two_stage", "candidates": candidates, "weights": weights, "rankers": []}
    table = random_events(0, items=200)
    newer = log_of(pa.concat_tables([table, events_table([(user, 777, 31) for user in range(30)])]))
    stored, trained = fit(log_of(table), model).on(newer.catalogue.ids), fit(newer, model)
    refreshed = with_counts_refitted(stored, [{"type": "popular"}], newer, goal_of(newer))
    assert lists_of(refreshed, newer, 5) == lists_of(trained, newer, 5) != lists_of(stored, newer, 5)
    assert lists_of(refreshed.for_cold_users, newer, 5) == lists_of(trained.for_cold_users, newer, 5)


def test_erasing_reaches_the_vectors_that_models_hold_for_each_user():
    log, hybrid = log_of(random_events(0)), {"type": "hybrid", "rank": 2, "epochs": 1}
    stages = {"type": "two_stage", "candidates": [hybrid], "weights": {"share.hybrid": 1}, "rankers": []}
    sources = fit_models(ModelSettings(model=stages, fallback=[hybrid]), log, goal_of(log)).scorers
    erased, other = (Ids.encode(pa.array([user]))[0] for user in ("7", "8"))
    stored = b"".join(codec.encode(sources | without_vectors_of(erased, sources)))
    assert (stored.count(erased.hashes.tobytes()), stored.count(other.hashes.tobytes())) == (0, 2)


def test_writers_take_turns_and_a_dead_one_is_passed(spark, tmp_path):
    (claims := tmp_path / "_alsolike/claims").mkdir(parents=True)
    (claims / f"claim-{locks._machine()}-99999999-00000000").touch()
    (elsewhere := claims / "claim-000000000000-1-00000000").touch()
    os.utime(elsewhere, (0, time.time() - locks.LEASE_SECONDS - 1))
    files, entries, together = Files(spark), [], threading.Barrier(3)

    def write(number):
        together.wait()
        with locks.writing(files, str(tmp_path)):
            entries.append(number)
            time.sleep(0.2)
            entries.append(number)

    list(ThreadPoolExecutor(3).map(write, range(3)))
    assert entries[::2] == entries[1::2]
    assert list(claims.iterdir()) == []


def test_a_silent_mlflow_server_costs_one_wait_and_a_warning(monkeypatch, caplog):
    monkeypatch.setattr(tracking, "_PATIENCE_SECONDS", 1)
    monkeypatch.setattr(tracking.logger, "handlers", [caplog.handler])
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:hunter2@127.0.0.1:{silent.getsockname()[1]}")
        tracker, start = tracking.Tracker(tracking.Tracking(), "run", "id", {}), time.monotonic()
        for _ in range(5):
            tracker.nested("trial", {}, {})
        tracker.finish(True)
        assert time.monotonic() - start < 4
    assert "not in MLflow: no answer within 1 s" in caplog.text
    assert "hunter2" not in caplog.text


def test_one_warm_iteration_of_als_stays_where_many_cold_ones_end():
    log = log_of(random_events(0))

    def similarities(model):
        factors = model.fit(log, goal_of(log))
        vectors = factors.vectors[np.argsort(factors.items)]
        return factors, vectors @ vectors.T

    settled, expected = similarities(Als(rank=4, iterations=60))
    _, cold = similarities(once := Als(rank=4, iterations=1))
    _, warm = similarities(once.starting_from(settled))
    assert np.abs(warm - expected).max() < 0.05 * np.abs(cold - expected).max()
    assert Als(rank=5).starting_from(settled) == Als(rank=5)


def test_a_part_of_the_log_does_not_pass_for_all_of_it(project):
    write_events(project, random_events(0))
    project.run("prepare")
    project.run("train")
    write_events(project, events_table([(100, 1, 31), (101, 2, 31)]))
    project.run("prepare")
    assert "has 2 events, and the model was trained on 900" in project.refusal("recommend")


def test_a_report_that_is_under_way_does_not_outlive_an_erasure(project, spark, monkeypatch):
    def erasing_first(config, evaluated):
        Workspace(spark, config.output).begin_erasure()
        return build_report(config, evaluated)

    build_report = report.build_report
    monkeypatch.setattr(report, "build_report", erasing_first)
    write_events(project, random_events(0), model="popular", evaluation={"fit_vectors": False})
    assert "erased while this job ran" in project.refusal("report", writes=True)
    assert not (project.output / "report.html").exists()
