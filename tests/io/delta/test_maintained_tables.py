"""Our tables while other programs maintain them. checks/test_maintenance.py takes each layout through every job."""

import shutil
import uuid
from datetime import timedelta

import pytest
from pyspark.sql import functions as F

from alsolike.engine.on_spark import OnSpark
from alsolike.errors import InputError
from alsolike.io.artifact_layout import new_run_id
from alsolike.io.artifacts import Workspace
from alsolike.io.delta import locks
from alsolike.io.delta.tables import Table
from maintenance import ALL_FEATURES, age, detail, expire_log, holding, set_properties, sql


@pytest.fixture
def table(spark, tmp_path):
    return Table.under(spark, str(tmp_path), "recommendations")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "recommendations"


def publish(table, night, *users):
    rows = table.spark.range(1, numPartitions=1).select(F.explode(F.lit(list(users))).alias("user_id"))
    return table.replace(rows, night, f"night-{night}")


def users_of(table):
    return sorted(row["user_id"] for row in table.read().collect())


def like_deltas(folder, original):
    folder.mkdir(exist_ok=True)
    return shutil.copy(original, folder / f"part-00000-{uuid.uuid4()}-c000.snappy.parquet")


@pytest.mark.parametrize("expired", [False, True])
def test_cleaning_spares_a_write_that_is_under_way_and_peoples_files(spark, table, folder, expired):
    publish(table, 1, "old")
    (replaced,) = folder.glob("*.parquet")
    under_way, dead, exported = (like_deltas(place, replaced) for place in (folder, folder, folder / "export"))
    theirs = shutil.copy(replaced, folder / "mine.parquet")
    publish(table, 2, "new")
    age([dead, exported, theirs], days=2)
    if expired:
        expire_log(spark, folder)
    assert table.delete_versions(timedelta(0))
    assert set(holding(folder, "old")) & set(folder.rglob("*.parquet")) == {under_way, exported, theirs}
    assert users_of(table) == ["new"]


def test_a_version_stays_for_its_time_from_when_it_was_replaced(table, folder):
    publish(table, 1, "old")
    age(folder.rglob("*"), days=40)
    publish(table, 2, "new")
    assert not table.delete_versions(timedelta(days=30))
    table.restore(0, table.note_of(0))
    assert (users_of(table), table.note()["run"], table.commits()[0].operation) == (["old"], "night-1", "RESTORE")


def test_purging_reaches_mapped_files_change_data_hidden_rows_and_the_log(spark, table, folder):
    publish(table, 1, "a-erased", "kept", "z-deleted")
    set_properties(spark, folder, ALL_FEATURES)
    publish(table, 2, "a-erased", "kept", "z-deleted")
    sql(spark, folder, "DELETE FROM TABLE_ WHERE user_id = 'z-deleted'")
    properties = detail(spark, folder)["properties"]
    table.purge(table.read().where("user_id != 'a-erased'"), table.note())
    assert holding(folder, "a-erased") == holding(folder, "z-deleted") == []
    assert (users_of(table), table.note()["run"]) == (["kept"], "night-2")
    assert detail(spark, folder)["properties"] == properties


def test_the_note_follows_somebodys_restore(spark, table, folder):
    publish(table, 1, "old")
    publish(table, 2, "new")
    sql(spark, folder, "RESTORE TABLE TABLE_ TO VERSION AS OF 0")
    assert table.note()["run"] == "night-1"
    assert [row["user_id"] for row in table.as_written_by("night-1", 1).collect()] == ["old"]


def test_a_table_that_has_lost_files_can_be_replaced(table, folder):
    publish(table, 1, "old")
    next(folder.glob("*.parquet")).unlink()
    assert (table.span(), table.note_of(0)) == (None, None)
    publish(table, 2, "new")
    assert (table.span(), users_of(table)) == ((2, 2), ["new"])


@pytest.fixture
def stall(monkeypatch, table, tmp_path):
    """Lets another job take over and do this, just after the next commit has checked its claim."""

    def arrange(meanwhile):
        def check_then_stall(files, output):
            monkeypatch.undo()
            shutil.rmtree(tmp_path / "_alsolike/claims")
            with locks.claiming(files, output):
                meanwhile()

        monkeypatch.setattr(locks, "check_claim", check_then_stall)

    return arrange


def test_a_writer_that_stood_still_does_not_overwrite_the_next(table, stall):
    publish(table, 1, "first")
    stall(lambda: publish(table, 3, "newest"))
    with pytest.raises(InputError, match="another took over"):
        publish(table, 2, "stale")
    assert (users_of(table), table.commits()[0].version) == (["newest"], 1)

    stall(lambda: publish(table, 4, "newer still"))
    with pytest.raises(InputError, match="another took over"):
        table.restore(0, {"run": "night-1"})
    assert (users_of(table), table.note()["run"]) == (["newer still"], "night-4")


def test_a_writer_that_stood_still_does_not_bring_an_erased_user_back(spark, table, tmp_path, stall):
    stall(Workspace(spark, str(tmp_path)).begin_erasure)
    with pytest.raises(InputError, match="another took over"):
        publish(table, 1, "erased")
    assert holding(tmp_path, "erased") == []


def test_a_damaged_step_is_refused_by_the_files_name(spark, tmp_path):
    artifact = Workspace(spark, str(tmp_path)).begin("lists", new_run_id(), 0)
    artifact.write_shards("lists", OnSpark.of_tables(spark.range(2, numPartitions=2)))
    artifact.complete({})
    assert len(artifact.read_shards("lists").collect()) == 2
    payload, manifest = min(tmp_path.rglob("*.parquet")), next(tmp_path.rglob("manifest.json"))
    for damage in (
        lambda: payload.write_bytes(payload.read_bytes()[:-9]),
        lambda: payload.write_text(""),
        payload.unlink,
    ):
        damage()
        with pytest.raises(InputError, match=payload.name):
            artifact.read_shards("lists")
    for with_checksum in (True, False):
        for text in (manifest.read_text()[:20], "", "[1]", "{}", '{"format": "2"}', '{"format": 2}'):
            manifest.write_text(text)
            with pytest.raises(InputError, match=r"manifest\.json is damaged"):
                artifact.manifest()["k"]
        manifest.with_name(".manifest.json.crc").unlink(missing_ok=not with_checksum)
