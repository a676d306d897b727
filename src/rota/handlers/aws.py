"""The handlers that start work on AWS and follow it: `lambda` and `step-functions`."""

import json
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Annotated

from rota.core.entities.access import FUNCTION, STATE_MACHINE, execution_arn, is_express
from rota.core.errors import NotFound, Unavailable
from rota.core.limits import KB, MAX_ERROR_BYTES
from rota.core.payloads import JsonObject, check_json, clip, to_json
from rota.core.secrets import hide
from rota.core.values import Model, matching
from rota.durable.endings import Fail, Suspend, TryAgain
from rota.ports.host import Ending, Function, TargetError
from rota.sdk.context import Context, events_of
from rota.sdk.registry import handler
from rota.sdk.runtime import Runtime

MAX_OUTPUT_BYTES = 200 * KB
_MAX_OUTPUT_DEPTH = 28

_CUT_SHORT = "an attempt was cut short, and the function may have run, so it is not invoked again"

_SHORTEST_GAP, _LONGEST_GAP = timedelta(seconds=1), timedelta(minutes=1)
# Step Functions may not know of an execution for a moment after its start.
_UNKNOWN_FOR = timedelta(minutes=5)
# An execution's name has 80 characters, and the run's key takes 33.
_ACTION_CHARACTERS = 47
_ARN_ADVICE = "should look like arn:aws:states:REGION:ACCOUNT:stateMachine:NAME"


@dataclass(frozen=True)
class TargetOutcome:
    result: JsonObject = field(default_factory=dict)
    error: str | None = None
    # The target was busy or out of reach, and did nothing.
    turned_away: bool = False


def _outcome_of(ending: Ending, secrets: Collection[str]) -> TargetOutcome:
    """Work that succeeded is a success whatever it returned, so what does not fit is cut."""
    if ending.error is not None:
        return TargetOutcome(error=clip(hide(ending.error, secrets), MAX_ERROR_BYTES))
    with suppress(ValueError, RecursionError):
        output = json.loads(ending.output or "null")
        check_json(output, MAX_OUTPUT_BYTES, _MAX_OUTPUT_DEPTH)
        return TargetOutcome({"output": output})
    text = hide(ending.output, secrets)
    kept = clip(text, MAX_OUTPUT_BYTES)
    return TargetOutcome({"output": kept} | ({} if kept == text else {"truncated": True}))


class LambdaConfig(Model):
    arn: Annotated[
        str, matching(FUNCTION, "should look like arn:aws:lambda:REGION:ACCOUNT:function:NAME")
    ]


@handler("lambda")
def invoke_function(ctx: Context, runtime: Runtime, config: LambdaConfig) -> JsonObject:
    """Lambda has no idempotency key, so an attempt that is about to invoke saves its name first."""
    arn = config.arn
    # A target that is not allowed is refused before any step is saved.
    runtime.host.targets.function(arn)

    def invoke(by: list[object]) -> TargetOutcome:
        if by == _this_attempt(ctx):
            return _invoke(ctx, runtime, runtime.host.targets.function(arn))
        return TargetOutcome(error=_CUT_SHORT)

    runtime.steps.makes_progress = False
    while True:
        by = runtime.steps.named("begin", lambda: _this_attempt(ctx))
        outcome = runtime.steps.named("invoke", invoke, by)
        if outcome.error is None:
            return outcome.result
        if by[0] == ctx.run_id and not outcome.turned_away:
            raise Fail(outcome.error)
        if by == _this_attempt(ctx):
            raise TryAgain(outcome.error)
        # That was an earlier attempt that was turned away, or the run that this one reruns.


def _payload(ctx: Context) -> str:
    return to_json(ctx.input | events_of(ctx) if ctx.events else ctx.input)


def _this_attempt(ctx: Context) -> list[object]:
    return [ctx.run_id, ctx.attempt]


def _invoke(ctx: Context, runtime: Runtime, function: Function) -> TargetOutcome:
    run = {"idempotencyKey": ctx.idempotency_key, "actionId": ctx.action_id, "runId": ctx.run_id}
    try:
        ending = function.invoke(_payload(ctx), runtime.seconds_for_request(), run)
    except (TargetError, Unavailable) as error:
        return TargetOutcome(error=error.message, turned_away=isinstance(error, Unavailable))
    return _outcome_of(ending, runtime.host.revealed.values())


class StepFunctionsConfig(Model):
    arn: Annotated[str, matching(STATE_MACHINE, _ARN_ADVICE)]


@dataclass(frozen=True)
class Execution:
    arn: str
    run_id: str
    started_at: datetime


@handler("step-functions")
def run_state_machine(ctx: Context, runtime: Runtime, config: StepFunctionsConfig) -> JsonObject:
    machine = config.arn

    def start() -> Execution:
        if not runtime.host.set_cleans_up(True):
            raise Fail("the run ended before its execution was started")
        arn = runtime.host.targets.state_machine(machine).start(_name(ctx), _payload(ctx))
        ctx.log("Started %s", arn)
        return Execution(arn, ctx.run_id, ctx.now())

    while True:
        try:
            execution = runtime.steps.named("start", start)
        except Suspend:
            if runtime.job.stopping:
                # An attempt may have started it, and been cut short before it could save that.
                _stop(ctx, runtime, machine, execution_arn(machine, _name(ctx)))
            raise
        outcome = _follow(ctx, runtime, machine, execution)
        if outcome.error is None:
            return outcome.result | {"executionArn": execution.arn}
        # A rerun goes on past the execution that failed the run before it.
        if execution.run_id == ctx.run_id:
            raise Fail(outcome.error)


def _name(ctx: Context) -> str:
    """Step Functions starts one execution of a name, however often it is asked to."""
    action = re.sub(r"[^A-Za-z0-9_-]", "-", ctx.action_id)[:_ACTION_CHARACTERS]
    return f"{action}-{ctx.idempotency_key}"


def _stop(ctx: Context, runtime: Runtime, machine: str, execution: str) -> None:
    cause = f"Rota's run {ctx.run_id} was ended"
    runtime.host.targets.state_machine(machine).stop(execution, cause)


def _follow(ctx: Context, runtime: Runtime, machine: str, execution: Execution) -> TargetOutcome:
    if is_express(execution.arn):
        # A rerun, or a retry, of a run that an earlier release began.
        return TargetOutcome(error="an Express execution was started, and its outcome is not known")

    def age() -> timedelta:
        return ctx.now() - execution.started_at

    def check() -> TargetOutcome | None:
        try:
            ending = runtime.host.targets.state_machine(machine).ending(execution.arn)
        except NotFound as error:
            return TargetOutcome(error=error.message) if age() > _UNKNOWN_FOR else None
        except Unavailable as error:
            # The execution goes on, so this must not use up the run's attempts.
            ctx.log.warning("%s", error)
            return None
        return _outcome_of(ending, runtime.host.revealed.values()) if ending else None

    return ctx.poll(
        "execution",
        check,
        # Short at first, so that a quick execution is soon seen to end.
        every=lambda: min(max(age() / 2, _SHORTEST_GAP), _LONGEST_GAP),
        on_cancel=lambda: _stop(ctx, runtime, machine, execution.arn),
    )
