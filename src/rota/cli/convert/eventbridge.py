"""EventBridge Scheduler's schedules, as `aws scheduler get-schedule` prints them."""

import json
import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_pascal

from rota.cli.convert import Conversion
from rota.core.entities.access import FUNCTION, STATE_MACHINE
from rota.core.errors import Invalid, refused_at
from rota.core.limits import LONGEST_LAMBDA_TIMEOUT, MAX_ATTEMPTS
from rota.core.payloads import JsonObject, json_or_none
from rota.core.values import read
from rota.project.nodes import BadFile
from rota.timing import Once, format_duration, format_time, parse_rule

# Also with something before it, or as YAML, so that the refusal is about JSON and not about cron.
AS_SCHEDULER_WRITES = re.compile(r'\A\s*[{\[]|^[ \t]*"?ScheduleExpression"?:', re.MULTILINE)
# A list of schedules reads the same as several in a row.
_BETWEEN = re.compile(r"[\s,\[\]]*")
_YEARS = re.compile(r"(cron\(.*\s)(\d{4})(?:-(\d{4}))?\s*\)")
# Scheduler's default, and Rota's for `catch_up_window`.
_LONGEST_AGE = 24 * 60 * 60
# A universal target names an API call, and its input holds that call's ARN and payload.
_CALLS = {
    "aws-sdk:lambda:invoke": ("FunctionName", "Payload"),
    "aws-sdk:sfn:startExecution": ("StateMachineArn", "Input"),
}
_PLACEHOLDER = re.compile(r"<aws\.scheduler\.[\w-]+>")


class _Shape(BaseModel):
    model_config = ConfigDict(alias_generator=to_pascal)


class _Retries(_Shape):
    maximum_retry_attempts: int | None = None
    maximum_event_age_in_seconds: int = Field(_LONGEST_AGE, ge=60, le=_LONGEST_AGE)


class _Window(_Shape):
    mode: Literal["OFF", "FLEXIBLE"] = "OFF"
    maximum_window_in_minutes: int = 0


class _AwsTarget(_Shape):
    arn: str
    input: str = ""
    retry_policy: _Retries = Field(default_factory=_Retries)
    dead_letter_config: JsonObject | None = None


class _AwsSchedule(_Shape):
    name: str
    group_name: str = "default"
    description: str | None = None
    schedule_expression: str
    schedule_expression_timezone: str | None = None
    start_date: AwareDatetime | None = None
    end_date: AwareDatetime | None = None
    creation_date: AwareDatetime | None = None
    state: Literal["ENABLED", "DISABLED"] = "ENABLED"
    flexible_time_window: _Window = Field(default_factory=_Window)
    action_after_completion: str | None = None
    kms_key_arn: str | None = None
    target: _AwsTarget


def convert_schedules(text: str, now: datetime) -> Conversion:
    conversion = Conversion()
    conversion.comment("These run where ROTA_ALLOW_TARGETS, or AllowTargets, matches their ARNs.")
    conversion.comment("The worker's own role takes the place of each RoleArn.")
    for line, value in _values(text):
        name = value.get("Name") if isinstance(value, dict) else None
        what = f"the schedule {name}" if name else "a value"
        try:
            source = read(_AwsSchedule, value)
            action, caveats = _action(source, now)
        except Invalid as error:
            advice = "; convert the output of `aws scheduler get-schedule`"
            conversion.leave_out(line, what, f"{error}{advice * bool(error.field)}")
            continue
        group = "" if source.group_name == "default" else f"{source.group_name}."
        if conversion.add(line, what, group + source.name, action):
            for caveat in caveats:
                conversion.note(line, f"{source.name}: {caveat}")
    return conversion


def _values(text: str) -> Iterator[tuple[int, object]]:
    """Each value in the text, with its first line."""
    decoder, counted, end, line = json.JSONDecoder(), 0, 0, 1
    while (between := _BETWEEN.match(text, end)) and (start := between.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "it is nested too deeply, or a number is too long")
            at = getattr(error, "lineno", line)
            raise BadFile(at, f"is not JSON: {cause}", "invalid_json") from None
        listed = value.get("Schedules") if isinstance(value, dict) else None
        yield from ((line, each) for each in (listed if isinstance(listed, list) else [value]))


