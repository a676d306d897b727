"""Fixtures for a table and a queue on a loopback moto server, built from template.yaml."""

from dataclasses import dataclass
from uuid import uuid4

import pytest

from scripts.local_aws import DUMMY_ENV, LocalAws


@dataclass(frozen=True)
class Aws(LocalAws):
    table: str
    queue_url: str

    @property
    def env(self):
        """What the functions need to find this table and queue."""
        return DUMMY_ENV | {
            "AWS_ENDPOINT_URL": self.endpoint,
            "POWERTOOLS_SERVICE_NAME": self.table,
            "ROTA_TABLE": self.table,
            "ROTA_QUEUE_URL": self.queue_url,
            "ROTA_SECRETS_PATH": f"/rota/{self.table}",
        }


@pytest.fixture(scope="session")
def moto_endpoint():
    # Imported here, so that only the tests that use moto wait for it to load.
    from scripts.emulator import moto_server

    with moto_server() as endpoint:
        yield endpoint


@pytest.fixture
def aws(moto_endpoint):
    name = f"rota-{uuid4().hex[:12]}"
    local = LocalAws(moto_endpoint)
    local.create_table(name)
    yield Aws(moto_endpoint, name, local.create_queue(name))
    local.client("dynamodb").delete_table(TableName=name)
