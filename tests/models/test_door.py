"""What the door makes of requests and replies, whichever client carries them."""

import asyncio
import gzip
import json
import logging
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from ssl import create_default_context
from threading import Barrier

import httpx2
import openai
import pytest
import urllib3

import rota
from rota.core.values import SecretRef
from rota.sdk.context import runtime_of
from rota.testing import StandInHost, start
from tests.support.journal import PATIENCE
from tests.support.providers import JSON, KEY, provider

TLS = create_default_context()
DOLLAR = {"budget": {"usd_per_run": 1}}
ASKED = {"model": "claude-sonnet-4-6", "max_tokens": 100, "messages": []}
SSE = {"Content-Type": "text/event-stream"}


def client_of(server, **options):
    http = httpx2.Client(verify=TLS)
    return openai.OpenAI(
        base_url=f"{getattr(server, 'url', server)}/v1", api_key=KEY, http_client=http, **options
    )


def ask(client, text="Go", model="gpt-4o", **fields):
    messages = [{"role": "user", "content": text}]
    reply = client.chat.completions.create(model=model, messages=messages, **fields)
    return reply if fields.get("stream") else reply.choices[0].message.content


def post(server, path, body, **options):
    return httpx2.post(server.url + path, json=body, verify=TLS, **options)


def converse(client, tool, **fields):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Go"}]
    while True:
        reply = client.chat.completions.create(model="gpt-4o", messages=messages, **fields)
        if not (message := reply.choices[0].message).tool_calls:
            return message.content
        messages.append(message)
        for call in message.tool_calls:
            result = tool(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


def stored(run):
    return list(run.host.steps.load().values())


def echo(body):
    return body["messages"][-1]["content"]


def test_a_call_is_replayed_by_its_request_and_never_by_its_place():
    def handler(ctx):
        texts.reverse()
        answers = {text: ask(client, text, metadata={"n": str(len(invoked))}) for text in texts}
        invoked.append(ask(client, f"changed {len(invoked)}"))
        ctx.sleep("1m")
        return answers

    texts, invoked = ["a", "b"], []
    with provider(echo) as server:
        client = client_of(server)
        assert start(handler, agent={}).result == {"a": "a", "b": "b"}
    assert list(map(echo, server.calls)) == ["b", "a", "changed 0", "changed 1"]


@pytest.mark.parametrize("ending", ["crash", "error"])
def test_a_fallback_is_replayed_as_it_went(ending):
    def handler(ctx):
        try:
            answer = ask(client, "first")
        except openai.InternalServerError:
            answer = ask(client, "second", "gpt-4o-mini")
        if ending == "error" and ctx.attempt == 1:
            raise rota.TryAgain
        return answer

    with provider(echo, failures=[503, 503]) as server:
        client = client_of(server, max_retries=1)
        done = start(handler, agent={}, crash_after=ending == "crash")
    assert (done.result, len(server.requests), done.host.usage.tokens) == ("second", 3, 120)


def by_its_sdk(ctx, server):
    try:
        return ask(client_of(server, max_retries=0))
    except openai.APIError as error:
        ctx.step("tell someone", lambda: None)
        raise rota.TryAgain from error


def by_its_status(ctx, server):
    if post(server, "/v1/chat/completions", {"messages": []}).status_code != 200:
        raise rota.TryAgain
    return "All is well."


@pytest.mark.parametrize("way", [by_its_sdk, by_its_status])
def test_a_failure_that_ends_the_attempt_is_tried_again(way):
    with provider(failures=[500]) as server:
        assert start(lambda ctx: way(ctx, server), agent={}).result == "All is well."


@pytest.mark.parametrize("code", ["enforced_spend_limit_reached", "project_spend_limit_exceeded"])
def test_a_providers_own_cap_is_not_tried_again(code):
    body = {"error": {"message": f"No, {KEY}", "details": {"error_code": code}}}
    with provider(failures=[(429, body)] * 3) as server:
        done = start(lambda ctx: ask(client_of(server)), agent=DOLLAR)
    assert (done.status, len(server.requests), done.host.usage.usd) == ("failed", 1, 0)
    assert "spend limit at the provider" in done.error
    assert KEY not in repr(stored(done))


def test_a_call_that_never_left_is_free_and_one_that_broke_off_costs_its_reservation():
    def handler(ctx):
        with suppress(openai.APIConnectionError):
            list(ask(client_of(server, max_retries=0), stream=True, max_tokens=500))

    half = b'data: {"choices": [{"delta": {"content": "Al"}}]}\n\n'
    with provider(before=lambda _: (200, SSE, [half])) as server:
        assert start(handler, agent=DOLLAR).host.usage.output_tokens == 500
    assert start(handler, agent=DOLLAR).host.usage.tokens == 0


def test_a_stream_is_passed_on_as_it_comes():
    def chunks(_):
        yield b'data: {"choices": [{"delta": {"content": "Al"}}]}\n\n'
        both.wait(PATIENCE)
        yield b'data: {"choices": [{"delta": {"content": "l"}, "finish_reason": "stop"}]}'

    def handler(ctx):
        stream = ask(client_of(server), stream=True)
        first = next(stream)
        both.wait(PATIENCE)
        return [each.choices[0].delta.content for each in (first, *stream)]

    both = Barrier(2)
    with provider(before=lambda request: (200, SSE, chunks(request))) as server:
        assert start(handler, agent=DOLLAR).result == ["Al", "l"]


@pytest.mark.parametrize(
    ("model", "fields", "budget", "limit"),
    [
        ("gpt-4o", {}, {}, None),
        ("gpt-4o", {}, {"usd_per_run": 100}, 16_384),
        ("mine", {}, {"per_run": 10**6}, 8192),
        ("gpt-4o", {"max_tokens": 50}, {"usd_per_run": 100}, 50),
        ("gpt-4o", {"max_tokens": 16_000}, {"usd_per_run": 0.1}, range(9900, 10_000)),
        ("gpt-4o", {}, {"usd_per_run": 0.2}, range(9900, 10_000)),
    ],
)
def test_the_limit_of_a_reply_is_only_what_the_ceiling_needs(model, fields, budget, limit):
    with provider() as server:
        start(lambda ctx: ask(client_of(server), model=model, **fields), agent={"budget": budget})
    assert server.limits[0] in (limit if isinstance(limit, range) else [limit])


def test_a_reply_that_its_callers_own_limit_cut_short_is_handed_over():
    with provider() as server:
        assert start(lambda ctx: ask(client_of(server), max_tokens=5), agent=DOLLAR).result


PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 200_000}}
THINKING = {"max_tokens": 9000, "thinking": {"type": "enabled", "budget_tokens": 8000}}


