from contextlib import ExitStack

import pytest

from rota.core.errors import Unavailable
from rota.storage.steps import StoredSteps
from tests.support.web import loopback


@pytest.fixture
def serve(monkeypatch):
    """Put a function of a request in AWS's place; gives the list of requests."""
    with ExitStack() as servers:

        def serve(respond):
            server = servers.enter_context(loopback(respond))
            monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
            return server.requests

        yield serve


@pytest.fixture
def lose_step(monkeypatch):
    """Have the first save of a step fail, as if its worker died between the work and the save."""

    def lose(name):
        save = StoredSteps.save

        def save_unless_named(self, path, step):
            if step.name != name:
                return save(self, path, step)
            monkeypatch.setattr(StoredSteps, "save", save)
            raise Unavailable("the worker died")

        monkeypatch.setattr(StoredSteps, "save", save_unless_named)

    return lose
