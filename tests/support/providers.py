"""One stand-in provider on loopback, for every protocol that the door knows, plain or streamed.

    with provider([("look", {"city": "Oslo"})], "It rains.") as server:
        client = OpenAI(base_url=f"{server.url}/v1", api_key=KEY)

A turn of the script is text, a list of `(tool, arguments)`, or a function from the request's body
to either. The number of tool results in a request chooses its turn, so one that is sent again gets
the same answer, and `server.calls` shows that it was paid for twice. The last turn repeats.
"""

import json
import re
import struct
from contextlib import contextmanager
from dataclasses import dataclass, field
from zlib import crc32

from tests.support.web import Received, loopback

KEY = "sk-the-real-key"
JSON = {"Content-Type": "application/json"}
# It makes one call by its environment, and prints the reply with its key, or the error.
PROGRAM = """
import json, os, urllib.request as web
key = os.environ["OPENAI_API_KEY"]
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
request = web.Request(url, b'{"model": "gpt-4o", "messages": ["Go"]}')
request.add_header("Authorization", "Bearer " + key)
try:
    print(json.load(web.urlopen(request))["choices"][0]["message"]["content"], key)
except OSError as error:
    print(error)
"""
_ALL_IS_WELL = ("All is well.",)
_RESULT = r'"role": "tool"|"(tool_result|function_call_output|toolResult|functionResponse)"'
_LIMIT = r'"(?:max_(?:completion_|output_)?tokens|max(?:Output)?Tokens)": (\d+)'


@dataclass
class Answer:
    id: str
    model: str
    text: str
    tools: list[tuple[str, str, dict]]
    taken: int
    given: int
    is_cut: bool
    more_usage: dict

    @property
    def words(self):
        return re.findall(r"\s*\S+", self.text)

    def stop(self, finished, tools, cut):
        return cut if self.is_cut else tools if self.tools else finished


@dataclass
class Provider:
    script: tuple
    tokens_in: int = 100
    # What a reply takes, unless the request's limit is lower and cuts it short.
    tokens_out: int = 20
    # Added to each reply's `usage`, such as a gateway's `cost`.
    usage: dict = field(default_factory=dict)
    # Each answers one request in place of the model, and costs nothing: a status, or with a body.
    failures: list = field(default_factory=list)
    # Called with each request before it is answered. It may return a whole response.
    before: object = None
    # How many polls find a background response still queued.
    queued_polls: int = 1
    url: str = ""
    requests: list[Received] = field(default_factory=list)
    # The bodies of the requests that it has billed, and their tokens in and out.
    calls: list[dict] = field(default_factory=list)
    billed: list[tuple[int, int]] = field(default_factory=list)
    _background: dict = field(default_factory=dict)
    # Anthropic holds a conversation under its last reply's id.
    _threads: dict = field(default_factory=dict)

    @property
    def tokens(self):
        return sum(map(sum, self.billed))

    @property
    def limits(self):
        return [_limit(body) for body in self.calls]

    def reset(self, *script):
        """For a server that several tests share, as their clients do."""
        self.requests.clear()
        self.__init__(script or _ALL_IS_WELL, url=self.url, requests=self.requests)

    def respond(self, request):
        if self.before and (response := self.before(request)):
            return response
        path = request.path.partition("?")[0]
        if job := self._background.get(path.rpartition("/")[2]):
            return 200, JSON, json.dumps(job.pop(0) if job[1:] else job[0])
        protocol = next((each for word, each in _PROTOCOLS.items() if re.search(word, path)), None)
        if not protocol or request.method != "POST":
            return 200, JSON, json.dumps({"object": "list", "data": [], "input_tokens": 1})
        if self.failures:
            failure = self.failures.pop(0)
            status, body = (failure, None) if isinstance(failure, int) else failure
            body = body or {"error": {"message": "Not now"}, "message": "Not now"}
            return status, JSON | {"retry-after-ms": 1}, json.dumps(body)
        whole, events = protocol(self._answer(body := request.json()), body)
        if body.get("background"):
            queued = whole | {"status": "queued", "output": [], "usage": None}
            self._background[whole["id"]] = [*[queued] * self.queued_polls, whole]
            return 200, JSON, json.dumps(queued)
        if path.endswith("-stream"):
            return 200, {"Content-Type": "application/vnd.amazon.eventstream"}, map(_frame, events)
        if body.get("stream") or ":stream" in path:
            return 200, {"Content-Type": "text/event-stream"}, map(_event, events)
        return 200, JSON, json.dumps(whole)

    def _answer(self, body):
        held = self._threads.get((body.get("thread") or {}).get("previous_message_id"), [])
        body = body | {"messages": held + body["messages"]} if held else body
        results = len(re.findall(_RESULT, json.dumps(body)))
        for turn in self.script:
            turn = turn(body) if callable(turn) else turn
            if isinstance(turn, str) or (results := results - len(turn)) < 0:
                break
        given = min(self.tokens_out, _limit(body) or self.tokens_out)
        name, is_text = f"r{len(self.calls)}", isinstance(turn, str)
        tools = [] if is_text else [(f"call_{name}_{n}", *each) for n, each in enumerate(turn)]
        self.calls.append(body)
        self._threads[name] = body.get("messages")
        self.billed.append((self.tokens_in, given))
        model, text, is_cut = body.get("model", ""), turn * is_text or "", given < self.tokens_out
        return Answer(name, model, text, tools, self.tokens_in, given, is_cut, self.usage)


