from importlib.util import find_spec
from typing import Annotated

import typer

from rota.cli.command import command, group
from rota.cli.session import Session
from rota.core.errors import Misconfigured

commands = group()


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
    budget = api.agents.get(agent).budget
    # A misspelt zone or grant stops the server here, where a person will read why.
    api.preview("daily", timezone=timezone)
    from rota.mcp.server import build_server
    from rota.mcp.tasks import Tasks, default_grant

    grant = default_grant(api, agent) if grant is None else api.grants.get(grant).id
    if not any(cap is not None for name, cap in budget if name.endswith(("_day", "_month"))):
        session.err.say(f"warning: {agent} has no daily or monthly budget to cap its tasks.")
    build_server(Tasks(api, agent, grant, timezone)).run()