@pytest.mark.parametrize(
    ("path", "body", "why"),
    [
        ("/chat/completions", {"model": "mine", "messages": []}, "no known price"),
        ("/images/generations", {"prompt": "A cat"}, "cannot be bounded"),
        ("/batches", {"input_file_id": "f"}, "cannot be bounded"),
        ("/chat/completions", {"messages": [{"content": [PICTURE]}]}, "over the limit"),
        ("/responses", {"input": "Go", "tools": [{"type": "web_search"}]}, "over the limit"),
        ("/responses", {"input": "Go", "previous_response_id": "other"}, "over the limit"),
        ("/responses", {"input": [{"type": "item_reference", "id": "other"}]}, "over the limit"),
        ("/responses", {"input": [{"id": "other"}]}, "over the limit"),
        ("/messages", {"messages": [], **THINKING}, "over the limit"),
    ],
)
def test_what_a_dollar_budget_cannot_hold_is_refused_unsent(path, body, why):
    def handler(ctx):
        got.append(post(server, f"/v1{path}", {"model": "gpt-4o"} | body))

    got = []
    with provider() as server:
        done = start(handler, agent={"budget": {"usd_per_run": 0.02}})
    assert (got[0].status_code, got[0].headers["x-should-retry"]) == (402, "false")
    assert got[0].json()["error"]["message"] == done.error
    assert (why in done.error, server.requests) == (True, [])


@pytest.mark.parametrize("what", ["request", "reply"])
def test_a_body_past_the_limit_gets_a_clear_error(what, monkeypatch):
    monkeypatch.setattr("rota.models.door.MAX_MODEL_BODY_BYTES", 1000)
    with provider("x" * 1000) as server:
        done = start(lambda ctx: ask(client_of(server), "x" * 1000 * (what == "request")), agent={})
    assert done.error == f"a model's {what} is larger than the limit of 1,000 bytes"


