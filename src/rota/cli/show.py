"""Times, actions and runs as a person reads them. What only one command shows is beside it."""

import json
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from rota.cli.terminal import Cell, Styled, Terminal
from rota.core.payloads import JsonObject
from rota.core.text import counted, format_dollars, shorten

if TYPE_CHECKING:
    from rota.contract.actions import ActionView, ApplyReply, BackfillView, CountersView, PauseView
    from rota.core.entities.run import Run, Usage, WaitingFor

_NEAR = timedelta(days=120)
_UNITS = (("d", 86_400, 2), ("h", 3600, 2), ("m", 60, 1))
_STYLES = {
    "green": ("succeeded", "scheduled", "active", "accepted", "ok", "done", "finished"),
    "red": ("failed", "timed_out", "revoked", "expired", "failing", "no_grant", "silent"),
    "yellow": ("skipped", "paused", "cancelled", "terminated", "missing_slots", "quiet"),
    "cyan": ("running", "pending", "waiting"),
}
_STYLE_OF = {word: style for style, words in _STYLES.items() for word in words}

_RECENT_SHOWN = 8
# Each status's mark, in Unicode and in ASCII.
_MARKS = {"succeeded": "✓+", "failed": "✗x", "timed_out": "✗x", "skipped": "·."}
_STOPPED = "--"

_SIGNS = {
    "create": Styled("+", "green"),
    "update": Styled("~", "yellow"),
    "enable": Styled("+", "green"),
    "disable": Styled("-", "red"),
}
_VALUE_CHARACTERS = 300
_GIST_CHARACTERS = 120


def status(word: str, text: str | None = None) -> Styled:
    return Styled(text or word, _STYLE_OF.get(word, "dim"))


def short(text: str, characters: int) -> str:
    """In ASCII, which any terminal can show."""
    return shorten(text, characters, "...")


def compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def in_full(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)


def seconds(amount: float | None) -> str:
    if amount is None:
        return ""
    if amount < 1:
        return f"{amount * 1000:.0f}ms"
    return f"{amount:.1f}s" if amount < 60 else _roughly(amount)


def local(time: datetime | None, now: datetime | None = None, *, exact: bool = False) -> str:
    """In this machine's zone, with the year only if it could be in doubt."""
    if time is None:
        return ""
    try:
        moment = time.astimezone()
    except (OverflowError, ValueError):
        return time.isoformat().replace("+00:00", "Z")
    year = "" if abs(moment - (now or datetime.now(UTC))) < _NEAR else f" {moment.year}"
    return f"{moment.day} {moment:%b}{year} {moment:{'%H:%M:%S' if exact else '%H:%M'} %Z}"


def relative(time: datetime, now: datetime | None = None) -> str:
    ahead = (time - (now or datetime.now(UTC))).total_seconds()
    if abs(ahead) < 1:
        return "now"
    return f"in {_roughly(ahead)}" if ahead > 0 else f"{_roughly(-ahead)} ago"


def when(time: datetime | None, now: datetime | None = None) -> str:
    return f"{local(time, now)}, {relative(time, now)}" if time else ""


def waiting(wait: "WaitingFor | None", now: datetime | None = None) -> str:
    if wait is None:
        return ""
    return wait.in_words(lambda time: when(time, now))


def _roughly(amount: float) -> str:
    for unit, size, least in _UNITS:
        if amount >= size * least:
            return f"{round(amount / size)}{unit}"
    return f"{amount:.0f}s"


def dollars(usage: "Usage") -> str | None:
    return format_dollars(usage.usd) if usage.usd else None


def show_error(out: Terminal, error: JsonObject, where: str | None = None) -> None:
    """A line for each problem, unwrapped, as a compiler gives them."""
    label = Styled(f"{where}: " if where else "error: ", "bold red")
    for problem in error.get("problems", ()):
        field = f"{problem['field']}: " if problem["field"] else ""
        out.line(label, field, problem["message"])
    if not error.get("problems"):
        out.line(label, error["message"])


def show_actions(
    out: Terminal, actions: Sequence["ActionView"], now: datetime | None = None
) -> None:
    rows = [
        (
            Styled(action.id, "bold"),
            action.schedule_text,
            _state(action),
            _last_run(action, now),
            when(action.next_run_at, now) or "-",
            _strip(out, action.recent[-_RECENT_SHOWN:]),
        )
        for action in actions
    ]
    out.table(
        ("action", "schedule", "state", "last run", "next run", "recent"),
        rows,
        notes=[remarks(each, now) for each in actions],
    )


