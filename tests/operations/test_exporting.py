"""Export and import between the two stores."""

import pytest

from rota.adapters.aws.dynamodb import DynamoDbStore
from rota.ports.store import FORMAT
from tests.stored.sample import fill, replies
from tests.support.world import World


@pytest.fixture
def laptop(monkeypatch):
    world = World()
    fill(world, monkeypatch)
    return world


def moved(source, target):
    target.clock.time = source.clock.now()
    return target.call("POST", "/import", {"items": source.items("/export", limit=7)})


def test_everything_goes_to_dynamodb_and_back(laptop, aws):
    cloud, back = World(DynamoDbStore(aws.client("dynamodb"), aws.table)), World()
    (stored,) = laptop.store._db.execute("SELECT count(*) FROM items").fetchone()
    # All but the executor's cursor.
    assert moved(laptop, cloud) == moved(cloud, back) == {"added": stored - 1, "kept": 0}
    assert replies(laptop) == replies(cloud) == replies(back)
    assert laptop.items("/export") == back.items("/export")

    for world in (laptop, back):
        world.run_for("20m")
    assert laptop.history("busy") == back.history("busy")


def test_an_import_overwrites_nothing(laptop):
    target = World()
    moved(laptop, target)
    target.call("POST", "/actions/polling/pause")
    assert moved(laptop, target)["added"] == 0
    assert target.action("polling")["state"] == "paused"


@pytest.mark.parametrize(
    ("change", "cause"), [({"format": FORMAT + 1}, "newer Rota"), ({"body": "{"}, "unreadable")]
)
def test_one_bad_action_stops_its_whole_batch(laptop, change, cause):
    items = [
        each | change if each["sort"] == "action" else each for each in laptop.items("/export")
    ]
    target = World()
    assert cause in target.refused("POST", "/import", {"items": items})["message"]
    assert target.items("/export") == []


def test_a_timeout_too_long_for_lambda_is_refused():
    laptop = World()
    laptop.create(timeout="1h")
    cloud = World(World().store, table="deployed")
    error = cloud.refused("POST", "/import", {"items": laptop.items("/export")})
    assert "timeout above 14m" in error["message"]
