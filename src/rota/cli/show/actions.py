"""Actions, pools and what an apply changes, as a person reads them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime

from rota.cli.terminal import (
    Cell,
    Styled,
    Terminal,
    compact,
    local,
    relative,
    short,
    status,
    waiting,
    when,
)
from rota.core.payloads import JsonObject
from rota.core.text import counted

RECENT_SHOWN = 8
# Each status's mark, in Unicode and in ASCII.
_MARKS = {"succeeded": "✓+", "failed": "✗x", "timed_out": "✗x", "skipped": "·."}
_STOPPED = "--"
_EDITABLE = (
    "title",
    "description",
    "priority",
    "pool",
    "agentId",
    "grantId",
    "taskConfig",
    "notify",
)

_SIGNS = {
    "create": Styled("+", "green"),
    "update": Styled("~", "yellow"),
    "enable": Styled("+", "green"),
    "disable": Styled("-", "red"),
}
_VALUE_CHARACTERS = 300

_SHOWN_IN_A_LIST = 10


def show_actions(out: Terminal, actions: Sequence[JsonObject], now: datetime | None = None) -> None:
    rows = [
        (
            Styled(action["id"], "bold"),
            action["scheduleText"],
            _state(action),
            _last_run(action, now),
            when(action["nextRunAt"], now) or "-",
            _strip(out, action["recent"][-RECENT_SHOWN:]),
        )
        for action in actions
    ]
    out.table(
        ("action", "schedule", "state", "last run", "next run", "recent"),
        rows,
        notes=[_trouble(each, now) or waiting(each["waitingFor"], now) for each in actions],
    )


def show_action(out: Terminal, action: JsonObject) -> None:
    config = dict(action["taskConfig"])
    handler, schedule = config.pop("scheduledType"), config.pop("schedule")
    counters, result = action["counters"], action["lastRunResult"]
    out.table((), [(Styled(action["id"], "bold"), action["title"])])
    out.facts(
        {
            "About": action["description"],
            "Type": handler,
            "Agent": action["agentId"],
            "Schedule": action["scheduleText"],
            "Policies": _policies(schedule) if isinstance(schedule, dict) else None,
            "State": status(action["state"]),
            "Trouble": Styled(trouble, "red") if (trouble := _trouble(action, None)) else None,
            "Health": status(action["health"]),
            "Pauses": "; ".join(map(pause_text, action["pauses"])),
            "Next run": when(action["nextRunAt"]) or "none",
            "Last run": _last_run(action, None),
            "Result": None if result is None else short(compact(result), 400),
            "Recent": _strip(out, action["recent"]),
            "Under way": " ".join(action["activeRuns"]),
            "Waiting": waiting(action["waitingFor"]),
            "Queued": counted(action["waitingRuns"], "run") if action["waitingRuns"] else None,
            "Backfill": action["backfill"] and backfill_text(action["backfill"]),
            "In all": counters_text(counters),
            "Config": compact(config) if config else None,
            "Notify": compact(action["notify"]) if action["notify"] else None,
            "Priority": action["priority"],
            "Pool": action["pool"],
            "Grant": action["grantId"],
            "Project": action["project"],
            "File": action["file"],
            "User": action["userId"],
        }
    )


def show_edits(out: Terminal, old: JsonObject, new: JsonObject) -> None:
    old, new = _with_block(old), _with_block(new)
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


def counters_text(counters: JsonObject) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counters.items() if count)


def pause_text(pause: JsonObject) -> str:
    until = f" until {local(pause['until'])}" if pause["until"] else ""
    reason = f": {pause['reason']}" if pause["reason"] else ""
    return f"from {local(pause['from'])}{until}, by {pause['by']}{reason}"


def backfill_text(backfill: JsonObject) -> str:
    failed = f", {backfill['failed']:,} did not" if backfill["failed"] else ""
    slots = counted(backfill["total"], "slot")
    return f"{backfill['status']}; {backfill['succeeded']:,} of {slots} succeeded{failed}"


def outlook(action: JsonObject) -> str:
    """What will happen next, in a sentence."""
    if action["nextRunAt"]:
        return f"Next run: {when(action['nextRunAt'])}."
    if action["state"] == "scheduled" and not action["pauses"]:
        return "It runs when it is triggered."
    return f"It is {action['state']}, with no next run."


def show_warnings(err: Terminal, action: JsonObject) -> None:
    for warning in action["warnings"]:
        err.say(f"warning: action {action['id']} {warning}.", "yellow")


def _state(action: JsonObject) -> Cell:
    # An action whose only slot has begun has ended, though its run goes on.
    if action["waitingFor"] and action["state"] in ("scheduled", "ended"):
        return Styled("stale", "red") if action["staleSince"] else status("waiting")
    if action["state"] != "scheduled":
        return status(action["state"])
    if action["activeRuns"] and not action["staleSince"]:
        return status("running")
    if action["obstacle"] or action["staleSince"]:
        return Styled("blocked" if action["obstacle"] else "stale", "red")
    return status("scheduled")


def _trouble(action: JsonObject, now: datetime | None) -> str:
    if action["obstacle"] and action["state"] in ("scheduled", "paused"):
        return f"cannot run: {action['obstacle']}"
    return f"overdue since {when(action['staleSince'], now)}" if action["staleSince"] else ""


def _last_run(action: JsonObject, now: datetime | None) -> Cell:
    if action["lastRunAt"] is None:
        return Styled("never", "dim")
    word = action["lastRunStatus"] or "ran"
    return status(word, f"{word}, {relative(action['lastRunAt'], now)}")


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


def show_applied(out: Terminal, reply: JsonObject) -> None:
    for change in reply["changes"]:
        out.line(
            _SIGNS[change["change"]],
            f" {change['change']} {change['kind']} ",
            Styled(change["id"], "bold"),
            Styled(f"  {change['file']}" if change["file"] else "", "dim"),
        )
        for field in change["fields"] if change["change"] != "create" else ():
            old, new = (short(compact(field[key]), _VALUE_CHARACTERS) for key in ("old", "new"))
            out.say(f"{field['field']}: {old} -> {new}", indent=4)
    out.say(applied_text(reply))


def applied_text(reply: JsonObject) -> str:
    verbs = Counter(change["change"] for change in reply["changes"])
    form = "{n:,} to {verb}" if reply["dryRun"] else "{n:,} {verb}d"
    counts = [form.format(n=n, verb=verb) for verb, n in verbs.items()]
    counts += [f"{reply['unchanged']:,} unchanged"] * bool(reply["unchanged"])
    ending = ". Nothing was written." if reply["dryRun"] else "."
    return (", ".join(counts) or "Nothing to apply") + ending


def pool_text(pool: JsonObject) -> str:
    text = f"{pool['running']:,} of {counted(pool['concurrency'], 'place')} taken"
    text += f", {pool['waiting']:,} waiting"
    users = pool["users"]
    return text if users is None else f"{text}; serves {', '.join(users) or 'nobody'}"


def show_pools(out: Terminal, pools: list[JsonObject]) -> None:
    for number, pool in enumerate(pools):
        if number:
            out.line()
        show_pool(out, pool, _SHOWN_IN_A_LIST)


def show_pool(out: Terminal, pool: JsonObject, most: int | None = None) -> None:
    out.line(Styled(pool["id"], "bold"), f"  {pool_text(pool)}")
    if pool["description"]:
        out.say(pool["description"], "dim", indent=2)
    holders, waiters = pool["holders"][:most], pool["waiters"][:most]
    rows = [*(_row("running", run) for run in holders), *(_row("waiting", run) for run in waiters)]
    notes = [f"run {run['runId']}" for run in (*holders, *waiters)]
    out.table(("State", "User", "Priority", "Since", "Action"), rows, notes=notes, indent=2)
    left_out = {
        "running": pool["running"] - len(holders),
        "waiting": pool["waiting"] - len(waiters),
    }
    if more := [f"{count:,} more {state}" for state, count in left_out.items() if count]:
        out.say(f"and {' and '.join(more)}", "dim", indent=2)


def _row(state: str, run: JsonObject) -> tuple[Cell, ...]:
    priority = run.get("priority") or ""
    return status(state), run["userId"], priority, relative(run["since"]), run["actionId"]
