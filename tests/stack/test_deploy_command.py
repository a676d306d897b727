"""The whole of `rota deploy`, on ministack."""

import platform
from pathlib import Path

import pytest

from rota.adapters.aws import stacks
from rota.cli.deploy import artifact
from rota.cli.deploy import stack as template
from scripts.invoke import last_runs
from tests.stack import ministack
from tests.support import outreach
from tests.support.cli import own_folder, rota

__all__ = ["own_folder"]

pytestmark = pytest.mark.built

HOST = "arm64" if platform.machine() in ("arm64", "aarch64") else "x86_64"
HANDLER = """import humanize
from rota import handler

handler("count")(lambda ctx: humanize.intcomma(1234567))
"""


@pytest.fixture
def cloud(tmp_path, monkeypatch):
    # What ministack needs in a template, as `ministack._packaged` explains.
    text = template.TEMPLATE.read_text().replace("!Ref WorkerConcurrency}", "5}")
    patched = tmp_path / "template.yaml"
    patched.write_text(text.replace("sqs:SendMessage", "sqs:SendMessage*"))
    monkeypatch.setattr(template, "TEMPLATE", patched)
    monkeypatch.setattr(stacks, "_POLL_SECONDS", 0.2)
    with ministack.running(tmp_path) as aws:
        monkeypatch.setenv("AWS_ENDPOINT_URL", aws.endpoint)
        yield aws


@pytest.fixture
def one_build(tmp_path, monkeypatch):
    """Later deploys take the first one's archive, since a build is most of this test's time."""
    built = []

    def build(folder, platform, _out, warn, **options):
        if not built:
            built.append(artifact.build(folder, platform, tmp_path / "out", warn, **options))
        return built[0]

    monkeypatch.setattr("rota.cli.deploy.stack.build", build)


def test_deploy_run_update_and_deploy_again(cloud, one_build, monkeypatch):
    Path("d").mkdir()
    Path("d/rota.yaml").write_text("project: p\nhandlers: [counting]")
    Path("d/counting.py").write_text(HANDLER)
    Path("d/requirements.txt").write_text("humanize")
    Path("d/a.yaml").write_text("{kind: action, id: a, type: count, schedule: daily}")
    deploy = ("deploy", "d", "--yes", "--stack", "mine", "--architecture", HOST)
    stack = ministack.Stack(cloud, "mine")

    with monkeypatch.context() as new_account:
        new_account.setattr(stacks.Stack, "concurrency", lambda _: 10)
        first = rota(*deploy, "-p", "HistoryDays=7")
    print(first.out, first.err)
    assert "WorkerFunction" in first.out
    assert "+ create action a" in first.out
    assert f"ROTA_URL=https://{stack.id('OperatorApi')}." in first.out
    assert "Concurrent executions" in first.err
    assert parameters(cloud)["WorkerConcurrency"] == "5"
    (run,) = ministack.wait_for("a run", lambda: last_runs(cloud, stack.id("ActionsTable")), 60)
    assert "1,234,567" in str(run["lastRunResult"])

    Path("d/a.yaml").write_text("{kind: action, id: a, type: count, schedule: weekly}")
    second = rota(*deploy, "-p", "MaxActions=50")
    print(second.out, second.err)
    assert "modify  WorkerFunction" in second.out
    assert "~ update action a" in second.out
    assert int(parameters(cloud)["WorkerConcurrency"]) > 5
    assert parameters(cloud)["HistoryDays"] == "7"

    third = rota(*deploy, "--json").json
    assert (third["changes"], third["applied"]["changes"]) == ([], [])


def test_a_failed_deploy_gives_its_cause_and_its_remains_can_be_deleted(cloud):
    cloud.client("ssm").put_parameter(Name="taken", Type="String", Value="a")
    stack = stacks.Stack("failing", None)
    twin = "{Type: 'AWS::SSM::Parameter', Properties: {Name: taken, Type: String, Value: b}}"
    change_set, _ = stack.propose(f"Resources: {{Twin: {twin}}}", {}, is_new=True)
    with pytest.raises(stacks.DeployFailed, match="ROLLBACK_COMPLETE: Twin: "):
        stack.execute(change_set, lambda _: None)
    assert stack.current().is_wreck
    stack.delete()
    assert stack.current().status is None


def parameters(cloud):
    (stack,) = cloud.client("cloudformation").describe_stacks(StackName="mine")["Stacks"]
    return {each["ParameterKey"]: each["ParameterValue"] for each in stack["Parameters"]}


def test_the_outreach_example_sleeps_asks_and_sends(cloud, monkeypatch):
    stack = ministack.Stack(cloud, "outreach")
    with outreach.services() as served:
        monkeypatch.setenv("SERVICES_URL", served.url)
        monkeypatch.setenv("COOL_OFF", "15s")
        rota("deploy", outreach.EXAMPLE, "--yes", "--stack", stack.name, "--architecture", HOST)
        stack.add_operator_route()

        def run_that(has_arrived):
            def look():
                runs = stack.request("GET", "/actions/outreach/runs").json()["items"]
                return next(filter(has_arrived, runs), None)

            return ministack.wait_for("the run", look, 120)

        run_that(lambda run: (run["waitingFor"] or {}).get("kind") == "sleep")
        asking = run_that(lambda run: (run["waitingFor"] or {}).get("kind") == "approval")
        assert served.calls("/send") == []
        approve = f"/approvals/{asking['waitingFor']['approvalId']}/approve"
        assert stack.request("POST", approve, "{}").status == 200
        run = run_that(lambda run: run["finishedAt"])

    assert (run["status"], run["result"]["sent"], run["attempts"]) == ("succeeded", 2, 1)
    paid = [each.path for each in served.requests if each.path != "/notices"]
    assert paid == ["/search", "/research", "/research", "/send", "/send"]
    steps = stack.request("GET", f"/actions/outreach/runs/{run['id']}/steps").json()["items"]
    assert [each["kind"] for each in steps] == [*["step"] * 3, "sleep", "approval", *["step"] * 2]
