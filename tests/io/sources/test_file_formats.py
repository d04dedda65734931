"""One log in every form that people save it in. Each must give the events of the clean file, or say what it lacks."""

import gzip
import io
import json
import re
import zipfile
from datetime import UTC, datetime

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from alsolike.dataset.cleaned import Events
from alsolike.dataset.packing import build_log
from alsolike.engine.shards import InMemory
from alsolike.errors import InputError, input_error_in
from alsolike.io.sources.events import EventSource

NAMES = ["user_id", "item_id", "timestamp", "price"]
TIMES = [datetime(2024, 1, 31, 12, tzinfo=UTC), datetime(1969, 2, 1, tzinfo=UTC)]
EVENTS = [("17850", "007", TIMES[0], 1250.5), ("8", "é", TIMES[1], 2.0)]
HEADER, FIRST, SECOND = ",".join(NAMES), "17850,007,2024-01-31 12:00:00,1250.5", "8,é,1969-02-01,2"
CLEAN = f"{HEADER}\n{FIRST}\n{SECOND}\n"
SEMICOLONS = CLEAN.replace(",", ";")
NESTED = [
    {"user": {"id": user}, "about": {"product": {"sku": item}}, "timestamp": time.isoformat(), "price": price}
    for user, item, time, price in EVENTS
]
OBJECTS = [json.dumps(dict(zip(NAMES, event, strict=True)), default=str) for event in EVENTS]
CELLS = [NAMES, *([int(user), item, time.replace(tzinfo=None), price] for user, item, time, price in EVENTS)]
ONE, OTHER = f"{HEADER}\n{FIRST}\n", f"{HEADER}\n{SECOND}\n"
WITHOUT_ITEM = ONE.replace("item_id,", "").replace("007,", ""), OTHER.replace("item_id,", "").replace("é,", "")
LONG = HEADER + ",note" + f"\n{FIRST},plain" * 2000


def parquet(rows=EVENTS, time_type=None, **options):
    table = pa.Table.from_pylist([dict(zip(NAMES, row, strict=True)) for row in rows])
    if time_type:
        table = table.set_column(2, "timestamp", table["timestamp"].cast(time_type))
    pq.write_table(table, written := io.BytesIO(), **options)
    return written.getvalue()


def with_odd_columns():
    table = pq.read_table(io.BytesIO(parquet(time_type=pa.timestamp("ns", "UTC"))))
    odd = {"at": pa.time32("ms"), "half": pa.float16(), "x": pa.uint64(), "y": pa.int8(), "Y": pa.int8()}
    for name, kind in odd.items():
        table = table.append_column(name, pa.nulls(2, kind))
    pq.write_table(table, written := io.BytesIO())
    return written.getvalue()


def without_rows():
    pq.write_table(pa.table({name: pa.array([], pa.float64()) for name in NAMES}), written := io.BytesIO())
    return written.getvalue()


