"""Defining actions: from folders of YAML, or one at a time."""

from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rota.cli.choosing import Ids, find_action, for_each, select
from rota.cli.inputs import PatchFile, PatchText, json_object, patch_of
from rota.cli.session import (
    ActionId,
    Agent,
    DryRun,
    Limit,
    Project,
    Session,
    Yes,
    command,
    confirm,
    group,
)
from rota.cli.show.actions import (
    outlook,
    show_action,
    show_actions,
    show_applied,
    show_edits,
    show_warnings,
)
from rota.cli.terminal import Terminal, relative, short
from rota.client.requests import given
from rota.core.errors import Invalid, refused_at
from rota.core.payloads import JsonObject
from rota.core.text import counted

if TYPE_CHECKING:
    from rota.contract.actions import ActionView

commands = group()

YamlPath = Annotated[Path, typer.Argument(metavar="PATH", help="A folder of YAML, or one file.")]

_LAST_DAY = "2999-12-30"

Text = Annotated[str | None, typer.Option(metavar="TEXT", help="For people to read.")]
Time = Annotated[
    str | None, typer.Option(metavar="TIME", help='A bound on its slots; "" removes it.')
]
Duration = Annotated[str | None, typer.Option(metavar="DURATION", help="Such as 90s or 5m.")]


@command(commands, "next")
def next_slots(
    session: Session,
    schedule: Annotated[
        str,
        typer.Argument(metavar="SCHEDULE", help='Such as "0 9 * * 1-5", or the id of an action.'),
    ],
    timezone: Annotated[str | None, typer.Option(metavar="ZONE", help="By default, UTC.")] = None,
    after: Annotated[str | None, typer.Option(metavar="TIME", help="By default, now.")] = None,
    count: Annotated[
        int, typer.Option("--count", "-n", min=1, max=1000, metavar="N", help="How many slots.")
    ] = 5,
) -> None:
    """Show the next slots of a schedule, or of an action.

    A word that is a schedule, such as daily, is read as one.
    """
    from rota.core.summaries import preview
    from rota.timing import zone_name

    try:
        reply = preview(schedule, timezone, after, count, datetime.now(UTC)).written()
    except Invalid as refusal:
        if refusal.field != "schedule" or not (action := find_action(session, schedule)):
            raise
        zone = zone_name(timezone or action.timezone)
        slots = session.api.runs.agenda(
            action=action.id, after=after, until=_LAST_DAY, timezone=zone, limit=count
        )
        times = [each.written()["slot"] for each in slots]
        reply = {"text": action.schedule_text, "next": times, "timezone": zone}
        if action.obstacle or action.state != "scheduled":
            session.err.say(f"Note: {action.obstacle or f'it is {action.state}'}.", "yellow")
    session.show(reply, _show_slots)


def _show_slots(out: Terminal, preview: JsonObject) -> None:
    from rota.timing import load_zone

    zone, rows = load_zone(preview["timezone"]), []
    for slot in preview["next"]:
        wall = datetime.fromisoformat(slot).astimezone(zone)
        rows.append((f"{wall:%a %d %b %Y %H:%M %Z}", slot, relative(slot)))
    out.say(preview["text"], "bold")
    out.table((), rows, indent=2)
    if not rows:
        out.say("It names no later time.", indent=2)


@command(commands)
def validate(session: Session, path: YamlPath) -> None:
    """Check YAML files, with no database."""
    from dataclasses import asdict

    from rota.cli.applying import checked_folder
    from rota.project.loading import nowhere_to_search, unknown_names

    folder = checked_folder(session, path)
    # `apply` has no need of these, since it looks in the store.
    doubts, settings = unknown_names(folder), session.settings
    # A server's own settings are not known here.
    to_set = None if session.url else settings.search_lacks
    doubts += nowhere_to_search(folder, settings.longest_timeout, to_set)
    warnings = [*folder.warnings, *doubts]
    for each in doubts:
        session.err.line(f"warning: {each}")
    kinds = Counter(each.document["kind"] for each in folder.manifest.documents)
    reply = {
        "valid": True,
        "project": folder.manifest.project,
        "agents": kinds["agent"],
        "actions": kinds["action"],
        "warnings": [asdict(each) for each in warnings],
    }
    found = f"{counted(kinds['pool'], 'pool')}, " * bool(kinds["pool"])
    found += f"{counted(kinds['agent'], 'agent')} and {counted(kinds['action'], 'action')}"
    found += f", with {counted(len(warnings), 'warning')}" * bool(warnings)
    session.show(reply, f"{path} is valid: {found}." if kinds else f"{path} has {found}.")


@command(commands)
def apply(
    session: Session,
    path: YamlPath,
    dry_run: DryRun = False,
    prune: Annotated[
        bool | None,
        typer.Option("--prune/--no-prune", help="Also disable actions in doubt; or disable none."),
    ] = None,
) -> None:
    """Bring agents and actions into step with YAML files."""
    from rota.cli.applying import apply_folder, checked_folder

    folder = checked_folder(session, path)
    api = session.connect(creates=not dry_run, folder=folder.root)
    project = f" (project {folder.manifest.project})" if folder.manifest.project else ""
    user = f", for the user {session.user}" if session.user else ""
    verb = f"Comparing {path}{project} with" if dry_run else f"Applying {path}{project} to"
    session.aside.say(f"{verb} {api.target}{user}", "bold")
    session.show(apply_folder(session, api, folder, dry_run=dry_run, prune=prune), show_applied)


@command(commands)
def convert(
    session: Session,
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A crontab or a schedule's JSON; - is stdin.")
    ],
    timezone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="Cron's; by default this machine's.")
    ] = None,
    system: Annotated[
        bool, typer.Option("--system", help="A user's name comes before each command.")
    ] = False,
) -> None:
    """Print YAML for a crontab, or for EventBridge Scheduler's JSON."""
    from rota.cli import convert as converting

    converting.convert(session, file, timezone, has_users=system)


@command(commands)
def schema(session: Session) -> None:
    """Print the JSON Schema of the YAML, for editors."""
    from rota.project.schema import json_schema

    session.out.json(json_schema())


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
    from rota.cli.creating import create_all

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
    from rota.core.entities.definition import block_of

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