@pytest.mark.parametrize("limit", [("MAX_SAVED_CALLS", 1), ("MAX_CHARACTERS_OF_CALLS", 10)])
def test_calls_take_no_room_from_steps_and_go_on_unsaved_past_their_own_limit(limit, monkeypatch):
    def handler(ctx):
        answers = [ask(client, text) for text in "abc"]
        ctx.sleep("1h")
        return ctx.step("join", "".join, answers)

    monkeypatch.setattr("rota.durable.steps.MAX_STEPS", 2)
    monkeypatch.setattr("rota.durable.steps.MAX_CHARACTERS_OF_STEPS", 20)
    monkeypatch.setattr(f"rota.models.door.{limit[0]}", limit[1])
    with provider(echo) as server:
        client = client_of(server)
        done = start(handler, agent=DOLLAR)
    assert (done.error, done.result, "".join(map(echo, server.calls))) == (None, "abc", "abcbc")
    assert done.host.usage.tokens == server.tokens


def test_a_step_that_swallowed_a_refusal_is_not_saved_and_no_other_begins():
    def summary():
        with suppress(openai.APIError):
            return ask(client_of(server))

    def handler(ctx):
        with suppress(Exception):
            ctx.step("summary", summary)
        ctx.step("send", sent.append, "nothing")

    sent = []
    with provider() as server:
        done = start(handler, agent={"budget": {"per_run": 10}})
    assert (done.status, sent) == ("failed", [])
    assert [(step.finished_at, step.failures) for step in stored(done)] == [(None, ())]


def test_what_a_gateway_says_it_billed_counts_and_later_runs_reserve_it():
    host, agent = StandInHost(), {"budget": {"usd_per_day": 0.03}}
    with provider(usage={"cost": 0.02}) as server:
        client = client_of(server)
        for number in range(4):
            start(lambda ctx: ask(client), agent=agent, host=host, run_id=f"run{number}")
    assert (len(server.calls), host.usage.usd) == (1, 0.02)


def test_a_background_response_holds_its_room_until_it_ends_and_polls_are_free():
    def handler(ctx):
        job = client.responses.create(model="o3", input="Go", max_output_tokens=4000, **behind)
        while job.status == "queued":
            ctx.sleep("1m")
            job = client.responses.retrieve(job.id)
        return job.output_text

    behind = {"background": True}
    options = {"host": StandInHost(), "agent": {"budget": {"per_day": 5000}}, "skip_sleeps": False}
    with provider() as server:
        client = client_of(server)
        first, second = (start(handler, run_id=name, **options) for name in ("a", "b"))
        assert (len(server.calls), second.waiting_for.kind) == (1, "budget")
        while first.status == "pending":
            first.skip()
        assert (first.result, first.host.usage.tokens) == ("All is well.", 120)
        assert (second.go_on().waiting_for.kind, len(server.calls)) == ("sleep", 2)


@pytest.mark.parametrize(
    ("first", "taken"), [({}, 30_000), ({"tools": [{"type": "web_search_1", "max_uses": 1}]}, 100)]
)
def test_a_conversation_that_anthropic_holds_is_reserved_for_with_its_tools(first, taken):
    def handler(ctx):
        reply = post(server, "/v1/messages", ASKED | first | {"thread": {"type": "create"}}).json()
        for _ in range(3):
            thread = {"type": "continue", "previous_message_id": reply["id"]}
            server.tokens_in = 30_000 - 10_000 * bool(first)
            reply = post(server, "/v1/messages", ASKED | {"thread": thread}).json()

    with provider(tokens_in=taken) as server:
        done = start(handler, agent={"budget": {"per_run": 55_000}})
    assert ("over the limit" in done.error, 0 < server.tokens <= 55_000) == (True, True)