def _action(source: _AwsSchedule, now: datetime) -> tuple[JsonObject, list[str]]:
    arn, payload = source.target.arn, _object(source.target.input)
    if call := _CALLS.get(arn.partition(":::")[2]):
        arn, payload = _unwrapped(payload, *call)
    if found := _PLACEHOLDER.search(json.dumps(payload)):
        raise Invalid.at(
            "", f"{found[0]} in its Input would reach the target without being filled in"
        )
    caveats = list(_caveats(source))
    schedule = _times(source, now, caveats) | _policies(source)
    if FUNCTION.fullmatch(arn):
        # Scheduler does not wait for the function. Rota does, to learn its outcome.
        handler, schedule["timeout"] = "lambda", format_duration(LONGEST_LAMBDA_TIMEOUT)
    elif STATE_MACHINE.fullmatch(arn):
        handler = "step-functions"
    else:
        raise Invalid.at("", f"its target, {arn}, is not a function's or a state machine's ARN")
    if payload:
        schedule["input"] = payload
    described = {"description": source.description} if source.description else {}
    return {**described, "type": handler, "config": {"arn": arn}, "schedule": schedule}, caveats


def _unwrapped(call: JsonObject, arn_key: str, payload_key: str) -> tuple[str, JsonObject]:
    if call.get("InvocationType") == "DryRun":
        raise Invalid.at("", "its InvocationType is DryRun, and Rota would run the function")
    if "ClientContext" in call:
        raise Invalid.at("", "its ClientContext would be replaced by Rota's own")
    arn, version = str(call.get(arn_key)), call.get("Qualifier")
    if version and not arn.endswith(f":{version}"):
        arn += f":{version}"
    return arn, _object(call.get(payload_key))


def _object(payload: object) -> JsonObject:
    value = json_or_none(payload or "{}") if isinstance(payload, str | None) else payload
    if not isinstance(value, dict):
        raise Invalid.at("", "its Input is not a JSON object, as a run's input must be")
    return value


def _times(source: _AwsSchedule, now: datetime, caveats: list[str]) -> JsonObject:
    expression, zone = source.schedule_expression.strip(), source.schedule_expression_timezone
    start, end = (each and format_time(each) for each in (source.start_date, source.end_date))
    if years := _YEARS.fullmatch(expression):
        expression = f"{years[1]}*)"
        start = max(filter(None, (start, f"{years[2]}-01-01")))
        end = min(filter(None, (end, f"{years[3] or years[2]}-12-31")))
    with refused_at(""):
        rule = parse_rule(expression, zone)
    times: JsonObject
    if isinstance(rule, Once):
        # Scheduler ignores the bounds of a one-time schedule.
        times = {"at": expression.removeprefix("at(").removesuffix(")"), "timezone": zone}
        if rule.at < now:
            caveats.append("its time has passed, so it is disabled")
            times["enabled"] = False
    else:
        key = "every" if expression.startswith("rate") else "cron"
        if key == "every" and source.creation_date:
            # Counted from the apply, it would run at once, and then at other times than before.
            start = start or format_time(source.creation_date)
        times = {key: expression, "timezone": zone, "start_at": start, "end_at": end}
    return {key: value for key, value in times.items() if value is not None}


def _policies(source: _AwsSchedule) -> JsonObject:
    window, retries = source.flexible_time_window, source.target.retry_policy.maximum_retry_attempts
    policies: JsonObject = {"overlap_policy": "allow"}
    if source.state != "ENABLED":
        policies["enabled"] = False
    if window.mode == "FLEXIBLE":
        policies["jitter"] = f"{window.maximum_window_in_minutes}m"
    if retries is not None:
        policies["max_attempts"] = min(retries + 1, MAX_ATTEMPTS)
    if (age := source.target.retry_policy.maximum_event_age_in_seconds) < _LONGEST_AGE:
        policies["catch_up_window"] = format_duration(timedelta(seconds=age))
    return policies


def _caveats(source: _AwsSchedule) -> Iterator[str]:
    target = source.target
    if (retries := target.retry_policy.maximum_retry_attempts or 0) >= MAX_ATTEMPTS:
        yield f"MaximumRetryAttempts is {retries}, and Rota makes at most {MAX_ATTEMPTS} attempts"
    if target.dead_letter_config:
        yield "DeadLetterConfig does not carry over; `notify` reports failures"
    if source.action_after_completion == "DELETE":
        yield "ActionAfterCompletion does not carry over; the action stays after its last run"
    if source.kms_key_arn:
        yield "KmsKeyArn does not carry over; the input is stored like any other"
