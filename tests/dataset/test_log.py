import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from alsolike import clock
from alsolike.dataset.attributes import Attributes
from alsolike.dataset.cleaned import Cleaned, Events
from alsolike.dataset.confidence import Confidence
from alsolike.dataset.findings import DUPLICATE, RETURN
from alsolike.dataset.packing import Users, build_log, pack
from alsolike.engine.shards import InMemory
from alsolike.errors import InputError
from alsolike.scoring.goal import GoalSettings, resolve_goal
from helpers import DAY, events_table, goal_of, histories, log_of, random_events


def test_rows_are_dropped_under_their_first_fault():
    table = events_table(
        [
            ("a", "x", 1, 1.0),
            ("a", "y", 2, None),
            (None, None, 1, 1.0),
            ("", "x", 1, 1.0),
            ("a", None, 1, 1.0),
            ("a", "x", None, 1.0),
            ("a", "x", 1, float("inf")),
            ("a", "z", 5, 1.0),
            ("a", "x", 99_999, 1.0),
        ],
        "value",
    )
    log, (outcomes,) = build_log([Events(InMemory([table]))], as_of=5 * DAY)
    assert histories(log) == {"a": ["x", "y"]}
    assert outcomes == {
        "kept": 2,
        "no user id": 2,
        "no item id": 1,
        "no readable time": 1,
        "a value that is not a finite number": 1,
        "at or after as_of": 1,
        "time in the future": 1,
    }


def test_as_of_defaults_to_just_after_the_newest_event_that_is_not_in_the_future():
    assert log_of(events_table([("a", "x", -400), ("a", "y", 3), ("a", "z", 99_999)])).summary.as_of == 3 * DAY + 1


def test_a_future_as_of_is_refused():
    with pytest.raises(InputError, match="in the future"):
        log_of(random_events(0), as_of=clock.now() + DAY)


def test_times_keep_their_microseconds():
    table = pa.table({"user_id": ["a"] * 3, "item_id": list("cab"), "timestamp": 17 * 10**14 + np.array([2, 0, 1])})
    assert histories(log_of(table)) == {"a": ["a", "b", "c"]}


def test_each_source_has_its_own_lookback_and_columns():
    views = events_table([("a", 1, 1, "view"), ("a", 2, 8, "view"), ("gone", 2, 1, "view")], "event")
    orders = events_table([("a", "1", 2, "buy", 3.0), ("a", "3.0", 10, "buy", 1.0)], "event", "value")
    log, _ = build_log([Events(InMemory([views]), lookback=5 * DAY), Events(InMemory([orders]))])
    assert histories(log) == {"a": ["1", "2", "3"]}
    assert log.summary.kind_events == {"buy": 2, "view": 1}


@given(st.integers(0, 999), st.integers(1, 5), st.sampled_from([100, 300, 10_000]))
def test_histories_do_not_depend_on_row_order_or_blocks(seed, chunks, events_per_block):
    table = random_events(seed, days=3)
    shuffled = table.take(np.random.default_rng(seed).permutation(len(table)))
    assert histories(log_of(shuffled, chunks, events_per_block=events_per_block)) == histories(log_of(table))


def test_tied_events_are_not_in_id_order_or_one_common_order():
    found = histories(log_of(events_table([(user, item, 1) for user in range(20) for item in range(9)])))
    assert len({tuple(items) for items in found.values()}) == 20


def test_before_is_the_log_of_that_time():
    table = random_events(1)
    cut, direct = log_of(table, events_per_block=200).before(9 * DAY), log_of(table, as_of=9 * DAY)
    assert histories(cut) == histories(direct)
    assert (cut.summary.newest, cut.summary.users) == (8 * DAY, direct.summary.users)
    assert {block.newest for block in cut.blocks.collect()} == {8 * DAY}


@pytest.mark.parametrize(
    ("confidence", "expected"),
    [
        ({}, [2, 0, 0, 0.5]),
        ({"value": "linear", "weights": {"view": 4}}, [3, 0, 0, 4]),
        ({"value": "ignore", "half_life": "1d"}, [1 / 8, 1 / 4, 1 / 2, 1 / 2]),
    ],
)
def test_confidence(confidence, expected):
    rows = [
        ("a", "w", 0, "buy", 3.0),
        ("a", "x", 1, "buy", 0.0),
        ("a", "y", 2, "buy", -2.0),
        ("a", "z", 3, "view", None),
    ]
    log = log_of(events_table(rows, "event", "value"), as_of=500 * DAY)
    weigher = goal_of(log, targets=["buy"]).weigher(log, Confidence(**confidence), horizons=None, other_kinds=0.5)
    assert weigher.events(log.blocks.collect()[0]).tolist() == pytest.approx(expected)


def test_a_kind_is_one_however_it_is_typed():
    log = log_of(
        events_table([("a", item, 1, kind) for item, kind in enumerate(["View", " view ", "VIEW", " "])], "event")
    )
    assert log.summary.kind_events == {"view": 3}
    assert resolve_goal(GoalSettings(target="View", confidence={"weights": {"VIEW": 2}}), log).targets == ["view"]


def test_target_is_never_guessed():
    log = log_of(events_table([("a", "x", 1, "view"), ("a", "x", 2, "purchase")], "event"))
    with pytest.raises(InputError, match=r"purchase \(1\), view \(1\).*`target`"):
        resolve_goal(GoalSettings(), log)
    with pytest.raises(InputError, match="Did you mean 'purchase'"):
        resolve_goal(GoalSettings(target="Purchases"), log)
    with pytest.raises(InputError, match="Did you mean 'view'"):
        resolve_goal(GoalSettings(target="purchase", confidence={"weights": {"views": 1}}), log)
    assert resolve_goal(GoalSettings(target="purchase"), log).repeats is False


def test_repeats_is_not_guessed_when_they_are_common():
    log = log_of(events_table([("a", "x", 1), ("a", "x", 2), ("b", "x", 1), ("b", "y", 2)]))
    with pytest.raises(InputError, match=r"25% .* `repeats: true`"):
        resolve_goal(GoalSettings(), log)
    assert resolve_goal(GoalSettings(repeats=True), log).repeats is True


@given(st.integers(0, 999), st.integers(1, 5))
def test_duplicates_and_returns_are_counted_and_kept(seed, chunks):
    table, random = random_events(seed, users=5, items=6, events=300, days=3), np.random.default_rng(seed)
    table = table.append_column("value", pa.array(random.choice([-1.0, 1.0, 2.0], len(table))))
    tables = [table.take(rows) for rows in np.array_split(np.arange(len(table)), chunks)]
    log, found, _ = pack(Cleaned.of([Events(InMemory(tables))], None), None, None, 100)
    rows = table.to_pandas()
    assert {one.reason: one.count for one in found} == {DUPLICATE: rows.duplicated().sum(), RETURN: sum(rows.value < 0)}
    assert log.summary.events == len(table)


@pytest.mark.parametrize("what", ["user", "item"])
def test_a_table_that_matches_nothing_is_refused(what):
    table = pa.table({"id": ["007"], "alsolike_fingerprint": [0]})
    tables = {"users": Users(InMemory([table]), table.schema)} if what == "user" else {"items": Attributes.of(table)}
    with pytest.raises(InputError, match=rf"No {what} .* such as '7', .* like \['007'\]. Point `{what}s.{what}`"):
        log_of(events_table([(7, 7, 1)]), **tables)
