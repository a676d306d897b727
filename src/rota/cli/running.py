"""Running actions on this machine: once for `rota tick`, and for good for `rota serve`."""

import gc
import json
import logging
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import count, islice
from pathlib import Path
from threading import Event, Thread
from typing import TYPE_CHECKING

from rota.adapters.clocks import ManualClock, SystemClock
from rota.api.http import ApiResponse
from rota.cli.session import Session, as_page
from rota.cli.show import gist, seconds, short, show_actions, show_ranked, status, when
from rota.cli.spool import spooled
from rota.cli.terminal import Styled, Terminal
from rota.cli.waiting import SeenWaits, on_signals
from rota.client.client import Client
from rota.client.local import Local
from rota.core.entities.action import Action
from rota.core.entities.agent import Document
from rota.core.entities.run import Run
from rota.core.errors import Invalid, NotFound, RotaError, Unreadable
from rota.core.ids import ActionRef
from rota.core.payloads import JsonObject
from rota.core.plan.controls import is_backfilling
from rota.core.submission import requested_time
from rota.core.text import counted
from rota.engine.attempt import WorkResult, results
from rota.engine.dispatcher import SEEN_THROUGH
from rota.engine.ready import due_entries
from rota.storage import keys
from rota.storage.workspace import StoredWorkspace
from rota.timing import format_time
from rota.wiring.engine import Engine

if TYPE_CHECKING:
    from rota.adapters.prometheus import PrometheusMetrics

MOST_ROWS = 40
MOST_PRODUCTS = 4
MOST_DRAFTS = 5
EXCERPT_LINES = 12
LONGEST_RETRY_WAIT = timedelta(minutes=1)
_FAR_FUTURE = datetime(9000, 1, 1, tzinfo=UTC)
_ITEM_CHARACTERS = 200
_LINK = re.compile(r"(?<!\\)\[((?:\\.|[^\\\[\]])*)\]\([^()\s]*\)")
_MARKUP = re.compile(r"\\([!-/:-@\[-`{-~])|\*\*")
_TABLE_RULE = re.compile(r"[|: -]+")

MAX_OVERDUE_COUNTED = 10_000
_OVERDUE = timedelta(minutes=1)
WARM_CHILDREN = 1
_LAST_OUTPUT_SECONDS = 2
_TIDY_SECONDS = 10
_TIDIES_TO_A_COLLECTION = 6


def tick(session: Session, path: Path | None, now: str | None) -> None:
    with spooled(session.out, session.err, patience=None):
        start = _start(session, now) if now is not None else None
        if path is not None:
            from rota.cli.folders import apply_first

            # On a stopped clock, so that a slot at exactly that time is not already past.
            apply_first(session, path, ManualClock(start) if start else None)
        local = session.open(creates=False, clock=SystemClock.starting_at(start) if start else None)
        app, reports = local.app, list[WorkResult]()
        if not local.is_missing:
            reports = _run_due(app, session.err)
            app.tidy()
    next_run = _next_run(app)
    if session.as_json:
        then = format_time(next_run) if next_run else None
        session.out.json(as_page(results(reports)) | {"nextRunAt": then})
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
    with _stoppable(app, err) as stopped:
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
    for _, action in _by_wake_up(app, horizon):
        if _is_awaited(action):
            yield from (each for each in _retries(action) if each <= horizon)


def _is_awaited(action: Action) -> bool:
    has_begun = any(run.trigger != "schedule" for run in action.active)
    is_requested = has_begun or bool(action.triggered) or is_backfilling(action)
    # A wait of the user's own may go on for days, so a tick leaves it pending.
    is_waiting = any(run.waiting_for for run in action.active)
    return is_requested and (not is_waiting or action.definition.handler in SEEN_THROUGH)


def _by_wake_up(app: Engine, until: datetime) -> Iterator[tuple[datetime, Action]]:
    for due in due_entries(app.store, None, until):
        with suppress(NotFound, Unreadable):
            yield due.wake_at, app.operations.ledger.load(keys.action_ref(due.partition)).action


