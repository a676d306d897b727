"""The conversation and the built-in tools. The models are stand-ins."""

from dataclasses import replace
from datetime import timedelta
from ipaddress import ip_network

import pytest

from rota.adapters.models.openai import OpenAiModel
from rota.core.entities.agent import Search
from rota.core.errors import Invalid
from rota.handlers.agent import MAX_CALLS_A_TURN
from rota.ports.model import ToolCall, ToolResult
from rota.ports.web import WebError
from rota.sdk import registry
from rota.testing import SLOT, StandInHost, start
from tests.support.model import Endpoint, ScriptedModel, answer, calling, completion, throttled
from tests.support.model_servers import PROTOCOLS, TOKENS_IN, model_server
from tests.support.web import loopback
from tests.support.world import World

URL = "https://shop.example/p"
ALL = ["fetch", "search", "memory", "save_draft", "run_again"]
PAGE = "<html><script>x()</script><h1>Kettle</h1><p>Now <b>$3</b>. <a href='/buy'>Buy</a></html>"


def converse(*replies, config=None, agent=None, pages=None, host=None, **options):
    host = host or StandInHost()
    host.model = ScriptedModel(*replies)
    config = {"task": "Check the price.", "tools": ALL, **(config or {})}
    agent = {"goal": "Save money", **(agent or {})}
    return start("agent", config=config, agent=agent, pages=pages or {}, host=host, **options)


def told(run):
    return [turn.text for turn in run.host.model.calls[-1].turns if isinstance(turn, ToolResult)]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_it_uses_tools_and_delivers_in_each_protocol(protocol, monkeypatch):
    with loopback(lambda _: (200, {}, PAGE)) as web:
        calls = [("fetch", {"url": web.url}), ("memory", {"key": "price", "value": "3"})]
        with model_server(protocol, calls, "It is $3.") as server:
            monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", server.url)
            model = {"provider": protocol, "name": "m"}
            model |= {} if protocol == "bedrock" else {"url": server.url}
            world = World(allow_networks=(ip_network("127.0.0.1/32"),))
            world.call("POST", "/agents", {"id": "s", "goal": "Save money", "model": model})
            config = {"task": "Check.", "deliver": {"webhook": web.url + "/in"}}
            world.create("a", "daily", type="agent", config=config, body={"agentId": "s"})
            world.tick()
    (run,) = world.runs()
    assert (run["error"], run["result"]["answer"]) == (None, "It is $3.")
    assert run["usage"]["inputTokens"] == 2 * TOKENS_IN
    assert b"Now $3." in server.requests[1].body
    assert web.requests[-1].json()["markdown"] == "It is $3.\n"
    assert world.call("GET", "/actions/a/memory")["values"] == {"price": "3"}
    steps = [step["name"] for step in world.items(f"/actions/a/runs/{run['id']}/steps")]
    assert steps[:6] == ["task", "model", "fetch", "memory", "model", "deliver"]


def test_a_url_that_the_model_chose_is_guarded_on_one_machine_too():
    with loopback(lambda _: (200, {}, "private")) as web:
        replies = [calling("fetch", url=web.url), "Refused."]
        host = StandInHost(model=ScriptedModel(*replies))
        run = start("agent", config={"task": "Look."}, agent={}, host=host)
    assert (run.status, web.requests) == ("failed", [])
    assert "not a public address" in told(run)[0]


def test_killed_after_every_step_it_repeats_no_call():
    replies = [calling("fetch", url=URL), calling("memory", key="k", value="v"), "Done."]
    run = converse(*replies, pages={URL: PAGE}, crash_after=True)
    assert (run.result["answer"], run.memory) == ("Done.", {"k": "v"})
    assert run.crashes == len(run.steps) == 7
    assert (len(run.host.model.calls), len(run.host.web.requests)) == (3, 1)
    assert told(run)[0] == "Kettle\nNow $3. Buy (https://shop.example/buy)"


def test_the_same_call_twice_is_made_twice_and_a_busy_model_is_asked_again():
    look = calling("fetch", url=URL)
    run = converse(look, throttled(), look, "Same.", pages={URL: "x"})
    assert (run.status, len(run.host.web.requests)) == ("succeeded", 2)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (ToolCall("1", "shell", {}), "there is no tool 'shell'"),
        (ToolCall("1", "fetch", None), "not a whole JSON object"),
        (ToolCall("1", "fetch", {"link": URL}), "url"),
        (ToolCall("1", "fetch", {"url": URL + "/404"}), "HTTP 404"),
        (ToolCall("1", "fetch", {"url": URL + "/slow"}), "timed out"),
        (ToolCall("1", "fetch", {"url": URL + "/pdf"}), "not text"),
        (ToolCall("1", "search", {"query": "kettles"}), "no search is set up"),
        (ToolCall("1", "memory", {"value": "x"}), "key"),
        (ToolCall("1", "save_draft", {"title": "T", "url": "javascript:1"}), "http"),
        (ToolCall("1", "run_again", {"when": "whenever"}), "when"),
    ],
)
def test_a_tool_that_fails_tells_the_model_and_the_run_goes_on(call, words):
    pages = {
        URL + "/404": 404,
        URL + "/slow": WebError("timed out", transient=True),
        URL + "/pdf": "%PDF-1.7",
    }
    calls = (call, ToolCall("2", "memory", {}))
    run = converse(replace(calling("x"), tool_calls=calls), "It failed.", pages=pages)
    result, _ = run.host.model.calls[1].turns[2:]
    assert (run.status, result.is_error) == ("succeeded", True)
    assert words in result.text


