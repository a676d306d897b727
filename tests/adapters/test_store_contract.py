"""What every store promises. The simulation's store is held to it too."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from rota.ports.store import FORMAT, MAX_WRITES, Add, Delete, Due, Expect, Item, Key, Put
from tests.simulation.store import MemoryStore
from tests.support.stores import open_store

NOW = datetime(2027, 1, 4, 9, tzinfo=UTC)
KEY, OTHER = Key("p", "a"), Key("q", "a")


@pytest.fixture(params=["sqlite", "dynamodb", "simulated"])
def store(request):
    return MemoryStore() if request.param == "simulated" else open_store(request.param, request)


def item(key=KEY, revision="r1", **fields):
    return Item(key, '{"a":1}', revision, **fields)


def due(store, until, after=None):
    found = (store.due(shard, after, until, page_size=2) for shard in range(store.shards))
    return [list(shard) for shard in found]


def test_an_item_comes_back_as_it_went_in(store):
    whole = Item(
        KEY,
        '{"text":"Grüße 😀 \\u0000","float":0.1,"empty":""}',
        "r1",
        wake_at=NOW + timedelta(milliseconds=123),
        expires_at=NOW,
        attributes={"lastRunAt": "2027-01-04T09:00:00Z", "lastRunResult": "{}"},
        tally=7,
    )
    assert store.commit([Put(whole)])
    assert store.get([KEY]) == store.get([KEY, OTHER, KEY]) == {KEY: whole}
    assert store.get([]) == {}


def test_many_keys_are_read_at_once(store):
    keys = [Key("p", f"{index:03}") for index in range(150)]
    assert store.commit([Put(item(key)) for key in keys[-MAX_WRITES:]])
    assert sorted(store.get(keys)) == keys[-MAX_WRITES:]


@pytest.mark.parametrize("company", [[], [Put(item(OTHER))]], ids=["alone", "in a transaction"])
@pytest.mark.parametrize(
    ("exists", "expect", "commits"),
    [
        (False, Expect.ABSENT, True),
        (False, Expect.ANYTHING, True),
        (False, "r1", False),
        (True, Expect.ABSENT, False),
        (True, Expect.ANYTHING, True),
        (True, "r1", True),
        (True, "r0", False),
    ],
)
def test_a_commit_is_all_or_nothing_by_its_expectations(store, company, exists, expect, commits):
    before = {KEY: item()} if exists else {}
    for write, after in [
        (Put(item(revision="r2"), expect), {KEY: item(revision="r2")}),
        (Delete(KEY, expect), {}),
    ]:
        store.commit([Put(item()) if exists else Delete(KEY), Delete(OTHER)])
        assert store.commit([*company, write]) is commits
        expected = after | {each.key: each.item for each in company} if commits else before
        assert store.get([KEY, OTHER]) == expected


def test_an_item_of_a_newer_format_is_never_rewritten(store):
    newer = item(format=FORMAT + 1)
    store.commit([Put(newer)])
    for write in (Put(item(revision="r2")), Put(item(revision="r2"), "r1"), Delete(KEY)):
        assert not store.commit([write])
    assert not store.commit([Add(KEY, 1, None, NOW)])
    assert store.get([KEY]) == {KEY: newer}


def test_a_page_is_a_range_of_one_partition_in_either_order(store):
    store.commit([Put(item(Key("p", sort))) for sort in "aBcdz"] + [Put(item(Key("q", "c")))])

    def sorts(low, high, **options):
        return "".join(each.key.sort for each in store.page("p", low, high, **options))

    assert sorts("", "~", limit=10) == "Bacdz"
    assert sorts("a", "d", limit=10) == "acd"
    assert sorts("a", "d", limit=2, backwards=True) == "dc"
    assert sorts("e", "f", limit=10) == ""


def test_the_due_index_is_in_order_and_can_be_resumed_between_equal_times(store):
    entries = [Due(NOW + timedelta(seconds=index // 20), f"p{index:02}") for index in range(60)]
    puts = [Put(item(Key(each.partition, "a"), wake_at=each.wake_at)) for each in entries]
    store.commit([*puts, Put(item())])
    until = NOW + timedelta(seconds=1)
    for after, expected in [(None, entries[:40]), (entries[9], entries[10:40]), (entries[50], [])]:
        shards = due(store, until, after)
        assert all(shard == sorted(shard) for shard in shards)
        assert sorted(each for shard in shards for each in shard) == expected


def test_an_item_leaves_the_due_index_with_its_wake_time(store):
    waking = item(wake_at=NOW)
    for ending in (Put(replace(waking, wake_at=None)), Delete(KEY)):
        store.commit([Put(waking)])
        assert any(due(store, NOW))
        store.commit([ending])
        assert not any(due(store, NOW))


def test_a_tally_stops_at_its_ceiling(store):
    def add(amount, ceiling=10):
        return store.commit([Add(KEY, amount, ceiling, NOW)])

    assert [add(11), add(6), add(5), add(4), add(1)] == [False, True, False, True, False]
    assert [add(-3, None), add(3), add(5, None)] == [True, True, True]
    assert store.get([KEY])[KEY].tally == 15


def test_an_addition_stands_or_falls_with_its_commit(store):
    def commit(amount, expect):
        return store.commit([Add(KEY, amount, 10, NOW), Put(item(OTHER), expect)])

    assert not commit(11, Expect.ABSENT)
    assert commit(6, Expect.ABSENT)
    assert not commit(1, Expect.ABSENT)
    assert not commit(5, "r1")
    assert store.get([KEY])[KEY].tally == 6
