"""Pausing and resuming."""

from functools import partial
from typing import Annotated

import typer

from rota.cli.command import Agent, DryRun, Project, command, group
from rota.cli.session import Session
from rota.cli.show.actions import outlook, pause_text
from rota.cli.tasks.selection import Ids, for_each, select
from rota.core.payloads import JsonObject

commands = group()


@command(commands)
def pause(
    session: Session,
    ids: Ids = None,
    project: Project = None,
    agent: Agent = None,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Shown by `why` and `show`.")] = "",
    start: Annotated[
        str | None, typer.Option("--from", metavar="TIME", help="By default, now.")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Resume by itself.")] = None,
    dry_run: DryRun = False,
) -> None:
    """Skip slots, from now or for a window.

    A time with no offset is in each action's own zone. An active run finishes.
    """
    selection = select(session, ids, project, agent)
    act = partial(
        session.api.actions.pause,
        reason=reason,
        start=start,
        until=until,
        group=selection.group,
        dry_run=dry_run,
    )

    def tell(action: JsonObject) -> None:
        own = [each for each in action["pauses"] if each["group"] == selection.group]
        verb = "Would pause" if dry_run else "Paused"
        session.out.say(f"{verb} {action['id']} {'; '.join(map(pause_text, own))}".rstrip())

    for_each(session, selection, act, tell)


@command(commands)
def resume(
    session: Session,
    ids: Ids = None,
    project: Project = None,
    agent: Agent = None,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Shown by `changes`.")] = "",
    dry_run: DryRun = False,
) -> None:
    """End a pause.

    With --project or --agent, only the pauses that were made that way end.
    """
    selection = select(session, ids, project, agent)
    act = partial(session.api.actions.resume, reason=reason, group=selection.group, dry_run=dry_run)

    def tell(action: JsonObject) -> None:
        if action["state"] == "paused":
            pauses = "; ".join(map(pause_text, action["pauses"]))
            session.out.say(f"{action['id']} stays paused {pauses}", "yellow")
        else:
            verb = "Would resume" if dry_run else "Resumed"
            session.out.say(f"{verb} {action['id']}. {outlook(action)}")

    for_each(session, selection, act, tell)
