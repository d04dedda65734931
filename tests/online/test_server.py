"""The HTTP application, within this process, on models that are written without Spark."""

import gc
import json
import socket
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from starlette.testclient import TestClient

from alsolike import online
from alsolike.cli import command, main
from alsolike.io.artifact_layout import new_run_id
from alsolike.online.model import Source
from alsolike.online.server import live_model
from alsolike.online.server.access import Access
from alsolike.online.server.app import application
from alsolike.online.server.bodies import LARGEST_BODY
from alsolike.online.server.live_model import LiveModel
from alsolike.online.server.metrics import Metrics
from alsolike.online.server.stock_file import StockFile
from alsolike.scoring.factors import Factors
from helpers import fit, log_of, random_events, tasteful_catalogue, tasteful_log
from online_helpers import ids, save

TOKEN = "a-token-that-is-long-enough"


@pytest.fixture(scope="module")
def log():
    return tasteful_log()


@pytest.fixture
def publish(log, tmp_path):
    return lambda model, log=log: save(tmp_path / "out", log, fit(log, model))


@pytest.fixture
def start(publish, tmp_path):
    """Each call starts a worker, whose `live` is refreshed only by the test."""
    publish("cooccurrence")
    with ExitStack() as stack:

        def start(token=None, stock=None):
            live = LiveModel(online.load(tmp_path / "out"), StockFile(tmp_path, stock), Metrics())
            client = TestClient(application(live, Access(token), 3600), "http://localhost:8000")
            client.live = live
            return stack.enter_context(client)

        yield start


def listed(client, key="item_id", **body):
    response = client.post("/recommend", json=body)
    assert response.status_code == 200, response.text
    return [row[key] for row in response.json()["items"]]


def test_answers_are_those_of_python(start):
    model = (client := start()).live.model
    for path, body in [
        ("recommend", {"user": 3, "k": 4}),
        ("recommend", {"history": ["2", "nope", {"item_id": 4, "timestamp": "1970-01-30"}], "exclude": 6}),
        ("recommend", {"user": "new", "where": {"category": "bag"}, "user_attributes": {"side": "left"}}),
        ("rank", {"items": ["x", 1, "2", 39], "user": "3"}),
    ]:
        expected, answer = getattr(model, path)(**body), client.post(f"/{path}", json=body).json()
        assert answer == {
            "items": [{"item_id": row.item_id, "score": row.score, "source": row.source} for row in expected],
            "unknown_items": expected.unknown_items,
            "known_user": expected.known_user,
            "run": None,
            "as_of": model.as_of.isoformat().replace("+00:00", "Z"),
        }
        assert answer["items"]


def test_a_bad_request_names_its_field(start):
    client = start()
    for body, status, field in [
        (b"", 400, "body"),
        (b'{"user": 1', 400, "body"),
        (b'{"user": "\xff"}', 400, "body"),
        (b"[" * 100_000, 400, "body"),
        (b'{"user": %s}' % (b"[" * 800 + b"]" * 800), 422, "user"),
        (b"[]", 422, "body"),
        (b" " * LARGEST_BODY + b"{}", 413, "body"),
        (b'{"usr": 1}', 422, "usr"),
        (b'{"\\ud800": 1}', 422, "\ud800"),
        (b'{"k": 1, "k": 2}', 422, "k"),
        (b'{"k": 10001}', 422, "k"),
        (b'{"k": NaN}', 422, "k"),
        (b'{"k": %s}' % (b"9" * 5000), 422, "k"),
        (b'{"user": %s}' % (b"9" * 5000), 422, "user"),
        (b'{"user": "\\ud800"}', 422, "user"),
        (b'{"history": [%s1]}' % (b"1," * 10_000), 422, "history"),
        (b'{"history": [{"item_id": 1, "value": Infinity}]}', 422, "history.0.value"),
        (b'{"history": [1, {"item_id": 1, "timestamp": 1e300}]}', 422, "history.1.timestamp"),
        (b'{"history": [{"item_id": 1, "event": "\\udc00"}]}', 422, "history.0.event"),
        (b'{"history": [{"item_id": 1, "event": "purchse"}]}', 422, "history.event"),
        (b'{"history": [{"value": 1}]}', 422, "history.0.item_id"),
        (b'{"where": {"category": [1, NaN]}}', 422, "where.category.any_of.1"),
        (b'{"where": {"category": {"at_least": 1e999}}}', 422, "where.category.at_least"),
        (b'{"where": {"colour": "red"}}', 422, "where"),
        (b'{"user_attributes": {"side": 99999999999999999999999%s}}' % (b"9" * 400), 422, "user_attributes.side"),
        (b'{"user_attributes": {"side": "\\ud800"}}', 422, "user_attributes.side"),
        (b'{"explain": true}', 422, "explain"),
    ]:
        response = client.post("/recommend", content=body)
        assert (response.status_code, response.json().get("field")) == (status, field), body[:80]
        assert response.json()["detail"].startswith(f"In `{field}`, ")
    assert client.post("/rank", json={}).json()["field"] == "items"
    assert client.post("/related", json={"items": 1}).json()["field"] == "carousel"
    assert (client.get("/recommend").json()["field"], client.get("/docs").json()["field"]) == ("method", "path")


