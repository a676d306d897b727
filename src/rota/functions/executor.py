"""Called each minute. Its event is ignored: it may be a late retry, so only the clock counts."""

import json
from typing import TYPE_CHECKING, Any

from aws_lambda_powertools import Logger

from rota.core.errors import RotaError
from rota.engine.executor import earliest_wake
from rota.functions import invocation
from rota.ports.store import Store
from rota.settings import Settings

if TYPE_CHECKING:
    from rota.engine.attempt import WorkResult


def handler(event: object, context: object) -> dict[str, Any]:
    logger, settings = invocation.begin(context)
    try:
        infrastructure = invocation.infrastructure(settings)
        executor = infrastructure.executor
        invocation.has_loaded()
        if executor is None:
            return _run_due_actions(logger, settings, context)
        sent = executor.tick()
        logger.info("wake-ups sent", count=sent)
        reply = {"statusCode": 200, "body": json.dumps({"wakeUps": sent})}
        return reply if sent else reply | _nothing_due(logger, infrastructure.store)
    except RotaError as error:
        logger.error("the tick failed", error=error.message)
        raise


def _run_due_actions(logger: Logger, settings: Settings, context: object) -> dict[str, Any]:
    from rota.engine.attempt import results

    app = invocation.engine(settings)
    reports: list[WorkResult] = []
    app.dispatcher.drain(reports.append, invocation.finish_by(context, app.clock.now()))
    app.metrics.record({"Ticks": 1})
    app.flush_spans()
    ran = results(reports)
    reply = {"statusCode": 200, "body": json.dumps(ran)}
    return reply if ran else reply | _nothing_due(logger, app.store)


def _nothing_due(logger: Logger, store: Store) -> dict[str, Any]:
    wake_at = earliest_wake(store)
    next_run_at = wake_at.strftime("%Y-%m-%dT%H:%M:%SZ") if wake_at else None
    logger.info("nothing is due", next_run_at=next_run_at)
    return {"nextRunAt": next_run_at}
