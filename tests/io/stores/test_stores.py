"""Each store on a real server, without Spark."""

import json
import re
import secrets
import socket
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pyarrow as pa
import pytest
import redis

from alsolike.errors import InputError
from alsolike.io.stores import postgres
from alsolike.io.stores import redis as redis_store
from alsolike.io.stores.settings import Export
from alsolike.io.stores.store import Lists, Owner
from alsolike.jobs.export import open_store
from exported import exported, hidden_lists
from servers import PASSWORD, free_port, postgres_server, redis_server

OWNER, AS_OF = Owner("key", "/shop/out"), "2024-01-01T00:00:00Z"
PAGE = (Path(__file__).parents[3] / "docs/reference/export.md").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def redis_url():
    with redis_server() as url:
        yield url


@pytest.fixture(scope="module")
def postgres_url():
    with postgres_server("fsync=off") as url:
        yield url


@pytest.fixture(params=["redis", "postgres"])
def url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def prefix():
    return f"test_{secrets.token_hex(4)}"


def night(item, users=("a", "b")):
    items = [{"item_id": item}]
    return {"recommendations": dict.fromkeys(users, items), "popular": {"all": items}}


def batches(lists):
    return [Lists(name, pa.array(list(of)), pa.array(list(map(json.dumps, of.values())))) for name, of in lists.items()]


def staged(url, prefix, lists, owner=OWNER, take_over=False):
    (store := open_store(url, prefix)).begin(owner, take_over)
    store.write("part", batches(lists))
    return store


def finish(store, lists):
    try:
        store.switch({name: len(of) for name, of in lists.items()}, AS_OF)
    finally:
        store.clean_up()


def export(url, prefix, lists, **options):
    finish(staged(url, prefix, lists, **options), lists)


def test_an_export_replaces_the_last_whole_and_only_at_its_switch(url, prefix):
    export(url, prefix, old := night("old") | {"related:gone": {"x": [{"item_id": "y"}]}})
    store = staged(url, prefix, new := night("new", map(str, range(7000))))
    store.write("part", batches(new))  # as when Spark repeats a task
    assert exported(url, prefix) == old
    finish(store, new)
    assert (exported(url, prefix), hidden_lists(url, prefix)) == (new, 0)


def test_an_attempt_that_dies_half_way_is_made_good_by_the_next(url, prefix):
    def dying():
        yield batches(night("new"))[0]
        raise MemoryError

    (store := open_store(url, prefix)).begin(OWNER, False)
    with pytest.raises(MemoryError):
        store.write("part", dying())
    store.write("part", batches(night("new")))
    finish(store, night("new"))
    assert exported(url, prefix) == night("new")


def test_missing_lists_stop_the_switch(url, prefix):
    export(url, prefix, night("old"))
    with pytest.raises(InputError, match="holds 1 lists of 'recommendations', but 2 were written"):
        finish(staged(url, prefix, night("new", "a")), night("new"))
    assert (exported(url, prefix), hidden_lists(url, prefix)) == (night("old"), 0)


def test_an_overtaken_export_can_neither_write_nor_switch_nor_delete(url, prefix):
    first, second = staged(url, prefix, night("first", "ax")), staged(url, prefix, night("second"))
    with pytest.raises(InputError, match="has taken over"):
        first.write("another", batches(night("first")))
    with pytest.raises(InputError, match="has taken over"):
        finish(first, night("first"))
    finish(second, night("second"))
    with pytest.raises(InputError, match="has taken over"):
        second.write("late", batches(night("late")))
    assert (exported(url, prefix), hidden_lists(url, prefix)) == (night("second"), 0)


def test_another_output_needs_its_own_prefix_or_leave_to_take_over(url, prefix):
    export(url, prefix, night("ours"))
    export(url, f"{prefix}_2", night("theirs"), owner=(other := Owner("other", "/blog/out")))
    with pytest.raises(InputError, match="holds the export of another output, /shop/out"):
        export(url, prefix, night("theirs"), owner=other)
    assert exported(url, prefix) == night("ours")
    export(url, prefix, night("theirs"), owner=other, take_over=True)
    assert exported(url, prefix) == night("theirs")


