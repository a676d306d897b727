"""An agent's turn.

The `agent` handler runs on a SQLite file under two budgets in dollars, and pydantic-ai with no
storage at all. Each has an instant model and one tool that returns 2 KB. A turn is the difference
between conversations of 50 and 5 turns, divided by 45: medians of 15, taken in turns.
"""

import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path

from benchmarks.report import Row, compared, figure, number, size, verdict
from benchmarks.sides.side import scratch_folder
from benchmarks.stack import CALLER, MINUTE, Stack
from benchmarks.timing import in_turns, timed
from rota import Client
from rota.adapters.sqlite import SqliteStore
from rota.core.entities.run import Job, Outcome, Usage
from rota.ports.model import Completion, Question, ToolCall
from rota.ports.runner import Supervisor
from rota.ports.runtime import WakeUp
from rota.sdk.invoke import invoke
from rota.testing.host import StandInWeb
from rota.wiring.host import RunHost

ROUNDS = 15
TURNS = (50, 5)
BUDGET = {"usd_per_run": 100, "usd_per_day": 10_000}
URL, PAGE = "https://shop.example/", "A kettle costs three dollars. " * 70


class _Agent(Stack):
    """It is also its run's model, and the line from that run to its worker."""

    def __init__(self, file: Path, turns: int) -> None:
        super().__init__(SqliteStore(str(file)))
        self.file, self.turns = file, turns
        with Client(db=file) as rota:
            model = {"provider": "openai", "name": "instant", "price": {"input": 1, "output": 1}}
            rota.agents.create("s", goal="Shop", model=model, budget=BUDGET)
            config = {"task": "Look.", "max_turns": turns}
            rota.actions.create("a", type="agent", agent="s", schedule="manual", config=config)

    def converse(self) -> None:
        self.clock.time += MINUTE
        self.app.actions.trigger(CALLER, "a")
        self.wake(WakeUp(CALLER.ref("a")))

    def run(self, job: Job, supervisor: Supervisor) -> Outcome:
        host, web = RunHost(self.app, job, self), StandInWeb({URL: PAGE})
        host.model, host.web = self, web
        outcome = invoke(job, host)
        if outcome.kind != "succeeded" or len(web.requests) != self.turns - 1:
            raise RuntimeError(f"{len(web.requests)} pages were fetched, and then: {outcome}")
        self.runs += 1
        return outcome

    def complete(self, question: Question) -> Completion:
        made = len(question.turns) // 2 + 1
        calls = (ToolCall(f"call_{made}", "fetch", {"url": URL}),) * (made < self.turns)
        return Completion(
            text="" if calls else "Done.",
            stop="tool_calls" if calls else "finished",
            tool_calls=calls,
            input_tokens=500 * made,
            output_tokens=20,
        )

    def stop_requested(self) -> bool:
        return False

    def report_secret(self, secret: str) -> None: ...

    def report_usage(self, usage: Usage) -> None: ...

    def stored_bytes(self) -> int:
        with closing(sqlite3.connect(self.file)) as database:
            rows = database.execute("SELECT * FROM items")
            return sum(len(str(value).encode()) for row in rows for value in row if value)


def _bare(turns: int) -> None:
    from pydantic_ai import Agent, ModelMessage, ModelResponse, TextPart, ToolCallPart, UsageLimits
    from pydantic_ai.models.function import AgentInfo, FunctionModel
    from pydantic_ai.usage import RequestUsage

    async def reply(messages: list[ModelMessage], _: AgentInfo) -> ModelResponse:
        made = len(messages) // 2 + 1
        part = ToolCallPart("fetch", {"url": URL}) if made < turns else TextPart("Done.")
        # Given no usage, the stand-in would spend its time estimating one.
        return ModelResponse([part], usage=RequestUsage(input_tokens=500 * made, output_tokens=20))

    async def fetch(url: str) -> str:
        return PAGE

    agent = Agent(FunctionModel(reply), tools=[fetch])
    result = agent.run_sync("Look.", usage_limits=UsageLimits(request_limit=None))
    if result.usage.requests != turns:
        raise RuntimeError(f"pydantic-ai took {result.usage.requests} turns, not {turns}")


def _bytes_of_a_run(agent: _Agent) -> int:
    before = agent.stored_bytes()
    agent.converse()
    return agent.stored_bytes() - before


def measure(peer: bool) -> list[Row]:
    with scratch_folder() as folder:
        agents = [_Agent(folder / f"{turns}.db", turns) for turns in TURNS]
        works = [*(each.converse for each in agents), *(partial(_bare, n) for n in TURNS)]
        long, short, bare_long, bare_short = in_turns(ROUNDS, *(partial(timed, w) for w in works))
        if any(each.runs != ROUNDS + 1 for each in agents):
            raise RuntimeError("some runs were not made")
        large, small = map(_bytes_of_a_run, agents)
    more = TURNS[0] - TURNS[1]
    own, bare = (long - short) / more, (bare_long - bare_short) / more
    stored = f"Stored by a conversation of {TURNS[0]} turns, against {TURNS[1]}"
    return [
        compared("One turn, against bare pydantic-ai's", own, bare, 1),
        figure(stored, f"{size(large)} against {size(small)}")
        | {"Ratio": f"{number(large / small)} times"}
        | verdict("at most 12 times", large <= 12 * small),
    ]
