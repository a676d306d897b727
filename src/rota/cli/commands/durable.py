"""The inside of a run: its steps and its log, and what it waits for."""

import json
import re
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Annotated

import typer

from rota.cli import inputs
from rota.cli.commands import command, find_action, group
from rota.cli.inputs import argument, flag, option
from rota.cli.session import Session, as_page
from rota.cli.show import (
    compact,
    dollars,
    gist,
    in_full,
    local,
    seconds,
    short,
    show_run,
    status,
    when,
)
from rota.cli.terminal import Styled, Terminal
from rota.cli.waiting import LIVE, follow_waits, interruptible, note_if_unserved, wait_for_run
from rota.core.errors import Conflict, RotaError
from rota.core.text import counted

if TYPE_CHECKING:
    from rota.client.types import Approval
    from rota.contract.runs import CallView, LogPiece, StepView
    from rota.core.entities.run import Run, Usage

commands = group()

RunId = Annotated[str | None, option("RUN", "By default, the latest that fits.", "--run")]
Key = Annotated[
    str | None, option("TEXT", "The same key does no more.", "--idempotency-key", "--key")
]
Asked = Annotated[str, argument("ID", "An approval, or an action that has just one.")]
AnswerNote = Annotated[str, option("TEXT", "The handler gets it with the answer.")]

_ROWS_SEARCHED = 1000
# History is in the order of slots, and a rerun or a backfill is newer than its slot.
_RUNS_COMPARED = 20
_FOLLOW_SECONDS = 0.5
_STEP_CHARACTERS = 150
_TURN_CHARACTERS = 1000
# A line that could pass for "--- attempt 2", with look-alike dashes and letters too.
_LIKE_A_SEPARATOR = re.compile(r"\W{0,80}[-\u2010-\u2015\u2212\u2500]\W{0,9}\w{7}\W{1,9}\d")


@command(commands)
def steps(
    session: Session, action_id: inputs.ActionId, run: RunId = None, limit: inputs.Limit = None
) -> None:
    """List a run's saved steps and its waits."""
    run = _run_to_read(session, action_id) if run is None else run
    listing = session.api.runs.steps(action_id, run, limit=limit)
    session.show_list(listing, _show_steps, f"Run {run} has saved no step.")


@command(commands)
def transcript(
    session: Session, action_id: inputs.ActionId, run: RunId = None, limit: inputs.Limit = None
) -> None:
    """Print a run's prompts, replies and tool calls, with costs."""
    run = _run_to_read(session, action_id) if run is None else run
    listing = session.api.runs.transcript(action_id, run, limit=limit)
    session.show_list(listing, _show_calls, f"Run {run} has saved no model call.")


@command(commands)
def children(
    session: Session,
    action_id: inputs.ActionId,
    run: RunId = None,
    status: Annotated[str | None, option("WORD", "Such as failed or running.")] = None,
    limit: inputs.Limit = None,
) -> None:
    """List a run's children. Other commands take one's id as --run."""
    run = _run_to_read(session, action_id) if run is None else run
    listing = session.api.runs.children(action_id, run, status=status, limit=session.limit(limit))
    none = f"Run {run} has no children{' that match' if status else ''}."
    session.show_list(listing, _show_children, none)


@command(commands)
def logs(
    session: Session,
    action_id: inputs.ActionId,
    run: RunId = None,
    follow: Annotated[bool, flag("--follow", "Go on until the run ends.", "-f")] = False,
) -> None:
    """Print what each attempt of a run logged."""
    run = _run_to_read(session, action_id, live_first=follow) if run is None else run
    if session.as_json and not follow:
        session.out.json(session.api.runs.logs(action_id, run).page().written())
        return
    writer = LogWriter(session.out, as_json=session.as_json)
    _read_log(session, action_id, run, writer, follow=follow)
    writer.end_line()
    if writer.is_empty:
        session.err.say(f"Run {run} has logged nothing.", "dim")