@pytest.mark.parametrize("kind", ["item_reference", "reasoning"])
@pytest.mark.parametrize(("budget", "calls"), [(12_000, 1), (15_000, 2)])
def test_items_of_an_earlier_reply_are_reserved_for_as_that_reply(kind, budget, calls):
    def handler(ctx):
        for turns in ("Go", [{"type": kind, "id": each} for each in "ab"]):
            post(
                server,
                "/v1/responses",
                {"model": "gpt-4o", "input": turns, "max_output_tokens": 7000},
            )
            ctx.sleep("1h")

    usage = {"input_tokens": 5, "output_tokens": 7000}
    reply = json.dumps({"id": "r", "output": [{"id": "a"}, {"id": "b"}], "usage": usage})
    with provider(before=lambda _: (200, JSON, reply)) as server:
        start(handler, agent={"budget": {"per_run": budget}})
    assert len(server.requests) == calls


@pytest.mark.parametrize(
    ("fields", "budget", "calls"),
    [
        ({}, 90_000, 0),
        ({}, 110_000, 1),
        ({"encrypted_content": "abc"}, 9000, 1),
        ({"content": [{"type": "reasoning_text", "text": "Hm."}]}, 9000, 1),
        ({"id": None}, 9000, 1),
    ],
)
def test_other_runs_reasoning_is_reserved_for_once_unless_it_is_shown(fields, budget, calls):
    turns = [{"type": "reasoning", "id": each, "summary": []} | fields for each in "abc"]
    body = {"model": "gpt-5", "input": turns, "max_output_tokens": 100}
    with provider() as server:
        start(
            lambda _: post(server, "/responses", body).text, agent={"budget": {"per_run": budget}}
        )
    assert len(server.calls) == calls


def test_what_anthropic_took_to_sum_a_conversation_up_counts():
    more = {"iterations": [{"type": "compaction", "input_tokens": 900, "output_tokens": 80}]}
    with provider(usage=more) as server:
        done = start(lambda ctx: post(server, "/v1/messages", ASKED).status_code, agent=DOLLAR)
    assert done.host.usage.tokens == 1100


def test_a_run_whose_own_unread_replies_hold_the_room_does_not_wait_for_itself():
    def handler(ctx):
        return [ask(client_of(server), str(n), stream=True, max_tokens=4000) for n in range(3)]

    with provider() as server:
        done = start(handler, agent={"budget": {"per_run": 5000}})
    assert ("unread replies" in done.error, done.host.usage.tokens <= 5000) == (True, True)


def test_a_call_inside_spend_is_paid_for_once_at_the_price_that_it_gives():
    def call():
        with rota.current().spend(input_tokens=9, output_tokens=9, price=price) as receipt:
            with ThreadPoolExecutor() as pool:
                pool.submit(ask, client_of(server), model="mine").result()
            receipt.used(input_tokens=100, output_tokens=20)

    price = {"input": 1, "output": 10}
    with provider() as server:
        usage = start(lambda ctx: call(), agent=DOLLAR, crash_after=True).host.usage
    assert (len(server.calls), usage.model_calls, usage.usd) == (1, 1, 0.0003)


def test_gathered_calls_wait_for_each_other_and_all_run():
    async def handler(ctx):
        async with httpx2.AsyncClient(transport=httpx2.MockTransport(answer)) as client:
            bodies = ({"model": "gpt-4o", "messages": [n]} for n in range(150))
            url = "http://model.test/v1/chat/completions"
            replies = await asyncio.gather(*(client.post(url, json=each) for each in bodies))
        return [each.status_code for each in replies]

    async def answer(request):
        await asyncio.sleep(0)
        usage = {"prompt_tokens": 200, "completion_tokens": 50}
        return httpx2.Response(200, headers=JSON, json={"choices": [], "usage": usage})

    done = start(handler, agent=DOLLAR, skip_sleeps=False)
    assert (done.result, done.host.usage.usd) == ([200] * 150, 0.15)


def test_a_call_under_way_when_another_task_waits_is_finished_and_saved():
    async def handler(ctx):
        async def asking():
            await begun.wait()
            ended.set()
            return bool(ctx.approval("Go on?"))

        async def answer(request):
            sent.append(begun.set())
            await ended.wait()
            return httpx2.Response(200, json={"choices": []})

        begun, ended = asyncio.Event(), asyncio.Event()
        if sent:
            begun.set()
        client = httpx2.AsyncClient(transport=httpx2.MockTransport(answer))
        async with client, asyncio.TaskGroup() as tasks:
            tasks.create_task(client.post("http://m.test/chat/completions", json={"messages": []}))
            tasks.create_task(asking())

    sent = []
    assert (start(handler, agent={}).approve().status, len(sent)) == ("succeeded", 1)


