import json

import pytest

from rota.adapters.models import endpoint
from rota.adapters.models.openai import OpenAiModel
from rota.adapters.web import HttpWeb
from rota.ports.model import ChatMessage, Completion, ModelError, Question
from rota.ports.web import WebError
from tests.support.model import Endpoint, answer
from tests.support.web import loopback

KEY = "sk-not-a-real-key"


def chat(finish="stop", usage=None, **message):
    choice = {"message": {"content": "Hi", **message}, "finish_reason": finish}
    return answer({"choices": [choice], "usage": usage})


def complete(web, url="http://127.0.0.1/v1", key=KEY):
    model = OpenAiModel(web, url, "small", key)
    return model.complete(
        Question("Be brief.", [ChatMessage("user", "Hello")], max_tokens=9, seconds=30)
    )


def test_the_request_and_its_reply():
    web = Endpoint(chat(usage={"prompt_tokens": 7, "completion_tokens": 2}))
    assert complete(web) == Completion(text="Hi", stop="finished", input_tokens=7, output_tokens=2)
    [request] = web.requests
    assert request.headers["Authorization"] == f"Bearer {KEY}"
    assert not request.follow_redirects
    assert json.loads(request.body) == {
        "model": "small",
        "max_tokens": 9,
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "Hello"},
        ],
    }


@pytest.mark.parametrize(
    ("path", "query"), [("", ""), ("/", ""), ("/chat/completions", ""), ("", "?api-version=1")]
)
def test_the_base_url_as_people_write_it(path, query):
    web = Endpoint(chat())
    complete(web, f"http://127.0.0.1/v1{path}{query}", key=None)
    assert web.requests[0].url == f"http://127.0.0.1/v1/chat/completions{query}"
    assert "Authorization" not in web.requests[0].headers


@pytest.mark.parametrize(
    ("response", "stop", "text"),
    [
        (chat(None), "finished", "Hi"),
        (chat("eos_token"), "finished", "Hi"),
        (chat(content=[{"type": "thinking", "text": "hm"}, {"text": "Hi"}]), "finished", "Hi"),
        (chat("length"), "cut_short", "Hi"),
        (chat("content_filter", content=None), "refused", ""),
        (chat(content=None, refusal="No."), "refused", ""),
        (chat("tool_calls", content=None), "malformed", ""),
    ],
)
def test_stop_reasons(response, stop, text):
    completion = complete(Endpoint(response))
    assert (completion.stop, completion.text) == (stop, text)


@pytest.mark.parametrize(
    ("usage", "counted"),
    [
        (None, (None, None)),
        ({"prompt_tokens": 0, "completion_tokens": 0}, (None, None)),
        ({"prompt_tokens": 5, "completion_tokens": 1, "total_tokens": 12}, (5, 7)),
    ],
)
def test_usage_is_never_understated(usage, counted):
    completion = complete(Endpoint(chat(usage=usage)))
    assert (completion.input_tokens, completion.output_tokens) == counted


def test_a_model_that_wants_the_newer_limit_gets_it():
    message = "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
    web = Endpoint(answer({"error": {"message": message}}, 400), chat())
    assert complete(web).text == "Hi"
    assert json.loads(web.requests[1].body).keys() == {"model", "messages", "max_completion_tokens"}


@pytest.mark.parametrize(
    ("response", "transient", "billed", "after", "words"),
    [
        (answer(b"", 429, {"retry-after": "42"}), True, False, 42, "429"),
        (answer({"error": "loading"}, 503, {"retry-after": "soon"}), True, False, 10, "loading"),
        (answer({"error": {"code": "insufficient_quota"}}, 429), False, False, None, "quota"),
        (answer({"error": {"message": f"bad key {KEY}"}}, 401), False, False, None, "bad key"),
        (answer(b"\xff" * 9000, 500), True, False, None, "500"),
        (answer(b"", 504), True, True, None, "504"),
        (answer(b"", 307), False, False, None, "307"),
        (answer(b"<html>"), False, True, None, "not a chat completion"),
        (answer({"choices": []}), False, True, None, "not a chat completion"),
        (WebError("connection refused", transient=True), True, False, None, "refused"),
    ],
)
def test_failures(response, transient, billed, after, words):
    with pytest.raises(ModelError, match=words) as raised:
        complete(Endpoint(response))
    error = raised.value
    assert (error.transient, error.billed, error.after) == (transient, billed, after)
    assert KEY not in str(error)
    assert len(str(error)) < 400


def test_an_exchange_that_breaks_late_may_have_been_billed(monkeypatch):
    monkeypatch.setattr(endpoint, "UNBILLED_SECONDS", 0)
    with pytest.raises(ModelError) as raised:
        complete(Endpoint(WebError("timed out", transient=True)))
    assert raised.value.billed


def test_over_real_http_a_redirect_does_not_carry_the_key_away():
    def respond(request):
        if request.path == "/v1/chat/completions":
            return 200, {}, chat().body
        return 307, {"Location": "/v1/chat/completions"}, b""

    with loopback(respond) as server:
        assert complete(HttpWeb(), f"{server.url}/v1").text == "Hi"
        with pytest.raises(ModelError, match="307"):
            complete(HttpWeb(), f"{server.url}/moved")
    assert len(server.requests) == 2
