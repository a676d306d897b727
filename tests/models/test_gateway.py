"""Programs' calls through the gateway. Most tests stand in for the program, to be quick."""

import json
import multiprocessing
import os
import shlex
import subprocess
import sys
from http.client import IncompleteRead
from types import SimpleNamespace
from urllib.error import HTTPError, URLError
from urllib.request import Request, urlopen

import pytest

from rota.adapters.processes.commands import LocalCommands
from rota.models.meter import MeteredBlock
from rota.sdk.context import runtime_of
from rota.testing import StandInHost, start
from tests.support.providers import KEY, PROGRAM, provider

CHAT = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Go"}]}
RUN = [sys.executable, "-S", "-c", PROGRAM]


def post(env, body=CHAT, path="/chat/completions", key=None):
    headers = {"Authorization": f"Bearer {key or env['OPENAI_API_KEY']}"}
    data = json.dumps(body).encode() if isinstance(body, dict) else body
    try:
        with urlopen(Request(env["OPENAI_BASE_URL"] + path, data, headers)) as response:
            return response.status, response.read().decode()
    except HTTPError as error:
        return error.code, error.read().decode()


def env_of(server):
    return {"OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": KEY}


def as_a_program(work, server, budget=None, given=None, **agent):
    def handler(ctx):
        env = runtime_of(ctx).environment(given or env_of(server))
        # A real program's requests are out of the hook's reach.
        with MeteredBlock(is_paid=True).entered():
            got.append(work(env))

    got = []
    return start(handler, agent={"budget": budget or {}, **agent}), got[0]


def command(server, budget, **options):
    host = StandInHost(targets=SimpleNamespace(commands=LocalCommands))
    model = {"provider": "openai", "name": "gpt-4o", "url": f"{server.url}/v1"}
    agent = {"budget": budget, "model": model | {"api_key": {"secret": "key"}}}
    options |= {"secrets": {"key": KEY}, "host": host}
    return start("command", config={"run": RUN}, agent=agent, **options)


def test_a_command_reaches_its_agents_model_without_its_key_and_pays_once():
    with provider() as server:
        done = command(server, {"usd_per_run": 1}, crash_after=True)
    assert done.result["output"].startswith("All is well. sk-rota-")
    assert [each.headers["Authorization"] for each in server.requests] == [f"Bearer {KEY}"]
    assert (done.crashes, done.host.usage.usd) == (1, 0.00045)


def test_a_command_that_ignores_a_refusal_fails_all_the_same():
    with provider() as server:
        done = command(server, {"per_run": 10})
    assert (done.status, "over the limit" in done.error, server.requests) == ("failed", True, [])


@pytest.mark.parametrize("way", [subprocess.run, lambda words: os.system(shlex.join(words))])
def test_a_program_that_a_handler_starts_gets_the_gateway_too(way, monkeypatch):
    with provider() as server:
        for name, value in env_of(server).items():
            monkeypatch.setenv(name, value)
        done = start(lambda ctx: ctx.step("fix", lambda: bool(way(RUN))), agent={})
    assert (done.host.usage.tokens, os.environ["OPENAI_API_KEY"]) == (120, KEY)
    assert [path.count("/") for path in sorted(done.host.steps.load())] == [0, 1]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_process_of_multiprocessing_is_metered_and_replayed(method):
    def handler(ctx):
        request = Request(f"{server.url}/v1/chat/completions", json.dumps(CHAT).encode())
        process = multiprocessing.get_context(method).Process(target=urlopen, args=[request])
        process.start()
        process.join()
        ctx.sleep("1h")
        return process.exitcode

    with provider() as server:
        done = start(handler, agent={"budget": {"usd_per_run": 1}})
    assert (done.result, len(server.calls), done.host.usage.tokens) == (0, 1, 120)


def test_a_program_that_names_no_provider_is_left_as_it_is():
    env = {"PATH": "/bin"}
    assert start(lambda ctx: runtime_of(ctx).environment(env), agent={}).result == env


def test_anthropics_key_goes_in_its_own_header():
    def work(env):
        body = json.dumps(CHAT | {"model": "claude-sonnet-4-6", "max_tokens": 128_000}).encode()
        url = f"{env['ANTHROPIC_BASE_URL']}/v1/messages?beta=true"
        urlopen(Request(url, body, {"x-api-key": env["ANTHROPIC_API_KEY"]})).close()

    with provider() as server:
        model = {"provider": "anthropic", "name": "claude", "url": f"{server.url}/v1/messages"}
        as_a_program(work, server, {"per_run": 9000}, {"ANTHROPIC_API_KEY": KEY}, model=model)
    [request] = server.requests
    assert (request.path, request.headers["x-api-key"]) == ("/v1/messages?beta=true", KEY)
    assert 8000 < server.limits[0] < 9000


def test_only_this_attempts_key_and_plain_paths_are_taken_and_nothing_listens_afterwards():
    def work(env):
        return env, post(env, key=KEY)[0], post(env, path="/x/%2e%2e/chat/completions")[0]

    with provider() as server:
        _, (env, *statuses) = as_a_program(work, server)
    assert (statuses, server.requests) == ([401, 400], [])
    with pytest.raises(URLError, match="refused"):
        post(env)


def test_other_requests_pass_and_no_error_gives_the_key_away():
    def before(request):
        return (401, {}, f"Bad key: {KEY}") if "files" in request.path else None

    with provider(before=before) as server:
        done, got = as_a_program(
            lambda env: [post(env, None, "/models"), post(env, None, "/files")], server
        )
    assert (got[0][0], got[1], done.steps) == (200, (401, "Bad key: [secret]"), [])


def test_a_stream_that_rotas_limit_cut_short_is_broken_off():
    def work(env):
        with pytest.raises(IncompleteRead) as broken:
            post(env, CHAT | {"stream": True})
        return broken.value.partial

    with provider(tokens_out=5000) as server:
        done, got = as_a_program(work, server, {"per_run": 1000})
    assert (b"well" in got, b"length" in got, b"DONE" in got) == (True, False, False)
    assert ("cut short" in done.error, done.host.usage.tokens) == (True, server.tokens)


def test_every_call_after_a_refusal_is_refused_alike():
    with provider() as server:
        _, got = as_a_program(lambda env: [post(env), post(env)], server, {"per_run": 10})
    assert (got[0][0], got[1]) == (402, got[0])


def test_a_request_past_the_limit_gets_a_clear_error(monkeypatch):
    for module in ("models.door", "adapters.loopback"):
        monkeypatch.setattr(f"rota.{module}.MAX_MODEL_BODY_BYTES", 100)
    with provider() as server:
        done, (status, said) = as_a_program(lambda env: post(env, b" " * 200_000), server)
    assert (status, done.error in said, "limit of 100 bytes" in said) == (413, True, True)


def test_a_provider_that_cannot_be_reached_costs_nothing_and_may_be_tried_again():
    with provider() as server:
        pass
    done, (status, _) = as_a_program(post, server)
    assert (status, done.host.usage.tokens) == (502, 0)


def test_a_program_gets_the_real_key_under_no_other_name():
    with provider() as server:
        given = env_of(server) | {"CODEX_API_KEY": KEY, "ANTHROPIC_API_KEY": KEY, "MAP_KEY": "mine"}
        _, env = as_a_program(dict, server, given=given)
    assert env["CODEX_API_KEY"] == env["OPENAI_API_KEY"] != env["ANTHROPIC_API_KEY"]
    assert (KEY in env.values(), env["MAP_KEY"]) == (False, "mine")