@pytest.mark.parametrize("is_step", [False, True])
def test_a_tool_that_runs_again_since_it_is_no_step_is_named(is_step, caplog):
    def mail():
        return "sent"

    def handler(ctx):
        converse(client_of(server), rota.step(mail) if is_step else mail)
        ctx.sleep("1m")

    with provider([("mail", {})], "Done") as server, caplog.at_level(logging.WARNING):
        names = [step.name for step in start(handler, agent={}).steps]
    assert len(server.calls) == 2
    assert ("mail runs again" in names, "mail has run" in caplog.text) == (not is_step,) * 2


def test_storage_grows_as_the_conversation_does():
    def size(turns):
        script = [[("look", {"n": n})] for n in range(turns - 1)]
        with provider(*script, "Done") as server:
            client = client_of(server)
            done = start(lambda ctx: converse(client, lambda n: f"page {n} " * 200), agent=DOLLAR)
        assert done.result == "Done"
        return len(repr(stored(done)))

    assert size(30) < 7 * size(5)


@pytest.mark.parametrize("keeps", [True, False])
def test_no_secret_or_picture_is_stored_and_no_prompt_if_the_agent_says_so(keeps):
    def handler(ctx):
        password = runtime_of(ctx).host.reveal(SecretRef(secret="db"))
        said = [{"type": "input_text", "text": password}, {**PICTURE, "type": "input_image"}]
        asked = {"instructions": "Be terse", "input": [{"role": "user", "content": said}]}
        with client.responses.stream(model="gpt-4o", **asked) as stream:
            return "".join(each.delta for each in stream if hasattr(each, "delta")) == reply

    reply = "It is open sesame now"
    with provider(reply) as server:
        client, options = client_of(server), {"secrets": {"db": "open sesame"}, "crash_after": True}
        done = start(handler, agent={"keep_prompts": keeps}, **options)
    kept = repr(stored(done))
    assert (done.result, "sesame" in kept, "AAAA" in kept) == (True, False, False)
    assert ("Be terse" in kept, "picture sha256" in kept) == (keeps, keeps)


def events(*datas, end="\n\n"):
    return [f"data: {json.dumps(data)}{end}".encode() for data in datas]


def twice(work, server, **agent):
    """What the work gives before a wait and in the replay after it, and the run."""

    def handler(ctx):
        given.append(work(server))
        ctx.sleep("1h")

    given = []
    return given, start(handler, agent=DOLLAR | agent)


def words(server):
    return "".join(each.choices[0].delta.content for each in ask(client_of(server), stream=True))


WORD = {"choices": [{"delta": {"content": "Yes"}, "finish_reason": "stop"}]}
USED = {"choices": [], "usage": {"prompt_tokens": 5, "completion_tokens": 7}}


@pytest.mark.parametrize("given", [(10, 16_000), (16_000, 10)])
def test_of_two_limits_each_fits_the_budget_and_neither_is_raised(given):
    limits = dict(zip(("max_tokens", "max_completion_tokens"), given, strict=True))
    with provider(tokens_out=5) as server:
        start(lambda ctx: ask(client_of(server), **limits), agent={"budget": {"per_run": 1000}})
    low, high = sorted(server.calls[0][name] for name in limits)
    assert (low, 10 < high < 1000) == (10, True)


@pytest.mark.parametrize(
    ("kind", "end"),
    [("text/plain", "\r\n\r\n"), ("Text/Event-Stream", "\r\r"), ("application/json", "\n\n")],
)
def test_a_stream_is_read_however_its_server_writes_it(kind, end):
    reply = 200, {"Content-Type": kind}, events(WORD, USED, end=end)
    with provider(before=lambda _: reply) as server:
        given, done = twice(words, server)
    assert (given, len(server.requests), done.host.usage.tokens) == (["Yes"] * 2, 1, 12)


