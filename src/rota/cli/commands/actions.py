"""Defining actions: from folders of YAML, from other schedulers' files, or one at a time."""

import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypedDict, Unpack

import typer

from rota.cli import inputs
from rota.cli.commands import ChosenActions, command, find_action, group
from rota.cli.inputs import argument, flag, option
from rota.cli.session import Session, confirm
from rota.cli.show import (
    compact,
    outlook,
    relative,
    short,
    show_action,
    show_actions,
    show_applied,
    show_warnings,
)
from rota.cli.terminal import Terminal
from rota.core.errors import Invalid, refused_at
from rota.core.ids import DEFAULT_USER
from rota.core.payloads import JsonObject, given
from rota.core.text import counted

if TYPE_CHECKING:
    from rota.contract.actions import ActionView
    from rota.core.summaries import Preview

commands = group()

YamlPath = Annotated[Path, argument("PATH", "A folder of YAML, or one file.")]
Time = Annotated[str | None, option("TIME", 'A bound on its slots; "" removes it.')]
Duration = Annotated[str | None, option("DURATION", "Such as 90s or 5m.")]

_LAST_DAY = "2999-12-30"
_EDITABLE = (
    "title",
    "description",
    "priority",
    "pool",
    "agentId",
    "grantId",
    "taskConfig",
    "notify",
    "hook",
    "expect",
)


@command(commands, "next")
def next_slots(
    session: Session,
    schedule: Annotated[
        str, argument("SCHEDULE", 'Such as "0 9 * * 1-5", or the id of an action.')
    ],
    timezone: Annotated[str | None, option("ZONE", "By default, UTC.")] = None,
    after: Annotated[str | None, option("TIME", "By default, now.")] = None,
    count: Annotated[int, option("N", "How many slots.", "--count", "-n", min=1, max=1000)] = 5,
) -> None:
    """Show the next slots of a schedule, or of an action.

    A word that is a schedule, such as daily, is read as one.
    """
    from rota.core.summaries import Preview, preview
    from rota.timing import zone_name

    try:
        reply = preview(schedule, timezone, after, count, datetime.now(UTC))
    except Invalid as refusal:
        if refusal.field != "schedule" or not (action := find_action(session, schedule)):
            raise
        zone = zone_name(timezone or action.timezone)
        slots = session.api.runs.agenda(
            action=action.id, after=after, until=_LAST_DAY, timezone=zone, limit=count
        )
        reply = Preview(
            text=action.schedule_text, next=[each.slot for each in slots], timezone=zone
        )
        if action.obstacle or action.state != "scheduled":
            session.err.say(f"Note: {action.obstacle or f'it is {action.state}'}.", "yellow")
    session.show(reply, _show_slots)


def _show_slots(out: Terminal, preview: "Preview") -> None:
    from rota.timing import format_time, load_zone

    zone, rows = load_zone(preview.timezone), []
    for slot in preview.next:
        wall = slot.astimezone(zone)
        rows.append((f"{wall:%a %d %b %Y %H:%M %Z}", format_time(slot), relative(slot)))
    out.say(preview.text, "bold")
    out.table((), rows, indent=2)
    if not rows:
        out.say("It names no later time.", indent=2)


