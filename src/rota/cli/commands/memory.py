import json
from typing import Annotated

import typer

from rota.cli.command import Yes, command, confirm, group
from rota.cli.session import Session
from rota.cli.show.terminal import Terminal
from rota.core.payloads import JsonObject

commands = group()


@command(commands)
def memory(
    session: Session,
    owner: Annotated[str, typer.Argument(metavar="ID", help="The action, or the agent.")],
    of_agent: Annotated[
        bool, typer.Option("--agent", help="ID is an agent: the memory that its actions share.")
    ] = False,
    clear: Annotated[bool, typer.Option("--clear", help="Delete all of it.")] = False,
    forget: Annotated[str | None, typer.Option(metavar="KEY", help="Delete one key.")] = None,
    yes: Yes = False,
) -> None:
    """Show, or clear, what an action remembers from run to run."""
    resource = session.api.agents if of_agent else session.api.actions
    if forget is not None:
        confirm(f"Delete {forget} from the memory of {owner}?", yes=yes)
        session.show(resource.clear_memory(owner, forget), f"{owner} has forgotten {forget}.")
    elif clear:
        confirm(f"Clear the memory of {owner}?", yes=yes)
        session.show(resource.clear_memory(owner), f"Cleared the memory of {owner}.")
    else:
        found = resource.memory(owner)
        session.show(found, _show if found.values else f"{owner} remembers nothing.")


def _show(out: Terminal, found: JsonObject) -> None:
    out.text(json.dumps(found["values"], indent=2, ensure_ascii=False))
