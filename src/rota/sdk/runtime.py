"""What stands behind a `Context`. Built-in handlers and integrations get it; users' do not."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from rota.core.entities.agent import Agent
from rota.core.entities.run import Job
from rota.durable.endings import Fail, NoAnswer
from rota.durable.steps import Steps
from rota.durable.waits import Waits
from rota.models.conversation import AgentModel
from rota.models.meter import Meter, enclosing_block
from rota.models.wire.paths import may_be_paid
from rota.ports.host import BuiltInHost, Workspace
from rota.ports.web import Request, Response

if TYPE_CHECKING:
    from rota.models.door import Door
    from rota.models.gateway import Gateway, RemoteDoor

_SPARE_SECONDS = 2


class Runtime:
    """For one invocation of a handler."""

    def __init__(self, job: Job, host: BuiltInHost) -> None:
        self.job = job
        self.host = host
        self.steps = Steps(job, host)
        self.waits = Waits(self.steps)
        self.meter = Meter(self.steps)
        self.model = AgentModel(self.meter)
        self._door: Door | None = None
        self._gateway: Gateway | None = None
        self._process = os.getpid()

    @cached_property
    def agent(self) -> Agent:
        """For a handler that cannot work without one."""
        if self.job.agent is None:
            raise Fail(f"the {self.job.handler} handler needs an agent")
        return self.job.agent.as_shown()

    @cached_property
    def workspace(self) -> Workspace:
        return self.host.workspace(self.agent.id)

    def door(self) -> "Door | None":
        """For a model call that is being made here, unless that is not Rota's to pay for."""
        block, agent = enclosing_block(), self.job.agent
        if block.is_paid if block else not agent:
            return None
        if os.getpid() != self._process:
            # A fork shares its parent's connections to the store, and cannot use them.
            if agent and agent.budget.is_set:
                raise NoAnswer("a bare fork cannot call a model in a budget; use multiprocessing")
            return None
        from rota.models.door import Door

        with self.steps.lock:
            self._door = self._door or Door(self.meter)
            return self._door

    def environment(self, given: Mapping[str, str], *, adds_model: bool = True) -> dict[str, str]:
        """That of a program, whose model calls are to go through the gateway."""
        gateway = self._own_gateway()
        return gateway.environment(given, adds_model=adds_model) if gateway else dict(given)

    def for_another_process(self) -> "RemoteDoor | None":
        return gateway.for_another_process() if (gateway := self._own_gateway()) else None

    def send(self, request: Request) -> Response:
        """The web, as `ctx.fetch` has it."""
        if not (may_be_paid(request.method, request.url) and (door := self.door())):
            return self.host.web.send(request)
        from rota.models.clients import by_web

        return by_web(door, self.host.web.send, request)

    def _own_gateway(self) -> "Gateway | None":
        if not self.job.agent or os.getpid() != self._process:
            return None
        from rota.models.gateway import Gateway

        with self.steps.lock:
            self._gateway = self._gateway or Gateway(self.steps, self.host, self.door)
            return self._gateway

    @contextmanager
    def doors_open(self) -> Iterator[None]:
        """A refused model call ends the run, whatever a framework has made of the refusal."""
        try:
            yield
        except Exception:
            if not self.steps.refusal:
                raise
        finally:
            if self._gateway:
                self._gateway.close()
            if self._door:
                self._door.close()
        if self.steps.refusal:
            raise self.steps.refusal

    def seconds_for_request(self) -> float:
        """What is left of the attempt, less enough to report a request that gets no answer."""
        left = self.steps.seconds_left()
        return max(left - _SPARE_SECONDS, left / 2, 0.1)
