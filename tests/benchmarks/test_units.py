import pytest

from benchmarks.aws.meter import Meter, Used
from benchmarks.aws.units import item_bytes, read_units, write_units
from rota.adapters.aws.dynamodb import DynamoDbStore
from rota.ports.store import Item, Key, Put
from rota.timing import parse_time


def item(size, wake=None):
    attributes = {"pk": {"S": "p"}, "sk": {"S": "s"}}
    if wake:
        attributes |= {"shard": {"N": "3"}, "wake": {"S": wake}}
    return attributes | {"b": {"S": "x" * (size - item_bytes(attributes) - 1)}}


@pytest.mark.parametrize(
    ("attributes", "size"),
    [
        ({"name": {"S": "abc"}}, 7),
        ({"é": {"S": "€"}}, 5),
        ({"n": {"N": "12345"}}, 5),
        ({"n": {"N": "1200000"}}, 3),
    ],
)
def test_an_item_is_as_large_as_its_names_and_values(attributes, size):
    assert item_bytes(attributes) == size


@pytest.mark.parametrize(
    ("old", "new", "alone", "in_transaction"),
    [
        pytest.param({}, item(1024), 1, 2, id="exactly 1 KB"),
        pytest.param({}, item(1025), 2, 4, id="a byte more"),
        pytest.param(item(3000), item(100), 3, 6, id="the old item is the larger"),
        pytest.param({}, item(100, "9:00"), 2, 3, id="enters the index"),
        pytest.param(item(100, "9:00"), item(100), 2, 3, id="leaves the index"),
        pytest.param(item(100, "9:00"), item(100, "9:05"), 3, 4, id="moves in the index"),
        pytest.param(item(100, "9:00"), item(200, "9:00"), 1, 2, id="stays in the index"),
    ],
)
def test_write_units(old, new, alone, in_transaction):
    assert write_units(old, new, in_transaction=False) == alone
    assert write_units(old, new, in_transaction=True) == in_transaction


@pytest.mark.parametrize(
    ("sizes", "units"), [([], 1), ([4096], 1), ([4097], 2), ([2000, 2000], 1), ([3000, 3000], 2)]
)
def test_read_units(sizes, units):
    items = [item(size) for size in sizes]
    assert read_units(items, consistent=True) == units
    assert read_units(items, consistent=False) == units / 2


def test_the_meter_charges_by_what_the_table_held(aws):
    client = aws.client("dynamodb")
    store, meter = DynamoDbStore(client, aws.table), Meter(client)
    large, small, absent = (Key("p", name) for name in ("large", "small", "absent"))
    nine, ten = parse_time("2027-01-04T09:00:00Z"), parse_time("2027-01-04T10:00:00Z")
    store.commit([Put(Item(large, "x" * 4500, "1", wake_at=nine))])

    with meter.counting() as reading:
        store.get([large, absent])
    with meter.counting() as writing:
        store.commit([Put(Item(large, "{}", "2", wake_at=ten)), Put(Item(small, "{}", "1"))])

    assert reading == Used(requests=1, read_units=2 + 1)
    assert writing == Used(requests=1, write_units=2 * 5 + 2 + 2 * 1)