@pytest.mark.parametrize("name", ["export", "popular"])
def test_others_keys_stay(redis_url, prefix, name):
    (client := redis.from_url(redis_url)).hset(key := f"{prefix}:{name}", "all", "theirs")
    with pytest.raises(InputError, match=f"the key '{key}', which alsolike did not write"):
        export(redis_url, prefix, night("new"), take_over=True)
    assert client.hgetall(key) == {b"all": b"theirs"}
    assert not client.exists(f"{prefix}:recommendations")


@pytest.mark.parametrize("name", ["export", "lists", "related"])
def test_others_tables_stay(postgres_url, prefix, name):
    with psycopg.connect(postgres_url, autocommit=True) as database:
        database.execute(f"CREATE SCHEMA {prefix}; CREATE TABLE {prefix}.{name} AS SELECT 1 AS generation")
        with pytest.raises(InputError, match=f"{prefix}.{name}, which alsolike did not write"):
            export(postgres_url, prefix, night("new"), take_over=True)
        assert database.execute(f"SELECT * FROM {prefix}.{name}").fetchall() == [(1,)]


def test_readers_see_no_mix_and_no_gap(url, prefix):
    done, seen = threading.Event(), set()

    def read_redis():
        client = redis.from_url(url)
        while not done.is_set():
            both = client.pipeline().hget(f"{prefix}:recommendations", "a").hget(f"{prefix}:popular", "all").execute()
            seen.add(tuple(json.loads(items)[0]["item_id"] for items in both))

    def read_postgres():
        query = (
            f"SELECT (SELECT item_id FROM {prefix}.recommendations WHERE user_id = 'a'), item_id FROM {prefix}.popular"
        )
        with psycopg.connect(url) as database:  # one long transaction, with a prepared statement
            while not done.is_set():
                (both,) = database.execute(query).fetchall()
                seen.add(both)

    export(url, prefix, night("0"))
    with ThreadPoolExecutor() as pool:
        reader = pool.submit(read_redis if url.startswith("redis") else read_postgres)
        try:
            for number in range(1, 12):
                export(url, prefix, night(str(number)))
        finally:
            done.set()
        reader.result()
    assert len(seen) > 3
    assert all(own == popular for own, popular in seen)


@pytest.mark.parametrize("level", ["REPEATABLE READ", "SERIALIZABLE"])
def test_old_snapshots_grants_and_views_outlast_an_export(postgres_url, prefix, level):
    with psycopg.connect(postgres_url, autocommit=True) as admin:
        admin.execute(f"CREATE ROLE {prefix} LOGIN PASSWORD '{PASSWORD}'; CREATE SCHEMA AUTHORIZATION {prefix}")
        export(url := postgres_url.replace("shop", prefix) + "?options=-clock_timeout%3D5s", prefix, night("old"))
        admin.execute(f"CREATE VIEW {prefix}.mine AS SELECT item_id FROM {prefix}.popular; CREATE ROLE {prefix}_site")
        admin.execute(f"GRANT USAGE ON SCHEMA {prefix} TO {prefix}_site")
        admin.execute(f"GRANT SELECT ON {prefix}.popular, {prefix}.mine TO {prefix}_site")
    query = f"SELECT item_id FROM {prefix}.mine UNION ALL SELECT item_id FROM {prefix}.popular"
    with psycopg.connect(postgres_url) as reading, psycopg.connect(postgres_url) as not_yet_reading:
        for database in reading, not_yet_reading:
            database.execute(f"SET TRANSACTION ISOLATION LEVEL {level}; SET ROLE {prefix}_site; SELECT 1")
        reading.execute(query)
        export(url, prefix, night("new"))
        for database in reading, not_yet_reading:
            assert database.execute(query).fetchall() == [("old",)] * 2
            database.commit()
            assert database.execute(query).fetchall() == [("new",)] * 2


def test_the_views_find_a_list_by_the_index(postgres_url, prefix):
    lists = night("x", map(str, range(5000)))
    export(postgres_url, prefix, lists | {"related:similar": lists["recommendations"]})
    with psycopg.connect(postgres_url) as database:
        for query in re.findall(r"^SELECT .*", PAGE.replace("alsolike.", f"{prefix}."), re.M):
            assert "Seq Scan on lists" not in str(database.execute(f"EXPLAIN {query}").fetchall())