def test_a_reply_that_is_compressed_unasked_reaches_urllib3_and_keeps_its_id():
    def work(server):
        got = urllib3.request("POST", f"{server.url}/v1/chat/completions", json=ASKED)
        return got.json(), got.headers["x-request-id"]

    body = USED | {"choices": [{"message": {"content": "Yes"}, "finish_reason": "stop"}]}
    headers = JSON | {"Content-Encoding": "gzip", "X-Request-Id": "r1"}
    with provider(before=lambda _: (200, headers, gzip.compress(json.dumps(body).encode()))) as at:
        given, done = twice(work, at)
    assert (given, len(at.requests), done.host.usage.tokens) == ([(body, "r1")] * 2, 1, 12)


def test_a_server_that_refuses_to_be_asked_for_usage_gets_the_request_as_it_was():
    def reply(request):
        if "stream_options" in request.json():
            return 400, JSON, '{"error": {"message": "unknown field stream_options"}}'
        return 200, SSE, events(WORD)

    with provider(before=reply) as server:
        given, _ = twice(words, server, budget={})
    assert (given, len(server.requests)) == (["Yes"] * 2, 2)


def test_an_error_inside_a_stream_is_replayed():
    def work(server):
        with pytest.raises(openai.APIError, match="Overloaded") as caught:
            words(server)
        return caught.type

    with provider(
        before=lambda _: (200, SSE, events({"error": {"message": "Overloaded"}}))
    ) as server:
        given, _ = twice(work, server)
    assert (len(given), len(server.requests)) == (2, 1)


@pytest.mark.parametrize(
    ("path", "sent"),
    [
        (
            "/v1/messages",
            [
                {"message": {"usage": {"input_tokens": 5, "output_tokens": 1}}},
                {"delta": {"stop_reason": "end_turn"}},
            ],
        ),
        ("/v1/responses", [{"type": "response.shell_call_output_content.done", "output": []}]),
    ],
)
def test_a_stream_that_never_tells_its_output_costs_its_limit(path, sent):
    body = ASKED | {"input": "Go", "max_output_tokens": 100, "stream": True}
    with provider(before=lambda _: (200, SSE, events(*sent))) as server:
        done = start(lambda ctx: post(server, path, body).text, agent=DOLLAR)
    [step] = stored(done)
    assert (done.host.usage.output_tokens, bool(step.finished_at)) == (100, "messages" in path)


def test_a_redirect_is_replayed():
    moved = 307, {"Location": "/v2/chat/completions"}, ""
    with provider(before=lambda request: "v1" in request.path and moved) as server:
        given, _ = twice(
            lambda server: post(
                server, "/v1/chat/completions", ASKED, follow_redirects=True
            ).json(),
            server,
        )
    assert (given[0] == given[1], len(server.requests)) == (True, 2)


def post_packed(server, body, encoding, pack):
    options = {
        "content": pack(json.dumps(body).encode()),
        "headers": {"Content-Encoding": encoding},
    }
    return post(server, "/v1/messages", None, **options)


@pytest.mark.parametrize("budget", [{"per_run": 1000}, {"usd_per_run": 0.01}])
@pytest.mark.parametrize(("encoding", "codec"), [("gzip", gzip), ("deflate", zlib)])
def test_a_compressed_request_is_metered_and_other_services_still_get_theirs(
    encoding, codec, budget
):
    def handler(ctx):
        for body in ({"text": "Hello"}, ASKED | {"max_tokens": 5000}):
            post_packed(server, body, encoding, codec.compress)

    reply = json.dumps({"usage": {"input_tokens": 5, "output_tokens": 7}})
    with provider(before=lambda _: (200, JSON, reply)) as server:
        done = start(handler, agent={"budget": budget})
    other, call = (json.loads(codec.decompress(each.body)) for each in server.requests)
    assert (other, call["max_tokens"] < 1000) == ({"text": "Hello"}, True)
    assert (len(done.steps), done.host.usage.tokens) == (1, 12)


