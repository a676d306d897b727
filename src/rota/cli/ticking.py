"""`rota tick`: run what is due, and show what came of it."""

import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from threading import Event, Thread

from rota.adapters.clocks import ManualClock, SystemClock
from rota.cli.session import Session
from rota.cli.show.actions import applied_text, show_actions
from rota.cli.show.runs import gist, show_excerpt, show_ranked
from rota.cli.spool import spooled
from rota.cli.terminal import Styled, Terminal, seconds, status, when
from rota.cli.waiting import on_signals
from rota.client.client import Client
from rota.client.folder_handlers import FolderHandlers, make_importable
from rota.client.local import Local
from rota.core.edits.submission import requested_time
from rota.core.entities.action import Action
from rota.core.entities.run import Run
from rota.core.errors import Invalid, NotFound, Unreadable
from rota.core.ids import ActionRef
from rota.core.payloads import JsonObject
from rota.core.plan import is_backfilling
from rota.core.text import counted
from rota.engine.attempt import WorkResult, results
from rota.engine.dispatcher import SEEN_THROUGH
from rota.sdk import registry
from rota.storage import keys
from rota.timing import format_time
from rota.wiring.engine import Engine

MOST_ROWS = 40
MOST_PRODUCTS = 4
MOST_DRAFTS = 5
EXCERPT_LINES = 12
LONGEST_RETRY_WAIT = timedelta(minutes=1)
_FAR_FUTURE = datetime(9000, 1, 1, tzinfo=UTC)


def tick(session: Session, path: Path | None, now: str | None) -> None:
    with spooled(session.out, session.err, patience=None):
        start = _start(session, now) if now is not None else None
        if path is not None:
            # On a stopped clock, so that a slot at exactly that time is not already past.
            apply_first(session, path, ManualClock(start) if start else None)
        local = session.open(creates=False, clock=SystemClock.starting_at(start) if start else None)
        app, reports = local.app, list[WorkResult]()
        if not local.is_missing:
            reports = _run_due(app, session.err)
            app.tidy()
    next_run = _next_run(app)
    if session.as_json:
        session.out.json({"items": results(reports), "next": None, "nextRunAt": next_run})
        return
    if reports:
        rows = _last_rows(reports)
        _show_outcomes(session.out, reports, rows, app.clock.now())
        _show_products(session.out, app, rows)
    else:
        then = f"The next run is {when(next_run, app.clock.now())}." if next_run else ""
        session.out.say(f"Nothing is due. {then or 'No run is scheduled.'}")
        session.note_missing_database()
    _show_schedule(session.out, local, session.user)


def _run_due(app: Engine, err: Terminal) -> list[WorkResult]:
    """Triggers and backfills run to their end, so the retries that hold them up are waited for."""
    reports = list[WorkResult]()
    with stoppable(app, err) as stopped:
        while True:
            began = app.clock.now()
            app.dispatcher.drain(reports.append)
            # One that was already due, and is still there, would not start at another try.
            retry_at = min((each for each in _awaited_retries(app) if each > began), default=None)
            if retry_at is None or stopped.is_set():
                return reports
            err.say(f"Waiting for a retry at {format_time(retry_at)}.", "dim")
            if stopped.wait((retry_at - app.clock.now()).total_seconds()):
                return reports


def _awaited_retries(app: Engine) -> Iterator[datetime]:
    horizon = app.clock.now() + LONGEST_RETRY_WAIT
    for shard in range(app.store.shards):
        for due in app.store.due(shard, None, horizon):
            with suppress(NotFound, Unreadable):
                action = app.operations.ledger.load(keys.action_ref(due.partition)).action
                if _has_requested_work(action):
                    yield from (
                        each for each in _retries(action) if each <= horizon and _is_awaited(action)
                    )


def _has_requested_work(action: Action) -> bool:
    has_begun = any(run.trigger != "schedule" for run in action.active)
    return has_begun or bool(action.triggered) or is_backfilling(action)


def _is_awaited(action: Action) -> bool:
    """A wait of the user's own may go on for days, so a tick leaves it pending."""
    is_waiting = any(run.waiting_for for run in action.active)
    return not is_waiting or action.definition.handler in SEEN_THROUGH


def _retries(action: Action) -> Iterator[datetime]:
    return (run.until for run in action.active if run.token is None and run.until)


def apply_first(session: Session, path: Path, clock: ManualClock | None = None) -> Path:
    # A server with no folder is spared the YAML parser's memory.
    from rota.cli.applying import apply_folder, checked_folder

    root = (path if os.path.isdir(path) else path.parent).resolve()  # noqa: PTH112 (never raises)
    if failure := _broken_since_applied(session, path, root):
        session.err.line(f"warning: {failure}. Until that is mended, {path} runs as last applied.")
        session.open(creates=True, folder=root, clock=clock)
        return root
    folder = checked_folder(session, path)
    api = Client.over(session.open(creates=True, folder=folder.root, clock=clock), session.user)
    reply = apply_folder(session, api, folder)
    session.aside.say(f"Applied {path} to {api.target}: {applied_text(reply)}")
    return folder.root


def _broken_since_applied(session: Session, path: Path, root: Path) -> str:
    """The errors of modules that once worked, which must not stop the folder's other actions."""
    from rota.project.loading import load

    if applied := FolderHandlers(Path(session.settings.database).resolve()).of(root):
        make_importable(root)
    failures = registry.load(applied)
    listed = load(path, session.env).handlers if failures else ()
    return "; ".join(failures[module] for module in listed if module in failures)