def _retries(action: Action) -> Iterator[datetime]:
    return (run.until for run in action.active if run.token is None and run.until)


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


def _next_run(app: Engine) -> datetime | None:
    """The earliest slot or retry of any user. An action also wakes for less, such as a pause."""
    now, earliest = app.clock.now(), _FAR_FUTURE
    for wake_at, action in _by_wake_up(app, _FAR_FUTURE):
        if wake_at >= earliest:
            break
        earliest = min([earliest, *filter(None, (action.next_run_at(now), *_retries(action)))])
    return earliest if earliest < _FAR_FUTURE else None


def _last_rows(reports: Sequence[WorkResult]) -> list[tuple[ActionRef, Run]]:
    """The last word on each run, in the order in which they ended."""
    rows = {(each.action, run.id): (each.action, run) for each in reports for run in each.runs}
    return sorted(rows.values(), key=lambda row: row[1].finished_at or _FAR_FUTURE)


def _label(action: ActionRef) -> str:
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
            Styled(_label(action), "bold"),
            status(run.status),
            seconds(run.duration_seconds),
            gist(run, now),
        )
        for action, run in shown
    ]
    table += [
        (Styled(_label(each.action), "bold"), Styled("error", "red"), "", each.error)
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
    workspace = partial(StoredWorkspace, app.records)
    for action, agent, ids in finds[:MOST_PRODUCTS]:
        found = filter(None, map(workspace(action.user, agent).draft, ids[:MOST_DRAFTS]))
        drafts = [draft.written() for draft in found]
        _show_finds(out, agent, drafts, len(ids))
    for action, agent, document_id in sorted(documents)[:MOST_PRODUCTS]:
        if document := workspace(action.user, agent).document(document_id):
            show_excerpt(out, document, EXCERPT_LINES)


def _show_finds(out: Terminal, agent: str, drafts: Sequence[JsonObject], count: int) -> None:
    if drafts:
        out.heading(f"{counted(count, 'new draft')} for {agent}, best first")
        show_ranked(out, drafts)
        if more := count - len(drafts):
            out.say(f"{more:,} more: rota drafts list --agent {agent}", "dim", indent=2)
        review = f"rota drafts review {drafts[0]['id']} --agent {agent} --score 9"
        out.line(Styled(f"  Teach it: {review}", "dim"))


def _show_schedule(out: Terminal, local: Local, user: str | None) -> None:
    listing = Client.over(local, user).actions.list(limit=MOST_ROWS).page()
    if listing.items:
        out.line()
        show_actions(out, listing.items, local.app.clock.now())
    if listing.next:
        out.say("For the other actions: rota list", "dim")


def show_excerpt(out: Terminal, document: Document, most_lines: int) -> None:
    """The start of a document, without its title and Markdown's punctuation."""
    from rota.delivery.parsing import safe_markdown

    out.heading(document.title)
    lines = [
        line
        for line in safe_markdown(document.content).split("\n")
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
        command = f"rota documents show {document.id} --agent {document.agent_id}"
        out.say(f"{counted(more, 'more line')}: {command}", "dim", indent=2)


def _bare(markdown: str) -> str:
    return _MARKUP.sub(lambda match: match[1] or "", _LINK.sub(r"\1", markdown)).strip()


def serve(
    session: Session, path: Path | None, host: str, port: int, *, quiet: bool, reloads: bool
) -> None:
    from rota.adapters import server_tokens
    from rota.adapters.prometheus import PrometheusMetrics
    from rota.api.server import Application, Server

    metrics = PrometheusMetrics()
    with spooled(session.out, session.err, _LAST_OUTPUT_SECONDS, metrics):
        watch = folder = None
        if path is not None:
            # A server with no folder is spared the YAML parser's memory.
            from rota.cli.folders import FolderWatch, apply_first

            watch, folder = FolderWatch(session, path, reloads=reloads), apply_first(session, path)
        local = session.open(creates=True, folder=folder)
        app, out = local.app, session.out
        app.metrics = metrics
        caller = replace(local.caller, user=session.user or local.caller.user)
        pages = {"/metrics": _metrics_page(app, metrics)}
        store = Path(session.settings.database).resolve()
        token = session.token or server_tokens.kept_token(store)
        with (
            Server(Application(app.operations, caller, token, pages), host, port) as server,
            ExitStack() as while_listening,
            local.serving(),
            _stoppable(app, session.err),
        ):
            public_url = app.settings.public_url or server_tokens.local_url(*server.address)
            app.settings = replace(app.settings, public_url=public_url)
            try:
                while_listening.enter_context(
                    server_tokens.announced(*server.address, store, token, public_url)
                )
            except OSError as error:
                session.err.line(f"warning: clients on this machine will need ROTA_TOKEN: {error}")
            app.processes.warm(WARM_CHILDREN)
            # So that a probe which follows the next line finds a tick. The loop reports a failure.
            with suppress(RotaError):
                app.heartbeat.beat(app.clock.now())
            if session.as_json:
                out.line(json.dumps({"url": server.url}))
            else:
                out.line(f"Serving {local.target} at {server.url}")
            if watch:
                while_listening.enter_context(watch.watching(local))
            # On a thread, so that no run waits for a backlog to be deleted.
            while_listening.callback((stopped := Event()).set)
            Thread(target=_keep_tidy, args=(app, stopped), daemon=True).start()
            # Or a burst would have the collector go through all of Rota's own code.
            gc.freeze()
            app.dispatcher.serve(partial(_report, session, SeenWaits(), quiet=quiet))


def _keep_tidy(app: Engine, stopped: Event) -> None:
    for turn in count(1):
        try:
            app.tidy()
        except RotaError as error:
            logging.getLogger("rota").error("expired history was not deleted: %s", error)
        if stopped.wait(_TIDY_SECONDS):
            return
        if turn % _TIDIES_TO_A_COLLECTION == 0:
            gc.collect()


def _report(session: Session, waits: SeenWaits, report: WorkResult, *, quiet: bool) -> None:
    def is_news(run: Run) -> bool:
        return waits.is_new(run) or bool(run.finished_at or run.retry_at) or run.status == "skipped"

    if report.error:
        session.err.line(f"error: {_label(report.action)}: {report.error}")
        return
    news = () if quiet else tuple(filter(is_news, report.runs))
    if session.as_json:
        for result in results([replace(report, runs=news)]):
            session.out.line(json.dumps(result))
        return
    for run in news:
        words = (
            format_time(run.finished_at or datetime.now(UTC)),
            _label(report.action),
            run.status,
            seconds(run.duration_seconds),
            "" if run.status == "succeeded" else gist(run),
        )
        session.out.line("  ".join(filter(None, words)))


def _metrics_page(app: Engine, metrics: "PrometheusMetrics") -> Callable[[], ApiResponse]:
    def is_healthy() -> bool:
        return app.heartbeat.health(app.clock.now()).status == "ok"

    def last_tick() -> float:
        ticked_at = app.heartbeat.read().ticked_at
        return ticked_at.timestamp() if ticked_at else 0

    def overdue() -> int:
        entries = due_entries(app.store, None, app.clock.now() - _OVERDUE)
        return sum(1 for _ in islice(entries, MAX_OVERDUE_COUNTED))

    metrics.watch("Healthy", "1 if `rota health` says ok, and otherwise 0.", is_healthy)
    metrics.watch("LastTickTimestampSeconds", "When the last tick began.", last_tick)
    metrics.watch("OverdueActions", "Actions more than a minute past their wake-up.", overdue)
    return lambda: ApiResponse(200, metrics.text(), {"Content-Type": metrics.content_type})


@contextmanager
def _stoppable(app: Engine, err: Terminal) -> Iterator[Event]:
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
