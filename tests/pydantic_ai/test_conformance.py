"""pydantic-ai's own suite for durable engines, on Rota's steps and their store."""

from dataclasses import replace
from typing import ClassVar

import anyio.to_thread
import pytest
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

from rota.pydantic_ai import RotaDurability
from rota.sdk import registry
from rota.sdk.context import runtime_of
from rota.sdk.invoke import invoke
from rota.testing import StandInHost, context


class Engine:
    name = "Rota"

    def __init__(self):
        self.runs = {}

    def durability(self):
        return RotaDurability()

    async def run(self, agent, prompt):
        return await anyio.to_thread.run_sync(self.attempt, agent, prompt, [])

    async def recover(self, run, *, after=None):
        agent, prompt, steps = self.runs[run.id]
        return await anyio.to_thread.run_sync(self.attempt, agent, prompt, steps[:after])

    def attempt(self, agent, prompt, saved):
        run, host = EngineRun(str(len(self.runs)), ""), StandInHost()

        async def handler(ctx):
            try:
                run.output = (await agent.run(prompt)).output
            except Exception as error:
                run.output = error

        job = runtime_of(context(host=host)).job
        for path, step in saved:
            host.steps.save(path, step)
        outcome = invoke(
            replace(job, attempt=1 + bool(saved)), host, registry.described(handler, "h")
        )
        assert outcome.kind == "succeeded", outcome
        steps = sorted(host.steps.load().items(), key=lambda each: each[1].order)
        self.runs[run.id] = agent, prompt, steps
        run.units = [step.name.removeprefix(f"{agent.name}.") for _, step in steps]
        return run


class TestRota(DurableEngineSuite):
    # Every case is supported.
    support: ClassVar = {}

    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    def engine(self):
        return Engine()
