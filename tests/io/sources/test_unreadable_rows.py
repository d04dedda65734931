"""Rows that are dropped, set aside or only counted, and the commands that describe a log."""

import csv

import pytest

from alsolike import clock
from alsolike.cli import init, main
from alsolike.config.loading import load_config
from alsolike.dataset.columns import FAULT
from alsolike.errors import InputError, input_error_in
from alsolike.io.sources import delimited
from alsolike.io.sources.attributes import ItemSource
from alsolike.io.sources.events import EventSource
from alsolike.io.sources.inputs import InputSettings, read_log
from helpers import events_table, histories, log_of


def written(path, *lines):
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return {"path": str(path)}


def test_a_few_unreadable_rows_are_set_aside_and_the_others_counted(project):
    good = [f"u{number % 9},i{number},2024-01-01,1,2.5,3" for number in range(200)]
    bad = {
        "u1,x,soon,1,2,3": ("no readable time", "timestamp=soon"),
        "u1,x,2024-01-01,inf,2,3": ("a value that is not a finite number", "value=inf"),
        "u1,x,2024-01-01,1,ask,3": ("a price that is not a finite number", "price=ask"),
        "u1,x,2024-01-01,1,2,5,3": ("more fields than there are columns", "u1,x,2024-01-01,1,2,5,3"),
        "u1,x,2024-01-01,1,2,#REF!": ("text where `where` needs a number", "item_id=x"),
    }
    odd = [
        good[0],
        "u1,back,2024-01-02,-1,2,3",
        ",x,2024-01-01,1,2,3",
        "u1,x,2999-01-01,1,2,3",
        "u1,x,2024-01-01,1,2,0",
    ]
    events = written(project.folder / "log.csv", "user_id,item_id,timestamp,value,price,stock", *good, *bad, *odd)
    items = written(project.folder / "items.csv", "item_id,title", *(f"i{number},t" for number in range(30)), "x,a,b")
    project.configure(events=events | {"where": "stock > 0.5"}, items=items)
    printed = project.run("prepare")
    for line in [
        "Read 210 rows, and kept 202",
        "dropped 1: failed `where`",
        "dropped 1: no user id",
        "such as 'user_id=u1, item_id=x, timestamp=2999-01-01T00:00:00Z",
        "kept 1: a duplicate of another row",
        "kept 1: a negative value, such as a return",
        "item_id=back, timestamp=2024-01-02T00:00:00Z, value=-1.0",
    ]:
        assert line in printed
    (path,) = project.output.rglob("unreadable.csv")
    assert str(path) in printed
    item, *rows = csv.DictReader(path.read_text().splitlines())
    assert (item["source"], item["row"].endswith("items.csv: x,a,b")) == (items["path"], True)
    texts = {row["reason"]: row["row"] for row in rows}
    assert len(rows) == len(bad)
    assert all(text in texts[reason] for reason, text in bad.values())


def test_too_many_unreadable_rows_stop_the_job(spark, tmp_path):
    events = written(tmp_path / "log.jsonl", '{"user_id": 1, "item_id": 2, "timestamp": 3}', '{"user_id": 1, "it')
    with pytest.raises(InputError, match=r"1 of 2 rows of .* have no JSON object. That is over 5%. One is .*\"it'"):
        read_log(InputSettings(events=events), spark, None, 1000)


def test_a_table_that_is_not_cleaned_stops_at_an_unreadable_row(spark, tmp_path):
    with pytest.raises(Exception, match="more fields") as refusal:
        ItemSource(**written(tmp_path / "lists.csv", "item_id,rank", "a,1", "b,c,2")).open(spark).collect()
    assert input_error_in(refusal.value).endswith("lists.csv: b,c,2")


@pytest.mark.parametrize("note", ['"a\nb"', '"a\n"', '"a\nb,c,4,5,6"'])
def test_a_large_file_is_split_until_that_tears_a_row(spark, tmp_path, monkeypatch, note):
    monkeypatch.setattr(delimited, "SMALLEST_SPLIT_BYTES", 0)
    rows = ["\ufeffuser_id,item_id,timestamp,value,note", *["a,x,1,1,plain"] * 6000, f"b,y,2,1,{note}"]
    source = EventSource(**written(tmp_path / "log.csv", *rows))
    hasty, _ = source.read(spark, "UTC", handled_faults=())
    assert {row[FAULT] for row in hasty.collect()} == {None, "a line break in a quoted field"}


