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


@pytest.fixture(params=["sqlite", "dynamodb"])
def any_world(request):
    return World(open_store(request.param, request))


@pytest.fixture
def world():
    return World()
