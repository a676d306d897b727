"""What a worker loads: nothing that its runs do not use, and what they do use only once."""

import json
import os
import pickle
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec

import pytest

from benchmarks.measures.cold_start import ENV, WORKER
from rota.settings import Settings
from rota.wiring.engine import Engine
from scripts.local_aws import isolated
from tests.support.world import World

# In one process, what the worker loads, and then what its fork server and a plain run add.
PROGRAM = f"""{WORKER}
import json, pickle, sys, types
of_worker = list(sys.modules)
from rota import handler
from rota.wiring.host import prepare_handlers
handler("echo")(lambda ctx: ctx.attempt)
line = types.SimpleNamespace(report_secret=None, report_usage=None)
outcome = prepare_handlers(settings, app.clock)(pickle.load(sys.stdin.buffer), line)
print(json.dumps([outcome.result, of_worker, list(sys.modules)]))
"""
LIBRARIES = {
    *("annotated_types", "pydantic", "pydantic_core", "typing_extensions", "typing_inspection"),
    *("botocore", "certifi", "dateutil", "jmespath", "six", "urllib3"),
    *("aws_lambda_powertools", "rota", "tzdata", "webencodings"),
}
OF_NO_PLAIN_RUN = (
    *("asyncio", "multiprocessing", "aws_lambda_powertools.utilities.data_classes"),
    *("rota.api", "rota.cli", "rota.client", "rota.contract", "rota.operations", "rota.project"),
    *("rota.delivery", "rota.handlers", "rota.core.submission", "rota.engine.dispatcher"),
    *("rota.adapters.models", "rota.adapters.otel", "rota.adapters.web", "rota.models.door"),
    *("rota.models.gateway", "rota.models.prices", "rota.sdk.children"),
)
OF_HANDLERS_ALONE = ("rota.durable", "rota.models.meter", "rota.sdk.context", "rota.wiring.host")


@pytest.fixture
def job():
    (world := World()).create()
    world.tick()
    return world.runner.jobs[0]


def test_the_worker_and_a_plain_run_import_only_what_they_need(job):
    # With no site, nothing is imported but what the program asks for.
    command, path = [sys.executable, "-S", "-c", PROGRAM], os.pathsep.join(sys.path)
    env = isolated(os.environ) | ENV | {"PYTHONPATH": path}
    printed = subprocess.check_output(command, input=pickle.dumps(job), env=env)
    result, of_worker, of_both = json.loads(printed)
    assert result == 1
    installed = {name.partition(".")[0] for name in of_both if not name.startswith("_")}
    assert installed - sys.stdlib_module_names - LIBRARIES == set()
    assert set(of_both).intersection(OF_NO_PLAIN_RUN) == set()
    assert set(of_worker).intersection(OF_HANDLERS_ALONE) == set()


def test_a_deployed_run_names_the_large_modules_that_it_needs_and_no_others(job):
    def named(handler, **config):
        app = Engine(Settings(table="deployed"))
        return set(app.large_modules(replace(job, handler=handler, config=config)))

    assert named("echo") == set()
    assert named("agent") == {"rota.handlers.agent"}
    assert "rota.handlers.mcp_tools" in named("agent", mcp={"shop": {}})
    assert "rota.handlers.discovery.ranking.rating" in named("discovery")
    assert all(map(find_spec, named("discovery") | named("agent", mcp={"shop": {}})))


def test_runs_share_one_copy_of_a_large_module_which_is_not_charged_to_them(
    make_rig, tmp_path, monkeypatch
):
    (tmp_path / "large.py").write_text("import os\nPID = os.getpid()\nBULK = bytes(10**9)")
    (tmp_path / "uses_large.py").write_text(
        "import os, rota\n@rota.handler('uses-large')\ndef run(ctx):\n    import large\n"
        "    return [large.PID == os.getppid(), len(bytes(10**8))]"
    )
    monkeypatch.syspath_prepend(tmp_path)
    __import__("uses_large")
    rig = make_rig(handlers=("uses_large",), handler_memory_mb=512)
    rig.app.large_modules = lambda job: ["large"]
    # As an earlier run leaves it, without the module.
    rig.app.processes.ready(1)
    rig.app.dispatcher.warm = None
    for name in "ab":
        rig.create(name, type="uses-large")
    rig.drain()
    assert [rig.runs(name)[0]["result"] for name in "ab"] == [[True, 10**8]] * 2
