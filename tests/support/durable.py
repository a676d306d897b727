"""Running a test's own function as the handler of action `a`."""

import pytest

from rota.sdk import registry


def deploy(body):
    @registry.handler("durable", previews=True)
    def durable(ctx, config):
        ctx.config = config
        return body(ctx)


deploy(None)


class Runs:
    def __init__(self, world):
        self.world = world

    def start(self, body, *, config=None, notify=(), **schedule):
        """Create the action, with one slot now, and run that as far as it goes."""
        self.deploy(body)
        block = {"at": self.world.clock.now().isoformat(), **schedule}
        self.world.create("a", block, type="durable", config=config, body={"notify": [*notify]})
        self.world.tick()
        return self.run

    def deploy(self, body):
        deploy(body)

    @property
    def run(self):
        return max(self.world.runs(), key=lambda run: run["id"])

    def path(self, rest):
        return f"/actions/a/runs/{self.run['id']}/{rest}"

    def after(self, duration):
        self.world.run_for(duration)
        return self.run

    def steps(self):
        return self.world.items(self.path("steps"))

    def signal(self, name, data, **more):
        return self.world.call("POST", self.path(f"signals/{name}"), {"data": data, **more})

    def answer(self, verdict, **body):
        (approval,) = self.world.items("/approvals")
        return self.world.call("POST", f"/approvals/{approval['id']}/{verdict}", body)

    def rerun(self, **body):
        self.world.advance("1s")
        self.world.call("POST", self.path("rerun"), body)
        self.world.tick()
        return self.run


@pytest.fixture
def runs():
    from tests.support.world import World

    return Runs(World())


class Calls(list):
    """Stands for paid work: it notes each call, and gives back its argument."""

    def __call__(self, value=None):
        self.append(value)
        return value
