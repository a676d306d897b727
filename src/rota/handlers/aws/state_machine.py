"""The `step-functions` handler: start an execution with the run's input, and follow it."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Annotated

from rota.core.arns import STATE_MACHINE, execution_arn, is_express
from rota.core.errors import NotFound, Unavailable
from rota.core.payloads import JsonObject, to_json
from rota.core.values import Model, matching
from rota.handlers.aws.outcome import TargetOutcome, outcome_of
from rota.sdk.context import Context
from rota.sdk.endings import Fail, Suspend
from rota.sdk.registry import handler

_SHORTEST_GAP, _LONGEST_GAP = timedelta(seconds=1), timedelta(minutes=1)
# Step Functions may not know of an execution for a moment after its start.
_UNKNOWN_FOR = timedelta(minutes=5)
# An execution's name has 80 characters, and the run's key takes 33.
_ACTION_CHARACTERS = 47
_ARN_ADVICE = "should look like arn:aws:states:REGION:ACCOUNT:stateMachine:NAME"


class StepFunctionsConfig(Model):
    arn: Annotated[str, matching(STATE_MACHINE, _ARN_ADVICE)]


@dataclass(frozen=True)
class Execution:
    arn: str
    run_id: str
    started_at: datetime


@handler("step-functions")
def run_state_machine(ctx: Context, config: StepFunctionsConfig) -> JsonObject:
    machine = config.arn

    def start() -> Execution:
        if not ctx.host.set_cleans_up(True):
            raise Fail("the run ended before its execution was started")
        arn = ctx.host.targets.state_machine(machine).start(_name(ctx), to_json(ctx.input))
        ctx.log("Started %s", arn)
        return Execution(arn, ctx.run_id, ctx.now())

    while True:
        try:
            execution = ctx.steps.named("start", start)
        except Suspend:
            if ctx.job.stopping:
                # An attempt may have started it, and been cut short before it could save that.
                _stop(ctx, machine, execution_arn(machine, _name(ctx)))
            raise
        outcome = _follow(ctx, machine, execution)
        if outcome.error is None:
            return outcome.result | {"executionArn": execution.arn}
        # A rerun goes on past the execution that failed the run before it.
        if execution.run_id == ctx.run_id:
            raise Fail(outcome.error)


def _name(ctx: Context) -> str:
    """Step Functions starts one execution of a name, however often it is asked to."""
    action = re.sub(r"[^A-Za-z0-9_-]", "-", ctx.action_id)[:_ACTION_CHARACTERS]
    return f"{action}-{ctx.idempotency_key}"


def _stop(ctx: Context, machine: str, execution: str) -> None:
    cause = f"Rota's run {ctx.run_id} was ended"
    ctx.host.targets.state_machine(machine).stop(execution, cause)


def _follow(ctx: Context, machine: str, execution: Execution) -> TargetOutcome:
    if is_express(execution.arn):
        # A rerun, or a retry, of a run that an earlier release began.
        return TargetOutcome(error="an Express execution was started, and its outcome is not known")

    def age() -> timedelta:
        return ctx.now() - execution.started_at

    def look() -> TargetOutcome | None:
        try:
            ending = ctx.host.targets.state_machine(machine).ending(execution.arn)
        except NotFound as error:
            return TargetOutcome(error=error.message) if age() > _UNKNOWN_FOR else None
        except Unavailable as error:
            # The execution goes on, so this must not use up the run's attempts.
            ctx.log.warning("%s", error)
            return None
        return outcome_of(ending, ctx.host.revealed.values()) if ending else None

    return ctx.poll(
        "execution",
        look,
        # Short at first, so that a quick execution is soon seen to end.
        every=lambda: min(max(age() / 2, _SHORTEST_GAP), _LONGEST_GAP),
        on_cancel=lambda: _stop(ctx, machine, execution.arn),
    )
