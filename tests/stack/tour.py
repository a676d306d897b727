"""Each way into Rota, taken once by an installed copy: python tour.py FUNCTION_ARN

It imports nothing from the checkout. AWS_ENDPOINT_URL names a server that echoes an invocation.
"""

import asyncio
import os
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

from mcp import Client as McpClient
from mcp import StdioServerParameters

from rota import Client

ROTA = str(Path(sys.executable).with_name("rota"))


def rota(*arguments, stdin=""):
    return subprocess.check_output([ROTA, *arguments], input=stdin, text=True)


async def schedule_over_mcp():
    server = StdioServerParameters(command=ROTA, args=["mcp", "--agent", "aide", "--db", "tour.db"])
    async with McpClient(server) as mcp:
        task = {"id": "later", "when": "in 3 days", "task": "Look again"}
        assert not (await mcp.call_tool("schedule_task", task)).is_error


def main(function):
    os.environ.update(ROTA_DB="tour.db", ROTA_ALLOW_COMMANDS="1", ROTA_ALLOW_TARGETS=function)
    assert files("rota").joinpath("py.typed").is_file()
    Path("cron.yaml").write_text(rota("convert", "-", stdin="@yearly echo 100\\%"))
    rota("apply", "cron.yaml")
    with Client() as client:

        def output(action_id):
            run = client.runs.wait(client.actions.trigger(action_id, input={"n": 1}), timeout=60)
            assert run.status == "succeeded", run.error
            return run.result["output"]

        assert output("echo") == "100%\n"
        client.secrets.put("key", "hunter2")
        config = {"run": 'echo "$KEY"', "env": {"KEY": {"secret": "key"}}}
        client.actions.create("hush", type="command", schedule="manual", config=config)
        assert output("hush") == "[secret]\n"
        client.actions.create("call", type="lambda", schedule="manual", config={"arn": function})
        assert output("call") == {"n": 1}
        assert {run.action_id for run in client.runs.list(since="1d")} == {"echo", "hush", "call"}

        client.agents.create("aide", goal="Help", budget={"usd_per_day": 1})
        asyncio.run(schedule_over_mcp())
        assert client.actions.get("later").next_run_at


if __name__ == "__main__":
    main(sys.argv[1])
