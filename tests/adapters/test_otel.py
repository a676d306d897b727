"""Traces as a collector gets them, from real handlers' processes."""

import json
import sys
from contextlib import suppress
from datetime import timedelta
from threading import Event

import httpx2
import pytest

import rota
from rota import testing
from rota.adapters.otel import Relay
from rota.core.plan.traces import Span
from rota.ports.model import ModelError
from tests.support import traced_handlers
from tests.support.collector import attributes, collecting
from tests.support.model import completion
from tests.support.model_servers import TOKENS_IN, TOKENS_OUT, model_server
from tests.support.traced_handlers import PROMPT
from tests.support.world import World

HANDLERS = (traced_handlers.__name__,)
HOUR = 3600 * 10**9


@pytest.fixture
def collector(monkeypatch):
    with collecting(monkeypatch) as collector:
        yield collector


def start(world, name, **config):
    world.create(name, {"cron": "0 0 1 6 *"}, type=name, config=config)
    return world.call("POST", f"/actions/{name}/trigger")


def test_a_run_is_one_trace_of_all_that_it_did_and_holds_no_prompt_or_secret(
    collector, make_rig, monkeypatch
):
    monkeypatch.setenv("KEY", "sk-hush-hush")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=red")
    rig = make_rig(handlers=HANDLERS)
    start(rig, "journey")
    rig.run_for("3h")
    (approval,) = rig.items("/approvals")
    rig.call("POST", f"/approvals/{approval['id']}/approve")
    rig.tick()
    start(rig, "telltale", key={"secret": "key"})
    rig.tick()
    rig.app.flush_spans()

    assert collector.paths() == [
        "run journey",
        "run journey > attempt 1",
        "run journey > attempt 1 > before the crash",
        "run journey > attempt 1 > step later",
        "run journey > attempt 1 > step later > in a task",
        "run journey > attempt 1 > step look",
        "run journey > attempt 1 > step look > in a thread",
        *["run journey > attempt 2"] * 2,
        "run journey > wait approval",
        "run journey > wait retry",
        "run telltale",
        "run telltale > attempt 1",
        "run telltale > attempt 1 > step call",
        "run telltale > attempt 1 > step call > GET /?key=[secret]",
    ]
    assert len({span.trace_id for span in collector.spans}) == 2
    run, wait = collector.only("run journey"), collector.only("wait approval")
    assert run.end_time_unix_nano - run.start_time_unix_nano == 3 * HOUR
    assert 2 * HOUR < wait.end_time_unix_nano - wait.start_time_unix_nano < 3 * HOUR
    assert attributes(run)["rota.run.id"] == rig.runs("journey")[0]["id"]
    assert attributes(collector.only("step call"))["error.type"] == "ValueError"
    failed = {span.name for span in collector.spans if span.status.code}
    assert failed == {"attempt 1", "run telltale", "step call", "GET /?key=[secret]"}
    own = collector.only("GET /?key=[secret]")
    assert attributes(own).keys() == {"keys", "n"}
    assert attributes(own.events[0])["exception.type"] == "ValueError"
    for request in collector.server.requests:
        assert (request.path, request.headers["x-team"]) == ("/v1/traces", "red")
        assert b"hush" not in request.body
        assert PROMPT.encode() not in request.body
    assert attributes(collector.resources[0].resource)["service.name"] == "rota"


def test_runs_end_while_the_collector_hangs_and_a_reused_process_keeps_them_apart(
    make_rig, monkeypatch
):
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "1")
    answers = Event()
    with collecting(monkeypatch, lambda _: answers.wait(30) and (200, {}, b"")) as collector:
        rig = make_rig(handlers=HANDLERS)
        rig.create(type="plain")
        rig.run_for("1m")
        first, second = rig.runs()
        with monkeypatch.context() as hurried:
            hurried.setattr("rota.adapters.otel.LONGEST_FLUSH", timedelta(0))
            rig.app.flush_spans()
        assert len(collector.server.requests) <= 1
        answers.set()
        rig.app.spans._batches.force_flush()

    assert first["result"]["pid"] == second["result"]["pid"]
    assert collector.paths().count("run a > attempt 1 > step one") == 2
    assert len({span.trace_id for span in collector.spans if span.name == "step one"}) == 2


