"""What has run and why, what will, and what is remembered."""

import json
from collections.abc import Sequence
from typing import Annotated

import typer

from rota.cli.session import (
    Action,
    ActionId,
    Agent,
    Limit,
    Project,
    Session,
    Trigger,
    Yes,
    command,
    confirm,
    group,
)
from rota.cli.show.runs import show_changes, show_history, show_run, show_runs, show_stats
from rota.cli.terminal import Styled, Terminal, local, relative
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


@command(commands)
def history(
    session: Session,
    action_id: ActionId,
    status: Annotated[
        str | None, typer.Option("--status", metavar="WORD", help="Such as failed or skipped.")
    ] = None,
    trigger: Trigger = None,
    limit: Limit = None,
    deleted: Annotated[bool, typer.Option("--deleted", help="Of a deleted action.")] = False,
    run: Annotated[
        str | None, typer.Option("--run", metavar="RUN", help="One run, with its errors and log.")
    ] = None,
) -> None:
    """List an action's runs and skips, newest first."""
    if run is not None:
        session.show(session.api.runs.get(action_id, run), show_run)
        return
    listing = session.api.actions.history(
        action_id, status=status, trigger=trigger, deleted=deleted, limit=session.limit(limit)
    )
    session.show_list(listing, show_history, "No runs match." if status or trigger else "No runs.")


@command(commands)
def why(
    session: Session,
    action_id: ActionId,
    at: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="The slot at or before this, in the action's zone."),
    ] = None,
) -> None:
    """Say what became of a slot; by default, the latest."""
    reply = session.api.actions.why(action_id, at)
    session.show(reply, reply.text)


@command(commands)
def changes(session: Session, action_id: ActionId, limit: Limit = None) -> None:
    """List who did what to an action."""
    listing = session.api.actions.changes(action_id, limit=session.limit(limit))
    session.show_list(listing, show_changes, "No changes are on record.")


@command(commands)
def stats(
    session: Session,
    agent: Agent = None,
    project: Project = None,
    action: Action = None,
    since: Annotated[str, typer.Option(metavar="TIME", help="Such as 7d or yesterday.")] = "30d",
) -> None:
    """Sum up runs for each agent and action."""
    reply = session.api.runs.stats(agent=agent, project=project, action=action, since=since)
    session.show(reply, show_stats)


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
