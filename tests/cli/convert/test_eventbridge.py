import json
from pathlib import Path

import pytest

from rota.project.loading import load
from tests.support.cli import items, rota

FUNCTION = "arn:aws:lambda:us-east-1:123456789012:function:report"
MACHINE = "arn:aws:states:us-east-1:123456789012:stateMachine:etl"


def schedule(expression="rate(5 minutes)", target=None, **more):
    return {
        "Name": "nightly",
        "GroupName": "default",
        "State": "ENABLED",
        "ScheduleExpression": expression,
        "FlexibleTimeWindow": {"Mode": "OFF"},
        "Target": {
            "Arn": FUNCTION,
            "RoleArn": "arn:aws:iam::123456789012:role/r",
            **(target or {}),
        },
        **more,
    }


def universal(**call):
    call = json.dumps({"FunctionName": FUNCTION, **call})
    return schedule(target={"Arn": "arn:aws:scheduler:::aws-sdk:lambda:invoke", "Input": call})


def converted(*values, status=0):
    Path("s.json").write_text("\n".join(json.dumps(each, indent=4) for each in values))
    ran = rota("convert", "s.json", status=status)
    Path("out.yaml").write_text(ran.out)
    rota("apply", "out.yaml")
    return ran.err, [each.document for each in load(Path("out.yaml"), {}).manifest.documents]


def test_all_that_a_schedule_says_carries_over():
    payload = {
        "${key}": "${value}",
        "n": [1, 1.5, "2", None, True],
        "e": [1e22, 1e-5],
        "": "a\nb",
    }
    target = {
        "Arn": MACHINE,
        "Input": json.dumps(payload),
        "RetryPolicy": {"MaximumRetryAttempts": 2, "MaximumEventAgeInSeconds": 3600},
    }
    told, (action,) = converted(
        schedule(
            "cron(0 9 ? * 2-6 *)",
            target,
            GroupName="data",
            Description="Loads the warehouse",
            State="DISABLED",
            ScheduleExpressionTimezone="Europe/Berlin",
            StartDate="2027-01-01T01:00:00.123000+01:00",
            EndDate=4102444800.0,
            FlexibleTimeWindow={"Mode": "FLEXIBLE", "MaximumWindowInMinutes": 15},
        )
    )
    assert told == ""
    assert action == {
        "kind": "action",
        "id": "data.nightly",
        "description": "Loads the warehouse",
        "type": "step-functions",
        "config": {"arn": MACHINE},
        "schedule": {
            "cron": "cron(0 9 ? * 2-6 *)",
            "timezone": "Europe/Berlin",
            "start_at": "2027-01-01T00:00:00Z",
            "end_at": "2100-01-01T00:00:00Z",
            "overlap_policy": "allow",
            "enabled": False,
            "jitter": "15m",
            "max_attempts": 3,
            "catch_up_window": "1h",
            "input": payload,
        },
    }


@pytest.mark.parametrize(
    ("expression", "block"),
    [
        ("rate(2 hours)", {"every": "rate(2 hours)"}),
        ("at(2099-03-01T09:00:00)", {"at": "2099-03-01T09:00:00"}),
        ("at(2020-03-01T09:00:00)", {"enabled": False}),
        ("cron(0 9 1 * ? 2098-2099)", {"start_at": "2098-01-01", "end_at": "2099-12-31"}),
    ],
)
def test_expressions(expression, block):
    _, (action,) = converted(schedule(expression))
    assert block.items() <= action["schedule"].items()


def test_a_universal_target_is_unwrapped_with_its_alias():
    _, (action,) = converted([universal(Payload='{"a": 1}', Qualifier="live")])
    assert action["config"] == {"arn": f"{FUNCTION}:live"}
    assert action["schedule"]["input"] == {"a": 1}


def test_a_rate_keeps_its_times_and_does_not_run_at_the_apply():
    converted(schedule("rate(1 day)", CreationDate="2024-03-01T04:05:06.789000+01:00"))
    assert rota("show", "nightly", "--json").json["nextRunAt"].endswith("T03:05:06Z")
    rota("tick")
    assert items("history", "nightly") == []


@pytest.mark.parametrize(
    ("value", "cause", "kept"),
    [
        (schedule(target={"Arn": "arn:aws:sqs:us-east-1:123456789012:q"}), ":sqs:", False),
        (universal(InvocationType="DryRun"), "DryRun", False),
        (schedule(State="enabled "), "State", False),
        (schedule(target={"Input": "[1]"}), "not a JSON object", False),
        (schedule("cron(0 9 1 * ? 2098,2099)"), "year", False),
        ({"Schedules": [{"Name": "n", "Target": {"Arn": FUNCTION}}]}, "get-schedule", False),
        (schedule(target={"Input": '{"t": "<aws.scheduler.scheduled-time>"}'}), "filled in", False),
        (schedule(target={"DeadLetterConfig": {"Arn": "q"}}), "DeadLetterConfig", True),
        (schedule(target={"RetryPolicy": {"MaximumRetryAttempts": 185}}), "185", True),
    ],
)
def test_what_does_not_carry_over_is_named_with_its_line(value, cause, kept):
    told, actions = converted(schedule(), value, status=int(not kept))
    assert told.startswith("s.json:14: ")
    assert cause in told
    assert len(actions) == 1 + kept


@pytest.mark.parametrize(
    ("text", "line"),
    [('{\n"Name": "a"\n"State"', 3), (f"```json\n{json.dumps(schedule(), indent=4)}\n```", 1)],
)
def test_broken_json_is_refused_with_its_line(text, line):
    Path("s.json").write_text(text)
    assert f"s.json:{line}: is not JSON" in rota("convert", "s.json", status=1).err