def zipped(files):
    with zipfile.ZipFile(written := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return written.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(written := io.BytesIO())
    return written.getvalue()


def with_notes(first, second):
    return f"note,{HEADER},remark\n{first},{FIRST},{first}\n{second},{SECOND},{second}\n"


FORMS = {
    "clean": CLEAN,
    "semicolons and decimal commas": SEMICOLONS.replace("1250.5", "1.250,5"),
    "thousands commas and a currency sign": CLEAN.replace("1250.5", '"$1,250.50"'),
    "a decimal mark in the config": (
        SEMICOLONS.replace("1250.5", "1250,5").replace(";2\n", ";2,000\n"),
        {"decimal": ","},
    ),
    "tabs, CRLF and a byte-order mark": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-8-sig"),
    "bars and old Mac line ends": CLEAN.replace(",", "|").replace("\n", "\r"),
    "mixed line ends, quotes and spaces": CLEAN.replace("\n", "\r\n", 2)
    .replace("1250.5", '"1250.5"')
    .replace(",é", ", é"),
    "double colons without a header": (f"{FIRST}\n{SECOND}".replace(",", "::"), {"columns": NAMES}),
    "no header, and a byte-order mark": (f'"17850"{FIRST[5:]}\n{SECOND}'.encode("utf-8-sig"), {"columns": NAMES}),
    "titles and empty rows": f"\ufeffOrders; all, 2024\n\n,,,\n{HEADER}\n{FIRST}\n,,,\n  \n{SECOND}\n\n",
    "files joined with their headers": f"{HEADER}\n{FIRST}\n{HEADER}\n{SECOND}\n",
    "quoted commas, quotes and line breaks": with_notes('"a, ""b""\r\nc,d,e,f,g,h\n"', '"""x"""'),
    "quotes after a backslash": with_notes(r'"a, \"b\", c"', "x"),
    "gzip": {"log.csv.gz": gzip.compress(CLEAN.encode())},
    "headers in other spellings": CLEAN.replace(HEADER, '"User ID", item.id,TIMESTAMP ,Price'),
    "unnamed, repeated and missing columns": f",{HEADER},x,x,,\n0,{FIRST},1,2,,\n1,{SECOND}\n",
    "a separator after each row": f"{HEADER}\n{FIRST},\n{SECOND},\n",
    "windows-1252": (CLEAN.encode("cp1252"), {"options": {"encoding": "windows-1252"}}),
    "UTF-16": (CLEAN.encode("utf-16"), {"options": {"encoding": "UTF-16"}}),
    "files with different columns": {
        "a.csv": f"Monday\n{HEADER}\n{FIRST}\n".replace("17850", "17850.0"),
        "b [1].csv": "Price;timestamp;shop;ITEM_ID;user_id\n2;1969-02-01;x;é;8\n",
        "c.csv": "",
    },
    "partitions with different columns": {
        "item_id=007/a.csv": "user_id,timestamp,price\n17850,2024-01-31T13:00+01:00,1250.5\n",
        "item_id=é/a.csv": "price,user_id,timestamp\n2,8,1969-02-01\n",
    },
    "nested JSON": ({"log.jsonl": "\n".join(map(json.dumps, NESTED))}, {"item": "about.product.sku"}),
    "a JSON array": ({"log.json": json.dumps(NESTED, indent=1)}, {"item": "about.product.sku"}),
    "Parquet in milliseconds": {"log.parquet": parquet(time_type=pa.timestamp("ms"))},
    "Parquet's INT96": {"log.parquet": parquet(use_deprecated_int96_timestamps=True)},
    "Parquet files of different types": {
        "a.parquet": parquet([(17850.0, *EVENTS[0][1:])], pa.timestamp("ns", "UTC")),
        "b.parquet": parquet(EVENTS[1:]),
    },
    "unused columns of odd types": {"log.parquet": with_odd_columns()},
    "a file beside partitions": {"dt=1/a.csv": ONE, "late.csv": OTHER},
    "one beside Parquet's": {"dt=1/a.parquet": parquet(EVENTS[:1]), "late.parquet": parquet(EVENTS[1:])},
    "keys above plain folders": {"item_id=007/2024/a.csv": WITHOUT_ITEM[0], "eu/item_id=é/a.csv": WITHOUT_ITEM[1]},
    "keys on both sides of one": {
        "item_id=007/x/d=1/a.csv": WITHOUT_ITEM[0],
        "item_id=%C3%A9/x/d=1/a.csv": WITHOUT_ITEM[1],
    },
    "a key that is also a column": {"item_id=007/a.csv": ONE, "item_id=é/a.csv": OTHER},
    "a glob for keys": (
        {"item_id=007/a.csv": WITHOUT_ITEM[0], "item_id=é/a.csv": WITHOUT_ITEM[1], "x.md": "x"},
        {"path": "item_id=*"},
    ),
    "colons in names": (
        {"12:00/a 12:00.csv": ONE, "13:00/b 13:00.csv": OTHER, "13:00/c.md": "x"},
        {"path": "*/*.csv"},
    ),
    "markers and litter": {"a.csv": CLEAN, "_SUCCESS": "", ".DS_Store": "x", "_temporary/a.csv": ONE, "~$a.xlsx": "x"},
    "a file without rows, of other types": {"a.parquet": parquet(), "b.parquet": without_rows()},
    "a filter for names": ({"a.csv": CLEAN, "b.txt": "x"}, {"options": {"pathGlobFilter": "*.csv"}}),
    "several formats": {"a.csv": ONE, "b.parquet": parquet(EVENTS[1:]), "c.json": "[]"},
    "an array beside lines": {"a.json": f"[{OBJECTS[0]}]", "b.json": OBJECTS[1]},
    "two arrays in a file": {"a.json.gz": gzip.compress(f"\ufeff[{OBJECTS[0]}]\n[{OBJECTS[1]}]".encode())},
    "an option meant for the array": ({"a.json": "\n".join(OBJECTS)}, {"options": {"multiLine": True}}),
    "objects without line breaks": {"a.json": "".join(OBJECTS)},
    "keys spelt in two ways": {"a.json": OBJECTS[0], "b.json": OBJECTS[1].replace("user_id", "USER_ID")},
    "keys spelt in two ways in a file": {"a.json": "\n".join(OBJECTS).replace("user_id", "userId", 1)},
    "a comma in a header with semicolons": f"{SEMICOLONS}".replace("price", "price;Preis, netto").replace(
        ".5", ".5;1,5"
    ),
    "files without headers, in two separators": (
        {"a.csv": FIRST, "b.csv": SECOND.replace(",", ";")},
        {"columns": NAMES},
    ),
    "a workbook": {"log.xlsx": workbook(orders=[["Orders"], [], *CELLS])},
    "one of its sheets": ({"log.xlsx": workbook(notes=[["x"]], Orders=CELLS)}, {"member": "orders"}),
    "a zip archive": {"log.zip": zipped({"x/_a.csv": ONE, "x/b.json": f"[{OBJECTS[1]}]", "__MACOSX/x/._a.csv": "x"})},
    "one of its files": ({"log.zip": zipped({"x/log.xlsx": workbook(a=CELLS), "README": "x"})}, {"member": "log.xlsx"}),
    "archives below keys": {
        f"item_id={item}/a.zip": zipped({"a.csv": text}) for item, text in zip(["007", "é"], WITHOUT_ITEM, strict=True)
    },
}

REFUSED = {
    "another encoding": (CLEAN.encode("latin-1"), "Name its encoding"),
    "another encoding, far down": ((HEADER + f"\n{FIRST}" * 2000 + f"\n{SECOND}").encode("latin-1"), "its encoding"),
    "a comma that could mark either": (CLEAN.replace("1250.5", '"1,250"'), "'1,250' could mark .* `decimal`"),
    "no header": (f"{FIRST}\n{SECOND}\n", "list its columns' names in `events.columns`"),
    "two columns of one name": (f"{HEADER},price\n{FIRST},1\n", "'price#1' or 'price#2'"),
    "a misnamed time column": (CLEAN.replace("timestamp", "c3"), "'c3' may hold its times. Set `events.time`"),
    "a quote that is never closed": (f'{HEADER}\n1,"a,1,1\n{FIRST}\n{SECOND}\n', "never closed.*multiLine: false"),
    "one that a later quote closes": (f'{HEADER}\n1,"a,1,1\n{FIRST}\n2,"b",1,1\n', "starts with '1,\"a,1,1'"),
    "one in the last column": (f'{HEADER},note\n{FIRST},"a\n{FIRST},b\n{SECOND},c\n', "never closed"),
    "a field past the limit": (f"{HEADER},note\n{FIRST},{'x' * 1_000_001}\n", "limit of 1,000,000 characters"),
    "an id past the limit": (CLEAN.replace("007", "x" * 10_001), "limit of 10,000 bytes"),
    "another table in the folder": ({"a.csv": CLEAN, "items.csv": "item_id,title\n1,x\n"}, "items.csv has no column"),
    "times with and without a zone": (
        {"a.parquet": parquet(), "b.parquet": parquet(time_type=pa.timestamp("us"))},
        "timestamp and timestamp_ntz in different files",
    ),
    "an empty file": ("", "is empty"),
    "another encoding in a far note": (f"{LONG}\n{FIRST},é".encode("latin-1"), "log.csv is not UTF-8.*,\ufffd"),
    "another encoding in far JSON": (
        {"a.json": (f"{OBJECTS[0]}\n" * 999 + '{"x": "é"}').encode("latin-1")},
        "not UTF-8",
    ),
    "joined lines of JSON": ({"a.json": f"{OBJECTS[0]}\n{OBJECTS[0]}{OBJECTS[1]}"}, "a.json has several objects"),
    "an array that is cut short": ({"a.json": OBJECTS[0], "b.json": f"[{OBJECTS[1]},"}, "b.json cannot be read"),
    "JSON with another key": (
        {"a.json": OBJECTS[0], "b.json": OBJECTS[1].replace("user_id", "who")},
        "b.json has no column",
    ),
    "a file without kinds": ({"event=view/a.csv": ONE, "late.csv": OTHER}, "late.csv has no column 'event'"),
    "gzip that is cut short": ({"a.csv.gz": gzip.compress(LONG.encode())[:-20]}, "a.csv.gz cannot be read.*cut short"),
    "gzip that is cut at once": ({"a.csv.gz": gzip.compress(CLEAN.encode())[:-20]}, "a.csv.gz cannot be read"),
    "Parquet that is cut short": ({"a.parquet": parquet()[:-9]}, "a.parquet cannot be read"),
    "Parquet without a byte": ({"a.parquet": parquet(), "b.parquet": b""}, "b.parquet cannot be read"),
    "CSV that is cut short": (
        f"{LONG}\n{FIRST[:8]}",
        "log.csv cannot be read: it ends in the middle of the row '17850,00'",
    ),
    "CSV that is cut in a time": ("user_id,item_id,timestamp\na,b,2024-01-31\nc,d,2024-0", "in the middle of the row"),
    "JSON Lines that are cut short": ({"a.json": f"{OBJECTS[0]}\n" * 999 + OBJECTS[1][:30]}, "a.json cannot be read"),
    "a Delta table in an archive": (
        {"a.zip": zipped({"t/a.parquet": parquet(), "t/_delta_log/0.json": "{}"})},
        "a.zip holds a Delta table",
    ),
    "a zip that is cut short": ({"a.zip": zipped({"a.csv": CLEAN})[:-9]}, "a.zip cannot be read"),
    "a workbook that is none": ({"a.xlsx": CLEAN}, "a.xlsx cannot be read"),
    "another table in an archive": (
        {"a.zip": zipped({"a.csv": CLEAN, "b.csv": "x\n1"})},
        "a.zip/b.csv has no.*`member`",
    ),
    "a name that Spark skips": ({"a.csv": ONE, "_late.csv": OTHER}, "Spark skips .*_late.csv"),
    "a backup": ({"a.csv": CLEAN, "a.csv.bak": CLEAN}, "a.csv.bak is named like a backup"),
    "a packed copy": ({"a.csv": CLEAN, "a.csv.gz": gzip.compress(CLEAN.encode())}, "would count twice"),
    "a file of no known format": ({"a.csv": CLEAN, "b.pdf": "x"}, "b.pdf does not say"),
    "a rounded barcode": (CLEAN.replace("007", "5.01235E+12"), "the id '5.01235E.12' is a long number"),
    "a long number in a workbook": ({"a.xlsx": workbook(a=[NAMES[:2], [1, 10**17 + 1]])}, "is a long number"),
    "months as numbers": ("user_id,item_id,timestamp\na,b,202401\na,c,202402", "time_format` to 'yyyyMM'"),
}


def events_in(spark, folder, files, settings):
    for name, content in (files if isinstance(files, dict) else {"log.csv": files}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    frame, _ = EventSource(**settings | {"path": str(folder / settings.get("path", ""))}).read(spark, "UTC")
    log, (outcomes,) = build_log([Events(InMemory([frame.toArrow()]))])
    (block,) = log.blocks.collect()
    items = log.catalogue.ids.text.take(block.item).to_pylist()
    times = [datetime.fromtimestamp(time / 10**6, UTC) for time in block.time]
    return outcomes, sorted(zip(block.users.text.to_pylist(), items, times, block.extras["price"], strict=True))


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_events_of_the_clean_file(spark, tmp_path, form):
    files, settings = FORMS[form] if isinstance(FORMS[form], tuple) else (FORMS[form], {})
    assert events_in(spark, tmp_path, files, settings) == ({"kept": 2}, EVENTS)


@pytest.mark.parametrize("form", REFUSED)
def test_what_cannot_be_known_is_refused_with_its_cause(spark, tmp_path, form):
    files, message = REFUSED[form]
    with pytest.raises(Exception) as refusal:  # Spark wraps what a task raises
        events_in(spark, tmp_path, files, {})
    assert re.search(message, input_error_in(refusal.value) or ""), str(refusal.value)[:1500]


def test_a_note_without_a_line_end_is_no_sign_of_a_cut(spark, tmp_path):
    assert events_in(spark, tmp_path, f"{CLEAN}Total,2", {})[1] == EVENTS


def test_json_need_not_have_a_key_that_an_event_may_lack(spark, tmp_path):
    files = {"a.json": OBJECTS[0], "b.json": OBJECTS[1].replace(', "price": 2.0', "")}
    outcomes, events = events_in(spark, tmp_path, files, {"price": "price", "where": "price > 1 OR user_id = '8'"})
    assert (outcomes, events[0], events[1][:3]) == ({"kept": 2}, EVENTS[0], EVENTS[1][:3])


def test_a_broken_link_is_refused(spark, tmp_path):
    (tmp_path / "late.csv").symlink_to(tmp_path / "unmounted/late.csv")
    with pytest.raises(InputError, match=r"late\.csv is a link to something that is not there"):
        events_in(spark, tmp_path, CLEAN, {})
