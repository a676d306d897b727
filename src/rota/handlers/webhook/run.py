"""A webhook's run: the POST, and then the work that it started."""

from rota.core.payloads import JsonObject, to_json
from rota.delivery.exchange import exchange
from rota.delivery.message import DeliveryError
from rota.delivery.signing import webhook_headers
from rota.handlers.webhook.config import WebhookConfig
from rota.handlers.webhook.polling import PollState, Started, follow, started
from rota.handlers.webhook.reply import result_of
from rota.ports.web import Request, Response
from rota.sdk.context import Context
from rota.sdk.endings import Fail, TryAgain
from rota.sdk.registry import handler
from rota.timing import format_time


@handler("webhook")
def webhook(ctx: Context, config: WebhookConfig) -> JsonObject:
    poll, checkpoint = config.poll, ctx.job.checkpoint
    if poll is None:
        if checkpoint is not None:
            raise Fail("poll was removed while the workflow ran, so its outcome is not known")
        return result_of(_post(ctx, config), config.secrets)

    def start() -> Started:
        if checkpoint is not None:
            # The first release sent the POST, and left the run polling.
            return Started(state=PollState.read({k: checkpoint[k] for k in PollState.model_fields}))
        return started(ctx, config, poll, _post(ctx, config))

    begun = ctx.steps.named("start", start)
    return follow(ctx, config, poll, begun.state) if begun.state else begun.result


def _post(ctx: Context, config: WebhookConfig) -> Response:
    # Nothing in it differs between attempts: receivers may refuse a key sent with another body.
    payload = {
        "idempotencyKey": ctx.idempotency_key,
        "actionId": ctx.action_id,
        "runId": ctx.run_id,
        "slot": format_time(ctx.slot),
        "trigger": ctx.job.trigger,
        "input": ctx.input,
    }
    body = to_json(payload).encode()
    headers = {
        **webhook_headers(ctx.idempotency_key, body, ctx.now(), config.signing_secret),
        "Idempotency-Key": ctx.idempotency_key,
        **config.headers,
    }
    request = Request(
        url=config.target(ctx.action_id),
        method="POST",
        headers={name.lower(): value for name, value in headers.items()},
        body=body,
        # A receiver may do all its work before it answers, so only the action's timeout limits it.
        seconds=ctx.seconds_for_request(),
    )
    try:
        return exchange(request, ctx.host, config.secrets)
    except DeliveryError as error:
        raise (TryAgain(error, error.after) if error.transient else Fail(str(error))) from None
