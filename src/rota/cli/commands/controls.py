"""Pausing and resuming, and starting and stopping runs by hand."""

from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from rota.cli import inputs
from rota.cli.commands import ChosenActions, command, group
from rota.cli.inputs import argument, flag, option
from rota.cli.session import Session, as_page
from rota.cli.show import backfill_text, gist, local, outlook, pause_text, show_run, status
from rota.cli.terminal import Terminal
from rota.cli.waiting import LIVE, interruptible, note_if_unserved, wait_for_run
from rota.core.text import counted

if TYPE_CHECKING:
    from rota.contract.actions import ActionView, BackfillReply, BackfillView, HookView
    from rota.core.entities.run import Run

commands = group()

_SLOTS_SHOWN = 20


@command(commands)
def pause(
    session: Session,
    ids: inputs.Ids = None,
    project: inputs.Project = None,
    agent: inputs.Agent = None,
    reason: Annotated[str, option("TEXT", "Shown by `why` and `show`.")] = "",
    start: Annotated[str | None, option("TIME", "By default, now.", "--from")] = None,
    until: Annotated[str | None, option("TIME", "Resume by itself.")] = None,
    dry_run: inputs.DryRun = False,
) -> None:
    """Skip slots, from now or for a window.

    A time with no offset is in each action's own zone. An active run finishes.
    """
    selection = ChosenActions(session, ids, project, agent)
    act = partial(
        session.api.actions.pause,
        reason=reason,
        start=start,
        until=until,
        group=selection.group,
        dry_run=dry_run,
    )

    def tell(action: "ActionView") -> None:
        own = [each for each in action.pauses if each.group == selection.group]
        verb = "Would pause" if dry_run else "Paused"
        session.out.say(f"{verb} {action.id} {'; '.join(map(pause_text, own))}".rstrip())

    selection.for_each(act, tell)


@command(commands)
def resume(
    session: Session,
    ids: inputs.Ids = None,
    project: inputs.Project = None,
    agent: inputs.Agent = None,
    reason: Annotated[str, option("TEXT", "Shown by `changes`.")] = "",
    dry_run: inputs.DryRun = False,
) -> None:
    """End a pause.

    With --project or --agent, only the pauses that were made that way end.
    """
    selection = ChosenActions(session, ids, project, agent)
    act = partial(session.api.actions.resume, reason=reason, group=selection.group, dry_run=dry_run)

    def tell(action: "ActionView") -> None:
        if action.state == "paused":
            pauses = "; ".join(map(pause_text, action.pauses))
            session.out.say(f"{action.id} stays paused {pauses}", "yellow")
        else:
            verb = "Would resume" if dry_run else "Resumed"
            session.out.say(f"{verb} {action.id}. {outlook(action)}")

    selection.for_each(act, tell)


@command(commands)
def trigger(
    session: Session,
    ids: inputs.Ids = None,
    project: inputs.Project = None,
    agent: inputs.Agent = None,
    run_input: Annotated[
        str | None, option("JSON", "Merged over the schedule's.", "--input")
    ] = None,
    event: inputs.Events = None,
    key: Annotated[
        str | None,
        option("TEXT", "The same key starts no second run.", "--idempotency-key", "--key"),
    ] = None,
    wait: inputs.Wait = False,
    dry_run: Annotated[
        bool, flag("--dry-run", "Show what the handler would do. Implies --wait.")
    ] = False,
) -> None:
    """Run an action now, paused or not."""
    selection, wait = ChosenActions(session, ids, project, agent), wait or dry_run
    data = None if run_input is None else inputs.json_object("--input", run_input)
    events = inputs.events(event)

    def act(action_id: str) -> "Run":
        run = session.api.actions.trigger(
            action_id, input=data, events=events, idempotency_key=key, dry_run=dry_run
        )
        return run.model_copy(update=dict(wait_for_run(session, run))) if wait else run

    def tell(run: "Run") -> None:
        if wait and selection.is_single:
            show_run(session.out, run)
        elif run.status in LIVE:
            session.out.say(f"Triggered {run.action_id}: run {run.id}")
        else:
            session.out.say(f"{run.action_id}: run {run.id} {run.status}. {gist(run)}")

    def is_good(run: "Run") -> bool:
        return run.status == "succeeded" if wait else run.status != "skipped"

    selection.for_each(act, tell, is_good)
    if not wait:
        note_if_unserved(session)


@command(commands)
def hook(
    session: Session,
    action_id: inputs.ActionId,
    rotate: Annotated[bool, flag("--rotate", "Make a new URL, and end the old one.")] = False,
) -> None:
    """Show the URL of an action's hook, and its latest events."""
    actions = session.api.actions
    session.show(actions.rotate_hook(action_id) if rotate else actions.hook(action_id), _show_hook)