@command(commands)
def validate(session: Session, path: YamlPath) -> None:
    """Check YAML files, with no database."""
    from rota.cli.folders import checked_folder
    from rota.core.manifests import search_warnings
    from rota.project.loading import not_ready, unknown_names
    from rota.wiring.app import App

    folder = checked_folder(session, path)
    # `apply` has no need of these, since it looks in the store.
    doubts, settings = unknown_names(folder), session.settings
    # A server's own settings are not known here.
    here = partial(App(settings).unmet_needs, session.user or DEFAULT_USER)
    unmet = partial(search_warnings, to_set=None) if session.url else here
    doubts += not_ready(folder, settings.longest_timeout, unmet)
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
    dry_run: inputs.DryRun = False,
    prune: Annotated[
        bool | None, flag("--prune/--no-prune", "Also disable actions in doubt; or disable none.")
    ] = None,
) -> None:
    """Bring agents and actions into step with YAML files."""
    from rota.cli.folders import apply_folder, checked_folder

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
    file: Annotated[Path, argument("FILE", "A crontab or a schedule's JSON; - is stdin.")],
    timezone: Annotated[str | None, option("ZONE", "Cron's; by default this machine's.")] = None,
    system: Annotated[bool, flag("--system", "A user's name comes before each command.")] = False,
) -> None:
    """Print YAML for a crontab, or for EventBridge Scheduler's JSON."""
    from rota.cli.convert.crontab import Crontab
    from rota.cli.convert.eventbridge import AS_SCHEDULER_WRITES, convert_schedules
    from rota.project.loading import read_stream, read_text
    from rota.project.nodes import BadFile
    from rota.timing import TimingError

    is_piped = str(file) == "-"
    name = "stdin" if is_piped else str(file)
    try:
        text = read_stream(sys.stdin.buffer) if is_piped else read_text(file)
        if AS_SCHEDULER_WRITES.search(text):
            conversion = convert_schedules(text, datetime.now(UTC))
        else:
            place = file if is_piped else file.absolute()
            conversion = Crontab(place, text, timezone, has_users=system).convert()
    except BadFile as error:
        raise Invalid.at("", f"{name}:{error.line}: {error.message}", error.code) from None
    except TimingError as error:
        raise Invalid.at("--timezone", str(error), error.code) from None
    if session.as_json:
        notes = [asdict(each) for each in conversion.notes]
        session.out.json({"items": conversion.actions, "notes": notes})
    elif conversion.actions:
        session.out.text(conversion.yaml())
    for note in conversion.notes:
        session.err.line(f"{name}:{note.line}: {note.message}")
    if not conversion.actions:
        session.err.say(f"{name} has nothing that can become an action.", "bold red")
        raise typer.Exit(1)
    if conversion.left_out:
        session.err.say(f"Not all of {name} was converted. Keep what was left out.", "bold red")
        raise typer.Exit(1)


@command(commands)
def schema(session: Session) -> None:
    """Print the JSON Schema of the YAML, for editors."""
    from rota.project.schema import json_schema

    session.out.json(json_schema())


@command(commands)
def create(
    session: Session,
    file: Annotated[
        Path, option("FILE", "JSON, JSON Lines or YAML; - reads stdin.", "--file", "-f")
    ],
    dry_run: inputs.DryRun = False,
    paused: Annotated[bool, flag("--paused", "Create the actions paused.")] = False,
) -> None:
    """Create actions and agents from a file.

    A bad row is reported with its line and holds up no other. Rows that have an id can be sent
    again, and change nothing.
    """
    from rota.cli.creating import create_all

    create_all(session, file, dry_run=dry_run, paused=paused)


class _ListOptions(inputs.SelectionOptions, total=False):
    state: Annotated[str | None, option("WORD", "scheduled, paused, disabled or ended.")]
    status: Annotated[str | None, option("WORD", "Of the last run, such as failed.")]
    stale: Annotated[bool, flag("--stale", "Only those that are overdue, and not running.")]


@command(commands, "list")
def list_actions(
    session: Session, *, limit: inputs.Limit = None, **filters: Unpack[_ListOptions]
) -> None:
    """List actions, with their last and next runs."""
    listing = session.api.actions.list(**filters, limit=limit)
    session.show_list(listing, show_actions, "No actions match." if filters else "No actions.")


@command(commands, "show")
def get_action(session: Session, action_id: inputs.ActionId) -> None:
    """Show an action."""
    session.show(session.api.actions.get(action_id), show_action)


class _ScheduleOptions(TypedDict, total=False):
    timezone: Annotated[str | None, option("ZONE", "Such as Asia/Tokyo.")]
    enabled: Annotated[bool | None, flag("--enable/--disable", "Whether its schedule runs.")]
    jitter: Duration
    overlap_policy: Annotated[
        str | None, option("WORD", "skip, allow, buffer, buffer_all, cancel or terminate.")
    ]
    catch_up: Annotated[str | None, option("WORD", "latest, none or all.")]
    start_at: Time
    end_at: Time
    timeout: Duration
    max_duration: Duration
    max_attempts: Annotated[int | None, option("N", "1 means at most once.")]
    pause_after_failures: Annotated[int | None, option("N", "Failed runs in a row.")]


