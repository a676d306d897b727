"""Fixtures that run a test once on each store."""

import pytest

from rota.adapters.aws.dynamodb import DynamoDbStore
from rota.adapters.sqlite import SqliteStore
from tests.support.world import World


def open_store(kind, request):
    if kind == "sqlite":
        return SqliteStore(":memory:")
    aws = request.getfixturevalue("aws")
    return DynamoDbStore(aws.client("dynamodb"), aws.table)


def world_on(kind, request):
    store = open_store(kind, request)
    # A world asks every shard what is due before each claim, and moto is slow to answer.
    store.shards = min(store.shards, 2)
    return World(store)


@pytest.fixture(params=["sqlite", "dynamodb"])
def any_world(request):
    return world_on(request.param, request)


@pytest.fixture
def world():
    return World()