def _show_hook(out: Terminal, hook: "HookView") -> None:
    out.facts({"URL": hook.hook_url, "Events": None if hook.events else "none yet"})
    rows = [
        (local(it.received_at), it.id, status(it.run_status or it.status), it.run_id or "")
        for it in hook.events
    ]
    out.table(("Received", "Event", "Status", "Run"), rows)


@command(commands)
def cancel(
    session: Session,
    action_id: inputs.ActionId,
    run_id: Annotated[str | None, argument("RUN", "By default, the active runs.")] = None,
    whole_backfill: Annotated[bool, flag("--backfill", "Cancel the backfill instead.")] = False,
) -> None:
    """Stop an action's run, or its backfill."""
    if whole_backfill:
        if run_id:
            raise typer.BadParameter("give a run or --backfill, not both")
        _cancel_backfill(session, action_id)
        return
    wanted = [run_id] if run_id is not None else _live_runs(session, action_id)
    replies = [session.api.runs.cancel(action_id, each) for each in wanted]
    if session.as_json:
        session.out.json(replies[0].written() if run_id else as_page(replies))
        return
    for run in replies:
        told = {"running": "was asked to stop", "cancelled": "is cancelled"}
        ended = f"had already ended: {run.status}"
        session.out.say(f"Run {run.id} {told.get(run.status, ended)}.")
    if not replies:
        session.out.say(f"{action_id} has no run to cancel.")


def _live_runs(session: Session, action_id: str) -> list[str]:
    """The active runs; with none, those that wait to start."""
    action = session.api.actions.get(action_id)
    if action.active_runs or not action.waiting_runs:
        return action.active_runs
    waiting = session.api.actions.history(action_id, status="pending", limit=action.waiting_runs)
    return [run.id for run in waiting]


@command(commands)
def backfill(
    session: Session,
    action_id: inputs.ActionId,
    start: Annotated[str | None, option("TIME", "Such as yesterday or 3d.", "--from")] = None,
    end: Annotated[str | None, option("TIME", "Such as now.", "--to")] = None,
    force: Annotated[bool, flag("--force", "Also slots that succeeded.")] = False,
    dry_run: Annotated[bool, flag("--dry-run", "Only say what would run.")] = False,
    wait: inputs.Wait = False,
    stop: Annotated[bool, flag("--cancel", "Cancel the one under way.")] = False,
) -> None:
    """Run the past slots that have no successful run.

    Both ends count, and a time with no offset is in the action's zone. With no range, show the
    progress of the latest backfill.
    """
    has_range = start is not None and end is not None
    if not has_range and (start or end or force or dry_run):
        raise typer.BadParameter("a backfill needs both --from and --to")
    if stop:
        if has_range or wait:
            raise typer.BadParameter("--cancel takes no other option")
        _cancel_backfill(session, action_id)
        return
    actions, told = session.api.actions, None
    if start is None or end is None:
        reply = actions.get_backfill(action_id)
    else:
        reply = begun = actions.backfill(action_id, start, end, force=force, dry_run=dry_run)
        if dry_run:
            session.show(begun, _show_survey)
            return
        if not begun.total:
            told = f"Nothing to run, of {counted(begun.slots_in_range, 'slot')} in that range."
    if wait:
        with interruptible(session), session.err.progress("Backfilling") as advance:
            ended = actions.wait_for_backfill(
                action_id, on_progress=lambda now: advance(now.succeeded + now.failed, now.total)
            )
        reply = reply.model_copy(update=dict(ended))
    session.show(reply, told or _backfill_news(action_id, reply))
    if reply.status == "running":
        note_if_unserved(session)
    elif wait and (reply.failed or reply.status != "done"):
        raise typer.Exit(1)


def _backfill_news(action_id: str, reply: "BackfillView") -> str:
    return f"Backfill of {action_id}: {backfill_text(reply)}."


def _cancel_backfill(session: Session, action_id: str) -> None:
    reply = session.api.actions.cancel_backfill(action_id)
    session.show(reply, _backfill_news(action_id, reply))


def _show_survey(out: Terminal, reply: "BackfillReply") -> None:
    from rota.timing import format_time

    out.say(f"Would run {reply.total:,} of {counted(reply.slots_in_range, 'slot')}.")
    shown = reply.slots[:_SLOTS_SHOWN]
    for slot in shown:
        out.say(format_time(slot), indent=2)
    if more := reply.total - len(shown):
        out.say(f"and {more:,} more", "dim", indent=2)
