"""Random files, for the parsers that are our own. No Spark is needed."""

import csv
import io
import json
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from alsolike.errors import InputError
from alsolike.io.sources import delimited, unpacking
from alsolike.io.sources.folders import Folder, reading
from alsolike.io.sources.listing import DataFile
from alsolike.io.sources.mentions import mentions_in

IDS = ["user_id", "item_id"]
FILE = DataFile("log", 1, "csv", "")

words = st.text('ab1 ,;|:"\\é', max_size=6).map(lambda text: f"x{text}x")
objects = st.lists(st.dictionaries(words, words | st.integers() | st.lists(words)), min_size=1, max_size=4)


def start_of(content):
    files = SimpleNamespace(head=lambda _, size: content[:size], is_compressed=lambda _: False)
    folder = Folder(None, files, {}, IDS, IDS, [], None, None)
    layouts = folder.by_layout([FILE], lambda file: (0, delimited._start_of(folder, file, None)))
    return layouts[0][FILE]


@given(
    st.sampled_from(",;\t|"), words, st.lists(st.tuples(words, words, words), min_size=1), st.booleans(), st.booleans()
)
def test_the_dialect_that_is_found_reads_back_what_was_written(separator, name, rows, doubles, has_title):
    dialect = {} if doubles else {"doublequote": False, "escapechar": "\\", "quoting": csv.QUOTE_ALL}
    csv.writer(text := io.StringIO(), delimiter=separator, **dialect).writerows([(IDS[0], name, IDS[1]), *rows])
    start = start_of(("Orders, all; 2024\n" * has_title + text.getvalue()).encode())
    assert (start.separator, len(start.titles), len(start.rows)) == (separator, has_title, len(rows))
    if any('"' in field for row in rows for field in row):
        assert delimited._escape([start], 3) == ('"' if doubles else "\\")


@given(st.binary() | st.text('u,;"\r\n\0\x1f').map(str.encode))
def test_any_bytes_have_a_header_or_are_empty_or_are_refused_by_name(content):
    try:
        start = start_of(content)
    except InputError as refusal:
        assert str(refusal).startswith("log is not UTF-8 text")
    else:
        assert start.header in content.decode() if start else not content.decode("utf-8-sig").strip()


@given(objects, st.sampled_from([None, 1]), st.data())
def test_a_json_array_is_read_whole_and_any_start_of_it_is_refused(tmp_path_factory, rows, indent, data):
    text, path = json.dumps(rows, indent=indent), tmp_path_factory.mktemp("json") / "packed"
    path.write_text(text * 2)
    assert list(map(json.loads, unpacking._lines_of(path, FILE, "UTF-8")[0].read_text().splitlines())) == rows * 2
    path.write_text(text[: data.draw(st.integers(1, len(text) - 1))])
    with pytest.raises(InputError, match="log cannot be read"), reading(FILE):
        unpacking._lines_of(path, FILE, "UTF-8")


@given(st.lists(st.sampled_from(["day", "`day`", "'day'", "'", "(", ")", "trim(", "dateadd(", ",", "> 1", "AS"])))
def test_any_text_has_mentions_only_where_the_column_is_named(words):
    sql = " ".join(words)
    assert {sql[slice(*mention.span)] for mention in mentions_in(sql, ["day"])} <= {"day", "`day`"}