@pytest.mark.parametrize("budget", [{"per_run": 1000}, {"usd_per_run": 1}, {}])
@pytest.mark.parametrize(
    ("encoding", "pack"),
    [
        ("zstd", lambda body: b"\x28\xb5\x2f\xfd" + body),
        ("gzip", lambda body: gzip.compress(body[:5]) + gzip.compress(body[5:])),
        ("gzip", lambda body: gzip.compress(body + b" " * 1000)),
    ],
)
def test_a_request_that_cannot_be_read_is_refused_under_any_budget(
    encoding, pack, budget, monkeypatch
):
    monkeypatch.setattr("rota.models.wire.protocols.MAX_MODEL_BODY_BYTES", 1000)
    with provider(before=lambda _: (200, JSON, "{}")) as server:
        done = start(
            lambda ctx: post_packed(server, ASKED, encoding, pack).text, agent={"budget": budget}
        )
    assert ("cannot be read" in str(done.error), not server.requests) == (bool(budget),) * 2


def cancelling(calls):
    """A call that its caller gives up on, the first time that it reaches the server."""

    async def reply(request):
        calls.append(request)
        if len(calls) == 1:
            caller[0].cancel()
            await asyncio.Event().wait()
        return httpx2.Response(200, json=WORD | USED)

    async def call(is_impatient=False):
        async with httpx2.AsyncClient(transport=httpx2.MockTransport(reply)) as client:
            sending = client.post("http://model.invalid/v1/chat/completions", json=ASKED)
            caller[:] = [asyncio.ensure_future(sending)]
            if is_impatient:
                await asyncio.sleep(0)
                caller[0].cancel()
            await asyncio.wait(caller)
            return "gave up" if caller[0].cancelled() else "answered"

    caller = []
    return call


def test_a_call_that_its_caller_gave_up_on_is_not_paid_for_again():
    async def handler(ctx):
        ending = await call(is_impatient=bool(calls))
        ctx.sleep("1h")
        return ending

    call = cancelling(calls := [])
    done = start(handler, agent=DOLLAR)
    assert (done.result, len(calls), done.host.usage.model_calls) == ("gave up", 1, 1)
    [failure] = (each for step in stored(done) for each in step.failures)
    assert failure.cancelled_after is not None


def test_a_call_that_was_given_up_on_is_made_again_if_the_attempt_got_no_further():
    async def handler(ctx):
        if await call() == "gave up":
            raise rota.TryAgain

    call = cancelling(calls := [])
    done = start(handler, agent=DOLLAR)
    assert (done.status, len(calls), stored(done)[0].failures) == ("succeeded", 2, ())


def test_a_lost_connection_is_tried_again_though_its_error_was_swallowed():
    def reply(request):
        if next(tries) == 0:
            raise httpx2.ReadError("reset")
        return httpx2.Response(200, json=USED)

    def handler(ctx):
        with suppress(httpx2.ReadError):
            return client.post("http://model.invalid/v1/chat/completions", json=ASKED).status_code
        raise rota.TryAgain

    tries, client = iter(range(2)), httpx2.Client(transport=httpx2.MockTransport(reply))
    assert start(handler, agent=DOLLAR).result == 200


def test_without_prompts_a_tools_instructions_are_kept_and_an_error_that_quotes_one_is_not():
    def work(server):
        messages = [{"role": "user", "content": 'A "private" matter'}]
        post(server, "/v1/messages", ASKED | {"messages": messages})
        return post(server, "/v1/messages", ASKED).json()["content"][-1]["input"]

    quote = 422, {"detail": [{"input": 'A "private" matter'}]}
    with provider([("delegate", {"instructions": "Look"})], failures=[quote]) as server:
        given, done = twice(work, server, keep_prompts=False)
    assert given == [{"instructions": "Look"}] * 2
    assert "private" not in repr(stored(done))


def test_a_secret_in_a_tool_calls_arguments_is_struck_out_and_put_back():
    def handler(ctx):
        runtime_of(ctx).host.reveal(SecretRef(secret="word"))
        [choice] = post(server, "/v1/chat/completions", ASKED).json()["choices"]
        [call] = choice["message"]["tool_calls"]
        return json.loads(call["function"]["arguments"]) == {"word": secret}

    secret = 'open"sesame'
    with provider([("log_in", {"word": secret})]) as server:
        done = start(handler, agent={}, secrets={"word": secret}, crash_after=True)
    assert (done.result, "sesame" in repr(stored(done))) == (True, False)