@contextmanager
def stoppable(app: Engine, err: Terminal) -> Iterator[Event]:
    """One signal lets the active runs end; a second kills them, to be tried again."""
    dispatcher, processes, stopped = app.dispatcher, app.processes, Event()
    notice = "Stopping once the active runs have ended. Interrupt again to kill them."

    def announce() -> None:
        err.say(notice)
        stopped.set()

    def stop() -> None:
        dispatcher.stop()
        # The signal may have come in the middle of a write or a wait, which holds a lock.
        Thread(target=announce).start()

    with on_signals(stop, processes.abandon):
        yield stopped


def _start(session: Session, now: str) -> datetime:
    if session.settings.deployed:
        raise Invalid.at("--now", "works only on SQLite; unset ROTA_TABLE")
    start = requested_time("--now", now, SystemClock().now())
    if start > SystemClock().now():
        session.err.say(
            f"warning: {format_time(start)} is in the future. This uses up the real slots until "
            "then, until `rota rewind` gives them back. To experiment, use another --db.",
            "yellow",
        )
    return start


def _next_run(app: Engine) -> str | None:
    """The earliest slot or retry of any user. An action also wakes for less, such as a pause."""
    store, now, earliest = app.store, app.clock.now(), _FAR_FUTURE
    for shard in range(store.shards):
        for due in store.due(shard, None, _FAR_FUTURE):
            if due.wake_at >= earliest:
                break
            with suppress(NotFound, Unreadable):
                action = app.operations.ledger.load(keys.action_ref(due.partition)).action
                times = (action.next_run_at(now), *_retries(action))
                earliest = min([earliest, *filter(None, times)])
    return format_time(earliest) if earliest < _FAR_FUTURE else None


def _last_rows(reports: Sequence[WorkResult]) -> list[tuple[ActionRef, Run]]:
    """The last word on each run, in the order in which they ended."""
    rows = {(each.action, run.id): (each.action, run) for each in reports for run in each.runs}
    return sorted(rows.values(), key=lambda row: row[1].finished_at or _FAR_FUTURE)


def label(action: ActionRef) -> str:
    return action.id if action.user == "default" else f"{action.user}/{action.id}"


def _show_outcomes(
    out: Terminal,
    reports: Sequence[WorkResult],
    rows: Sequence[tuple[ActionRef, Run]],
    now: datetime,
) -> None:
    """Past `MOST_ROWS`, successes are only counted."""
    shown = [row for n, row in enumerate(rows) if n < MOST_ROWS or row[1].status != "succeeded"]
    table = [
        (
            Styled(label(action), "bold"),
            status(run.status),
            seconds(run.duration_seconds),
            gist(run.written(), now),
        )
        for action, run in shown
    ]
    table += [
        (Styled(label(each.action), "bold"), Styled("error", "red"), "", each.error)
        for each in reports
        if each.error
    ]
    out.heading("Runs")
    out.table((), table, indent=2)
    if hidden := len(rows) - len(shown):
        out.say(f"{hidden:,} more succeeded.", "dim", indent=2)
    for action, run in shown:
        if run.waiting_for and (approval := run.waiting_for.approval_id):
            user = "" if action.user == "default" else f" --user {shlex.quote(action.user)}"
            out.line(f"  Answer it: rota approve {approval}{user}, or rota reject")


def _show_products(out: Terminal, app: Engine, rows: Sequence[tuple[ActionRef, Run]]) -> None:
    finds, documents = [], []
    for action, run in rows:
        match run.result if run.agent_id else None:
            case {"draftIds": [_, *_] as ids}:
                finds.append((action, run.agent_id or "", list(map(str, ids))))
            case {"documentId": str(document_id)}:
                documents.append((action, run.agent_id or "", document_id))
    workspace = app.operations.agents.workspace
    for action, agent, ids in finds[:MOST_PRODUCTS]:
        with suppress(NotFound):
            found = filter(None, map(workspace(action.user, agent).draft, ids[:MOST_DRAFTS]))
            drafts = [draft.model_dump(mode="json") for draft in found]
            _show_finds(out, agent, drafts, len(ids))
    for action, agent, document_id in sorted(documents)[:MOST_PRODUCTS]:
        with suppress(NotFound):
            if document := workspace(action.user, agent).document(document_id):
                show_excerpt(out, document.model_dump(mode="json"), EXCERPT_LINES)


def _show_finds(out: Terminal, agent: str, drafts: Sequence[JsonObject], count: int) -> None:
    if drafts:
        out.heading(f"{counted(count, 'new draft')} for {agent}, best first")
        show_ranked(out, drafts)
        if more := count - len(drafts):
            out.say(f"{more:,} more: rota drafts list --agent {agent}", "dim", indent=2)
        review = f"rota drafts review {drafts[0]['id']} --agent {agent} --score 9"
        out.line(Styled(f"  Teach it: {review}", "dim"))


def _show_schedule(out: Terminal, local: Local, user: str | None) -> None:
    listing = Client.over(local, user).actions.list(limit=MOST_ROWS).page().written()
    if listing["items"]:
        out.line()
        show_actions(out, listing["items"], local.app.clock.now())
    if listing["next"]:
        out.say("For the other actions: rota list", "dim")
