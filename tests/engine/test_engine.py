import gc
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from pyspark import SparkFiles, cloudpickle
from pyspark.sql import functions as F

from alsolike.engine import codec, transport
from alsolike.engine.on_spark import OnSpark, _routes
from alsolike.engine.shards import InMemory
from alsolike.errors import InputError
from alsolike.kernels.sparse import group

leaves = st.one_of(
    st.none(),
    st.integers(),
    st.text(),
    hnp.arrays(st.sampled_from([np.int32, np.uint64, np.float32, bool]), hnp.array_shapes(min_side=0, max_dims=2)),
)
trees = st.recursive(
    leaves, lambda parts: st.lists(parts) | st.tuples(parts, parts) | st.dictionaries(st.text(), parts)
)


def round_trip(value):
    return codec.decode(np.frombuffer(bytearray().join(codec.encode(value)), np.uint8))


@given(trees)
def test_values_survive_encoding(value):
    np.testing.assert_equal(round_trip(value), value)
    assert repr(round_trip(value)) == repr(value)


def test_arrow_slices_survive_encoding():
    table = pa.table({"tags": [["a"], None, ["b", "c"]], "title": ["x", "y", None]})[1:]
    assert round_trip((table, table["title"].chunk(0), pa.array([], pa.string()))) == (
        table,
        pa.array(["y", None]),
        pa.array([], pa.string()),
    )


def test_nothing_is_pickled_and_foreign_bytes_are_refused():
    with pytest.raises(TypeError):
        codec.encode(object())
    with pytest.raises(InputError, match="damaged"):
        codec.decode(np.zeros(100, np.uint8))


STORED = {"vectors": np.arange(40, dtype=np.float32), "ids": pa.array(["a", "b"]), "rank": 8}


def test_a_stored_value_with_any_byte_changed_or_cut_off_is_refused():
    whole, random = (
        np.frombuffer(bytearray().join(codec.encode(STORED, checksummed=True)), np.uint8),
        np.random.default_rng(0),
    )
    assert repr(codec.decode(whole)["vectors"]) == repr(STORED["vectors"])
    for place in range(len(whole)):
        changed = whole.copy()
        changed[place] ^= 1 << random.integers(8)
        for damaged in (changed, whole[:place], np.delete(whole, place)):
            with pytest.raises(InputError, match="cut short, damaged"):
                codec.decode(damaged)


def test_a_value_without_a_checksum_is_refused_if_cut_within_its_content():
    *content, _padding = codec.encode(STORED)
    whole = np.frombuffer(bytearray().join(content), np.uint8)
    assert codec.decode(whole)["ids"] == STORED["ids"]
    for length in range(len(whole)):
        with pytest.raises(InputError, match="cut short"):
            codec.decode(whole[:length])


def shuffled(tables):
    def split(table):
        values = table["id"].to_numpy()
        return ((key, values[values % 5 == key]) for key in (4, 0, 2))

    return tables.exchange(5, split, lambda key, parts: (key, np.concatenate(parts))).keep()


def test_spark_and_memory_agree_on_order(spark):
    on_spark = shuffled(OnSpark.of_tables(spark.range(0, 90_000, 1, 3))).collect()
    in_memory = shuffled(InMemory([pa.table({"id": np.arange(90_000)})])).collect()
    np.testing.assert_equal(on_spark, in_memory)
    assert [key for key, _ in on_spark] == [0, 2, 4]


def test_scratch_files_go_with_their_shards(spark):
    def files():
        gc.collect()
        return set(Path(SparkFiles.getRootDirectory()).glob("alsolike-*/*"))

    before, kept = files(), shuffled(OnSpark.of_tables(spark.range(0, 90_000, 1, 3)))
    assert len(files() - before) == 3
    del kept
    assert not files() - before


@pytest.mark.parametrize("partitions", [2, 37])
def test_each_route_leads_to_its_own_partition(spark, partitions):
    routes = spark.createDataFrame([(route,) for route in _routes(partitions)], "route int")
    arrived = routes.repartition(partitions, "route").select("route", F.spark_partition_id()).collect()
    assert [dict(arrived)[route] for route in _routes(partitions)] == list(range(partitions))


@given(st.lists(st.binary(max_size=30)))
def test_pieces_of_a_broadcast_are_bounded_and_whole(buffers):
    with mock.patch.object(transport, "_BROADCAST_PIECE_BYTES", 8):
        pieces = list(transport._pieces(buffers))
    assert b"".join(pieces) == b"".join(buffers)
    assert max(map(len, pieces)) <= 8


def test_executors_drop_a_broadcast_with_its_handle(spark):
    with mock.patch("pyspark.Broadcast.unpersist") as unpersist:
        shared = transport.SharedByBroadcast(spark, np.arange(5))
        assert not unpersist.called
        del shared
        assert unpersist.called


def test_a_tasks_kernels_travel_by_name_so_that_workers_find_them_compiled():
    sent = cloudpickle.dumps(lambda: group)
    assert len(sent) < 1000
    assert b"numba" not in sent
    assert cloudpickle.loads(sent)() is group


def test_on_a_cluster_what_is_kept_can_be_made_again_after_an_executor_is_lost(spark):
    def scaled(tables):
        factor = tables.share(3)
        return tables.map(lambda table: len(table) * factor.value).keep()

    gc.collect()
    with (
        mock.patch("alsolike.engine.on_spark.is_local", return_value=False),
        mock.patch("pyspark.Broadcast.unpersist") as unpersist,
    ):
        kept = scaled(OnSpark.of_tables(spark.range(5, numPartitions=1)))
        gc.collect()
        spark.catalog.clearCache()
        assert (kept.collect(), unpersist.call_count) == ([15], 0)
        del kept
        gc.collect()
        assert unpersist.call_count == 1
