"""The template's table on a moto server, behind a meter."""

from collections.abc import Iterator
from contextlib import contextmanager
from secrets import token_hex

from benchmarks.aws.meter import Meter
from rota.adapters.aws.dynamodb import DynamoDbStore
from scripts.emulator import moto_server
from scripts.local_aws import LocalAws


@contextmanager
def metered_table() -> Iterator[tuple[DynamoDbStore, Meter]]:
    with moto_server() as endpoint:
        aws, name = LocalAws(endpoint), f"bench-{token_hex(4)}"
        aws.create_table(name)
        client = aws.client("dynamodb")
        yield DynamoDbStore(client, name), Meter(client)
        aws.client("dynamodb").delete_table(TableName=name)
