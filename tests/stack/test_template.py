import json
import re
from dataclasses import fields
from datetime import timedelta

import pytest

from rota.api.public import PUBLIC
from rota.cli.deploy.stack import USUAL_QUOTA, workers_for
from rota.core.limits import LEASE_GRACE, LONGEST_LAMBDA_TIMEOUT, TICK_HORIZON
from rota.settings import Settings, variable_name
from scripts import template
from scripts.template import ROOT, properties

TEMPLATE = template.load()
PARAMETERS = TEMPLATE["Parameters"]
VARIABLES = (
    TEMPLATE["Globals"]["Function"]["Environment"]["Variables"]
    | properties("ExecutorFunction")["Environment"]["Variables"]
)
WAKE_UPS = properties("WorkerFunction")["Events"]["WakeUps"]["Properties"]
FUNCTION = "arn:aws:lambda:eu-west-1:123456789012:function:report-*"
MACHINE = "arn:aws:states:eu-west-1:123456789012:stateMachine:etl"
LOGS = {"logs:CreateLogStream", "logs:PutLogEvents"}
ITEMS = {
    f"dynamodb:{call}"
    for call in ("BatchGetItem", "DeleteItem", "GetItem", "PutItem", "Query", "UpdateItem")
}


def of_type(kind):
    return {
        name: resource.get("Properties", {})
        for name, resource in TEMPLATE["Resources"].items()
        if resource["Type"] == kind
    }


FUNCTIONS = of_type("AWS::Serverless::Function")
ALARMS = of_type("AWS::CloudWatch::Alarm")


def statements(function):
    """Each statement of the function's role, with the condition that it depends on."""
    role = properties(FUNCTIONS[function]["Role"]["Fn::GetAtt"].removesuffix(".Arn"))
    for policy in role["Policies"]:
        for statement in policy["PolicyDocument"]["Statement"]:
            yield statement["Fn::If"][:2] if "Fn::If" in statement else (None, statement)


def actions(function, condition=None):
    allowed = ((when, each) for when, each in statements(function) if each["Effect"] == "Allow")
    return {a for when, each in allowed if when == condition for a in each["Action"]}


def test_no_other_route_is_public():
    events = [event for f in FUNCTIONS.values() for event in f.get("Events", {}).values()]
    assert [event for event in events if "Api" in event["Type"]] == [
        {"Type": "HttpApi", "Properties": {"ApiId": {"Ref": "OperatorApi"}}}
    ]
    assert [api["Auth"] for api in of_type("AWS::Serverless::HttpApi").values()] == [
        {"EnableIamAuthorizer": True, "DefaultAuthorizer": "AWS_IAM"}
    ]
    routes = of_type("AWS::ApiGatewayV2::Route").values()
    private = (route for route in routes if route["ApiId"] != {"Ref": "PublicApi"})
    assert [route["AuthorizationType"] for route in private] == ["JWT"]
    assert not of_type("AWS::Lambda::Url")
    assert not any("FunctionUrlConfig" in function for function in FUNCTIONS.values())


def test_the_public_api_has_the_codes_public_routes_with_their_throttles():
    routes = {
        name: route["RouteKey"]
        for name, route in of_type("AWS::ApiGatewayV2::Route").items()
        if route["ApiId"] == {"Ref": "PublicApi"}
    }
    throttles = {
        f"ANY /{route.name}/{{token}}": {
            "ThrottlingRateLimit": route.per_second,
            "ThrottlingBurstLimit": route.burst,
        }
        for route in PUBLIC
    }
    stage = TEMPLATE["Resources"]["PublicApiStage"]
    assert sorted(routes.values()) == sorted(throttles)
    assert stage["Properties"].get("RouteSettings", {}) == throttles
    # API Gateway refuses the settings of a route that is not there yet.
    assert set(stage.get("DependsOn", ())) == set(routes)


def test_the_users_api_exists_only_with_an_issuer():
    parts = [part for name, part in TEMPLATE["Resources"].items() if name.startswith("UserApi")]
    assert {part.get("Condition") for part in parts} == {"HasJwt"}


def test_lease_function_timeout_and_visibility_agree():
    timeout = timedelta(seconds=FUNCTIONS["WorkerFunction"]["Timeout"])
    queue = properties("WakeQueue")
    receives = queue["RedrivePolicy"]["maxReceiveCount"]
    assert timeout > LONGEST_LAMBDA_TIMEOUT + LEASE_GRACE
    assert timedelta(seconds=queue["VisibilityTimeout"]) >= 6 * timeout
    assert receives >= 5
    # Otherwise a failing message would expire before it reached the dead-letter queue.
    assert queue["MessageRetentionPeriod"] > receives * queue["VisibilityTimeout"]