def test_what_a_hasty_reading_meets_is_read_again(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "SMALLEST_SPLIT_BYTES", 0)
    rows = ["user_id;note;item_id;timestamp;value", *["a;;x;1;1.250"] * 6000, 'b;"1\n2";y;2;1', "c;;z;3;2,5"]
    prepared = read_log(InputSettings(events=written(tmp_path / "log.csv", *rows)), spark, None, 10_000)
    assert (prepared.dropped, histories(prepared.log)["b"]) == ({}, ["y"])
    assert set(prepared.log.blocks.collect()[0].extras["value"]) == {1250, 1, 2.5}


@pytest.mark.parametrize(
    ("header", "row", "short", "dropped"),
    [
        ("user_id,item_id,rating", "u,{},4", ["u3,5"], 1),
        ("user_id,item_id,timestamp,rating", "u,{},1700000000,4", ["u3,1700000000,5"], 1),
        ("user_id,item_id,timestamp,note", 'u,{},2024-01-01,"a,b"', ["u3,5,2024-01-01"], 0),
        ("user_id,item_id,note", "u,{},x", ["u3,5"] * 20, 0),
        ("user_id,item_id,note,,", "u,{},x", ["u3,5,"], 0),
    ],
)
def test_a_short_row_is_kept_only_if_no_id_can_be_the_missing_field(spark, tmp_path, header, row, short, dropped):
    events = written(tmp_path / "log.csv", header, *(row.format(100 + number) for number in range(50)), *short)
    prepared = read_log(InputSettings(events=events), spark, None, 1000)
    assert prepared.dropped == ({"fewer fields than there are columns": 1} if dropped else {})
    assert set(histories(prepared.log).get("u3", [])) == (set() if dropped else {"5"})


def test_many_short_rows_that_look_shifted_stop_the_job(spark, tmp_path):
    events = written(tmp_path / "log.csv", "user_id,item_id,rating", *["u,i1,4"] * 20, *["u3,5"] * 9)
    with pytest.raises(InputError, match=r"9 of 29 rows .* have fewer fields"):
        read_log(InputSettings(events=events), spark, None, 1000)


def test_one_unreadable_file_is_not_hidden_by_the_others(spark, tmp_path):
    written(tmp_path / "a.csv", "user_id,item_id,timestamp", *["a,b,2024-01-31"] * 200, "a,b,soon")
    assert read_log(InputSettings(events={"path": str(tmp_path)}), spark, None, 1000).dropped == {"no readable time": 1}
    written(tmp_path / "b b.csv", "user_id,item_id,timestamp", *["a,b,Thursday"] * 3)
    with pytest.raises(InputError, match=r"3 of the 3 rows of .*b b.csv have no readable time"):
        read_log(InputSettings(events={"path": str(tmp_path)}), spark, None, 1000)


def test_the_replacement_character_is_told_from_bytes_that_are_not_utf8(spark, tmp_path):
    text = "user_id,item_id,event\n" + "a,b,view\n" * 9000 + "a,b,vi?w\n"
    (path := tmp_path / "log.csv").write_text(text.replace("?", "\ufffd"))
    assert read_log(InputSettings(events={"path": str(path)}), spark, None, 10**5).log.summary.events == 9001
    path.write_bytes(text.replace("?", "é").encode("latin-1"))
    with pytest.raises(InputError, match=r"log.csv is not UTF-8"):
        read_log(InputSettings(events={"path": str(path)}), spark, None, 10**5)