def test_a_token_guards_all_but_health(start):
    client = start(TOKEN)
    paths = client.get("/openapi.json", headers={"Authorization": f"bearer {TOKEN}"}).json()["paths"]
    guarded = [(method, path) for path in paths for method in paths[path] if "security" in paths[path][method]]
    assert {path for _, path in guarded} == set(paths) - {"/health"}
    for method, path in [*guarded, ("get", "/openapi.json")]:
        for given in ("", TOKEN, f"Basic {TOKEN}", f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}x", "Bearer é"):
            response = client.request(method, path, json={}, headers={"Authorization": given.encode()})
            assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer")
            assert TOKEN not in response.text
    assert client.get("/health").json()["status"] == "ok"
    client.headers.update({"Authorization": f"Bearer {TOKEN}", "Host": "shop.example"})
    assert listed(client, user=1)


def test_without_a_token_web_pages_are_refused_and_curl_is_not(start):
    client = start()
    for header, value, status in [
        ("Host", "shop.example", 403),
        ("Host", "localhost.example:8000", 403),
        ("Host", "127.0.0.1.example", 403),
        ("Host", "[", 403),
        ("Host", "[::1]:8000", 200),
        ("Host", "127.0.0.1", 200),
        ("Origin", "https://shop.example", 403),
        ("Origin", "null", 403),
        ("Content-Type", "application/x-www-form-urlencoded", 200),
    ]:
        response = client.post("/recommend", content=b"{}", headers={header: value})
        assert (response.status_code, response.json().get("field", header)) == (status, header)


def test_stock_reaches_other_workers_at_once_and_outlasts_a_switch(start, publish):
    one, other = start(), start()
    first, second, *rest = listed(other, k=5)
    for sold_out, expected in [(first, [second, *rest]), (second, [first, *rest])] * 5:
        change = one.put("/stock", json={"sold_out": [sold_out, "new"]}).json()
        assert change == {"sold_out": 2, "restocked": 0, "unknown_items": ["new"]}
        assert listed(other, k=4) == expected
    publish("popular")
    other.live.refresh()
    assert set(listed(other, "source", user=1)) == {"popular"}
    assert listed(other, k=4) == listed(start(), k=4) == [first, *rest]
    assert other.get("/stock").json() == {"sold_out": [second, "new"], "restocked": []}


def test_a_stock_file_is_followed_and_a_bad_one_is_not(start, tmp_path, caplog):
    caplog.set_level("INFO", "alsolike")
    (path := tmp_path / "mine.json").write_text("{}")
    first, second, third = listed(client := start(stock=path), k=3)
    path.write_text(json.dumps({"sold_out": [first, f" {second}"]}), encoding="utf-16")  # as PowerShell saves it
    assert listed(client, k=1) == [second]
    assert "does not know 1 of the stock's ids" in caplog.text
    for spoil in (lambda: path.write_text('{"sold_out": ['), lambda: path.write_text('{"soldout": []}'), path.unlink):
        spoil()
        assert listed(client, k=1) == listed(start(stock=path), k=1) == [second]
        assert client.get("/health").json()["failing"] == ["stock"]
    client.put("/stock", json={"sold_out": [first, second]})
    assert json.loads(path.read_text())["sold_out"] == [first, second]
    assert (listed(client, k=1), client.get("/health").json()["status"]) == ([third], "ok")
    assert start(stock=tmp_path / "no/such.json").put("/stock", json={}).status_code == 409