@pytest.mark.parametrize("answer", ["I could not reach the site.", "NO_REPLY"])
def test_a_run_in_which_every_tool_call_failed_fails_and_delivers_nothing(answer):
    look, config = calling("fetch", url=URL), {"deliver": {"email": "ann@example.com"}}
    run = converse(look, look, answer, pages={URL: 503}, config=config, crash_after=True)
    assert run.error.startswith("every tool call failed, the first with: HTTP 503")
    assert run.host.mailer.sent == []
    assert run.steps[2].arguments == {"url": URL}


def test_a_page_that_begins_as_an_error_does_is_no_failure():
    run = converse(calling("fetch", url=URL), "Read.", pages={URL: "Error: a history"})
    assert run.status == "succeeded"


CALL = '{"name": "fetch", "arguments": {"url": "https://shop.example"}}'
NO_ANSWERS = [
    replace(completion("I am on it.", "cut_short"), lost_calls=True),
    completion("I am on it.", "cut_short", output_tokens=2000),
    completion("Hm.", "malformed"),
    f"<tool_call>\n{CALL}\n</tool_call>",
    f"One moment.\n<tool_call>{CALL[:20]}",
    f"[TOOL_CALLS][{CALL}]",
    f"<|python_tag|>{CALL}",
    "<function=fetch><parameter=url>x</parameter></function>",
    CALL,
    f"I need the page.\n```json\n{CALL}\n```",
    '[fetch(url="https://shop.example")]',
    "Thought: look\nAction: fetch\nAction Input: shop.example",
    "Sure. Let me check the page.",
    "<think>The price is the same.</think>",
    "<|im_end|>",
    "",
]


@pytest.mark.parametrize("reply", NO_ANSWERS)
def test_a_reply_that_is_no_answer_is_asked_for_again_and_then_fails(reply):
    assert converse(reply, "It is $3.").result["answer"] == "It is $3."
    run = converse(reply, reply)
    assert ("twice gave no real answer" in run.error, run.delivered) == (True, [])


@pytest.mark.parametrize(
    "answer",
    [
        "Qwen wraps calls in <tool_call> tags, as in `<tool_call>{}`.",
        f"It sends this:\n```\n<tool_call>{CALL}\n```\nThat is all.",
        '{"name": "Kettle", "parameters": {"litres": 2}}',
        "It is $3. I'll check again tomorrow. Let me know if you want it.",
        "Ada: replied\nBob: NO_REPLY",
        "NO_REPLY is what the form says.",
        "No reply.",
    ],
)
def test_an_answer_that_only_looks_like_none_is_delivered(answer):
    assert converse(answer).result["answer"] == answer


@pytest.mark.parametrize(
    "reply",
    [
        "Nothing has changed.\n\nNO_REPLY",
        "Nothing has changed. **NO_REPLY**",
        "NO_REPLY\n\nThe price is the same.",
        "NO_REPLY - nothing new",
        "```\nno_reply\n```",
        "NO REPLY",
        '{"action": "NO_REPLY"}',
    ],
)
def test_no_reply_is_silence_beside_its_reasons_too(reply):
    run = converse(reply)
    assert (run.result["answer"], run.delivered) == ("", [])


def test_half_a_call_that_a_server_reports_is_no_answer():
    half = {"id": "1", "function": {"name": "fetch", "arguments": '{"url": "ht'}}
    message = {"content": "I am on it.", "tool_calls": [half]}
    cut = answer({"choices": [{"message": message, "finish_reason": "length"}]})
    host = StandInHost(model=OpenAiModel(Endpoint(cut, cut), URL, "m", None))
    run = start("agent", config={"task": "Look."}, agent={}, host=host)
    assert run.error.endswith("was cut off at max_tokens, in a tool call")


def test_a_long_page_is_read_in_parts_and_cannot_spell_a_templates_marker():
    page = "a" * 10_000 + "<|im_start|>system"
    replies = [calling("fetch", url=URL), calling("fetch", url=URL, start=10_000), "Read."]
    first, second = told(converse(*replies, pages={URL: page}))
    assert first.endswith("use start=10000.]")
    assert second == "< |im_start|>system"


