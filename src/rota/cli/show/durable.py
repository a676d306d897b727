"""A run's steps, its log, and the questions that it has put."""

import json
import re
from collections.abc import Iterable, Sequence

from rota.cli.show.terminal import Styled, Terminal
from rota.cli.show.words import compact, local, seconds, short, status, when
from rota.core.payloads import JsonObject

_GIST_CHARACTERS = 150
_TURN_CHARACTERS = 1000
# A line that could pass for "--- attempt 2", with look-alike dashes and letters too.
_LIKE_A_SEPARATOR = re.compile(r"\W{0,80}[-\u2010-\u2015\u2212\u2500]\W{0,9}\w{7}\W{1,9}\d")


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
        return short(step["error"], _GIST_CHARACTERS)
    if step["status"] != "finished":
        return f"until {when(step['until'])}" if step["until"] else ""
    if step["kind"] == "approval":
        verdict = f"{'approved' if result['approved'] else 'rejected'} by {result['by']}"
        return ": ".join(filter(None, (verdict, result["note"])))
    if said := _said(step["name"], result):
        return short(" ".join(said.split()), _TURN_CHARACTERS)
    return "" if result is None else short(compact(result), _GIST_CHARACTERS)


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
        + ("" if each["data"] is None else f" {short(compact(each['data']), _GIST_CHARACTERS)}")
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
