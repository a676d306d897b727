import json
from collections.abc import Callable, Sequence
from datetime import datetime

from rota.cli.show.drafts import show_ranked
from rota.cli.show.terminal import Cell, Styled, Terminal
from rota.cli.show.words import compact, dollars, local, seconds, short, status, waiting, when
from rota.core.payloads import JsonObject
from rota.core.text import counted

_GIST_CHARACTERS = 120
_INPUT_CHARACTERS = 60


def gist(run: JsonObject, now: datetime | None = None) -> str:
    """What came of a run, or what it waits for, in a line."""
    if run["waitingFor"]:
        return waiting(run["waitingFor"], now)
    if run["status"] == "skipped":
        slots = f"{run['count']:,} slots, " if run["count"] > 1 else ""
        return ": ".join(filter(None, (f"{slots}{run['reason']}", run["detail"])))
    if run["status"] == "succeeded":
        return short(_result_gist(run["result"]), _GIST_CHARACTERS)
    errors = [each["error"] for each in run["attemptErrors"]]
    text = run["error"] or run["detail"] or (errors[-1] if errors else "")
    retry = f"next attempt {when(run['retryAt'], now)}" if run["retryAt"] else ""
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


def show_history(out: Terminal, runs: Sequence[JsonObject]) -> None:
    _show_table(out, runs, "run", lambda run: run["id"])


def show_runs(out: Terminal, runs: Sequence[JsonObject]) -> None:
    _show_table(out, runs, "action", lambda run: Styled(run["actionId"], "bold"))


def _show_table(
    out: Terminal, runs: Sequence[JsonObject], heading: str, name: Callable[[JsonObject], Cell]
) -> None:
    """What needs words has a line of its own."""
    rows = [
        (
            name(run),
            local(run["slot"]),
            status(run["status"]),
            seconds(run["durationSeconds"]) if run["attempts"] else "",
        )
        for run in runs
    ]
    out.table((heading, "slot", "status", "took"), rows, notes=[_note(run) for run in runs])


def _note(run: JsonObject) -> str:
    is_late = run["trigger"] == "schedule" and (run["delaySeconds"] or 0) > 2
    remarks = (
        "preview" if run["dryRun"] else run["trigger"] * (run["trigger"] != "schedule"),
        f"{seconds(run['delaySeconds'])} late" * is_late,
        f"{run['attempts']} attempts" * (run["attempts"] > 1),
        f"rerun of {run['rerunOf']}" * bool(run["rerunOf"]),
        f"input {short(compact(run['input']), _INPUT_CHARACTERS)}" * bool(run["input"]),
        gist(run),
    )
    return "; ".join(filter(None, remarks))


def show_failures(out: Terminal, runs: Sequence[JsonObject]) -> None:
    rows = [
        (local(run["finishedAt"]), run["userId"], run["actionId"], status(run["status"]))
        for run in runs
    ]
    out.table(("ended", "user", "action", "status"), rows, notes=[gist(run) for run in runs])


def show_run(out: Terminal, run: JsonObject) -> None:
    tokens = run["usage"]["inputTokens"] + run["usage"]["outputTokens"]
    out.facts(
        {
            "Run": Styled(run["id"], "bold"),
            "Action": run["actionId"],
            "Status": status(run["status"]),
            "Waiting": waiting(run["waitingFor"]),
            "Reason": run["reason"],
            "Detail": run["detail"],
            "Trigger": run["trigger"] + " (preview)" * run["dryRun"],
            "Rerun of": run["rerunOf"],
            "Slot": local(run["slot"], exact=True),
            "Last slot": local(run["lastSlot"], exact=True),
            "Slots": f"{run['count']:,}" if run["count"] > 1 else None,
            "Started": local(run["startedAt"], exact=True),
            "Late by": None if run["rerunOf"] else seconds(run["delaySeconds"]),
            "Took": seconds(run["durationSeconds"]),
            "Attempts": str(run["attempts"] or ""),
            "Next attempt": when(run["retryAt"]),
            "Blocked by": run["blockedBy"],
            "Input": compact(run["input"]) if run["input"] else None,
            "Tokens": f"{tokens:,}" if tokens else None,
            "Cost": dollars(run["usage"]),
            "Error": None if run["attemptErrors"] else run["error"],
        }
    )
    if run["attemptErrors"]:
        out.heading("Errors")
        rows = [
            (f"attempt {each['attempt']}", local(each["at"], exact=True), each["error"])
            for each in run["attemptErrors"]
        ]
        out.table((), rows, indent=2)
    if run["result"] is not None:
        _show_result(out, run["result"], is_preview=run["dryRun"])
    if run["log"]:
        out.heading("Log")
        out.text(run["log"], indent=2)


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


def show_changes(out: Terminal, changes: Sequence[JsonObject]) -> None:
    rows = [
        (local(each["at"], exact=True), each["kind"], each["by"], each["detail"])
        for each in changes
    ]
    out.table(("when", "change", "by", "detail"), rows)


def show_stats(out: Terminal, stats: JsonObject) -> None:
    out.say(f"Since {local(stats['since'])}. Times are the median and the 99th percentile.", "dim")
    for kind in ("agent", "action"):
        named = [(each[f"{kind}Id"], each) for each in stats[f"{kind}s"]]
        if kind == "action":
            named.append(("(all)", stats["total"]))
        if named:
            out.line()
            out.table(
                (kind, "runs", "success", "on time", "delay", "duration"),
                [(Styled(name, "bold"), *_figures(summary)) for name, summary in named],
                notes=[_remarks(summary) for _, summary in named],
            )
    if stats["truncated"]:
        out.say("Not all runs are counted; narrow it with --agent, --project or --since.", "yellow")


def _figures(summary: JsonObject) -> list[str]:
    rates = (summary["successRate"], summary["onTimeRate"])
    spreads = (summary["delaySeconds"], summary["durationSeconds"])
    return [
        f"{summary['runs']:,}",
        *("-" if rate is None else f"{rate * 100:.4g}%" for rate in rates),
        *(f"{seconds(each['p50'])} / {seconds(each['p99'])}" if each else "-" for each in spreads),
    ]


def _remarks(summary: JsonObject) -> str:
    skips = ", ".join(f"{count:,} {reason}" for reason, count in summary["skipped"].items())
    tokens = summary["usage"]["inputTokens"] + summary["usage"]["outputTokens"]
    remarks = (
        skips and f"skipped: {skips}",
        counted(tokens, "token") if tokens else None,
        dollars(summary["usage"]),
    )
    return "; ".join(filter(None, remarks))
