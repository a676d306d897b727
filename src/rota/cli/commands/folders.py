"""Schedules and folders of YAML."""

from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from rota.cli.command import DryRun, command, group
from rota.cli.session import Session
from rota.cli.show.applied import show_applied
from rota.cli.show.terminal import Terminal
from rota.cli.show.words import relative
from rota.cli.tasks.choosing import find_action
from rota.core.errors import Invalid
from rota.core.payloads import JsonObject
from rota.core.text import counted

commands = group()

YamlPath = Annotated[Path, typer.Argument(metavar="PATH", help="A folder of YAML, or one file.")]

_LAST_DAY = "2999-12-30"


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
    from rota.core.summaries.preview import preview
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

    from rota.cli.folder import nowhere_to_search, unknown_names
    from rota.cli.tasks.applying import checked_folder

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
    from rota.cli.tasks.applying import apply_folder, checked_folder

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
    from rota.cli.tasks import converting

    converting.convert(session, file, timezone, has_users=system)


@command(commands)
def schema(session: Session) -> None:
    """Print the JSON Schema of the YAML, for editors."""
    from rota.cli.folder import json_schema

    session.out.json(json_schema())