def test_a_tick_looks_further_ahead_than_the_next_can_be():
    tick = FUNCTIONS["ExecutorFunction"]["Events"]["Tick"]["Properties"]
    assert tick["Schedule"] == "rate(1 minute)"
    assert timedelta(minutes=2) < TICK_HORIZON


def test_wake_ups_are_neither_held_back_nor_dropped():
    assert WAKE_UPS["MaximumBatchingWindowInSeconds"] == 0
    assert WAKE_UPS["FunctionResponseTypes"] == ["ReportBatchItemFailures"]
    assert FUNCTIONS["WorkerFunction"]["RecursiveLoop"] == "Allow"


def test_the_default_suits_an_ordinary_account_and_a_new_one_is_given_fewer_workers():
    workers = PARAMETERS[WAKE_UPS["ScalingConfig"]["MaximumConcurrency"]["Ref"]]["Default"]
    executors = FUNCTIONS["ExecutorFunction"]["Timeout"] // 60 + 1
    assert workers == workers_for(USUAL_QUOTA)
    assert 10 - workers_for(10) - executors >= 2, "the API needs its share"
    assert not any("ReservedConcurrentExecutions" in f for f in FUNCTIONS.values())


def test_one_handler_cannot_use_up_a_workers_memory():
    assert PARAMETERS["HandlerMemoryMb"]["Default"] <= PARAMETERS["WorkerMemoryMb"]["Default"] / 2


def test_the_table_outlives_mistakes():
    table = TEMPLATE["Resources"]["ActionsTable"]
    assert (table["DeletionPolicy"], table["UpdateReplacePolicy"]) == ("Retain", "Retain")
    assert table["Properties"]["PointInTimeRecoverySpecification"]["PointInTimeRecoveryEnabled"]


def test_each_function_has_only_the_permissions_that_it_uses():
    send = {"sqs:SendMessage"}
    receive = {"sqs:DeleteMessage", "sqs:GetQueueAttributes", "sqs:ReceiveMessage"}
    cursor = {"dynamodb:GetItem", "dynamodb:PutItem"}
    assert actions("ExecutorFunction") == (
        LOGS | send | cursor | {"dynamodb:Query", "lambda:InvokeFunction"}
    )
    secrets = {"ssm:DeleteParameters", "ssm:GetParametersByPath", "ssm:PutParameter"}
    assert actions("ApiFunction") == LOGS | send | ITEMS | secrets
    assert actions("HookFunction") == LOGS | send | ITEMS | {"ssm:GetParameter"}
    assert actions("WorkerFunction") == LOGS | send | receive | ITEMS | {"ssm:GetParameter"}
    assert actions("WorkerFunction", "HasBedrock") == {
        "bedrock:InvokeModel",
        "bedrock:InvokeModelWithResponseStream",
    }
    assert actions("WorkerFunction", "HasMail") == {"ses:SendEmail", "ses:SendRawEmail"}


def evaluated(value, parameters):
    match value:
        case {"Ref": name}:
            return parameters[name]
        case {"Fn::Split": [separator, text]}:
            return evaluated(text, parameters).split(separator)
        case {"Fn::Join": [separator, parts]}:
            return separator.join(evaluated(parts, parameters))
        case list():
            return [evaluated(each, parameters) for each in value]
    return value


def test_the_worker_may_start_only_the_allowed_targets_and_follow_only_their_executions():
    allowed = {"AllowTargets": f"{MACHINE},{FUNCTION},{MACHINE}-2"}
    grants = {
        action: evaluated(each["Resource"], allowed)
        for when, each in statements("WorkerFunction")
        if when == "HasTargets"
        for action in each["Action"]
    }
    targets = [MACHINE, FUNCTION, f"{MACHINE}-2"]
    execution = "arn:aws:states:eu-west-1:123456789012:execution:etl"
    # No execution has an ARN of Lambda's, so the second of these grants nothing.
    executions = [f"{execution}:*", f"{FUNCTION}:*", f"{execution}-2:*"]
    assert grants == {
        "lambda:InvokeFunction": targets,
        "states:DescribeStateMachine": targets,
        "states:StartExecution": targets,
        "states:DescribeExecution": executions,
        "states:StopExecution": executions,
    }