@command(commands)
def signal(
    session: Session,
    action_id: inputs.ActionId,
    name: Annotated[str, argument("NAME", "As in the handler's wait_for.")],
    data: Annotated[str | None, option("JSON", "What wait_for returns; by default, {}.")] = None,
    run: RunId = None,
    key: Key = None,
) -> None:
    """Send a run a signal, which is kept until it waits."""
    value = None if data is None else inputs.json_value("--data", data)
    run = _run_to_signal(session, action_id, name) if run is None else run
    reply = session.api.runs.signal(action_id, run, name, value, idempotency_key=key)
    session.show(reply, f"Sent {name} to run {run}.")
    note_if_unserved(session)


@command(commands)
def rerun(
    session: Session,
    action_id: inputs.ActionId,
    run: RunId = None,
    from_step: Annotated[
        str | None, option("STEP", "Do this step, and the later ones, again.", "--from")
    ] = None,
    fresh: Annotated[bool, flag("--fresh", "Keep no step.")] = False,
    key: Key = None,
    wait: inputs.Wait = False,
) -> None:
    """Run an ended run again, from its saved steps.

    The new run has the old one's slot and input, and the action's config as it is today.
    """
    if fresh and from_step is not None:
        raise typer.BadParameter("give --from or --fresh, not both")
    run = _run_to_rerun(session, action_id) if run is None else run
    new = session.api.runs.rerun(
        action_id, run, from_step=from_step, fresh=fresh, idempotency_key=key
    )
    if not wait:
        session.show(new, f"Rerunning {run} as run {new.id}.")
        note_if_unserved(session)
        return
    session.show(new := wait_for_run(session, new), show_run)
    if new.status != "succeeded":
        raise typer.Exit(1)


@command(commands)
def approvals(
    session: Session,
    asked: Annotated[
        str | None, argument("ID", "An approval or an action, to see all of its data.")
    ] = None,
    limit: inputs.Limit = None,
) -> None:
    """List the questions that wait for an answer."""
    if asked is None:
        listing = session.api.approvals.list(limit=limit)
        session.show_list(listing, _show_approvals, "No approval is waiting.")
        return
    found = _approvals_named(session, asked)[:limit]
    if session.as_json:
        session.out.json(as_page(found))
        return
    for position, approval in enumerate(found):
        if position:
            session.out.line()
        _show_approval(session.out, approval)
    if not found:
        session.out.say(f"No approval of {asked} is waiting.")


@command(commands)
def approve(session: Session, asked: Asked, note: AnswerNote = "", run: RunId = None) -> None:
    """Answer yes to a run's question."""
    reply = session.api.approvals.approve(_approval_to_answer(session, asked, run), note=note)
    session.show(reply, f"Approved {reply.id}, for {reply.action_id}: {reply.question}")
    note_if_unserved(session)


@command(commands)
def reject(session: Session, asked: Asked, note: AnswerNote = "", run: RunId = None) -> None:
    """Answer no to a run's question."""
    reply = session.api.approvals.reject(_approval_to_answer(session, asked, run), note=note)
    session.show(reply, f"Rejected {reply.id}, for {reply.action_id}: {reply.question}")
    note_if_unserved(session)


def _run_to_read(session: Session, action_id: str, *, live_first: bool = False) -> str:
    """The one that started last; failing that, one that is yet to start."""
    live = _live(session, action_id)
    if live_first and live:
        return _latest(live).id
    found = [*live, *_ended(session, action_id, lambda run: run.started_at is not None)]
    if not found:
        raise RotaError(f"{action_id} has not run yet", code="run_not_found")
    return _latest(found).id


def _run_to_signal(session: Session, action_id: str, name: str) -> str:
    """One that waits for that signal, before any other that has not ended."""
    if not (live := _live(session, action_id)):
        raise RotaError(f"{action_id} has no run under way to signal", code="run_not_found")
    waiting = [
        run for run in live if (w := run.waiting_for) and (w.kind, w.name) == ("signal", name)
    ]
    return _latest(waiting or live).id


def _run_to_rerun(session: Session, action_id: str) -> str:
    found = _ended(session, action_id, lambda run: run.started_at is not None and not run.dry_run)
    if not found:
        raise RotaError(f"{action_id} has no ended run to run again", code="run_not_found")
    return _latest(found).id


