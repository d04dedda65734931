"""`where` and rules compare what a column means, however it is written."""

import re

import pytest

from alsolike.errors import InputError, input_error_in
from alsolike.io.sources.inputs import InputSettings

LOG = """user_id,item_id,timestamp,epoch,released,stock,state
a,x,31/01/2024 23:30,1706740200,15.03.2020,NaN,sold out
b,x,01/02/2024 00:30,1706743800,02.04.2021,2.5,3
c,x,15/03/2024 12:00,1710500400,,0,0
"""


def passing(spark, path, where, **keys):
    (source,) = InputSettings(events={"path": str(path), "where": where, **keys}, timezone="Europe/Berlin").events
    return "".join(sorted(row.user_id for row in source.read(spark, "Europe/Berlin")[0].collect()))


@pytest.fixture
def log(tmp_path):
    (path := tmp_path / "log.csv").write_text(LOG)
    return path


@pytest.mark.parametrize(
    ("where", "users"),
    [
        ("timestamp >= '2024-02-01'", "bc"),
        ("'2024-02-01' > `timestamp`", "a"),
        ("timestamp >= '2024-02-01T00:00:00Z'", "c"),
        ("timestamp BETWEEN DATE '2024-02-01' AND TIMESTAMP '2024-03-01 00:00'", "b"),
        ("timestamp >= '2024-02' AND timestamp < current_date()", "bc"),
        ("month(timestamp) = 2", "b"),
        ("timestamp LIKE '31/%' OR to_date(left(timestamp, 10), 'dd/MM/yyyy') > '2024-03-01'", "ac"),
        ("released > '2020-12-31'", "b"),
        ("(timestamp) >= '2024-02-01' AND trim(timestamp) < '2024-03-01'", "b"),
        ("coalesce(released, timestamp) >= '2021-01-01'", "bc"),
        ("released < timestamp AND NOT (timestamp < released)", "ab"),
        ("datediff(timestamp, released) > 1100", "a"),
        ("CAST(released AS date) = '2021-04-02' OR extract(month FROM timestamp) = 3", "bc"),
        ("to_date(trim(released), 'dd.MM.yyyy') < '2021-01-01' OR trim(timestamp) LIKE '15/%'", "ac"),
        ("stock > 0", "b"),
        ("state = 'sold out' OR state > 1", "ab"),
        ("try_cast(state AS DOUBLE) >= 0 AND user_id != 'state > 1'", "bc"),
    ],
)
def test_text_is_compared_as_what_it_means(spark, log, where, users):
    assert passing(spark, log, where) == users


PLAIN = """user_id,item_id,timestamp,day,year,end,dt,until,ends,sku
a,x,2024-01-31,31,2024,1,2024-01-31-23,never,NULL,1001-22-33
b,x,2024-02-01,1,2024,2,2024-02-01-13,2024-03-01,never,2020-11-12
c,x,2023-03-15,15,2023,3,2023-03-15-00,0000-00-00,15/03/2024,AB-1
"""


@pytest.mark.parametrize(
    ("where", "users"),
    [
        ("timestamp >= DATE '2024-02-02' - interval 1 day", "b"),
        ("timestamp >= DATE '2024-02-02' - interval '1' day AND day < 5", "b"),
        ("extract(year from timestamp) = 2023 AND year = 2023", "c"),
        ("dateadd(day, day, timestamp) > '2024-02-10'", "a"),
        ("date_add(timestamp, int(day)) > '2024-02-10'", "a"),
        ("CAST(timestamp AS timestamp) < timestamp '2024-01-01'", "c"),
        ("CASE WHEN day > 20 THEN year ELSE `end` END > 2", "ac"),
        ("dt >= '2024-02-01'", "b"),
        ("until >= '2024-02-01'", "ab"),
        ("until = '0000-00-00' OR until = 'never'", "ac"),
        ("ends = 'never' OR ends >= '2024-02-01'", "bc"),
        ("sku IN ('1001-22-33')", "a"),
        ("sku = '2020-11-12'", "b"),
    ],
)
def test_keywords_codes_and_year_first_text_mean_what_they_do_in_sql(spark, log, where, users):
    log.write_text(PLAIN)
    assert passing(spark, log, where) == users


@pytest.mark.parametrize("where", ["epoch >= '2024-02-01'", "epoch >= 1706742000"])
def test_epoch_times_compare_with_dates_and_with_numbers(spark, log, where):
    assert passing(spark, log, where, time="epoch") == "bc"


def test_a_float_that_is_no_number_passes_no_comparison(spark, tmp_path):
    rows = [("a", "x", float("nan")), ("b", "x", 0.1)]
    spark.createDataFrame(rows, "user_id string, item_id string, stock float").write.parquet(str(tmp_path / "log"))
    assert [passing(spark, tmp_path, where) for where in ("stock > 0", "isnan(stock)")] == ["b", "a"]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("stok > 0", "no column 'stok'. Did you mean 'stock'"),
        ("state > 0", "'state' is compared with a number, and 1 of its 3 values are text, such as 'sold out'"),
        ("timestamp >= '01/02/2024'", "would be compared as text"),
        ("timestamp >= '2024/02/01'", "would be compared as text"),
        ("(released) < '20240201'", "would be compared as text"),
        ("stock >", "Syntax error"),
    ],
)
def test_a_condition_that_cannot_work_is_named_with_its_cause(spark, log, where, message):
    with pytest.raises(InputError, match=f"`where: {re.escape(where)}` does not work on .*log.csv: .*{message}"):
        passing(spark, log, where)


def test_a_condition_that_fails_on_a_row_is_named_with_the_value(spark, log):
    with pytest.raises(Exception, match="CAST_INVALID_INPUT") as failure:
        passing(spark, log, "abs(state) > 0")
    assert "`abs(state) > 0` fails on a row: The value 'sold out'" in input_error_in(failure.value)


def test_a_file_that_lacks_a_column_of_the_condition_is_refused(spark, log):
    log.with_name("old.csv").write_text("user_id,item_id,timestamp\nd,x,31/12/2023")
    with pytest.raises(InputError, match=r"old.csv has no column 'stock'"):
        passing(spark, log.parent, "stock > 0")
    assert passing(spark, log.parent, "coalesce(stock, 1) > 2 OR epoch IS NULL") == "bd"
