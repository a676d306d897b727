"""Starting out, and running actions on this machine."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from rota.cli.command import command, group
from rota.cli.session import Session
from rota.core.errors import Conflict, Misconfigured

commands = group()

Folder = Annotated[
    Path | None, typer.Argument(metavar="DIR", help="A folder of YAML to apply first.")
]

_STARTER = Path(__file__).parent.parent / "starter"


@command(commands)
def init(
    session: Session,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write it.")],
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
def tick(
    session: Session,
    folder: Folder = None,
    now: Annotated[
        str | None, typer.Option(metavar="TIME", help="Start the clock at TIME (UTC if bare).")
    ] = None,
) -> None:
    """Run all that is due, and show the results."""
    if session.url is not None:
        raise typer.BadParameter(
            "tick runs actions on this machine, and a server ticks by itself. "
            "Leave out --url and ROTA_URL, or give --db"
        )
    from rota.cli.tasks import ticking

    ticking.tick(session, folder, now)


@command(commands)
def serve(
    session: Session,
    folder: Folder = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="0 takes any free port.")
    ] = 8642,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="The address to listen on.")
    ] = "127.0.0.1",
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print no line a run.")] = False,
) -> None:
    """Keep running what is due, with the API."""
    if session.options.url is not None:
        raise typer.BadParameter("serve takes --host and --port, not --url")
    # ROTA_URL may well name this very server, for the other commands in the shell.
    session.url = None
    from rota.cli.tasks import serving

    serving.serve(session, folder, host, port, quiet=quiet)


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
