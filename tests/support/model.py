"""A language model that says what a test tells it to."""

import json
from dataclasses import replace

from rota.ports.model import Completion, ModelError, Question, ToolCall
from rota.ports.web import Response


class Call(Question):
    @property
    def text(self):
        """All that the model was shown."""
        return "\n".join([self.system, *(turn.text for turn in self.turns)])

    @property
    def data(self):
        return fenced_data(self.turns[0].text)


def fenced_data(question):
    return json.loads(question.partition("<data>")[2].partition("</data>")[0])


def completion(text, stop="finished", input_tokens=100, output_tokens=20):
    return Completion(text=text, stop=stop, input_tokens=input_tokens, output_tokens=output_tokens)


def calling(name, call_id="call_0", **arguments):
    """A reply that calls one tool."""
    return replace(completion("", "tool_calls"), tool_calls=(ToolCall(call_id, name, arguments),))


def throttled(after=5):
    return ModelError("too many requests", transient=True, after=after)


class ScriptedModel:
    """Gives its replies in order, and fails the test if it is asked once more.

    A reply is text, a dict (sent as JSON), a `Completion`, an exception to raise, or a function
    from the `Call` to one of these.
    """

    def __init__(self, *replies):
        self.replies = list(replies)
        self.calls = []

    def complete(self, question):
        call = Call(
            **vars(question) | {"turns": tuple(question.turns), "tools": tuple(question.tools)}
        )
        self.calls.append(call)
        assert self.replies, f"the model was not expected to be asked:\n{call.text}"
        reply = self.replies.pop(0)
        if callable(reply):
            reply = reply(call)
        if isinstance(reply, Exception):
            raise reply
        if isinstance(reply, Completion):
            return reply
        return completion(reply if isinstance(reply, str) else json.dumps(reply))


class Endpoint:
    """A web that gives its responses in order."""

    def __init__(self, *responses):
        self.responses = list(responses)
        self.requests = []

    @property
    def bodies(self):
        return [json.loads(request.body) for request in self.requests]

    def send(self, request):
        self.requests.append(request)
        response = self.responses.pop(0)
        if isinstance(response, Exception):
            raise response
        return response


def answer(body, status=200, headers=None):
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    return Response(status=status, url="", headers=headers or {}, body=content)