def _approvals_named(session: Session, name: str) -> list["Approval"]:
    """The open approvals of an action, or the one with that id."""
    if find_action(session, name):
        return list(session.api.approvals.list(action=name))
    found = next((each for each in session.api.approvals.list() if each.id == name), None)
    if found is None:
        raise RotaError(f"{name} is no open approval, and no action", code="approval_not_found")
    return [found]


def _approval_to_answer(session: Session, name: str, run: str | None) -> str:
    if not find_action(session, name):
        return name
    found = [each for each in session.api.approvals.list(action=name) if run in (None, each.run_id)]
    if not found:
        owner = name if run is None else f"run {run} of {name}"
        raise RotaError(f"{owner} has no approval waiting", code="approval_not_found")
    if len(found) > 1:
        ids = short(", ".join(each.id for each in found), 200)
        message = f"{name} has {len(found):,} approvals waiting; name one of them: {ids}"
        raise Conflict(message, code="several_approvals")
    return found[0].id


def _live(session: Session, action_id: str) -> list["Run"]:
    # In this order, a run that starts between the two reads is still found.
    history = partial(session.api.actions.history, deleted=True)
    return [run for status in ("pending", "running") for run in history(action_id, status=status)]


def _ended(session: Session, action_id: str, fits: Callable[["Run"], bool]) -> list["Run"]:
    rows = session.api.actions.history(action_id, deleted=True, limit=_ROWS_SEARCHED)
    return list(islice((run for run in rows if run.finished_at and fits(run)), _RUNS_COMPARED))


def _latest(runs: list["Run"]) -> "Run":
    return max(runs, key=lambda run: (bool(run.started_at), run.started_at or run.slot, run.id))


def _show_children(out: Terminal, runs: Sequence["Run"]) -> None:
    rows = [(run.id, status(run.status), seconds(run.duration_seconds)) for run in runs]
    notes = [f"{short(compact(run.input), _STEP_CHARACTERS)} {gist(run)}" for run in runs]
    out.table(("child", "status", "took"), rows, notes=notes)


def _show_steps(out: Terminal, steps: Sequence["StepView"]) -> None:
    names = {step.id: step.name for step in steps}
    rows = [
        (
            Styled(step.name, "bold"),
            step.kind,
            status(step.status),
            local(step.started_at, exact=True),
            seconds(step.duration_seconds),
        )
        for step in steps
    ]
    notes = [
        "; ".join(filter(None, (parent and f"inside {parent}", cost, _given(step), _outcome(step))))
        for step in steps
        for cost in [_cost(step.model, step.usage) if step.usage else ""]
        for parent in [step.parent and names.get(step.parent, "a step that has not ended")]
    ]
    out.table(("step", "kind", "status", "started", "took"), rows, notes=notes)


def _show_calls(out: Terminal, calls: Sequence["CallView"]) -> None:
    tools: dict[str, str] = {}
    for call in calls:
        out.heading(f"Call {call.number}: {_cost(call.model, call.usage)} (step: {call.step})")
        if call.repeats:
            earlier = f"{counted(call.repeats, 'message')} of call {call.repeats_call}"
            out.say(f"It repeats {earlier}, and adds:", "dim")
        for said in filter(None, (*call.prompt, call.reply)):
            tools |= {each.id: each.name for each in said.tool_calls}
            out.line(Styled(f"{said.role} {tools.get(said.answers, '')}".strip(), "bold"))
            uses = (f"calls {each.name}({each.arguments})" for each in said.tool_calls)
            out.text("\n".join(filter(None, (said.text, *uses))), indent=2)
        if call.error:
            out.say(call.error, "red")


def _cost(model: str | None, usage: "Usage") -> str:
    tokens = f"{usage.input_tokens:,} tokens in and {usage.output_tokens:,} out"
    return ", ".join(filter(None, (model, tokens, dollars(usage))))


def _given(step: "StepView") -> str:
    pairs = (f"{name}={compact(value)}" for name, value in (step.arguments or {}).items())
    return short(", ".join(pairs), _STEP_CHARACTERS)


