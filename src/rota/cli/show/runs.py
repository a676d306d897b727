"""Runs, their steps, logs and questions, and the drafts that they make, as a person reads them."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime

from rota.cli.terminal import (
    Cell,
    Styled,
    Terminal,
    compact,
    dollars,
    local,
    seconds,
    short,
    status,
    waiting,
    when,
)
from rota.core.payloads import JsonObject
from rota.core.text import counted

_GIST_CHARACTERS = 120
_INPUT_CHARACTERS = 60

_STEP_CHARACTERS = 150
_TURN_CHARACTERS = 1000
# A line that could pass for "--- attempt 2", with look-alike dashes and letters too.
_LIKE_A_SEPARATOR = re.compile(r"\W{0,80}[-\u2010-\u2015\u2212\u2500]\W{0,9}\w{7}\W{1,9}\d")

_ITEM_CHARACTERS = 200
_LINK = re.compile(r"(?<!\\)\[((?:\\.|[^\\\[\]])*)\]\([^()\s]*\)")
_MARKUP = re.compile(r"\\([!-/:-@\[-`{-~])|\*\*")
_TABLE_RULE = re.compile(r"[|: -]+")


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


def show_steps(out: Terminal, steps: Sequence[JsonObject]) -> None:
    names = {step["id"]: step["name"] for step in steps}
    rows = [
        (
            Styled(step["name"], "bold"),
            step["kind"],
            status(step["status"]),
            local(step["startedAt"], exact=True),
            seconds(step["durationSeconds"]),
        )
        for step in steps
    ]
    notes = [
        "; ".join(filter(None, (parent and f"inside {parent}", _outcome(step))))
        for step in steps
        for parent in [step["parent"] and names.get(step["parent"], "a step that has not ended")]
    ]
    out.table(("step", "kind", "status", "started", "took"), rows, notes=notes)


def _outcome(step: JsonObject) -> str:
    result = step["result"]
    if step["status"] == "failed":
        return short(step["error"], _STEP_CHARACTERS)
    if step["status"] != "finished":
        return f"until {when(step['until'])}" if step["until"] else ""
    if step["kind"] == "approval":
        verdict = f"{'approved' if result['approved'] else 'rejected'} by {result['by']}"
        return ": ".join(filter(None, (verdict, result["note"])))
    if said := _said(step["name"], result):
        return short(" ".join(said.split()), _TURN_CHARACTERS)
    return "" if result is None else short(compact(result), _STEP_CHARACTERS)


def _said(name: str, result: object) -> str:
    """The `agent` handler's own steps, as the lines of a conversation."""
    match name, result:
        case "task", {"task": str(task), "system": _}:
            return task.rpartition("</data>")[2]
        case "model", {"text": str(text), "tool_calls": list(calls), "prompt_size": _}:
            return " ".join([text, *(f"{c['name']}({compact(c['arguments'])})" for c in calls)])
        case "deliver", {"title": str(title), "deliveries": _}:
            return title
    return ""


def show_approvals(out: Terminal, approvals: Sequence[JsonObject]) -> None:
    rows = [
        (each["id"], Styled(each["actionId"], "bold"), when(each["until"])) for each in approvals
    ]
    notes = [
        each["question"]
        + ("" if each["data"] is None else f" {short(compact(each['data']), _STEP_CHARACTERS)}")
        for each in approvals
    ]
    out.table(("approval", "action", "answer by"), rows, notes=notes)


def show_approval(out: Terminal, approval: JsonObject) -> None:
    out.facts(
        {
            "Approval": Styled(approval["id"], "bold"),
            "Action": approval["actionId"],
            "Run": approval["runId"],
            "Asked": when(approval["askedAt"]),
            "Answer by": when(approval["until"]),
            "Question": approval["question"],
        }
    )
    if (data := approval["data"]) is not None:
        out.heading("Data")
        text = data if isinstance(data, str) else json.dumps(data, indent=2, ensure_ascii=False)
        out.text(text, indent=2)


