"""The built artifact, under AWS's runtime client, in a Python that has nothing else installed."""

import json
import os
import shutil
import signal
import subprocess

import pytest
from packaging.requirements import Requirement

from scripts import template
from scripts.invoke import last_runs
from scripts.lambda_requirements import package_name, read_pins
from tests.stack.runtime_api import runtime_api
from tests.stack.sqs_event import next_batch
from tests.support.providers import KEY, PROGRAM, provider

pytestmark = pytest.mark.built

DEPLOYED = template.ROOT / ".aws-sam/build/WorkerFunction"
# The same source and pins, built for this machine's processor.
RUNNABLE = template.ROOT / ".aws-sam/host"
PYTHON = template.ROOT / ".venv-lambda/bin/python"
# The mount is private to the command that follows.
HIDE_SHM = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o ro none /dev/shm && exec "$@"', "sh"]
ELF_AARCH64 = 183
NOT_FOR_THIS_ARTIFACT = (
    *("rota.__main__", "rota.adapters.prometheus", "rota.api.server", "rota.cli."),
    *("rota.mcp", "rota.pydantic_ai", "rota.handlers.mcp_tools", "rota.adapters.otel"),
)


@pytest.fixture(scope="module")
def sandbox():
    """The command prefix that takes /dev/shm away, or none where this system cannot."""
    usable = shutil.which("unshare") and subprocess.run([*HIDE_SHM, "true"]).returncode == 0
    return HIDE_SHM if usable else []


@pytest.fixture
def call(aws, sandbox):
    def call(function, event):
        settings, root = template.properties(function), RUNNABLE / function
        with runtime_api(event, settings["Timeout"]) as (address, posts):
            env = aws.env | {
                "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": "1024",
                "AWS_LAMBDA_FUNCTION_NAME": function,
                "AWS_LAMBDA_RUNTIME_API": address,
                "LAMBDA_TASK_ROOT": str(root),
                "PATH": os.environ["PATH"],
                "PYTHONDONTWRITEBYTECODE": "1",
                "ROTA_ALLOW_COMMANDS": "1",
                "ROTA_HANDLER_MEMORY_MB": str(
                    template.load()["Parameters"]["HandlerMemoryMb"]["Default"]
                ),
            }
            command = [*sandbox, PYTHON, "-m", "awslambdaric", settings["Handler"]]
            client = subprocess.Popen(command, cwd=root, env=env, start_new_session=True)
            try:
                path, reply = posts.get(timeout=120)
            finally:
                os.killpg(client.pid, signal.SIGKILL)
                client.wait()
        assert path.endswith("/response"), reply
        return reply

    return call


def test_the_sandbox_has_no_usable_shared_memory(sandbox):
    if not sandbox:
        pytest.skip("no mount namespaces here, so the artifact runs with /dev/shm in place")
    command = [*sandbox, PYTHON, "-c", "import multiprocessing; multiprocessing.Lock()"]
    assert "OSError" in subprocess.run(command, capture_output=True, text=True).stderr


def test_the_three_functions_run_an_action(aws, call):
    for name in ("create-agent", "create-action"):
        reply = call("ApiFunction", template.event(name))
        assert reply["statusCode"] == 201, reply
    call("ExecutorFunction", template.event("tick"))
    assert call("WorkerFunction", next_batch(aws)) == {"batchItemFailures": []}
    assert len(last_runs(aws, aws.table)) == 1

    action = listed(call)
    assert action["lastRunStatus"] == "succeeded", action["lastRunResult"]


def listed(call):
    listing = template.event("create-action") | {"body": None}
    listing["requestContext"]["http"]["method"] = "GET"
    (action,) = json.loads(call("ApiFunction", listing)["body"])["items"]
    return action


def test_a_command_calls_a_model_through_the_gateway_until_its_budget_is_spent(aws, call):
    def create(name, **changes):
        event = template.event(name)
        body = json.loads(event["body"]) | changes
        reply = call("ApiFunction", event | {"body": json.dumps(body)})
        assert reply["statusCode"] == 201, reply

    twice = ["sh", "-c", '"$0" -c "$1"; "$0" -c "$1"', str(PYTHON), PROGRAM]
    schedule = json.loads(template.event("create-action")["body"])["taskConfig"]["schedule"]
    with provider(tokens_in=200, tokens_out=700) as server:
        env = {"OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": KEY}
        task = {"scheduledType": "command", "schedule": schedule, "run": twice, "env": env}
        create("create-agent", budget={"perRun": 1100})
        create("create-action", taskConfig=task)
        call("ExecutorFunction", template.event("tick"))
        assert call("WorkerFunction", next_batch(aws)) == {"batchItemFailures": []}
    assert [each.headers["Authorization"] for each in server.requests] == [f"Bearer {KEY}"]
    assert "1,100 tokens a run: 200 tokens left" in json.dumps(listed(call)["lastRunResult"])


def test_every_module_imports_but_those_of_the_command_line_and_the_extras():
    root = RUNNABLE / "WorkerFunction"
    paths = [path.relative_to(root).with_suffix("") for path in root.glob("rota/**/*.py")]
    modules = [".".join(path.parts).removesuffix(".__init__") for path in paths]
    names = [name for name in modules if not f"{name}.".startswith(NOT_FOR_THIS_ARTIFACT)]
    command = [PYTHON, "-B", "-c", f"import {', '.join(names)}"]
    finished = subprocess.run(command, cwd=root, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr


@pytest.mark.parametrize("root", [DEPLOYED, RUNNABLE / "WorkerFunction"], ids=["arm64", "host"])
def test_the_artifact_holds_exactly_the_locked_packages(root):
    pins = read_pins((template.ROOT / "src/requirements.txt").read_text())
    found = [path.stem.rsplit("-", 1) for path in root.glob("*.dist-info")]
    lambdas = {"python_full_version": "3.13.0", "sys_platform": "linux"}
    needed = [Requirement(pin.line) for pin in pins]
    assert {f"{package_name(name)}=={version}" for name, version in found} == {
        f"{each.name}{each.specifier}"
        for each in needed
        if not each.marker or each.marker.evaluate(lambdas)
    }


def test_the_artifact_leaves_room_for_the_extras_in_lambdas_250_mb():
    assert sum(path.stat().st_size for path in DEPLOYED.rglob("*")) < 190 * 2**20


def test_the_deployed_artifacts_native_code_is_for_arm64():
    machines = {
        int.from_bytes(path.read_bytes()[18:20], "little") for path in DEPLOYED.rglob("*.so")
    }
    assert machines == {ELF_AARCH64}