def test_the_api_can_read_no_secret_and_touch_only_users():
    of = {each["Action"][0][:3]: each for _, each in statements("ApiFunction")}
    assert of["ssm"]["Resource"]["Fn::Sub"].endswith("/rota/${AWS::StackName}/users/*")
    assert (of["kms"]["Effect"], of["kms"]["Action"]) == ("Deny", ["kms:Decrypt"])


def test_the_worker_may_reach_a_bedrock_model_through_either_kind_of_profile():
    [allowed] = [each for when, each in statements("WorkerFunction") if when == "HasBedrock"]
    kinds = {re.search(r":([\w-]+)/", each["Fn::Sub"])[1] for each in allowed["Resource"]}
    assert kinds >= {"foundation-model", "inference-profile", "application-inference-profile"}


@pytest.mark.parametrize("function", FUNCTIONS)
def test_no_permission_covers_every_resource(function):
    assert all(each["Resource"] not in ("*", ["*"]) for _, each in statements(function))


@pytest.mark.parametrize("function", FUNCTIONS)
def test_logs_expire(function):
    group = properties(FUNCTIONS[function]["LoggingConfig"]["LogGroup"]["Ref"])
    assert group["RetentionInDays"] == {"Ref": "LogRetentionDays"}


def test_the_code_reads_every_parameter_that_reaches_it():
    samples = {
        "AllowCommands": "1",
        "AllowTargets": f"{FUNCTION},{MACHINE}",
        "TrustedUsers": "acme, auth0|1",
        "AllowNetworks": "10.0.0.0/8, fd00::/8",
        "HandlerMemoryMb": "256",
        "HandlerModules": "prices, acme.handlers",
        "HistoryDays": "7",
        "MailAllow": "@example.com",
        "MailFrom": "rota@example.com",
        "MaxActions": "0",
        "MaxConcurrentRuns": "1000",
        "MaxRunsPerDay": "100",
        "MaxTokensPerDay": "100000",
        "MinInterval": "15m",
        "Model": "bedrock:us.amazon.nova-lite-v1:0",
        "ModelUrl": "https://example.com/v1",
        "ModelPrice": "3,15,0.3",
        "MaxUsdPerDay": "2.50",
        "MaxSearchesPerDay": "20",
        "Search": "https://example.com/rss?q={query}",
        "WorkerConcurrency": "5",
    }
    passed = {
        value["Ref"]: name
        for name, value in VARIABLES.items()
        if name.startswith("ROTA_") and isinstance(value, dict) and value.get("Ref") in PARAMETERS
    }
    assert passed.keys() == samples.keys()
    defaults = {passed[name]: str(PARAMETERS[name]["Default"]) for name in passed}
    for name, sample in samples.items():
        assert re.fullmatch(PARAMETERS[name].get("AllowedPattern", ".*"), sample), name
        changed = Settings.from_env(defaults | {passed[name]: sample})
        assert changed != Settings.from_env(defaults), name


def test_a_stack_can_set_all_but_its_keys_and_what_is_for_one_machine():
    names = {variable_name(each.name) for each in fields(Settings)}
    unset = {"DB", "CONCURRENCY", "SMTP_URL", "MODEL_KEY", "SEARCH_KEY"}
    assert names - VARIABLES.keys() == {f"ROTA_{name}" for name in unset}


def test_sam_local_can_override_all_that_the_env_file_sets():
    assert "AWS_ENDPOINT_URL" in template.local_variables()
    assert template.local_variables().keys() <= VARIABLES.keys()


def test_silence_raises_the_executors_alarm():
    assert ALARMS["ExecutorSilentAlarm"]["TreatMissingData"] == "breaching"


@pytest.mark.parametrize("name", ALARMS)
def test_each_alarm_notifies_and_has_a_runbook_entry(name):
    entry = name.removesuffix("Alarm")
    assert ALARMS[name]["AlarmActions"] == [{"Ref": "AlarmTopic"}]
    assert f"See {entry} in docs/how-to/runbook.md" in ALARMS[name]["AlarmDescription"]
    assert f"\n## {entry}\n" in (ROOT / "docs/how-to/runbook.md").read_text(encoding="utf-8")


def test_alarms_and_dashboard_watch_metrics_that_the_code_names():
    widgets = json.loads(properties("Dashboard")["DashboardBody"]["Fn::Sub"])["widgets"]
    lines = [line for widget in widgets for line in widget["properties"].get("metrics", [])]
    lines += [[alarm["Namespace"], alarm["MetricName"]] for alarm in ALARMS.values()]
    source = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("src/rota/**/*.py"))
    watched = {line[1] for line in lines if line[0] == "Rota"}
    assert watched
    assert {name for name in watched if f'"{name}"' not in source} == set()