def test_totals_and_notes_are_no_items(spark, tmp_path):
    events = written(tmp_path / "log.csv", "user_id,item_id", "a,x", "a,Sum 41")
    rows = ["x,1", "Sum 41,3", "total recall,1", "Total,2", "Grand total:,2", "y,", "Exported on 31 January,"]
    items = written(tmp_path / "items.csv", "item_id,stock", *rows)
    catalogue = read_log(InputSettings(events=events, items=items), spark, None, 1000).log.catalogue
    assert sorted(catalogue.ids.text.to_pylist()) == ["Sum 41", "total recall", "x", "y"]
    assert catalogue.listed.all()


def test_a_rounded_id_is_refused_with_its_file(spark, tmp_path):
    events = written(tmp_path / "log.csv", "user_id,item_id", "a,5.01235E+12")
    with pytest.raises(Exception, match=r"In /.*log\.csv, the id '5\.01235E\+12' is a long number"):
        read_log(InputSettings(events=events), spark, None, 1000)


def test_where_reads_decimal_commas(spark, tmp_path):
    events = written(tmp_path / "log.csv", "user_id;item_id;cost", "a;x;0,5", "b;x;1.250", "c;x;2")
    assert [row.user_id for row in EventSource(**events, where="cost > 1.5").read(spark, "UTC")[0].collect()] == list(
        "bc"
    )


def test_a_log_without_times_is_as_of_now(spark, tmp_path):
    events, before = written(tmp_path / "log.csv", "user_id,item_id,rating", "a,x,5", "b,y,3"), clock.now()
    summary = read_log(InputSettings(events=events), spark, None, 1000).log.summary
    assert (summary.dated, summary.events, summary.as_of >= before) == (False, 2, True)
    with pytest.raises(InputError, match=r"`lookback` .* need times"):
        EventSource(**events, lookback="7d").read(spark, "UTC")
    dated = written(tmp_path / "dated.csv", "user_id,item_id,timestamp", "a,x,5")
    with pytest.raises(InputError, match=r"log.csv has no times, and other sources have"):
        read_log(InputSettings(events=[dated, events]), spark, None, 1000)


def test_init_writes_a_config_that_check_accepts(project, capsys):
    rows = [
        f"c{user},p{day % 3},{day + 1}/0{month}/2024,{'Purchase' if day % 2 else 'view'},{day - 1},UK"
        for user in range(5)
        for month in (1, 2, 3)
        for day in range(0, 28, 3)
    ]
    written(project.folder / "log #1.csv", "Our orders", "Customer ID,SKU,Placed: on,Action,Qty,Country", *rows)
    assert main(["init", "log #1.csv", "--set", "k=3"]) == 0, capsys.readouterr().err
    text, config = (project.folder / "conf.yaml").read_text(), load_config(project.folder / "conf.yaml")
    (source,) = config.events
    assert source.named_columns == ["Customer ID", "SKU", "Placed: on", "Action", "Qty"]
    assert (config.target, config.repeats, config.horizon.days, config.k) == (["purchase"], True, 7, 3)
    assert all(part in text for part in ["purchase (75), view (75)", "15 rows have a negative value", "Country"])
    assert main(["init", "log #1.csv"]) == 1
    assert "exists already" in capsys.readouterr().err
    assert (project.folder / "conf.yaml").read_text() == text

    printed = " ".join(project.run("check").split())
    assert all(
        part in printed for part in ["events 150 ", "150 read", "75 view", "users 5", "repeats 93.3%", "fit to run"]
    )
    assert not project.output.exists()


@pytest.mark.parametrize(("users_a_day", "horizon"), [(120, "1d"), (10, "14d"), (2, "90d")])
def test_init_proposes_a_horizon_with_enough_users_to_judge_by(users_a_day, horizon):
    days = range(800)
    rows = [(f"{day}.{user}", 1, day + again) for day in days for user in range(users_a_day) for again in (0, 1)]
    assert init._horizon(log_of(events_table(rows)))[0] == horizon


def test_init_asks_for_a_column_that_it_cannot_find(project, capsys):
    written(project.folder / "log.csv", "who,item", "a,x")
    assert main(["init", "log.csv"]) == 1
    assert "--set events.user=COLUMN" in capsys.readouterr().err
    assert not (project.folder / "conf.yaml").exists()
