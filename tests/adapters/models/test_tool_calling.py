"""A conversation with a tool, on each protocol that is spoken over plain HTTP."""

import json
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest
from pydantic import TypeAdapter

from rota.adapters.models.anthropic import AnthropicModel
from rota.adapters.models.openai import OpenAiModel
from rota.ports.model import (
    ChatMessage,
    Completion,
    ModelError,
    Question,
    Tool,
    ToolCall,
    ToolResult,
)
from tests.support.model import Endpoint, answer, calling

URL = "http://127.0.0.1/v1"
SCHEMA = {"type": "object", "properties": {"url": {"type": "string"}}}
FETCH = Tool("fetch", "Read a page.", SCHEMA)
QUESTION = ChatMessage("user", "Look")


def turn(model, *messages, tools=(FETCH,)):
    reply = model.complete(
        Question("Be brief.", [QUESTION, *messages], max_tokens=4000, seconds=9, tools=tools)
    )
    stored = TypeAdapter(Completion)
    assert stored.validate_json(stored.dump_json(reply)) == reply
    return reply


def chat(finish="stop", usage=None, **message):
    return answer({"choices": [{"message": message, "finish_reason": finish}], "usage": usage})


def chat_call(arguments='{"url":"a"}', **fields):
    function = {"name": "fetch", "arguments": arguments}
    return {"id": "c1", "type": "function", "function": function, **fields}


def claude(*blocks, stop="end_turn", **usage):
    usage = {"input_tokens": 5, "output_tokens": 2, **usage}
    return answer({"type": "message", "content": blocks, "stop_reason": stop, "usage": usage})


def refusal(message, status=400):
    return answer({"error": {"message": message}}, status)


def test_chat_completions_get_their_own_reasoning_and_signatures_back():
    message = {
        "role": "assistant",
        "content": None,
        "reasoning_content": "hm",
        "tool_calls": [chat_call(extra_content={"google": {"thought_signature": "s"}})],
    }
    usage = {"prompt_tokens": 9, "prompt_tokens_details": {"cached_tokens": 4}}
    web = Endpoint(chat("tool_calls", usage, **message), chat(content="Done"))
    model = OpenAiModel(web, URL, "m", None, "low")
    first = turn(model)
    assert (first.stop, first.tool_calls) == (
        "tool_calls",
        (ToolCall("c1", "fetch", {"url": "a"}),),
    )
    assert (first.input_tokens, first.cache_read_tokens, first.reasoned) == (9, 4, True)
    assert turn(model, first, ToolResult("c1", "page")).text == "Done"
    sent = web.bodies[1]
    assert sent["reasoning_effort"] == "low"
    assert sent["tools"][0]["function"] == vars(FETCH)
    assert sent["messages"][2:] == [
        message,
        {"role": "tool", "tool_call_id": "c1", "content": "page"},
    ]


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("", {}),
        (None, {}),
        ({"url": "a"}, {"url": "a"}),
        ('{"url": ', None),
        ("[1]", None),
        ('{"url": NaN}', None),
        (r'{"url": "\ud83d"}', None),
        pytest.param('{"a":' * 5000, None, id="deep"),
    ],
)
def test_arguments_as_servers_send_them(written, read):
    web = Endpoint(chat(tool_calls=[chat_call(written)]), chat(content="Done"))
    model = OpenAiModel(web, URL, "m", None)
    first = turn(model)
    assert (first.stop, first.tool_calls[0].arguments) == ("tool_calls", read)
    turn(model, first, ToolResult("c1", "page"))
    [call] = web.bodies[1]["messages"][2]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == (read or {})


@pytest.mark.parametrize("given", [None, "same"])
def test_parallel_calls_are_told_apart(given):
    web = Endpoint(chat(tool_calls=[chat_call(id=given)] * 2))
    assert len({call.id for call in turn(OpenAiModel(web, URL, "m", None)).tool_calls}) == 2


def test_a_call_that_was_cut_short_or_never_offered_is_not_made():
    web = Endpoint(chat("length", tool_calls=[chat_call()]), chat(tool_calls=[chat_call()]))
    model = OpenAiModel(web, URL, "m", None)
    replies = [turn(model), turn(model, tools=())]
    assert [(each.stop, each.tool_calls) for each in replies] == [
        ("cut_short", ()),
        ("malformed", ()),
    ]


NEEDS_RESPONSES = refusal(
    "Function tools with reasoning_effort are not supported. Use /v1/responses."
)


def test_a_model_that_calls_tools_only_through_responses_is_asked_there():
    items = [
        {"type": "reasoning", "id": "r", "summary": [], "encrypted_content": "sealed"},
        {"type": "function_call", "call_id": "c1", "name": "fetch", "arguments": '{"url": "a"}'},
    ]
    usage = {"input_tokens": 9, "output_tokens": 3, "input_tokens_details": {"cached_tokens": 4}}
    done = {"type": "message", "content": [{"type": "output_text", "text": "Done"}]}
    replies = answer({"output": items, "usage": usage, "error": None}), answer({"output": [done]})
    web = Endpoint(NEEDS_RESPONSES, *replies)
    first = turn(OpenAiModel(web, URL, "m", None, "high"))
    assert first.tool_calls == (ToolCall("c1", "fetch", {"url": "a"}),)
    assert (first.input_tokens, first.output_tokens, first.cache_read_tokens) == (9, 3, 4)
    # A later attempt starts afresh, and knows from the conversation where to ask.
    later = OpenAiModel(web, URL, "m", None, "high")
    assert turn(later, first, ToolResult("c1", "page")).text == "Done"
    sent = web.bodies[2]
    assert web.requests[2].url == f"{URL}/responses"
    assert (sent["reasoning"], sent["max_output_tokens"]) == ({"effort": "high"}, 4000)
    result = {"type": "function_call_output", "call_id": "c1", "output": "page"}
    assert sent["input"][1:] == [*items, result]


