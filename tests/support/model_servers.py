"""A model's server on loopback, in any of three protocols, which plays a script.

A turn of the script is text, or a list of `(tool, arguments)`.
"""

import json
from contextlib import contextmanager

from tests.support.web import loopback

TOKENS_IN, TOKENS_OUT = 500, 20


def _openai(text, calls):
    functions = [
        {"id": key, "type": "function", "function": {"name": name, "arguments": json.dumps(given)}}
        for key, name, given in calls
    ]
    message = {"role": "assistant", "content": text, "tool_calls": functions}
    return {
        "choices": [{"message": message, "finish_reason": "tool_calls" if calls else "stop"}],
        "usage": {"prompt_tokens": TOKENS_IN, "completion_tokens": TOKENS_OUT},
    }


def _anthropic(text, calls):
    uses = [{"type": "tool_use", "id": k, "name": n, "input": given} for k, n, given in calls]
    return {
        "content": uses or [{"type": "text", "text": text}],
        "stop_reason": "tool_use" if calls else "end_turn",
        "usage": {"input_tokens": TOKENS_IN, "output_tokens": TOKENS_OUT},
    }


def _bedrock(text, calls):
    uses = [{"toolUse": {"toolUseId": k, "name": n, "input": given}} for k, n, given in calls]
    return {
        "output": {"message": {"role": "assistant", "content": uses or [{"text": text}]}},
        "stopReason": "tool_use" if calls else "end_turn",
        "usage": {"inputTokens": TOKENS_IN, "outputTokens": TOKENS_OUT},
    }


PROTOCOLS = {"openai": _openai, "anthropic": _anthropic, "bedrock": _bedrock}


@contextmanager
def model_server(protocol, *script):
    """The turn is chosen by the conversation's length, so a request that is repeated shows."""

    def respond(request):
        number = sum(each["role"] == "assistant" for each in request.json()["messages"])
        turn = script[number]
        calls = [] if isinstance(turn, str) else turn
        named = [(f"call_{number}_{index}", *call) for index, call in enumerate(calls)]
        body = PROTOCOLS[protocol](None if calls else turn, named)
        return 200, {"Content-Type": "application/json"}, json.dumps(body)

    with loopback(respond) as server:
        yield server
