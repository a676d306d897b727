"""Real clients, which outlast a run, in handlers that know nothing of Rota."""

import asyncio
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import cache
from http.client import HTTPConnection
from http.cookiejar import CookieJar
from importlib import import_module
from ssl import create_default_context
from types import SimpleNamespace
from urllib.request import HTTPCookieProcessor, build_opener, urlopen

import aiohttp
import anthropic
import boto3
import httpx
import httpx2
import openai
import pytest
import requests
import urllib3

import rota
from rota.adapters.web import HttpWeb
from rota.sdk.context import runtime_of
from rota.testing import start
from tests.support.providers import KEY, provider

ASKED = [{"role": "user", "content": "How is it?"}]
CHAT = {"model": "gpt-4o", "messages": ASKED}
CLAUDE = {"model": "claude-sonnet-4-6", "messages": ASKED, "max_tokens": 8000}
GEMINI = {"contents": [{"role": "user", "parts": [{"text": "How is it?"}]}]}
NOVA = {
    "modelId": "amazon.nova-pro-v1:0",
    "messages": [{"role": "user", "content": [{"text": "How is it?"}]}],
}
# Making one for each client would take most of these tests' time.
TLS = create_default_context()


@pytest.fixture(scope="module")
def served():
    with provider() as server:
        for client in (gpt, claude, bedrock):
            client(server.url)
        yield server


@pytest.fixture
def server(served):
    served.reset()
    return served


@cache
def gpt(url):
    return openai.OpenAI(base_url=f"{url}/v1", api_key=KEY)


@cache
def claude(url):
    return anthropic.Anthropic(base_url=url, api_key=KEY)


@cache
def bedrock(url):
    return boto3.client("bedrock-runtime", endpoint_url=url, region_name="us-east-1")


def gemini_url(url, verb):
    return f"{url}/v1beta/models/gemini-2.5-flash:{verb}"


def gemini_text(lines):
    replies = (json.loads(line.removeprefix(b"data:")) for line in lines if line.strip())
    return "".join(each["candidates"][0]["content"]["parts"][0]["text"] for each in replies)


def chat(url):
    return gpt(url).chat.completions.create(**CHAT).choices[0].message.content


def chat_streamed(url):
    stream = gpt(url).chat.completions.create(**CHAT, stream=True)
    return "".join(each.choices[0].delta.content or "" for each in stream)


def chat_in_a_thread(url):
    with ThreadPoolExecutor() as pool:
        return pool.submit(chat, url).result()


async def chat_async_streamed(url):
    async with httpx2.AsyncClient(verify=TLS) as http:
        client = openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=KEY, http_client=http)
        stream = await client.chat.completions.create(**CHAT, stream=True)
        return "".join([each.choices[0].delta.content or "" async for each in stream])


def responses(url):
    return gpt(url).responses.create(model="gpt-4o", input="How is it?").output_text


def responses_streamed(url):
    with gpt(url).responses.stream(model="gpt-4o", input="How is it?") as stream:
        return stream.get_final_response().output_text


def messages_streamed(url):
    with claude(url).messages.stream(**CLAUDE) as stream:
        return stream.get_final_text()


def httpx_plain(url):
    got = httpx.post(gemini_url(url, "generateContent"), json=GEMINI, verify=TLS)
    return gemini_text([got.raise_for_status().content])


async def httpx_async(url):
    async with httpx.AsyncClient(verify=TLS) as client:
        got = await client.post(gemini_url(url, "generateContent"), json=GEMINI)
        return gemini_text([got.raise_for_status().content])


def requests_plain(url):
    got = requests.post(f"{url}/v1/chat/completions", json=CHAT)
    return got.json()["choices"][0]["message"]["content"]


def requests_streamed(url):
    got = requests.post(gemini_url(url, "streamGenerateContent?alt=sse"), json=GEMINI, stream=True)
    return gemini_text(got.iter_lines())


async def aiohttp_plain(url):
    async with aiohttp.ClientSession(url, raise_for_status=True) as session:
        got = await session.post("/v1/chat/completions", json=CHAT)
        return (await got.json())["choices"][0]["message"]["content"]


async def aiohttp_streamed(url):
    url = gemini_url(url, "streamGenerateContent?alt=sse")
    async with aiohttp.ClientSession() as session, session.post(url, json=GEMINI) as got:
        return gemini_text([line async for line in got.content])


def urllib_plain(url):
    with urlopen(gemini_url(url, "generateContent"), json.dumps(GEMINI).encode()) as got:
        return gemini_text([got.read()])


def http_client_streamed(url):
    with closing(HTTPConnection(url.removeprefix("http://"))) as connection:
        pieces = (each.encode() for each in json.JSONEncoder().iterencode(GEMINI))
        connection.request("POST", gemini_url("", "streamGenerateContent?alt=sse"), pieces)
        return gemini_text(connection.getresponse().read().splitlines())


def urllib3_plain(url):
    got = urllib3.request("POST", f"{url}/v1/chat/completions", json=CHAT)
    return got.json()["choices"][0]["message"]["content"]


def ctx_fetch(url):
    runtime_of(ctx := rota.current()).host.web = HttpWeb()
    got = ctx.fetch(f"{url}/v1/chat/completions", json=CHAT)
    return got.json()["choices"][0]["message"]["content"]


def converse(url):
    return bedrock(url).converse(**NOVA)["output"]["message"]["content"][0]["text"]


def converse_streamed(url):
    blocks = (
        each.get("contentBlockDelta") for each in bedrock(url).converse_stream(**NOVA)["stream"]
    )
    return "".join(each["delta"]["text"] for each in blocks if each)


