"""What has run and what will, across actions."""

from collections.abc import Sequence
from typing import Annotated

import typer

from rota.cli.command import Action, Agent, Limit, Project, Trigger, command, group
from rota.cli.session import Session
from rota.cli.show.runs import show_runs
from rota.cli.show.terminal import Styled, Terminal
from rota.cli.show.words import local, relative
from rota.core.payloads import JsonObject

commands = group()

Zone = Annotated[
    str | None, typer.Option(metavar="ZONE", help="For a time that names none; by default, UTC.")
]


@command(commands)
def runs(
    session: Session,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Such as 2h, yesterday or 2027-01-04.")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="By default, now.")] = None,
    status: Annotated[
        str | None, typer.Option("--status", metavar="WORD", help="Such as failed or running.")
    ] = None,
    trigger: Trigger = None,
    agent: Agent = None,
    project: Project = None,
    action: Action = None,
    timezone: Zone = None,
    limit: Limit = None,
) -> None:
    """List the runs of all actions, newest first."""
    found = session.api.runs.list(
        since=since,
        until=until,
        timezone=timezone,
        status=status,
        trigger=trigger,
        agent=agent,
        project=project,
        action=action,
        limit=session.limit(limit),
    )
    is_filtered = any((since, until, status, trigger, agent, project))
    session.show_list(found, show_runs, "No runs match." if is_filtered else "No runs.")


@command(commands)
def agenda(
    session: Session,
    until: Annotated[
        str, typer.Option(metavar="TIME", help="Such as 2h, tomorrow or 2027-01-04.")
    ] = "1d",
    agent: Agent = None,
    project: Project = None,
    action: Action = None,
    timezone: Zone = None,
    limit: Limit = None,
) -> None:
    """List the coming slots of all actions."""
    found = session.api.runs.agenda(
        until=until,
        timezone=timezone,
        agent=agent,
        project=project,
        action=action,
        limit=session.limit(limit),
    )
    session.show_list(found, _show_agenda, f"No slot is coming; --until ({until}) looks further.")


def _show_agenda(out: Terminal, slots: Sequence[JsonObject]) -> None:
    rows = [
        (local(each["runAt"]), relative(each["runAt"]), Styled(each["actionId"], "bold"))
        for each in slots
    ]
    notes = [f"cannot run: {each['obstacle']}" if each["obstacle"] else "" for each in slots]
    out.table(("when", "due", "action"), rows, notes=notes)