def _outcome(step: "StepView") -> str:
    result = step.result
    if step.status == "failed":
        return short(step.error or "", _STEP_CHARACTERS)
    if step.status != "finished":
        return f"until {when(step.until)}" if step.until else ""
    if step.kind == "approval":
        verdict = f"{'approved' if result['approved'] else 'rejected'} by {result['by']}"
        return ": ".join(filter(None, (verdict, result["note"])))
    if step.usage and isinstance(result, dict) and "headers" in result:
        # A reply as it came, which `rota transcript` shows as words.
        return ""
    if said := _said(step.name, result):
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


def _show_approvals(out: Terminal, approvals: Sequence["Approval"]) -> None:
    rows = [(each.id, Styled(each.action_id, "bold"), when(each.until)) for each in approvals]
    notes = [
        each.question
        + ("" if each.data is None else f" {short(compact(each.data), _STEP_CHARACTERS)}")
        for each in approvals
    ]
    out.table(("approval", "action", "answer by"), rows, notes=notes)
    # Apart from the table, which would fold them.
    out.line()
    for each in approvals:
        out.line(Styled(each.action_id, "bold"), f"  {each.url}")


def _show_approval(out: Terminal, approval: "Approval") -> None:
    out.facts(
        {
            "Approval": Styled(approval.id, "bold"),
            "Action": approval.action_id,
            "Run": approval.run_id,
            "Asked": when(approval.asked_at),
            "Answer by": when(approval.until),
            "Question": approval.question,
        }
    )
    out.line(f"Answer at {approval.url}")
    if approval.data is not None:
        out.heading("Data")
        out.text(in_full(approval.data), indent=2)


def _read_log(
    session: Session, action_id: str, run_id: str, writer: "LogWriter", *, follow: bool
) -> None:
    """With `follow`, until the run ends. It only reads, so something else must do the work."""
    after, tell, has_noted = None, follow_waits(session), False
    with interruptible(session):
        while True:
            # In this order, the last words of a run that has just ended are not missed.
            run = session.api.runs.get(action_id, run_id)
            pieces = list(session.api.runs.logs(action_id, run_id, after=after))
            writer.write(run, pieces)
            after = pieces[-1].id if pieces else after
            if not follow or run.status not in LIVE:
                return
            tell(run)
            if run.status == "pending" and not has_noted:
                has_noted = True
                note_if_unserved(session)
            time.sleep(_FOLLOW_SECONDS)


class LogWriter:
    """Writes a log's pieces as whole lines, with where each attempt begins and how it ended."""

    def __init__(self, out: Terminal, *, as_json: bool) -> None:
        self.is_empty = True
        self._out = out
        self._as_json = as_json
        self._attempt = self._last_ended = 0
        self._unfinished = ""

    def write(self, run: "Run", pieces: Iterable["LogPiece"]) -> None:
        """`run` is as it was before the pieces were read, so an ended attempt has no more."""
        for piece in pieces:
            self.is_empty = False
            if self._as_json:
                self._out.line(json.dumps(piece.written()))
                continue
            if piece.attempt != self._attempt:
                self._end_attempts(run, piece.attempt - 1)
                self.end_line()
                self._attempt = piece.attempt
                self._out.line(Styled(f"--- attempt {self._attempt} ---", "dim"))
            *lines, self._unfinished = (self._unfinished + piece.text).split("\n")
            for line in lines:
                self._print(line)
        if not self._as_json:
            self._end_attempts(run, run.attempts)

    def end_line(self) -> None:
        if self._unfinished:
            self._print(self._unfinished)
        self._unfinished = ""

    def _print(self, line: str) -> None:
        self._out.text(f"> {line}" if _LIKE_A_SEPARATOR.match(line) else line)

    def _end_attempts(self, run: "Run", last: int) -> None:
        for each in run.attempt_errors:
            if self._last_ended < each.attempt <= last:
                self.end_line()
                self._last_ended, self.is_empty = each.attempt, False
                self._out.line(Styled(f"--- attempt {each.attempt} ended: {each.error}", "red"))
