"""The `lambda` handler: invoke a function with the run's input, and wait for its answer."""

from typing import Annotated

from rota.core.arns import FUNCTION
from rota.core.errors import Unavailable
from rota.core.payloads import JsonObject, to_json
from rota.core.values import Model, matching
from rota.handlers.aws.outcome import TargetOutcome, outcome_of
from rota.ports.targets import Function, TargetError
from rota.sdk.context import Context
from rota.sdk.endings import Fail, TryAgain
from rota.sdk.registry import handler

_CUT_SHORT = "an attempt was cut short, and the function may have run, so it is not invoked again"


class LambdaConfig(Model):
    arn: Annotated[
        str, matching(FUNCTION, "should look like arn:aws:lambda:REGION:ACCOUNT:function:NAME")
    ]


@handler("lambda")
def invoke_function(ctx: Context, config: LambdaConfig) -> JsonObject:
    """Lambda has no idempotency key, so an attempt that is about to invoke saves its name first."""
    function, this_attempt = ctx.host.targets.function(config.arn), [ctx.run_id, ctx.attempt]

    def invoke(by: list[object]) -> TargetOutcome:
        if by == this_attempt:
            return _invoke(ctx, function)
        return TargetOutcome(error=_CUT_SHORT)

    while True:
        by = ctx.step("begin", lambda: this_attempt)
        outcome = ctx.step("invoke", invoke, by)
        if outcome.error is None:
            return outcome.result
        if by[0] == ctx.run_id and not outcome.turned_away:
            raise Fail(outcome.error)
        if by == this_attempt:
            raise TryAgain(outcome.error)
        # That was an earlier attempt that was turned away, or the run that this one reruns.


def _invoke(ctx: Context, function: Function) -> TargetOutcome:
    run = {"idempotencyKey": ctx.idempotency_key, "actionId": ctx.action_id, "runId": ctx.run_id}
    try:
        ending = function.invoke(to_json(ctx.input), ctx.seconds_for_request(), run)
    except (TargetError, Unavailable) as error:
        return TargetOutcome(error=error.message, turned_away=isinstance(error, Unavailable))
    return outcome_of(ending, ctx.host.revealed.values())
