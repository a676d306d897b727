"""Runs in the release's environment, where `rota` and `tests` are the release's own."""

import json
import os
import sys
import traceback
from datetime import datetime

import pytest
from rota.ports.queue import WakeUp

from rota import handler
from rota.adapters.aws.dynamodb import DynamoDbStore
from rota.adapters.sqlite import SqliteStore
from rota.core.ids import ActionRef
from scripts.local_aws import LocalAws
from tests.support import cli, world


@handler("two-steps")
def two_steps(ctx):
    return [ctx.step("work", lambda n: f"old {n}", n) for n in (1, 2)]


class Commands:
    def __init__(self):
        self.world, self._claims = None, []

    def open(self, file=None, endpoint=None, table=None):
        if self.world and hasattr(self.world.store, "close"):
            self.world.store.close()
        client = endpoint and LocalAws(endpoint).client("dynamodb")
        self.world = world.World(SqliteStore(file) if file else DynamoDbStore(client, table))

    def claim(self, action_id="a"):
        """Take a wake-up. If that starts a run, return a number to `finish` it by."""
        claim = self.world.app.worker.claim(WakeUp(ActionRef("default", action_id)))
        if claim and claim.has_work:
            self._claims.append(claim)
            return len(self._claims)
        return None

    def finish(self, number, outcome=None):
        self.world.finish(self._claims[number - 1], outcome and getattr(world, outcome))

    def jobs(self):
        return [[job.run_id, job.attempt, job.idempotency_key] for job in self.world.runner.jobs]

    def rota(self, folder, *arguments, env=None):
        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.chdir(folder)
            for name, value in (env or {}).items():
                monkeypatch.setenv(name, value)
            return vars(cli.rota(*arguments, status=None))


def main():
    commands, calls = Commands(), sys.stdin
    # What the release prints must not be taken for a reply.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for now, name, arguments, options in map(json.loads, calls):
        if now and commands.world:
            commands.world.clock.time = datetime.fromisoformat(now)
        try:
            function = getattr(commands, name, None) or getattr(commands.world, name)
            reply = None, function(*arguments, **options)
        except Exception as error:
            traceback.print_exc()
            reply = f"{type(error).__name__}: {error}", None
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