def test_a_broken_publication_is_passed_over_and_tried_again_less_often(start, publish, monkeypatch, caplog):
    before, loads, load = listed(client := start(), user=1), [], Source.load
    monkeypatch.setattr(Source, "load", lambda *arguments: loads.append(1) or load(*arguments))
    monkeypatch.setattr(live_model, "time", clock := type("Clock", (), {"now": 0, "monotonic": lambda: clock.now}))
    whole = (path := publish("popular") / "model.bin").read_bytes()
    path.write_bytes(whole[:-9])
    for clock.now in range(0, 200, 2):
        client.live.refresh()
    assert len(loads) == 7  # at 0, 4, 12, 28, 60, 120 and 180 s
    assert caplog.text.count("model.bin is damaged") == 1
    assert (listed(client, user=1), client.get("/health").json()["failing"]) == (before, ["publication"])
    assert 'alsolike_failing{part="publication"} 1' in client.get("/metrics").text

    path.write_bytes(whole)
    clock.now = 240
    client.live.refresh()
    assert (set(listed(client, "source", user=1)), client.get("/health").json()["status"]) == ({"popular"}, "ok")


def test_a_model_that_cannot_answer_is_broken_and_erased_users_still_go(start, publish, tmp_path, monkeypatch):
    before = listed(client := start(), user=1)
    publish({"type": "als", "rank": 4})
    with monkeypatch.context() as patch:
        patch.setattr(Factors, "top", lambda *_: 1 / 0)
        client.live.refresh()
    assert (listed(client, user=1), client.get("/health").json()["status"]) == (before, "degraded")

    (publish("popular") / "model.bin").write_bytes(b"")
    (tmp_path / "out/_alsolike/erasures" / new_run_id()).mkdir(parents=True)
    client.live.refresh()
    assert listed(client, user=1) == listed(client) != before
    assert set(listed(client, "source", history=[2], k=3)) == {"cooccurrence"}


def test_old_models_are_freed_and_new_ones_have_indexed_the_columns_in_use(start, publish):
    client, arrays = start(), []
    listed(client, where={"title": "red bag 0"})
    gc.disable()
    try:
        for seed in range(4):
            arrays.append(weakref.ref(client.live.model.layers[0].rules.boost))
            publish("cooccurrence", log_of(random_events(seed), catalogue=tasteful_catalogue()))
            client.live.refresh()
            assert "title" in client.live.model.layers[0].items._by_value
            assert listed(client, user=1, where={"category": "bag"}) == ids(
                client.live.model.recommend(1, where={"category": "bag"})
            )
    finally:
        gc.enable()
    assert [array() is None for array in arrays] == [True] * 4


def test_a_slow_request_holds_up_nobody_and_a_fault_logs_no_id(start, monkeypatch, caplog):
    client, began, may_end = start(), threading.Event(), threading.Event()
    answer = client.live.model.answer

    def slowly(request):
        if request.user == "user-17850":
            began.set()
            raise KeyError(request.user) if may_end.wait(60) else TimeoutError
        return answer(request)

    monkeypatch.setattr(client.live.model, "answer", slowly)
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(client.post, "/recommend", json={"user": "user-17850"})
        assert began.wait(60) and client.get("/health").status_code == 200 and listed(client, user=1)
        may_end.set()
        assert slow.result().status_code == 500
    metrics = client.get("/metrics").text
    assert "/recommend failed with KeyError" in caplog.text
    assert 'alsolike_requests_total{path="/recommend",status="500"} 1' in metrics
    assert "user-17850" not in caplog.text + metrics + slow.result().text


def test_what_stops_a_start_gets_one_message(publish, tmp_path, capsys, monkeypatch):
    (conf := tmp_path / "conf.yaml").write_text(json.dumps({"output": str(tmp_path / "out")}))
    monkeypatch.delenv("ALSOLIKE_TOKEN", raising=False)

    def refusal(*options, job="serve"):
        assert main([job, str(conf), *map(str, options)]) == 1
        (line,) = capsys.readouterr().err.splitlines()
        return line

    assert "Nothing is published" in refusal("--port", 0)
    assert "--workers must be" in refusal("--workers", 0)
    assert "--port must be" in refusal("--port", 70_000)
    assert "No such file" in refusal("--port", 0, "--stock", tmp_path / "typo.json")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Address already in use" in refusal("--port", taken.getsockname()[1])
    assert "needs a token" in refusal("--host", "0.0.0.0", "--port", 0)
    assert "needs a token" in refusal("--host", "::", "--port", 0)
    for token in ("", "short"):
        monkeypatch.setenv("ALSOLIKE_TOKEN", token)
        assert "at least 16" in refusal("--port", 0)
    monkeypatch.setattr(command, "find_spec", lambda _: None)
    assert "`run` needs pyspark" in refusal(job="run")