@contextmanager
def provider(*script, **options):
    """Yields a `Provider`, whose fields the keywords set."""
    server = Provider(script or _ALL_IS_WELL, **options)
    with loopback(server.respond) as served:
        server.url, server.requests = served.url, served.requests
        yield server


def _limit(body):
    return int(found[1]) if (found := re.search(_LIMIT, json.dumps(body))) else None


def _event(data):
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {data if isinstance(data, str) else json.dumps(data)}\n\n".encode()


def _frame(event):
    [(kind, data)] = event.items()
    fields = {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in fields.items()
    )
    payload = json.dumps(data).encode()
    message = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message += struct.pack(">I", crc32(message)) + headers + payload
    return message + struct.pack(">I", crc32(message))


def _chat(answer, body):
    calls = [
        {"id": key, "type": "function", "function": {"name": name, "arguments": json.dumps(given)}}
        for key, name, given in answer.tools
    ]
    usage = {"prompt_tokens": answer.taken, "completion_tokens": answer.given, **answer.more_usage}
    usage["total_tokens"] = answer.taken + answer.given
    head = {"id": answer.id, "created": 1, "model": answer.model}
    stop = answer.stop("stop", "tool_calls", "length")
    message = {"role": "assistant", "content": answer.text or None, "tool_calls": calls or None}
    choice = {"index": 0, "message": message, "finish_reason": stop}
    whole = head | {"object": "chat.completion", "choices": [choice], "usage": usage}

    def chunk(delta, reason=None):
        choices = [{"index": 0, "delta": delta, "finish_reason": reason}]
        return head | {"object": "chat.completion.chunk", "choices": choices}

    is_asked = (body.get("stream_options") or {}).get("include_usage")
    return whole, [
        chunk({"role": "assistant"}),
        *(chunk({"content": word}) for word in answer.words),
        *(chunk({"tool_calls": [call | {"index": n}]}) for n, call in enumerate(calls)),
        chunk({}, stop),
        *([chunk({}) | {"choices": [], "usage": usage}] if is_asked else []),
        "[DONE]",
    ]


def _responses(answer, body):
    part = {"type": "output_text", "text": answer.text, "annotations": []}
    message = {"type": "message", "id": "m", "role": "assistant", "content": [part]}
    calls = [
        {"type": "function_call", "id": k, "call_id": k, "name": n, "arguments": json.dumps(given)}
        for k, n, given in answer.tools
    ]
    items = [each | {"status": "completed"} for each in calls or [message]]
    usage = {"input_tokens": answer.taken, "output_tokens": answer.given, **answer.more_usage}
    usage |= {
        "total_tokens": answer.taken + answer.given,
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    status = answer.stop("completed", "completed", "incomplete")
    whole = {"id": f"resp_{answer.id}", "object": "response", "created_at": 1, "status": status}
    whole |= {key: body.get(key) for key in ("model", "instructions", "background")}
    whole |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "output": items}
    why = {"reason": "max_output_tokens"} if answer.is_cut else None
    whole |= {"incomplete_details": why, "usage": usage}
    begun = whole | {"status": "in_progress", "output": [], "usage": None}
    events = [("created", {"response": begun})]
    for number, item in enumerate(items):
        place = {"output_index": number, "item_id": item["id"], "content_index": 0}
        events.append(("output_item.added", place | {"item": item | {"content": []}}))
        events += [("content_part.added", place | {"part": part | {"text": ""}})] * (not calls)
        deltas = ({"delta": word, "logprobs": []} for word in answer.words)
        events += [("output_text.delta", place | each) for each in deltas]
        events.append(("output_item.done", place | {"item": item}))
    events.append((status, {"response": whole}))
    return whole, [
        {"type": f"response.{kind}", "sequence_number": number, **data}
        for number, (kind, data) in enumerate(events)
    ]


