"""`rota serve`: keep running what is due, with the API beside it."""

import json
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path

from rota.adapters import server_tokens
from rota.adapters.prometheus import PrometheusMetrics
from rota.api.http import ApiResponse
from rota.api.server import Application, Server
from rota.cli.session import Session
from rota.cli.show.runs import gist
from rota.cli.spool import spooled
from rota.cli.terminal import Terminal, seconds
from rota.cli.ticking import apply_first, label, stoppable
from rota.cli.waiting import Watcher
from rota.core.entities.run import Run
from rota.core.errors import RotaError
from rota.engine.attempt import WorkResult, results
from rota.timing import format_time
from rota.wiring.infrastructure import Infrastructure

MAX_OVERDUE_COUNTED = 10_000
_OVERDUE = timedelta(minutes=1)

WARM_CHILDREN = 1
_LAST_OUTPUT_SECONDS = 2


def metrics_page(app: Infrastructure, metrics: PrometheusMetrics) -> Callable[[], ApiResponse]:
    def is_healthy() -> bool:
        return app.heartbeat.health(app.clock.now()).status == "ok"

    def last_tick() -> float:
        ticked_at = app.heartbeat.read().ticked_at
        return ticked_at.timestamp() if ticked_at else 0

    def overdue() -> int:
        store, until = app.store, app.clock.now() - _OVERDUE
        entries = (due for shard in range(store.shards) for due in store.due(shard, None, until))
        return sum(1 for _ in islice(entries, MAX_OVERDUE_COUNTED))

    metrics.watch("Healthy", "1 if `rota health` says ok, and otherwise 0.", is_healthy)
    metrics.watch("LastTickTimestampSeconds", "When the last tick began.", last_tick)
    metrics.watch("OverdueActions", "Actions more than a minute past their wake-up.", overdue)
    return lambda: ApiResponse(200, metrics.text(), {"Content-Type": metrics.content_type})


def serve(session: Session, path: Path | None, host: str, port: int, *, quiet: bool) -> None:
    metrics = PrometheusMetrics()
    with spooled(session.out, session.err, _LAST_OUTPUT_SECONDS, metrics):
        folder = apply_first(session, path) if path is not None else None
        local = session.open(creates=True, folder=folder)
        app, out = local.app, session.out
        app.metrics = metrics
        caller = replace(local.caller, user=session.user or local.caller.user)
        pages = {"/metrics": metrics_page(app, metrics)}
        store = Path(session.settings.database).resolve()
        token = session.token or server_tokens.kept_token(store)
        with (
            Server(Application(app.operations, caller, token, pages), host, port) as server,
            ExitStack() as while_listening,
            local.serving(),
            stoppable(app, session.err),
        ):
            try:
                while_listening.enter_context(
                    server_tokens.announced(*server.address, store, token)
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
            app.dispatcher.serve(_reporter(session, quiet=quiet), app.tidy)


def _reporter(session: Session, *, quiet: bool) -> Callable[[WorkResult], None]:
    waits = Watcher()

    def is_news(run: Run) -> bool:
        return waits.is_new(run) or bool(run.finished_at or run.retry_at) or run.status == "skipped"

    def report(report: WorkResult) -> None:
        if report.error:
            session.err.line(f"error: {label(report.action)}: {report.error}")
        elif not quiet:
            news = replace(report, runs=tuple(filter(is_news, report.runs)))
            (_as_json if session.as_json else _as_text)(session.out, news)

    return report


def _as_json(out: Terminal, report: WorkResult) -> None:
    for result in results([report]):
        out.line(json.dumps(result))


def _as_text(out: Terminal, report: WorkResult) -> None:
    for run in report.runs:
        words = (
            format_time(run.finished_at or datetime.now(UTC)),
            label(report.action),
            run.status,
            seconds(run.duration_seconds),
            "" if run.status == "succeeded" else gist(run.model_dump(mode="json")),
        )
        out.line("  ".join(filter(None, words)))