def test_the_manuals_reader_and_acl_user_work(redis_url):
    rights = re.search(r"An ACL user needs `(.*)`", PAGE)[1].split()
    redis.from_url(redis_url).execute_command("ACL", "SETUSER", "job", "on", f">{PASSWORD}", *rights)
    lists = night("own") | {"popular": {"all": [{"item_id": "top"}]}, "related:similar": {"x": [{"item_id": "y"}]}}
    for _ in range(2):
        export(redis_url.replace("//:", "//job:"), "alsolike", lists)
    exec(re.search(r"```python\n(.*?)```", PAGE, re.S)[1], names := {"url": redis_url})
    found = names["recommend"]("a"), names["recommend"]("new"), names["related"]("x", "similar")
    assert [items[0]["item_id"] for items in found] == ["own", "top", "y"]


def test_a_user_who_may_not_rename_leaves_the_old_lists(redis_url, prefix):
    redis.from_url(redis_url).execute_command("ACL", "SETUSER", prefix, "on", f">{PASSWORD}", "~*", "+@all", "-rename")
    export(redis_url, prefix, night("old"))
    with pytest.raises(InputError, match="refused the export"):
        export(redis_url.replace("//:", f"//{prefix}:"), prefix, night("new"))
    assert exported(redis_url, prefix) == night("old")


@pytest.mark.parametrize("policy", ["noeviction", "allkeys-lru"])
def test_a_full_redis_keeps_the_old_lists_and_others_keys(policy, prefix):
    with redis_server("--maxmemory", "8mb", "--maxmemory-policy", policy) as url:
        (client := redis.from_url(url)).set("theirs", 1)
        export(url, prefix, night("old"))
        (store := open_store(url, prefix)).begin(OWNER, False)
        with pytest.raises(InputError, match="too little memory"):
            store.write("part", (batches(night("x" * 100_000, [str(user)]))[0] for user in range(200)))
        store.clean_up()
        assert (exported(url, prefix), hidden_lists(url, prefix), client.get("theirs")) == (night("old"), 0, b"1")


def test_a_cluster_is_refused():
    options = "--cluster-enabled", "yes", "--cluster-port", str(free_port())
    with redis_server(*options) as url, pytest.raises(InputError, match="Redis Cluster"):
        open_store(url, "alsolike").check()


def test_the_password_may_come_from_the_environment_or_be_percent_encoded(url, monkeypatch):
    bare = url.replace(f":{PASSWORD}", "")
    with pytest.raises(InputError, match="cannot be used"):
        open_store(bare, "alsolike").check()
    monkeypatch.setenv(variable := "REDISCLI_AUTH" if url.startswith("redis") else "PGPASSWORD", PASSWORD)
    store = open_store(bare, "alsolike")
    monkeypatch.setenv(variable, "a wrong one")  # an executor has another environment
    store.check()
    open_store(url.replace("-", "%2D"), "alsolike").check()


def test_a_server_that_cannot_be_used_is_reported_quickly_and_without_the_password(url, monkeypatch):
    for module in postgres, redis_store:
        monkeypatch.setattr(module, "CONNECT_SECONDS", 2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for wrong, message in [
            (url.replace(PASSWORD, "hunter2-wrong"), "cannot be used: .*password"),
            (re.sub(r":\d+/", f":{free_port()}/", url), "cannot be used: .*refused"),
            (re.sub(r":\d+/", f":{silent.getsockname()[1]}/", url), "cannot be used: .*[Tt]imeout"),
            (f"{url}?pasword=hunter2", "does not understand"),
            (url.replace(PASSWORD, "hunter2%zz"), "does not understand|cannot be used"),
            (f"{url}x", "does not understand|does not exist"),
        ]:
            start = time.monotonic()
            with pytest.raises(InputError, match=message) as caught:
                open_store(wrong, "alsolike").check()
            assert time.monotonic() - start < 10
            assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    "url",
    [
        "mysql://me:hunter2@localhost",
        "redis:/:hunter2@localhost",
        "redis://:hunter2",
        "redis://:a@hunter2@localhost",
        "redis://localhost:1/hunter2@localhost",
        "postgresql://me:hunter2#@localhost/shop",
        "postgresql://me:a hunter2@localhost/shop",
        "postgresql://me:[hunter2@localhost/shop",
        "host=localhost password=hunter2",
    ],
)
def test_a_malformed_url_is_refused_without_being_shown(url):
    with pytest.raises(InputError, match="the URL must") as caught:
        Export().with_url(url)
    assert "hunter2" not in str(caught.value)
