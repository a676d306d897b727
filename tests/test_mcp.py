"""`rota mcp`, through the SDK's own client."""

import asyncio
import json
import os
import re
import sys
from datetime import UTC, datetime

import pytest
from mcp import Client as McpClient
from mcp import StdioServerParameters

from rota import Client
from rota.core.entities.run import Outcome
from rota.mcp import HANDLER, TEXT_KEY, Tasks, build_server, default_grant
from tests.support.cli import own_folder
from tests.support.cli import rota as command
from tests.support.folders import ROOT
from tests.support.world import World

__all__ = ["own_folder"]

TASK = {"id": "t", "when": "0 9 1 1 *", "task": "Look at the invoice"}


@pytest.fixture
def rota(own_folder):
    with Client(db="rota.db") as rota:
        for name in ("helper", "other"):
            rota.agents.create(name)
        yield rota


class Assistant:
    """Each call meets a newly started server."""

    def __init__(self, rota, agent="helper"):
        self.rota, self.agent = rota, agent

    def _call(self, tool, arguments):
        async def call():
            tasks = Tasks(self.rota, self.agent, default_grant(self.rota, self.agent), None)
            async with McpClient(build_server(tasks)) as client:
                return await client.call_tool(tool, arguments)

        return asyncio.run(call())

    def call(self, tool, **arguments):
        result = self._call(tool, arguments)
        assert not result.is_error, result.content
        return result.structured_content

    def refused(self, tool, **arguments):
        result = self._call(tool, arguments)
        assert result.is_error
        return result.content[0].text


def test_the_manuals_settings_start_a_server_on_stdio(rota):
    page = (ROOT / "docs/how-to/built-ins.md").read_text()
    args = json.loads(re.search(r"(?s)```json(.*?)```", page)[1])["mcpServers"]["rota"]["args"]
    args = ["-m", "rota", *(each.removeprefix("/home/me/") for each in args)]

    async def talk():
        server = StdioServerParameters(command=sys.executable, args=args, env=dict(os.environ))
        async with McpClient(server) as client:
            tools = (await client.list_tools()).tools
            return tools, [
                (await client.call_tool(*call)).structured_content
                for call in (
                    ("schedule_task", TASK),
                    ("list_tasks", {}),
                    ("cancel_task", {"id": "t"}),
                    ("list_tasks", {}),
                )
            ]

    tools, (made, listed, _, emptied) = asyncio.run(talk())
    signatures = [f"{tool.name}({', '.join(tool.input_schema['properties'])})" for tool in tools]
    notes = (ROOT / "scripts/reference/notes/commands.txt").read_text()
    assert signatures == re.findall(r"(?m)^\| `(\w+\(.*?\))`", notes.split("### rota validate")[0])
    assert made["next_run_at"].endswith("-01-01T09:00:00+01:00")
    assert "rota serve" in made["problem"]
    assert ([each["task"] for each in listed["tasks"]], emptied["tasks"]) == ([TASK["task"]], [])


def test_a_task_is_replaced_and_its_results_are_read(rota):
    assistant = Assistant(rota)
    assert not assistant.call("schedule_task", **TASK, timezone="Asia/Tokyo")["replaced"]
    world = World(database="rota.db")
    world.clock.time = datetime.now(UTC)
    world.call("POST", "/actions/t/trigger")
    world.runner.script.append(Outcome("succeeded", result={"answer": "Paid"}))
    world.tick()
    assert world.runner.jobs[0].config[TEXT_KEY] == TASK["task"]
    again = assistant.call("schedule_task", id="t", when="0 8 2 1 *", task="Again")
    assert (again["replaced"], again["task"], again["problem"]) == (True, "Again", None)
    assert again["next_run_at"].endswith("-01-02T08:00:00+09:00")
    (run,) = assistant.call("task_history", id="t")["runs"]
    assert (run["status"], run["result"]) == ("succeeded", {"answer": "Paid"})


def test_it_reaches_nothing_but_its_own_tasks(rota):
    Assistant(rota, "other").call("schedule_task", **TASK | {"id": "theirs"})
    owners = {"type": HANDLER, "agent": "helper", "config": {TEXT_KEY: "The owner's"}}
    rota.actions.create("owners", schedule=TASK["when"], **owners)
    before, assistant = list(rota.actions.list()), Assistant(rota)
    assert assistant.call("list_tasks")["tasks"] == []
    for name in ("theirs", "owners"):
        assert "another `id`" in assistant.refused("schedule_task", **TASK | {"id": name})
        for tool in ("task_history", "cancel_task"):
            assert "there is no task" in assistant.refused(tool, id=name)
    assert list(rota.actions.list()) == before
    rota.actions.trigger("theirs")
    rota.actions.delete("theirs")
    assistant.call("schedule_task", **TASK | {"id": "theirs"})
    assert assistant.call("task_history", id="theirs")["runs"] == []


def test_a_revoked_grant_stops_old_tasks_and_new_ones(rota):
    assistant = Assistant(rota)
    assistant.call("schedule_task", **TASK)
    rota.grants.revoke("mcp-helper")
    for name in ("t", "new"):
        assert "do not try again" in assistant.refused("schedule_task", **TASK | {"id": name})
    assert "was revoked" in assistant.call("list_tasks")["tasks"][0]["problem"]


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        ({"when": "whenever"}, r"`when`: .*weekdays at 9:00"),
        ({"when": "2020-01-01 09:00"}, r"`when`: .*passed"),
        ({"when": "every 5 minutes"}, r"`when`: .*less often"),
        ({"timezone": "Mars"}, r"`timezone`: .*IANA"),
        ({"id": "my task"}, r"`id`: should be .*letters"),
        ({"task": " "}, r"`task`: "),
        ({"tz": "Asia/Tokyo"}, r"no argument 'tz'. It takes id, when, task, timezone"),
    ],
)
def test_a_refusal_says_how_to_mend_the_call(rota, change, advice):
    rota.users.update_limits("default", min_interval="1h")
    told = Assistant(rota).refused("schedule_task", **TASK | change)
    assert re.search(advice, told)
    assert "taskConfig" not in told
    assert list(rota.actions.list()) == []


def test_a_model_in_a_loop_is_stopped_and_a_misspelt_id_is_mended(rota, monkeypatch):
    monkeypatch.setattr("rota.mcp.MAX_TASKS", 1)
    assistant = Assistant(rota)
    assistant.call("schedule_task", **TASK | {"id": "invoice"})
    assert "cancel_task" in assistant.refused("schedule_task", **TASK)
    assert "did you mean 'invoice'?" in assistant.refused("cancel_task", id="invoce")


@pytest.mark.parametrize("options", ["--agent nope", "--grant nope", "--timezone nope"])
def test_a_bad_option_stops_the_server_with_nothing_on_stdout(rota, options):
    ran = command("mcp", "--db", "rota.db", "--agent", "helper", *options.split(), status=1)
    assert (ran.out, "nope" in ran.err) == ("", True)


@pytest.mark.parametrize(
    ("own", "per_day"), [({"per_run": 9}, 1_000_000), ({"per_month": 9}, None)]
)
def test_an_agent_with_no_cap_on_its_tasks_is_given_one(rota, monkeypatch, own, per_day):
    monkeypatch.setattr("rota.mcp._StrictServer.run", lambda _: None)
    rota.agents.update("helper", budget=own)
    command("mcp", "--db", "rota.db", "--agent", "helper")
    assert dict(rota.agents.get("helper").budget).items() >= (own | {"per_day": per_day}).items()
