"""What a run's model calls leave behind, as the API and the command line show it."""

import pytest

import rota
from rota.testing import start
from tests.models.test_door import client_of, converse, stored
from tests.support.providers import provider
from tests.support.world import World

RUNS = "/actions/a/runs"


@rota.step
def look(city: str) -> str:
    return f"Rain in {city}\x1b[2J"


@rota.handler("forecast")
def forecast(ctx):
    return converse(client_of(ctx.input["url"]), look)


def action(kind, **config):
    task = {"scheduledType": kind, "schedule": "manual", **config}
    return {"id": "a", "agentId": "scout", "taskConfig": task}


@pytest.fixture
def server():
    with provider([("look", {"city": "Oslo"})], "Take a coat.") as server:
        yield server


def test_the_route_gives_each_call_with_what_it_adds_and_costs(server):
    world = World()
    world.call("POST", "/agents", {"id": "scout"})
    world.call("POST", "/actions", action("forecast"))
    run = world.call("POST", "/actions/a/trigger", {"input": {"url": server.url}})["id"]
    world.run_for("1m")
    page = world.call("GET", f"{RUNS}/{run}/transcript", limit=1)
    [first] = page["items"]
    [second] = world.call("GET", f"{RUNS}/{run}/transcript", cursor=page["next"])["items"]
    assert [each["text"] for each in first["prompt"]] == ["Be brief.", "Go"]
    assert first["reply"]["toolCalls"][0]["arguments"] == '{"city": "Oslo"}'
    assert (second["repeatsCall"], second["repeats"], len(second["prompt"])) == (1, 3, 1)
    usage = {"inputTokens": 100, "outputTokens": 20, "modelCalls": 1, "usd": 0.00045}
    steps = world.call("GET", f"{RUNS}/{run}/steps")["items"]
    shown = [(each.get("model"), each.get("usage")) for each in (*steps, second)]
    assert shown == [("gpt-4o", usage), (None, None), ("gpt-4o", usage), ("gpt-4o", usage)]


def test_a_rerun_under_a_higher_budget_pays_for_no_finished_call(server):
    world, server.tokens_in = World(), 250
    world.call("POST", "/agents", {"id": "scout", "budget": {"perRun": 500}})
    world.call("POST", "/actions", action("forecast"))
    run = world.call("POST", "/actions/a/trigger", {"input": {"url": server.url}})["id"]
    world.run_for("1m")
    assert (world.call("GET", f"{RUNS}/{run}")["status"], len(server.calls)) == ("failed", 1)
    world.call("PATCH", "/agents/scout", {"budget": {"perRun": 5000}})
    run = world.call("POST", f"{RUNS}/{run}/rerun")["id"]
    world.run_for("1m")
    assert (world.call("GET", f"{RUNS}/{run}")["result"], len(server.calls)) == ("Take a coat.", 2)
    assert len(world.items(f"{RUNS}/{run}/transcript")) == 2


def test_a_question_to_the_agents_model_is_there_too():
    [call] = start(lambda ctx: ctx.ask("Is it wet?"), replies=["Yes"], agent={}).transcript
    assert (call.step, call.prompt[-1].text, call.reply.text) == ("ask", "Is it wet?", "Yes")


def test_past_its_limit_a_transcript_says_what_it_lacks(monkeypatch):
    monkeypatch.setattr("rota.models.recorder.MAX_TRANSCRIPT_CHARACTERS", 500)
    done = start(lambda ctx: ctx.ask("x" * 600), replies=["Yes"], agent={})
    assert (done.result, "not kept" in done.transcript[0].prompt[-1].text) == ("Yes", True)


def test_a_gateways_bill_and_its_own_cap_count_for_the_agents_model_too():
    cap = {"error": {"message": "No", "details": {"error_code": "enforced_spend_limit_reached"}}}
    world = World()
    with provider(usage={"cost": 0.02}, failures=[(429, cap)]) as server:
        model = {"provider": "openai", "name": "gpt-4o-mini", "url": server.url}
        world.call(
            "POST", "/agents", {"id": "scout", "model": model, "budget": {"usdPerDay": 0.03}}
        )
        world.call("POST", "/actions", action("prompt", prompt="Go"))
        for _ in range(4):
            world.call("POST", "/actions/a/trigger")
            world.run_for("10m")
    runs = world.runs("a")
    assert (len(server.requests), sum(run["usage"]["usd"] for run in runs)) == (2, 0.02)
    assert ["spend limit" in (run["error"] or "") for run in runs].count(True) == 1


@pytest.mark.parametrize("crashes", [False, True])
def test_a_result_that_a_step_has_saved_is_shown_whole_and_stored_once(server, crashes):
    @rota.step
    def look(city: str) -> str:
        return "Rain. " * 100

    done = start(lambda ctx: converse(client_of(server), look), agent={}, crash_after=crashes)
    assert [each.text for each in done.transcript[1].prompt] == ["Rain. " * 100]
    assert repr(stored(done)).count("Rain. ") == 100


@pytest.mark.parametrize("window", [4, 100])
def test_a_conversation_whose_start_changes_is_still_kept_in_a_few_parts(window):
    def handler(ctx):
        for turn in range(20):
            turns.append({"role": "user", "content": f"Question {turn}"})
            messages = [{"role": "system", "content": f"Turn {turn}"}, *turns[-window:]]
            client.chat.completions.create(model="gpt-4o", messages=messages)
            turns.append({"role": "assistant", "content": "All is well."})

    turns = []
    with provider() as server:
        client = client_of(server)
        done = start(handler, agent={})
    assert max(len(step.calls[0].prompt) for step in stored(done)) <= 5
    shown = [each.text for each in done.transcript[-1].prompt]
    assert shown == [each["content"] for each in server.calls[-1]["messages"]]
