"""What stands behind a `Context`. Built-in handlers and integrations get it; users' do not."""

from functools import cached_property

from rota.core.entities.agent import Agent
from rota.core.entities.job import Job
from rota.durable.endings import Fail
from rota.durable.steps import Steps
from rota.durable.waits import Waits
from rota.models.conversation import AgentModel
from rota.models.meter import Meter
from rota.ports.host import BuiltInHost, Workspace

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

    @cached_property
    def agent(self) -> Agent:
        """For a handler that cannot work without one."""
        if self.job.agent is None:
            raise Fail(f"the {self.job.handler} handler needs an agent")
        return self.job.agent.as_shown()

    @cached_property
    def workspace(self) -> Workspace:
        return self.host.workspace(self.agent.id)

    def seconds_for_request(self) -> float:
        """What is left of the attempt, less enough to report a request that gets no answer."""
        left = self.steps.seconds_left()
        return max(left - _SPARE_SECONDS, left / 2, 0.1)
