"""Starting out, and running Rota: on this machine, on AWS, or for an assistant."""

import shlex
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal

import typer

from rota.cli import inputs
from rota.cli.commands import command, group
from rota.cli.inputs import argument, flag, option
from rota.cli.session import Session
from rota.core.errors import Conflict, Misconfigured
from rota.settings import DEFAULT_PORT

commands = group()

Folder = Annotated[Path | None, argument("DIR", "A folder of YAML to apply first.")]

_STARTER = Path(__file__).parent.parent / "starter"

# A model chooses how often its tasks run, so their agent is never without a cap.
DEFAULT_TOKENS_PER_DAY = 1_000_000


@command(commands)
def init(
    session: Session,
    folder: Annotated[Path, argument("DIR", "Where to write it.")],
) -> None:
    """Write a starter folder that runs offline."""
    names = sorted(
        file.relative_to(_STARTER)
        for kind in ("yaml", "xml")
        for file in _STARTER.rglob(f"*.{kind}")
    )
    if taken := [str(name) for name in names if (folder / name).exists()]:
        raise Conflict(f"{folder} already has {', '.join(taken)}; nothing was written")
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("xb") as file:
            file.write((_STARTER / name).read_bytes())
    session.show(
        {"folder": str(folder), "files": [name.as_posix() for name in names]},
        f"Wrote an agent, four actions and two feeds to {folder}.",
    )
    session.aside.line(f"Run them with: rota tick {shlex.quote(str(folder))}")


@command(commands)
def run(
    session: Session,
    file: Annotated[Path, argument("FILE", "A Python file with a @handler.")],
    handler: Annotated[str | None, option("NAME", "Needed if the file has several.")] = None,
    run_input: Annotated[str, option("JSON", "Its ctx.input.", "--input")] = "{}",
    event: inputs.Events = None,
    config: Annotated[str, option("JSON", "Its config.")] = "{}",
    usd: Annotated[float | None, option("N", "The most that it may spend.", min=0)] = None,
    send: Annotated[bool, flag("--send", "Send to the config's `deliver`, for real.")] = False,
) -> None:
    """Run one handler now, in this terminal.

    It needs no YAML, and its store is thrown away. Sleeps are skipped, approvals are asked at the
    prompt, and deliveries are printed.
    """
    if session.options.url is not None:
        raise typer.BadParameter("run calls the handler on this machine, so it takes no --url")
    given = inputs.json_object("--config", config), inputs.json_object("--input", run_input)
    from rota.cli.scratch import run_file

    run_file(session, file, handler, *given, inputs.events(event), usd, send=send)


@command(commands)
def tick(
    session: Session,
    folder: Folder = None,
    now: Annotated[str | None, option("TIME", "Start the clock at TIME (UTC if bare).")] = None,
) -> None:
    """Run all that is due, and show the results."""
    if session.url is not None:
        raise typer.BadParameter(
            "tick runs actions on this machine, and a server ticks by itself. "
            "Leave out --url and ROTA_URL, or give --db"
        )
    from rota.cli import running

    running.tick(session, folder, now)


@command(commands)
def serve(
    session: Session,
    folder: Folder = None,
    port: Annotated[int, option("N", "0 takes any free port.", min=0, max=65535)] = DEFAULT_PORT,
    host: Annotated[str, option("ADDRESS", "The address to listen on.")] = "127.0.0.1",
    quiet: Annotated[bool, flag("--quiet", "Print no line a run.", "-q")] = False,
    reload: Annotated[bool, flag("--reload", "Load DIR again when its files change.")] = False,
) -> None:
    """Keep running what is due, with the API."""
    if session.options.url is not None:
        raise typer.BadParameter("serve takes --host and --port, not --url")
    if reload and folder is None:
        raise typer.BadParameter("--reload needs a DIR to watch")
    # ROTA_URL may well name this very server, for the other commands in the shell.
    session.url = None
    from rota.cli import running

    running.serve(session, folder, host, port, quiet=quiet, reloads=reload)


@command(commands)
def token(session: Session) -> None:
    """Print the token of this store's `rota serve`."""
    from rota.adapters import server_tokens

    store = Path(session.settings.database).resolve()
    server = server_tokens.server_at(session.url) if session.url else server_tokens.server_of(store)
    found = server.token if server else session.token
    if found is None and session.url:
        raise Misconfigured(f"you are running no `rota serve` at {session.url}; give --db")
    if found is None and not (store.exists() or session.settings.deployed):
        raise Misconfigured(f"there is no database at {store}; see --db")
    found = found or server_tokens.kept_token(store)
    session.show({"token": found}, lambda out, reply: out.line(reply["token"]))


@command(commands)
def deploy(
    session: Session,
    folder: Annotated[Path, argument("DIR", "YAML, and your handlers.")],
    stack: Annotated[str, option("NAME", "The CloudFormation stack.")] = "rota",
    parameter: Annotated[
        list[str] | None, option("NAME=VALUE", "Set one of the stack's.", "--parameter", "-p")
    ] = None,
    architecture: Annotated[
        Literal["arm64", "x86_64"], typer.Option(help="Lambda's processor.")
    ] = "arm64",
    build_only: Annotated[
        Path | None, option("OUT", "Only write the template and its code; needs no AWS.")
    ] = None,
    yes: inputs.Yes = False,
) -> None:
    """Build a folder, deploy it to AWS and apply it."""
    if session.options.url or session.options.db:
        raise typer.BadParameter("deploy takes --stack and --region, not --url or --db")
    from rota.cli.deploy.stack import Release

    release = Release(session, folder, parameter or [], architecture)
    if build_only is None:
        release.deploy(stack, yes=yes)
    else:
        release.build_only(build_only)


@command(commands)
def mcp(
    session: Session,
    agent: Annotated[str, option("ID", "The agent whose tasks these are.")],
    grant: Annotated[str | None, option("ID", "By default mcp-AGENT, made at first use.")] = None,
    timezone: Annotated[
        str | None, option("ZONE", "For tasks that name none; by default, UTC.")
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
    from rota.mcp import Tasks, build_server, default_grant

    grant = default_grant(api, agent) if grant is None else api.grants.get(grant).id
    if all(cap is None for name, cap in found.budget if name.endswith(("_day", "_month"))):
        if found.file:
            raise Misconfigured(f"give {agent} a daily or monthly budget in {found.file} first")
        api.agents.update(agent, budget={"per_day": DEFAULT_TOKENS_PER_DAY})
        session.err.say(f"{agent} now has a budget of {DEFAULT_TOKENS_PER_DAY:,} tokens a day.")
    build_server(Tasks(api, agent, grant, timezone)).run()
