"""Fixtures for a table and a queue on a loopback moto server, built from template.yaml."""

from dataclasses import dataclass
from functools import cached_property
from uuid import uuid4

import pytest

from scripts.local_aws import DUMMY_ENV, LocalAws


@dataclass(frozen=True)
class Aws(LocalAws):
    table: str

    @cached_property
    def queue_url(self):
        return self.create_queue(self.table)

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
    aws = Aws(moto_endpoint, f"rota-{uuid4().hex[:12]}")
    aws.create_table(aws.table)
    return aws