def show_action(out: Terminal, action: "ActionView") -> None:
    config = dict(action.task_config)
    handler, schedule = config.pop("scheduledType"), config.pop("schedule")
    counters, result = action.counters, action.last_run_result
    out.table((), [(Styled(action.id, "bold"), action.title)])
    out.facts(
        {
            "About": action.description,
            "Type": handler,
            "Agent": action.agent_id,
            "Schedule": action.schedule_text,
            "Policies": _policies(schedule) if isinstance(schedule, dict) else None,
            "State": status(action.state),
            "Trouble": Styled(trouble, "red") if (trouble := _trouble(action, None)) else None,
            "Health": status(action.health),
            "Pauses": "; ".join(map(pause_text, action.pauses)),
            "Next run": when(action.next_run_at) or "none",
            "Last run": _last_run(action, None),
            "Result": None if result is None else short(compact(result), 400),
            "Recent": _strip(out, action.recent),
            "Under way": " ".join(action.active_runs),
            "Waiting": waiting(action.waiting_for),
            "Queued": counted(action.waiting_runs, "run") if action.waiting_runs else None,
            "Backfill": backfill_text(action.backfill) if action.backfill else None,
            "In all": counters_text(counters),
            "Config": compact(config) if config else None,
            "Notify": compact(action.notify) if action.notify else None,
            "Expect": compact(action.expect) if action.expect else None,
            "Hook": action.hook_url,
            "Priority": action.priority,
            "Pool": action.pool,
            "Grant": action.grant_id,
            "Project": action.project,
            "File": action.file,
            "User": action.user_id,
        }
    )


def counters_text(counters: "CountersView") -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counters if count)


def pause_text(pause: "PauseView") -> str:
    until = f" until {local(pause.until)}" if pause.until else ""
    reason = f": {pause.reason}" if pause.reason else ""
    return f"from {local(pause.start)}{until}, by {pause.by}{reason}"


def backfill_text(backfill: "BackfillView") -> str:
    failed = f", {backfill.failed:,} did not" if backfill.failed else ""
    slots = counted(backfill.total, "slot")
    return f"{backfill.status}; {backfill.succeeded:,} of {slots} succeeded{failed}"


def outlook(action: "ActionView") -> str:
    """What will happen next, in a sentence."""
    if action.next_run_at:
        return f"Next run: {when(action.next_run_at)}."
    if action.state == "scheduled" and not action.pauses:
        return "It runs when it is triggered."
    return f"It is {action.state}, with no next run."


def show_warnings(err: Terminal, action: "ActionView") -> None:
    for warning in action.warnings:
        err.say(f"warning: action {action.id} {warning}.", "yellow")


def _state(action: "ActionView") -> Cell:
    # An action whose only slot has begun has ended, though its run goes on.
    if action.waiting_for and action.state in ("scheduled", "ended"):
        return Styled("stale", "red") if action.stale_since else status("waiting")
    if action.state != "scheduled":
        return status(action.state)
    if action.active_runs and not action.stale_since:
        return status("running")
    if action.obstacle or action.stale_since:
        return Styled("blocked" if action.obstacle else "stale", "red")
    return status("scheduled")


def _trouble(action: "ActionView", now: datetime | None) -> str:
    if action.obstacle and action.state in ("scheduled", "paused"):
        return f"cannot run: {action.obstacle}"
    if action.stale_since:
        return f"overdue since {when(action.stale_since, now)}"
    if (trouble := action.trouble) is None:
        return "" if action.health == "ok" else action.health
    since = local(trouble.since, now)
    cost = f", at a cost of {dollars(trouble.usage)}" * bool(trouble.usage.usd)
    cause = short(trouble.detail.removeprefix("failed: "), _VALUE_CHARACTERS)
    return f"{action.health} since {since}{cost}: {cause}"


def remarks(action: "ActionView", now: datetime | None = None) -> str:
    untold = "nobody is told, as it has no `notify`" * action.untold
    return "; ".join(
        filter(None, (_trouble(action, now), waiting(action.waiting_for, now), untold))
    )


def _last_run(action: "ActionView", now: datetime | None) -> Cell:
    if action.last_run_at is None:
        return Styled("never", "dim")
    word = action.last_run_status or "ran"
    return status(word, f"{word}, {relative(action.last_run_at, now)}")


def _strip(out: Terminal, statuses: Sequence[str]) -> Cell:
    marks = "".join(_MARKS.get(each, _STOPPED)[not out.has_unicode] for each in statuses)
    return status(statuses[-1], marks) if statuses else ""


def _policies(schedule: JsonObject) -> str:
    told = ("cron", "every", "at", "timezone", "enabled")
    return ", ".join(
        f"{key}={value if isinstance(value, str) else compact(value)}"
        for key, value in schedule.items()
        if key not in told and value not in (None, {}, "0s")
    )


def show_applied(out: Terminal, reply: "ApplyReply") -> None:
    for change in reply.changes:
        out.line(
            _SIGNS[change.change],
            f" {change.change} {change.kind} ",
            Styled(change.id, "bold"),
            Styled(f"  {change.file}" if change.file else "", "dim"),
        )
        for field in change.fields if change.change != "create" else ():
            old, new = (short(compact(each), _VALUE_CHARACTERS) for each in (field.old, field.new))
            out.say(f"{field.field}: {old} -> {new}", indent=4)
    out.say(applied_text(reply))