@command(commands)
def update(
    session: Session,
    ids: inputs.Ids = None,
    project: inputs.Project = None,
    agent: Annotated[
        str | None, option("ID", "This agent's actions; with ids, move them to it.")
    ] = None,
    schedule: Annotated[str | None, option("TEXT", "The zone and policies stay.")] = None,
    *,
    run_input: Annotated[str | None, option("JSON", "Merged into the input.", "--input")] = None,
    config: Annotated[str | None, option("JSON", "Merged into the handler's config.")] = None,
    title: inputs.Description = None,
    description: inputs.Description = None,
    priority: Annotated[
        str | None, option("WORD", "low, normal, high, urgent or critical.")
    ] = None,
    pool: Annotated[str | None, option("ID", 'A pool, or "" for none.')] = None,
    grant: Annotated[str | None, option("ID", "Move it to this grant.")] = None,
    patch: inputs.PatchText = None,
    file: inputs.PatchFile = None,
    dry_run: inputs.DryRun = False,
    **keys: Unpack[_ScheduleOptions],
) -> None:
    """Change what is given, in one action or many."""
    block = _rule(schedule) | inputs.as_patch(keys)
    if run_input is not None:
        block["input"] = inputs.json_object("--input", run_input)
    task = {} if config is None else inputs.json_object("--config", config)
    if block:
        task["schedule"] = {key: None if value == "" else value for key, value in block.items()}
    flags = given(title=title, description=description, priority=priority, grantId=grant)
    flags |= given(agentId=agent if ids else None, taskConfig=task or None)
    if pool is not None:
        flags["pool"] = pool or None
    body = inputs.patch_of(patch, file, flags)
    selection = ChosenActions(session, ids, project, None if ids else agent)

    def tell(new: "ActionView") -> None:
        verb = "Would update" if dry_run else "Updated"
        session.out.say(f"{verb} {new.id}: {new.schedule_text}. {outlook(new)}")
        show_warnings(session.err, new)
        if dry_run:
            _show_edits(session.out, session.api.actions.get(new.id), new)

    act = partial(session.api.actions.patch, patch=body, dry_run=dry_run)
    selection.for_each(act, tell)


def _show_edits(out: Terminal, before: "ActionView", after: "ActionView") -> None:
    old, new = _with_block(before.written()), _with_block(after.written())
    edits = [line for key in _EDITABLE for line in _edits(key, old[key], new[key])]
    for line in edits or ["nothing changes"]:
        out.say(line, "dim", indent=2)


def _with_block(action: JsonObject) -> JsonObject:
    """A schedule in one string is spelt out as a block, so that the two forms compare."""
    from rota.core.entities.definition import Schedule

    task = action["taskConfig"]
    return action | {"taskConfig": task | {"schedule": Schedule.read(task["schedule"]).written()}}


def _edits(name: str, old: object, new: object) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _edits(f"{name}.{key}", old.get(key), new.get(key))
    elif old != new:
        yield f"{name}: {short(compact(old), 100)} -> {short(compact(new), 100)}"


def _rule(schedule: str | None) -> JsonObject:
    if schedule is None:
        return {}
    from rota.core.entities.definition import block_of

    with refused_at("--schedule"):
        return block_of(schedule)


@command(commands)
def delete(
    session: Session,
    ids: inputs.Ids = None,
    project: inputs.Project = None,
    agent: inputs.Agent = None,
    yes: inputs.Yes = False,
    dry_run: inputs.DryRun = False,
) -> None:
    """Delete actions, cancelling their runs."""
    selection = ChosenActions(session, ids, project, agent)
    if dry_run:
        selection.for_each(
            lambda action_id: {"id": session.api.actions.get(action_id).id, "deleted": False},
            lambda reply: session.out.say(f"Would delete {reply['id']}."),
        )
        return
    named = short(", ".join(selection.ids), 200)
    confirm(f"Delete {counted(len(selection.ids), 'action')} ({named})?", yes=yes)
    selection.for_each(session.api.actions.delete, lambda it: session.out.say(f"Deleted {it.id}."))
