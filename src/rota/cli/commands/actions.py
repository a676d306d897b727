"""Creating, reading, changing and deleting actions."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rota.cli.command import ActionId, Agent, DryRun, Limit, Project, Yes, command, confirm, group
from rota.cli.files.patches import PatchFile, PatchText, patch_of
from rota.cli.files.rows import json_object
from rota.cli.session import Session
from rota.cli.show.actions import outlook, show_action, show_actions, show_edits, show_warnings
from rota.cli.show.words import short
from rota.cli.tasks.selection import Ids, for_each, select
from rota.client.requests import given
from rota.core.errors import refused_at
from rota.core.payloads import JsonObject
from rota.core.text import counted

if TYPE_CHECKING:
    from rota.api.views import ActionView

commands = group()

Text = Annotated[str | None, typer.Option(metavar="TEXT", help="For people to read.")]
Time = Annotated[
    str | None, typer.Option(metavar="TIME", help='A bound on its slots; "" removes it.')
]
Duration = Annotated[str | None, typer.Option(metavar="DURATION", help="Such as 90s or 5m.")]


@command(commands)
def create(
    session: Session,
    file: Annotated[
        Path,
        typer.Option(
            "--file", "-f", metavar="FILE", help="JSON, JSON Lines or YAML; - reads stdin."
        ),
    ],
    dry_run: DryRun = False,
    paused: Annotated[bool, typer.Option("--paused", help="Create the actions paused.")] = False,
) -> None:
    """Create actions and agents from a file.

    A bad row is reported with its line and holds up no other. Rows that have an id can be sent
    again, and change nothing.
    """
    from rota.cli.tasks.creating import create_all

    create_all(session, file, dry_run=dry_run, paused=paused)


@command(commands, "list")
def list_actions(
    session: Session,
    agent: Agent = None,
    project: Project = None,
    state: Annotated[
        str | None, typer.Option(metavar="WORD", help="scheduled, paused, disabled or ended.")
    ] = None,
    status: Annotated[
        str | None, typer.Option(metavar="WORD", help="Of the last run, such as failed.")
    ] = None,
    stale: Annotated[
        bool, typer.Option("--stale", help="Only those that are overdue, and not running.")
    ] = False,
    limit: Limit = None,
) -> None:
    """List actions, with their last and next runs."""
    filters = given(agent=agent, project=project, state=state, status=status, stale=stale or None)
    listing = session.api.actions.list(**filters, limit=limit)
    session.show_list(listing, show_actions, "No actions match." if filters else "No actions.")


@command(commands)
def show(session: Session, action_id: ActionId) -> None:
    """Show an action."""
    session.show(session.api.actions.get(action_id), show_action)


@command(commands)
def update(
    session: Session,
    ids: Ids = None,
    project: Project = None,
    agent: Annotated[
        str | None,
        typer.Option(metavar="ID", help="This agent's actions; with ids, move them to it."),
    ] = None,
    schedule: Annotated[
        str | None, typer.Option(metavar="TEXT", help="The zone and policies stay.")
    ] = None,
    timezone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="Such as Asia/Tokyo.")
    ] = None,
    enabled: Annotated[
        bool | None, typer.Option("--enable/--disable", help="Whether its schedule runs.")
    ] = None,
    jitter: Duration = None,
    overlap_policy: Annotated[
        str | None,
        typer.Option(metavar="WORD", help="skip, allow, buffer, buffer_all, cancel or terminate."),
    ] = None,
    catch_up: Annotated[
        str | None, typer.Option(metavar="WORD", help="latest, none or all.")
    ] = None,
    start_at: Time = None,
    end_at: Time = None,
    timeout: Duration = None,
    max_duration: Duration = None,
    max_attempts: Annotated[
        int | None, typer.Option(metavar="N", help="1 means at most once.")
    ] = None,
    pause_after_failures: Annotated[
        int | None, typer.Option(metavar="N", help="Failed runs in a row.")
    ] = None,
    run_input: Annotated[
        str | None, typer.Option("--input", metavar="JSON", help="Merged into the input.")
    ] = None,
    config: Annotated[
        str | None, typer.Option(metavar="JSON", help="Merged into the handler's config.")
    ] = None,
    title: Text = None,
    description: Text = None,
    priority: Annotated[
        str | None, typer.Option(metavar="WORD", help="low, normal, high, urgent or critical.")
    ] = None,
    pool: Annotated[str | None, typer.Option(metavar="ID", help='A pool, or "" for none.')] = None,
    grant: Annotated[str | None, typer.Option(metavar="ID", help="Move it to this grant.")] = None,
    patch: PatchText = None,
    file: PatchFile = None,
    dry_run: DryRun = False,
) -> None:
    """Change what is given, in one action or many."""
    block = _rule(schedule) | given(
        timezone=timezone,
        enabled=enabled,
        jitter=jitter,
        overlapPolicy=overlap_policy,
        catchUp=catch_up,
        startAt=start_at,
        endAt=end_at,
        timeout=timeout,
        maxDuration=max_duration,
        maxAttempts=max_attempts,
        pauseAfterFailures=pause_after_failures,
        input=None if run_input is None else json_object("--input", run_input),
    )
    task = {} if config is None else json_object("--config", config)
    if block:
        task["schedule"] = {key: None if value == "" else value for key, value in block.items()}
    flags = given(
        title=title,
        description=description,
        priority=priority,
        agentId=agent if ids else None,
        grantId=grant,
        taskConfig=task or None,
    )
    if pool is not None:
        flags["pool"] = pool or None
    body = patch_of(patch, file, flags)
    selection = select(session, ids, project, None if ids else agent)

    def act(action_id: str) -> "ActionView":
        return session.api.actions.patch(action_id, body, dry_run=dry_run)

    def tell(new: JsonObject) -> None:
        verb = "Would update" if dry_run else "Updated"
        session.out.say(f"{verb} {new['id']}: {new['scheduleText']}. {outlook(new)}")
        show_warnings(session.err, new)
        if dry_run:
            show_edits(session.out, session.api.actions.get(new["id"]).written(), new)

    for_each(session, selection, act, tell)


def _rule(schedule: str | None) -> JsonObject:
    if schedule is None:
        return {}
    from rota.core.entities.schedule import block_of

    with refused_at("--schedule"):
        return block_of(schedule)


@command(commands)
def delete(
    session: Session,
    ids: Ids = None,
    project: Project = None,
    agent: Agent = None,
    yes: Yes = False,
    dry_run: DryRun = False,
) -> None:
    """Delete actions, cancelling their runs."""
    selection = select(session, ids, project, agent)
    if dry_run:
        for_each(
            session,
            selection,
            lambda action_id: {"id": session.api.actions.get(action_id).id, "deleted": False},
            lambda reply: session.out.say(f"Would delete {reply['id']}."),
        )
        return
    named = short(", ".join(selection.ids), 200)
    confirm(f"Delete {counted(len(selection.ids), 'action')} ({named})?", yes=yes)
    for_each(
        session,
        selection,
        session.api.actions.delete,
        lambda reply: session.out.say(f"Deleted {reply['id']}."),
    )
