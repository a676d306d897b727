"""Takes a batch of wake-ups from the queue, and acts on them side by side."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from aws_lambda_powertools import Logger
from aws_lambda_powertools.utilities.batch import BatchProcessor, EventType
from aws_lambda_powertools.utilities.batch.types import PartialItemFailureResponse
from aws_lambda_powertools.utilities.data_classes.sqs_event import SQSRecord

from rota.core.errors import Unreadable
from rota.core.ids import DEFAULT_USER, ActionRef
from rota.core.values import Id, Model, Time, UserId
from rota.functions import invocation
from rota.ports.runtime import BATCH, WakeUp
from rota.wiring.app import App


class WakeUpMessage(Model):
    user_id: UserId = DEFAULT_USER
    action_id: Id
    wake_at: Time | None = None


def handler(event: dict[str, Any], context: object) -> PartialItemFailureResponse:
    logger, settings = invocation.begin(context)
    app, records = invocation.engine(settings), event["Records"]
    finish_by = invocation.finish_by(context, app.clock.now())
    # Built here, before the threads that would each build their own.
    worker = app.worker

    def act(record: dict[str, Any]) -> None:
        message = WakeUpMessage.model_validate_json(record["body"])
        worker.wake(
            WakeUp(ActionRef(message.user_id, message.action_id), message.wake_at), finish_by
        )

    with ThreadPoolExecutor(BATCH) as pool:
        acted = {record["messageId"]: pool.submit(act, record) for record in records}
    # When all of a batch fails, as when the table does, this raises and the invocation fails.
    processor = BatchProcessor(EventType.SQS)
    with processor(records, lambda record: _settle(app, logger, record, acted[record.message_id])):
        processor.process()
    return processor.response()


def _settle(app: App, logger: Logger, record: SQSRecord, acted: Future[None]) -> None:
    try:
        acted.result()
    except Unreadable as error:
        # Delivering the wake-up again would not mend the item.
        logger.error("an unreadable item was passed over", error=error.message)
        app.metrics.record({"UnreadableItems": 1})
    except Exception:
        logger.exception("a wake-up failed", wake_up=record.body[:1000])
        raise