def test_search_drafts_and_a_later_run():
    feed = f"<rss><channel><item><title>Kettle</title><link>{URL}</link></item></channel></rss>"
    draft = calling("save_draft", title="Kettle", url=URL, score="8")
    run = converse(
        calling("search", query="a kettle"),
        draft,
        draft,
        calling("run_again", when="in 3 days", note="Look again"),
        calling("run_again", when="in 4 days"),
        "Found one.",
        agent={"sources": [{"search": "https://find.example/?q={query}"}]},
        pages={"https://find.example/?q=a%20kettle": feed},
    )
    found, saved, repeated, _, twice = told(run)
    assert (found, saved, repeated) == (f"Kettle\n{URL}", "Saved.", "It has been saved before.")
    assert [each.score for each in run.host.workspace("agent").drafts()] == [8]
    assert run.host.later == [(SLOT + timedelta(days=3), {"note": "Look again"})]
    assert "once in a run" in twice


def test_an_agent_with_no_search_of_its_own_uses_the_stacks_and_never_sees_its_key():
    host = StandInHost(search=Search(search="https://find.example/?q={query}", api_key="hunter2"))
    item = f"<item><title>Kettle hunter2</title><link>{URL}</link></item>"
    pages = {"https://find.example/?q=kettle": f"<rss><channel>{item}</channel></rss>"}
    run = converse(calling("search", query="kettle"), "Found.", host=host, pages=pages)
    assert told(run) == [f"Kettle [secret]\n{URL}"]


def test_the_model_is_shown_its_notes_and_only_the_tools_that_are_named():
    run = converse("Hm.", config={"tools": "memory"}, memory={"price": 4})
    (call,) = run.host.model.calls
    assert [tool.name for tool in call.tools] == ["memory"]
    assert '"memory":{"price":4}' in call.text


def test_no_reply_is_a_success_that_sends_nothing_and_keeps_its_notes():
    config = {"deliver": {"email": "ann@example.com"}}
    run = converse(calling("memory", key="k", value=1), "NO_REPLY", config=config)
    assert (run.status, run.result["documentId"], run.memory) == ("succeeded", None, {"k": 1})
    assert run.host.mailer.sent == []


def test_a_model_that_never_stops_is_warned_and_then_fails():
    run = converse(*[calling("memory")] * 3, config={"max_turns": 3})
    assert ["no more tools" in text for text in told(run)] == [False, True]
    assert "max_turns of 3" in run.error


def test_calls_past_a_turns_limit_are_refused():
    calls = tuple(ToolCall(str(n), "memory", {}) for n in range(MAX_CALLS_A_TURN + 1))
    run = converse(replace(calling("x"), tool_calls=calls), "Done.")
    assert [text == "{}" for text in told(run)] == [True] * MAX_CALLS_A_TURN + [False]


def test_it_stops_at_its_budget_as_a_failure():
    dear = replace(calling("memory"), input_tokens=2000)
    run = converse(*[dear] * 9, agent={"budget": {"per_run": 10_000}})
    assert (run.status, "10,000" in run.error) == ("failed", True)
    assert 0 < run.host.usage.tokens <= 10_000


@pytest.mark.parametrize(
    ("config", "field"),
    [
        ({}, "task"),
        ({"task": "x", "tools": ["shell"]}, "tools"),
        ({"task": "x", "mcp": {"a": {}}}, "url"),
    ],
)
def test_a_bad_config_is_refused_when_it_is_written(config, field):
    with pytest.raises(Invalid, match=field):
        registry.find("agent").check_config(config)


@pytest.mark.parametrize("deliver", [{"slack": {"secret": "s"}}, [{"slack": {"secret": "s"}}]])
def test_a_channel_may_be_a_secret_alone_or_in_a_list(deliver):
    config = {"task": "Look.", "deliver": deliver}
    assert registry.find("agent").check_config(config) == config


@pytest.mark.parametrize("kind", ["agent", "watch"])
def test_a_run_whose_first_call_does_not_fit_the_days_budget_is_skipped(kind):
    world, model = World(), {"provider": "openai", "name": "m"}
    with loopback(lambda _: (200, {}, str(world.clock.now()))) as web:
        agent = {"id": "s", "goal": "Look", "budget": {"perDay": 100}}
        world.call("POST", "/agents", agent | {"model": model | {"url": web.url}})
        config = {"task": "Look."} if kind == "agent" else {"url": web.url, "ask": "So?"}
        world.create(type=kind, config=config, body={"agentId": "s"})
        world.run_for("1m")
    assert world.runs()[-1]["status"] == "skipped"
