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
    arn = config.arn
    # A target that is not allowed is refused before any step is saved.
    ctx.host.targets.function(arn)

    def invoke(by: list[object]) -> TargetOutcome:
        if by == _this_attempt(ctx):
            return _invoke(ctx, ctx.host.targets.function(arn))
        return TargetOutcome(error=_CUT_SHORT)

    ctx.steps.makes_progress = False
    while True:
        by = ctx.steps.named("begin", lambda: _this_attempt(ctx))
        outcome = ctx.steps.named("invoke", invoke, by)
        if outcome.error is None:
            return outcome.result
        if by[0] == ctx.run_id and not outcome.turned_away:
            raise Fail(outcome.error)
        if by == _this_attempt(ctx):
            raise TryAgain(outcome.error)
        # That was an earlier attempt that was turned away, or the run that this one reruns.


def _this_attempt(ctx: Context) -> list[object]:
    return [ctx.run_id, ctx.attempt]


def _invoke(ctx: Context, function: Function) -> TargetOutcome:
    run = {"idempotencyKey": ctx.idempotency_key, "actionId": ctx.action_id, "runId": ctx.run_id}
    try:
        ending = function.invoke(to_json(ctx.input), ctx.seconds_for_request(), run)
    except (TargetError, Unavailable) as error:
        return TargetOutcome(error=error.message, turned_away=isinstance(error, Unavailable))
    return outcome_of(ending, ctx.host.revealed.values())