class LogWriter:
    """Writes a log's pieces as whole lines, with where each attempt begins and how it ended."""

    def __init__(self, out: Terminal, *, as_json: bool) -> None:
        self.is_empty = True
        self._out = out
        self._as_json = as_json
        self._attempt = self._last_ended = 0
        self._unfinished = ""

    def write(self, run: JsonObject, pieces: Iterable[JsonObject]) -> None:
        """`run` is as it was before the pieces were read, so an ended attempt has no more."""
        for piece in pieces:
            self.is_empty = False
            if self._as_json:
                self._out.line(json.dumps(piece))
                continue
            if piece["attempt"] != self._attempt:
                self._end_attempts(run, piece["attempt"] - 1)
                self.end_line()
                self._attempt = piece["attempt"]
                self._out.line(Styled(f"--- attempt {self._attempt} ---", "dim"))
            *lines, self._unfinished = (self._unfinished + piece["text"]).split("\n")
            for line in lines:
                self._print(line)
        if not self._as_json:
            self._end_attempts(run, run["attempts"])

    def end_line(self) -> None:
        if self._unfinished:
            self._print(self._unfinished)
        self._unfinished = ""

    def _print(self, line: str) -> None:
        self._out.text(f"> {line}" if _LIKE_A_SEPARATOR.match(line) else line)

    def _end_attempts(self, run: JsonObject, last: int) -> None:
        for each in run["attemptErrors"]:
            if self._last_ended < each["attempt"] <= last:
                self.end_line()
                self._last_ended = each["attempt"]
                self._out.line(
                    Styled(f"--- attempt {each['attempt']} ended: {each['error']}", "red")
                )


def show_ranked(out: Terminal, drafts: Sequence[JsonObject]) -> None:
    for draft in drafts:
        out.table((), [(Styled(f"{draft['score']:4.1f}", "bold green"), draft["title"])], indent=1)
        out.say(draft["why"], "dim", indent=7)
        out.say(draft["url"], "dim", indent=7)


def show_drafts(out: Terminal, drafts: Sequence[JsonObject]) -> None:
    rows = [
        (each["id"], f"{each['score']:4.1f}", status(each["status"]), short(each["title"], 100))
        for each in drafts
    ]
    out.table(("draft", "score", "status", "title"), rows, notes=[each["url"] for each in drafts])


def show_draft(out: Terminal, draft: JsonObject) -> None:
    review = draft["review"]
    out.say(draft["title"], "bold")
    out.facts(
        {
            "Draft": draft["id"],
            "Type": draft["type"],
            "Link": draft["url"],
            "Summary": draft["summary"],
            "Score": f"{draft['score']:.1f}",
            "Why": draft["why"],
            "Status": status(draft["status"]),
            "Review": review and f"{review['score']:g}  {review['note']}",
            "Source": draft["source"],
            "Found": f"{local(draft['createdAt'])}, by {draft['actionId']}",
        }
    )


def show_documents(out: Terminal, documents: Sequence[JsonObject]) -> None:
    rows = [
        (each["id"], each["type"], local(each["createdAt"]), each["title"]) for each in documents
    ]
    out.table(("document", "type", "written", "title"), rows)


def show_excerpt(out: Terminal, document: JsonObject, most_lines: int) -> None:
    """The start of a document, without its title and Markdown's punctuation."""
    from rota.delivery.parsing import safe_markdown

    out.heading(document["title"])
    lines = [
        line
        for line in safe_markdown(document["content"]).split("\n")
        if line.strip() and not line.startswith("# ") and not _TABLE_RULE.fullmatch(line)
    ]
    shown = lines[:most_lines]
    table: list[list[str]] = []
    for line in (*shown, ""):
        if line.startswith("|"):
            table.append([_bare(cell) for cell in re.split(r"(?<!\\)\|", line)[1:-1]])
            continue
        if table:
            out.table(table[0], [row for row in table[1:] if len(row) == len(table[0])], indent=2)
            table = []
        if line.startswith("- "):
            out.table((), [("-", short(_bare(line[2:]), _ITEM_CHARACTERS))], indent=2)
        elif line:
            out.say(_bare(line.lstrip("#")), "underline" * line.startswith("#"), indent=2)
    if more := len(lines) - len(shown):
        command = f"rota documents show {document['id']} --agent {document['agentId']}"
        out.say(f"{counted(more, 'more line')}: {command}", "dim", indent=2)


def _bare(markdown: str) -> str:
    return _MARKUP.sub(lambda match: match[1] or "", _LINK.sub(r"\1", markdown)).strip()