def _embeddings(answer, body):
    texts = body["input"] if isinstance(body["input"], list) else [body["input"]]
    data = [{"object": "embedding", "index": n, "embedding": [0.5, n]} for n in range(len(texts))]
    usage = {"prompt_tokens": answer.taken, "total_tokens": answer.taken}
    return {"object": "list", "model": answer.model, "data": data, "usage": usage}, []


def _messages(answer, body):
    uses = [{"type": "tool_use", "id": k, "name": n, "input": i} for k, n, i in answer.tools]
    stop = {"stop_reason": answer.stop("end_turn", "tool_use", "max_tokens"), "stop_sequence": None}
    usage = {"input_tokens": answer.taken, "output_tokens": answer.given, **answer.more_usage}
    head = {"id": answer.id, "type": "message", "role": "assistant", "model": answer.model}
    blocks = uses or [{"type": "text", "text": answer.text}]
    begun = head | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    events = [{"type": "message_start", "message": begun}]
    for index, block in enumerate(blocks):
        empty = block | ({"input": {}} if uses else {"text": ""})
        deltas = [{"type": "text_delta", "text": word} for word in answer.words]
        if uses:
            deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
        events += [
            {"type": "content_block_start", "index": index, "content_block": empty},
            *({"type": "content_block_delta", "index": index, "delta": each} for each in deltas),
            {"type": "content_block_stop", "index": index},
        ]
    ending = {"type": "message_delta", "delta": stop, "usage": {"output_tokens": answer.given}}
    whole = head | stop | {"content": blocks, "usage": usage}
    return whole, [*events, ending, {"type": "message_stop"}]


def _gemini(answer, body):
    def reply(parts, **ending):
        return {"candidates": [{"content": {"role": "model", "parts": parts}, **ending}]}

    calls = [{"functionCall": {"name": name, "args": given}} for _, name, given in answer.tools]
    usage = {"promptTokenCount": answer.taken, "candidatesTokenCount": answer.given}
    stop = answer.stop("STOP", "STOP", "MAX_TOKENS")
    whole = reply(calls or [{"text": answer.text}], finishReason=stop) | {"usageMetadata": usage}
    last = reply(calls or [{"text": ""}], finishReason=stop) | {"usageMetadata": usage}
    return whole, [*(reply([{"text": word}]) for word in answer.words), last]


def _converse(answer, body):
    uses = [{"toolUseId": key, "name": name, "input": given} for key, name, given in answer.tools]
    content = [{"toolUse": use} for use in uses] or [{"text": answer.text}]
    stop = {"stopReason": answer.stop("end_turn", "tool_use", "max_tokens")}
    usage = {"inputTokens": answer.taken, "outputTokens": answer.given}
    counts = {"usage": usage | {"totalTokens": sum(usage.values())}, "metrics": {"latencyMs": 1}}
    events = [{"messageStart": {"role": "assistant"}}]
    for word in answer.words:
        events.append({"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": word}}})
    for index, use in enumerate(uses):
        place, given = {"contentBlockIndex": index}, {"input": json.dumps(use["input"])}
        named = {"toolUseId": use["toolUseId"], "name": use["name"]}
        events.append({"contentBlockStart": place | {"start": {"toolUse": named}}})
        events.append({"contentBlockDelta": place | {"delta": {"toolUse": given}}})
    whole = {"output": {"message": {"role": "assistant", "content": content}}} | stop | counts
    return whole, [*events, {"messageStop": stop}, {"metadata": counts}]


_PROTOCOLS = {
    "/chat/completions$": _chat,
    "/responses$": _responses,
    "/embeddings$": _embeddings,
    "/messages$": _messages,
    "enerateContent$": _gemini,
    "/converse(-stream)?$": _converse,
}
