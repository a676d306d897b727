"""What happened, and why."""

from typing import Annotated

import typer

from rota.cli.command import Action, ActionId, Agent, Limit, Project, Trigger, command, group
from rota.cli.session import Session
from rota.cli.show.runs import show_changes, show_history, show_run, show_stats

commands = group()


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