WAYS = [
    *(chat_streamed, chat_in_a_thread, chat_async_streamed, responses, responses_streamed),
    *(messages_streamed, httpx_plain, httpx_async, requests_plain, requests_streamed),
    *(aiohttp_plain, aiohttp_streamed, converse, converse_streamed),
    *(urllib_plain, http_client_streamed, urllib3_plain, ctx_fetch),
]


def asked(way, server):
    answer = way(server.url)
    return asyncio.run(answer) if asyncio.iscoroutine(answer) else answer


@pytest.mark.parametrize("way", WAYS)
def test_a_call_is_counted_and_no_crash_has_it_paid_for_again(way, server):
    def handler(ctx):
        answers = [asked(way, server), asked(way, server)]
        ctx.sleep("1h")
        return answers

    done = start(handler, agent={"budget": {"usd_per_run": 1}}, crash_after=True)
    assert (done.error, done.result, done.crashes) == (None, ["All is well."] * 2, 2)
    assert (len(server.calls), done.host.usage.tokens) == (2, 240)
    assert done.host.usage.usd > 0


@pytest.mark.parametrize("way", WAYS)
def test_a_loop_that_swallows_errors_stops_at_the_cap_and_gets_no_reply_cut_short(way, server):
    def handler(ctx):
        for _ in range(5):
            with suppress(Exception):
                answers.append(asked(way, server))
        return "fine"

    server.tokens_out, answers = 900, []
    done = start(handler, agent={"budget": {"per_run": 2900}})
    assert (done.status, "over the limit" in done.error) == ("failed", True)
    assert (len(answers), len(server.calls)) == (2, 3)
    assert server.tokens == done.host.usage.tokens <= 2900


def test_embeddings_are_paid_for_once(server):
    def handler(ctx):
        reply = gpt(server.url).embeddings.create(model="text-embedding-3-large", input=["a", "b"])
        return reply.data[1].embedding

    done = start(handler, agent={}, crash_after=True)
    assert (done.result, len(server.calls), done.host.usage.usd) == ([0.5, 1], 1, 0.000013)


def test_a_changed_request_to_bedrock_is_signed_as_it_is_sent(server):
    def note(request, **_):
        signed.append(request.body)

    signed, events = [], bedrock(server.url).meta.events
    events.register("before-sign.bedrock-runtime.Converse", note)
    start(lambda ctx: converse(server.url), agent={"budget": {"per_run": 2000}})
    events.unregister("before-sign.bedrock-runtime.Converse", note)
    assert (server.requests[0].body, server.limits[0] < 2000) == (signed[-1], True)


def test_other_requests_pass_untouched_and_are_no_steps(server):
    def handler(ctx):
        requests.post(f"{server.url}/tasks/1/completions", data=b"not json")
        requests.post(f"{server.url}/mcp/messages/", json={"arguments": {"model": "Volvo"}})
        urlopen(f"{server.url}/tasks/2/completions", b"to=ann").close()
        requests.post(f"{server.url}/v1/messages/count_tokens", json=CLAUDE)
        return gpt(server.url).models.list().data

    done = start(handler, agent={"budget": {"usd_per_run": 0.000001}})
    assert (done.status, done.steps, len(server.requests)) == ("succeeded", [], 5)


def jar_of_requests(url):
    with requests.Session() as session:
        session.post(url, json=CHAT)
        return dict(session.cookies)


def jar_of_httpx(url):
    with httpx.Client(verify=TLS) as client:
        client.post(url, json=CHAT)
        return dict(client.cookies)


async def jar_of_aiohttp(url):
    async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as session:
        await session.post(url, json=CHAT)
        return {each.key: each.value for each in session.cookie_jar}


def jar_of_urllib(url):
    build_opener(HTTPCookieProcessor(jar := CookieJar())).open(
        url, json.dumps(CHAT).encode()
    ).close()
    return {each.name: each.value for each in jar}


@pytest.mark.parametrize("way", [jar_of_requests, jar_of_httpx, jar_of_aiohttp, jar_of_urllib])
def test_a_session_gets_each_cookie_of_a_reply_and_none_is_stored(way, server):
    cookies = {"Set-Cookie": "a=crumb; Expires=Fri, 01 Jan 2100 00:00:00 GMT", "set-cookie": "b=2"}
    server.before = lambda _: (200, cookies, '{"choices": []}')
    at = SimpleNamespace(url=f"{server.url}/v1/chat/completions")
    done = start(lambda ctx: asked(way, at), agent={})
    [step] = done.host.steps.load().values()
    assert (done.result, "crumb" in repr(step)) == ({"a": "crumb", "b": "2"}, False)


def test_an_action_with_no_agent_is_left_alone(server):
    done = start(lambda ctx: chat(server.url))
    assert (done.steps, server.calls) == ([], [CHAT])


def test_nothing_of_the_hook_outlives_the_attempt():
    def state():
        methods = [httpx2.HTTPTransport.handle_request, aiohttp.ClientSession._request]
        return [*methods, requests.adapters.HTTPAdapter.send, *sys.meta_path]

    before, during = state(), []
    start(lambda ctx: during.extend(state()) or 1 / 0, agent={})
    assert state() == before != during


def test_a_client_that_the_handler_imports_is_hooked_too(server, monkeypatch):
    def handler(ctx):
        with requests.Session() as session:
            session.mount("http://", import_module("requests.adapters").HTTPAdapter())
            session.post(f"{server.url}/v1/chat/completions", json=CHAT)

    monkeypatch.delitem(sys.modules, "requests.adapters")
    monkeypatch.setattr(requests, "adapters", requests.adapters)
    assert start(handler, agent={}).host.usage.tokens == 120
    assert not hasattr(requests.adapters.HTTPAdapter.send, "__wrapped__")
