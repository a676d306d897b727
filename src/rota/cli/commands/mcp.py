from importlib.util import find_spec
from typing import Annotated

import typer

from rota.cli.command import command, group
from rota.cli.session import Session
from rota.core.errors import Misconfigured

commands = group()

# A model chooses how often its tasks run, so their agent is never without a cap.
DEFAULT_TOKENS_PER_DAY = 1_000_000


@command(commands)
def mcp(
    session: Session,
    agent: Annotated[str, typer.Option(metavar="ID", help="The agent whose tasks these are.")],
    grant: Annotated[
        str | None, typer.Option(metavar="ID", help="By default mcp-AGENT, made at first use.")
    ] = None,
    timezone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="For tasks that name none; by default, UTC.")
    ] = None,
) -> None:
    """Let an assistant schedule its own tasks, over MCP."""
    # Only the protocol may use stdout.
    session.out = session.aside = session.err
    if find_spec("mcp") is None:
        raise Misconfigured("rota mcp needs an extra: pip install 'agent-rota[mcp]'")
    api = session.api
    found = api.agents.get(agent)
    # A misspelt zone or grant stops the server here, where a person will read why.
    api.preview("daily", timezone=timezone)
    from rota.mcp.server import build_server
    from rota.mcp.tasks import Tasks, default_grant

    grant = default_grant(api, agent) if grant is None else api.grants.get(grant).id
    if all(cap is None for name, cap in found.budget if name.endswith(("_day", "_month"))):
        if found.file:
            raise Misconfigured(f"give {agent} a daily or monthly budget in {found.file} first")
        api.agents.update(agent, budget={"per_day": DEFAULT_TOKENS_PER_DAY})
        session.err.say(f"{agent} now has a budget of {DEFAULT_TOKENS_PER_DAY:,} tokens a day.")
    build_server(Tasks(api, agent, grant, timezone)).run()
