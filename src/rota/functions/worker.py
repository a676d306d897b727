"""Takes a batch of wake-ups from the queue, and acts on them side by side; or only gets ready."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from rota.core.errors import Unreadable
from rota.core.ids import DEFAULT_USER, ActionRef
from rota.core.values import Line, Model, Time, UserId
from rota.functions import invocation
from rota.ports.runtime import BATCH, WakeUp

_LONGEST_WARMING_SECONDS = 1


class WakeUpMessage(Model):
    user_id: UserId = DEFAULT_USER
    # No `Id`, as a teardown or a lane has one that no user can give.
    action_id: Line
    wake_at: Time | None = None


def handler(event: dict[str, Any], context: object) -> dict[str, Any]:
    logger, settings = invocation.begin(context)
    app = invocation.engine(settings)
    finish_by = invocation.finish_by(context, app.clock.now())
    # Built here, before the threads that would each build their own.
    worker = app.worker
    invocation.has_loaded()
    if "warmUntil" in event:
        app.processes.ready(1)
        left = event["warmUntil"] - app.clock.now().timestamp()
        app.clock.sleep(min(left, _LONGEST_WARMING_SECONDS))
        return {}

    def act(record: dict[str, Any]) -> Exception | None:
        try:
            message = WakeUpMessage.model_validate_json(record["body"])
            ref = ActionRef(message.user_id, message.action_id)
            worker.wake(WakeUp(ref, message.wake_at), finish_by)
        except Unreadable as error:
            # Delivering the wake-up again would not mend the item.
            logger.error("an unreadable item was passed over", error=error.message)
            app.metrics.record({"UnreadableItems": 1})
        except Exception as error:
            logger.exception("a wake-up failed", wake_up=record["body"][:1000])
            return error
        return None

    with ThreadPoolExecutor(BATCH) as pool:
        acted = zip(records := event["Records"], pool.map(act, records), strict=True)
        failed = {record["messageId"]: error for record, error in acted if error}
    app.flush_spans()
    if failed and len(failed) == len(records):
        # As when the table fails. The invocation's own failure raises an alarm.
        raise ExceptionGroup("every wake-up of the batch failed", list(failed.values()))
    return {"batchItemFailures": [{"itemIdentifier": name} for name in failed]}