def applied_text(reply: "ApplyReply") -> str:
    verbs = Counter(change.change for change in reply.changes)
    form = "{n:,} to {verb}" if reply.dry_run else "{n:,} {verb}d"
    counts = [form.format(n=n, verb=verb) for verb, n in verbs.items()]
    counts += [f"{reply.unchanged:,} unchanged"] * bool(reply.unchanged)
    ending = ". Nothing was written." if reply.dry_run else "."
    return (", ".join(counts) or "Nothing to apply") + ending


def gist(run: "Run", now: datetime | None = None) -> str:
    """What came of a run, or what it waits for, in a line."""
    if run.waiting_for:
        return waiting(run.waiting_for, now)
    if run.status == "skipped":
        slots = f"{run.count:,} slots, " if run.count > 1 else ""
        return ": ".join(filter(None, (f"{slots}{run.reason}", run.detail)))
    if run.status == "succeeded":
        return short(_result_gist(run.result), _GIST_CHARACTERS)
    errors = [each.error for each in run.attempt_errors]
    text = run.error or run.detail or (errors[-1] if errors else "")
    retry = f"next attempt {when(run.retry_at, now)}" if run.retry_at else ""
    return "; ".join(filter(None, (text, retry)))


def _result_gist(result: object) -> str:
    match result:
        case {"wouldSave": [*drafts]}:
            return f"would save {counted(len(drafts), 'draft')}"
        case {"documentId": None, "markdown": str()}:
            return "would write a document"
        case {"draftIds": [*drafts], "new": int(new), "errors": [*errors]}:
            found = f"{counted(len(drafts), 'draft')} from {counted(new, 'new item')}"
            return "; ".join([found if new else "nothing new", *map(str, errors)])
        case {"documentId": str(document), "deliveredTo": [*channels]}:
            sent = f", sent to {counted(len(channels), 'channel')}" if channels else ""
            return f"wrote document {document}{sent}"
        case {"archived": int(old), "deletedDrafts": int(a), "deletedDocuments": int(b), **rest}:
            lead = "dry run: " if rest.get("dryRun") else ""
            return f"{lead}{old:,} archived, {a + b:,} deleted"
    return "" if result is None else compact(result)


def show_run(out: Terminal, run: "Run") -> None:
    out.facts(
        {
            "Run": Styled(run.id, "bold"),
            "Action": run.action_id,
            "Status": status(run.status),
            "Waiting": waiting(run.waiting_for),
            "Reason": run.reason,
            "Detail": run.detail,
            "Trigger": run.trigger + " (preview)" * run.dry_run,
            "Events": f"{len(run.events):,}" if run.events else None,
            "Rerun of": run.rerun_of,
            "Slot": local(run.slot, exact=True),
            "Last slot": local(run.last_slot, exact=True),
            "Slots": f"{run.count:,}" if run.count > 1 else None,
            "Started": local(run.started_at, exact=True),
            "Late by": None if run.rerun_of else seconds(run.delay_seconds),
            "Took": seconds(run.duration_seconds),
            "Attempts": str(run.attempts or ""),
            "Next attempt": when(run.retry_at),
            "Blocked by": run.blocked_by,
            "Input": None if run.input in (None, {}) else compact(run.input),
            "Children": str(run.children or ""),
            "Tokens": f"{run.usage.tokens:,}" if run.usage.tokens else None,
            "Cost": dollars(run.usage),
            "Error": None if run.attempt_errors else run.error,
        }
    )
    if run.attempt_errors:
        out.heading("Errors")
        rows = [
            (f"attempt {each.attempt}", local(each.at, exact=True), each.error)
            for each in run.attempt_errors
        ]
        out.table((), rows, indent=2)
    if run.result is not None:
        _show_result(out, run.result, is_preview=run.dry_run)
    if run.log:
        out.heading("Log")
        out.text(run.log, indent=2)


def _show_result(out: Terminal, result: object, *, is_preview: bool) -> None:
    match result:
        case {"wouldSave": [*drafts], "errors": [*errors]} if is_preview:
            out.heading(f"Would save {counted(len(drafts), 'draft')}")
            show_ranked(out, drafts)
            for error in errors:
                out.say(str(error), "red", indent=2)
        case {"markdown": str(markdown)} if is_preview:
            out.heading("Would write")
            out.text(markdown, indent=2)
        case _:
            out.heading("Result")
            out.text(json.dumps(result, indent=2, ensure_ascii=False), indent=2)


def show_ranked(out: Terminal, drafts: Sequence[JsonObject]) -> None:
    """They may come from a preview's result, which is plain JSON."""
    for draft in drafts:
        out.table((), [(Styled(f"{draft['score']:4.1f}", "bold green"), draft["title"])], indent=1)
        out.say(draft["why"], "dim", indent=7)
        out.say(draft["url"], "dim", indent=7)