def test_a_gateway_without_responses_calls_tools_with_reasoning_off():
    web = Endpoint(NEEDS_RESPONSES, refusal("no such route", 404), chat(content="Done"))
    assert turn(OpenAiModel(web, URL, "m", None)).text == "Done"
    assert web.bodies[2]["reasoning_effort"] == "none"


def test_a_server_that_refuses_every_way_is_given_up_on():
    web = Endpoint(*[NEEDS_RESPONSES, refusal("no such route", 404)] * 2)
    with pytest.raises(ModelError, match="no such route"):
        turn(OpenAiModel(web, URL, "m", None))


def test_a_model_that_cannot_reason_is_asked_without():
    web = Endpoint(refusal("Unsupported parameter: 'reasoning_effort'"), chat(content="Done"))
    assert turn(OpenAiModel(web, URL, "m", None, "low")).text == "Done"
    assert "reasoning_effort" not in web.bodies[1]


def test_anthropic_gets_its_signed_blocks_back_unchanged():
    blocks = [
        {"type": "thinking", "thinking": "hm", "signature": "s"},
        {"type": "redacted_thinking", "data": "sealed"},
        {"type": "tool_use", "id": "c1", "name": "fetch", "input": {"url": "a"}},
        {"type": "tool_use", "id": "c2", "name": "fetch", "input": {}},
    ]
    cache = {"cache_read_input_tokens": 30, "cache_creation_input_tokens": 7}
    web = Endpoint(
        claude(*blocks, stop="tool_use", **cache), claude({"type": "text", "text": "Ok"})
    )
    model = AnthropicModel(web, URL, "m", "key", "low")
    first = turn(model)
    assert [call.id for call in first.tool_calls] == ["c1", "c2"]
    assert (first.input_tokens, first.cache_read_tokens, first.cache_write_tokens) == (42, 30, 7)
    last = turn(model, first, ToolResult("c1", "page"), ToolResult("c2", "no url", is_error=True))
    assert (last.text, last.stop) == ("Ok", "finished")
    assert (web.requests[1].url, web.requests[1].headers["x-api-key"]) == (f"{URL}/messages", "key")
    results = [
        {"type": "tool_result", "tool_use_id": "c1", "content": "page", "is_error": False},
        {"type": "tool_result", "tool_use_id": "c2", "content": "no url", "is_error": True},
    ]
    assert web.bodies[1] == {
        "model": "m",
        "max_tokens": 4000,
        "system": "Be brief.",
        "thinking": {"type": "adaptive"},
        "output_config": {"effort": "low"},
        "tools": [{"name": "fetch", "description": "Read a page.", "input_schema": SCHEMA}],
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "Look"}]},
            {"role": "assistant", "content": blocks},
            {"role": "user", "content": results},
        ],
    }


def test_an_older_claude_is_given_a_thinking_budget():
    web = Endpoint(refusal("adaptive thinking is not supported on this model"), claude())
    turn(AnthropicModel(web, URL, "m", None, "low"))
    assert web.bodies[1]["thinking"] == {"type": "enabled", "budget_tokens": 2048}


def test_a_conversation_goes_on_when_the_provider_is_changed():
    web = Endpoint(claude())
    turn(
        AnthropicModel(web, URL, "m", None), calling("fetch", url="a"), ToolResult("call_0", "page")
    )
    use = {"type": "tool_use", "id": "call_0", "name": "fetch", "input": {"url": "a"}}
    assert use in web.bodies[0]["messages"][1]["content"]


def failure(kind, response):
    with pytest.raises(ModelError) as raised:
        turn(kind(Endpoint(response), URL, "m", None))
    return raised.value


@pytest.mark.parametrize("kind", [OpenAiModel, AnthropicModel])
@pytest.mark.parametrize(
    ("body", "transient", "billed", "after"),
    [
        ({"error": {"code": 429, "message": "Busy"}}, True, False, 10),
        ({"error": {"code": "429", "message": "Busy"}}, True, False, 10),
        ([{"error": {"status": "RESOURCE_EXHAUSTED", "message": "Busy"}}], True, False, 10),
        (
            {"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}},
            True,
            False,
            10,
        ),
        ({"error": {"code": "rate_limit_exceeded", "message": "Busy"}}, True, False, 10),
        ({"object": "error", "code": 503, "message": "Busy"}, True, False, 10),
        ({"error": "Busy"}, True, False, None),
        ({"error": {"code": 504, "message": "Busy"}}, True, True, None),
        ({"choices": [{"error": {"code": 502, "message": "Busy"}}]}, True, True, None),
        ({"error": {"code": 401, "message": "Busy"}}, False, False, None),
        ({"error": {"type": "invalid_request_error", "message": "Busy"}}, False, False, None),
    ],
)
def test_an_error_under_http_200_is_the_error_that_it_names(kind, body, transient, billed, after):
    error = failure(kind, answer(body))
    assert (error.transient, error.billed, error.after) == (transient, billed, after)
    assert str(error).endswith(": Busy")


@pytest.mark.parametrize("status", [429, 500, 503])
def test_retry_after_is_obeyed_in_every_spelling(status):
    def wait(headers):
        return failure(OpenAiModel, answer(b"", status, headers)).after

    assert wait({"retry-after": "90.5"}) == 90.5
    assert wait({"retry-after": "1", "retry-after-ms": "1500"}) == 1.5
    date = format_datetime(datetime.now(UTC) + timedelta(minutes=30), usegmt=True)
    assert wait({"retry-after": date}) == pytest.approx(1800, abs=60)