def test_without_the_variable_nothing_is_imported_but_a_handlers_own_exporter_is_flushed(
    collector, make_rig, monkeypatch
):
    monkeypatch.delenv("OTEL_EXPORTER_OTLP_ENDPOINT")
    rig = make_rig(handlers=HANDLERS)
    start(rig, "plain")
    rig.tick()
    start(rig, "own-exporter", url=collector.server.url)
    rig.tick()

    assert rig.runs("plain")[0]["result"]["imported"] == []
    assert collector.paths() == ["mine"]


def test_a_lost_attempt_and_a_cancelled_wait_are_ended_by_whoever_finds_them(collector):
    world = World()
    run = start(world, "echo")
    world.claims()
    world.tick("5m31s")
    world.call("POST", f"/actions/echo/runs/{run['runId']}/cancel")
    world.app.close()

    assert collector.paths() == ["run echo", "run echo > attempt 1", "run echo > wait retry"]
    assert attributes(collector.only("run echo"))["rota.run.status"] == "cancelled"


@rota.handler("has-children")
def has_children(ctx):
    ctx.map("echo", [{}, {}])


def test_children_are_in_their_parents_trace(collector):
    start(world := World(), "has-children")
    world.run_for("1m")
    world.app.close()

    assert collector.paths().count("run has-children > child echo > attempt 1") == 2
    assert "run has-children > wait children" in collector.paths()
    assert len({span.trace_id for span in collector.spans}) == 1


def test_each_model_call_has_one_span_with_its_model_and_tokens(monkeypatch):
    def handler(ctx):
        request = {"model": "claude-haiku-4-5", "max_tokens": 50, "messages": [{"role": "user"}]}
        httpx2.post(f"{server.url}/v1/messages", json=request, verify=False)
        ctx.step("own", spend, ctx, request)
        ctx.ask(PROMPT)
        with suppress(rota.NoAnswer):
            ctx.ask("And now?")
        ctx.sleep("1h")

    def spend(ctx, request):
        with ctx.spend(input_tokens=900, output_tokens=50):
            httpx2.post(f"{server.url}/v1/messages", json=request, verify=False)

    monkeypatch.setattr("opentelemetry.trace.set_tracer_provider", lambda _: None)
    sent, replies = [], [completion("A lot."), ModelError(PROMPT)]
    agent = {"model": {"provider": "bedrock", "name": "mine"}}
    with model_server("anthropic", "Hi") as server, Relay().tracing((1, 2), sent.append) as timing:
        host = testing.StandInHost(timing=timing)
        assert testing.start(handler, host=host, agent=agent, replies=replies).status == "succeeded"

    spans = [Span(*json.loads(each)) for each in sent]
    names = {span.id: span.name for span in spans} | {2: "attempt"}
    calls = [span for span in spans if span.kind == "CLIENT"]
    keys = ("gen_ai.provider.name", "gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens")
    assert [(names[s.parent], s.name, *map(s.attributes.get, keys)) for s in calls] == [
        ("attempt", "chat claude-haiku-4-5", "anthropic", TOKENS_IN, TOKENS_OUT),
        ("step own", "chat claude-haiku-4-5", "anthropic", TOKENS_IN, TOKENS_OUT),
        ("step ask", "chat mine", "aws.bedrock", 100, 20),
        ("step ask", "chat mine", "aws.bedrock", None, None),
    ]
    assert [span.has_failed for span in calls] == [False, False, False, True]
    assert len(spans) == len(calls) + 3
    assert PROMPT not in str(sent)


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("OTEL_SDK_DISABLED", "true"),
        ("OTEL_TRACES_EXPORTER", "none"),
        ("OTEL_TRACES_SAMPLER", "always_off"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "-1"),
    ],
)
def test_the_standard_variables_turn_it_off_and_stop_no_run(
    collector, monkeypatch, variable, value
):
    monkeypatch.setenv(variable, value)
    start(world := World(), "echo")
    world.tick()
    world.app.close()

    assert (world.runs("echo")[0]["status"], collector.spans) == ("succeeded", [])


def test_without_the_extra_runs_go_on_and_the_log_says_what_to_install(
    collector, monkeypatch, caplog
):
    monkeypatch.setitem(sys.modules, "rota.adapters.otel", None)
    start(world := World(), "echo")
    world.tick()

    assert world.runs("echo")[0]["status"] == "succeeded"
    assert "install agent-rota[otel]" in caplog.text
