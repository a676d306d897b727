"""A response as it comes, whole or in events, and a short form of it that can be given again."""

import json
import re
import struct
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import accumulate, pairwise
from typing import Any, NamedTuple
from zlib import crc32

from rota.core.payloads import JsonObject, json_or_none
from rota.models.wire.reports import at
from rota.models.wire.request import ReplySoFar, Wire
from rota.ports.loopback import Streamed

# Under these keys a stream sends a text in fragments.
_FRAGMENTS = {
    *("content", "text", "delta", "refusal", "arguments", "partial_json", "input"),
    *("thinking", "reasoning", "reasoning_content"),
}
# Random padding, which hides the length of each token from a listener.
_PADDING = ("obfuscation", "p")
_COUNTER = "sequence_number"
_EVENT_STARTS = (b"data:", b"event:", b":")
_SAVED_HEADERS = (
    *("content-type", "x-should-retry", "x-amzn-errortype", "location"),
    *("request-id", "x-request-id"),
)


class Incoming:
    """The response to one request. Until it has begun, it is an empty one."""

    def __init__(self, wire: Wire, *, keeps_prompt: bool) -> None:
        self._wire, self._keeps_prompt = wire, keeps_prompt
        self.status, self.headers = 0, dict[str, str]()
        self.reply, self._recording = ReplySoFar(), Recording()
        self.framing: ServerSent | None = None
        # All of a plain reply; of a stream, the last events, which wait until it is saved.
        self.kept = bytearray()

    @property
    def size(self) -> int:
        unfinished = self.framing.buffer if self.framing else b""
        return len(self.kept) + self._recording.size + len(unfinished)

    def begin(self, response: Streamed) -> None:
        self.status, self.headers = response.status, response.own_headers
        if response.status == 200:
            self.framing = _framing(self.headers, is_asked_for=bool(self._wire.body.get("stream")))

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        """The events that may be passed on now."""
        if not self.framing:
            self.kept += chunk
            return
        for raw, event in self.framing.split(chunk):
            self._wire.read(event.data, self.reply)
            self.reply.has_failed |= event.is_error
            if not self._wire.is_unasked(event.data):
                data = event.data if self._keeps_prompt else _without_prompt(event.data)
                self._recording.add(event._replace(data=data), len(raw))
                # An SDK reads no further than an end or an error.
                if self.reply.has_ended or self.reply.has_failed:
                    self.kept += raw
                else:
                    yield raw

    def end(self) -> None:
        if not self.framing and self.status == 200 and self.kept.startswith(_EVENT_STARTS):
            # Some servers label a stream as JSON.
            whole, self.kept, self.framing = bytes(self.kept), bytearray(), ServerSent()
            self.headers["content-type"] = "text/event-stream"
            self.kept[:0] = b"".join(self.feed(whole))
        if self.framing and self.framing.buffer:
            self.kept[:0] = b"".join(self.feed(self.framing.END))

    def stored(self, secrets: re.Pattern[str] | None) -> JsonObject:
        headers = {name: each for name, each in self.headers.items() if name in _SAVED_HEADERS}
        if self.framing:
            key, text = "events", json.dumps(self._recording.stored(secrets))
        else:
            key, text = "body", self.kept.decode(errors="replace")
            content = None if self._keeps_prompt else json_or_none(bytes(self.kept))
            text = text if (bare := _without_prompt(content)) is content else json.dumps(bare)
        return {"status": self.status, "headers": headers, key: text}


def replayed(stored: JsonObject, more_headers: dict[str, str]) -> Streamed:
    if framing := "events" in stored and _framing(stored["headers"], is_asked_for=True):
        chunks = list(map(framing.write, _played(json.loads(stored["events"]))))
    else:
        chunks = [stored["body"].encode()]
    return Streamed(stored["status"], stored["headers"] | more_headers, chunks)


class ServerEvent(NamedTuple):
    name: str
    # What its JSON says; else its text; None if it has no data.
    data: Any

    @property
    def is_error(self) -> bool:
        return self.name in ("error", "exception") or bool(at(self.data, "error"))


class ServerSent:
    """Server-sent events."""

    # For a last event that lacks its blank line.
    END = b"\n\n"
    _END = re.compile(rb"\r?\n\r?\n|\r\r")

    def __init__(self) -> None:
        self.buffer = bytearray()

    def split(self, chunk: bytes) -> Iterator[tuple[bytes, ServerEvent]]:
        """The events that a chunk completes, each with its bytes."""
        start = max(0, len(self.buffer) - 3)
        self.buffer += chunk
        while end := self._end(start):
            raw, start = bytes(self.buffer[:end]), 0
            del self.buffer[:end]
            yield raw, self._read(raw)

    def _end(self, start: int) -> int:
        found = self._END.search(self.buffer, start)
        return found.end() if found else 0

    def _read(self, raw: bytes) -> ServerEvent:
        fields = [line.partition(b":") for line in raw.splitlines()]
        name = next((value.strip() for key, _, value in fields if key == b"event"), b"")
        lines = [value.removeprefix(b" ") for key, _, value in fields if key == b"data"]
        return ServerEvent(
            name.decode(errors="replace"), _value(b"\n".join(lines)) if lines else None
        )

    def write(self, event: ServerEvent) -> bytes:
        text = event.data if isinstance(event.data, str) else json.dumps(event.data)
        name = f"event: {event.name}\n" if event.name else ""
        return f"{name}data: {text}\n\n".encode(errors="replace")


class Amazon(ServerSent):
    """AWS's binary event stream. An event is named `event` or `exception`, and holds its type."""

    def _end(self, start: int) -> int:
        size = max(16, int.from_bytes(self.buffer[:4]))
        return size if size <= len(self.buffer) else 0

    def _read(self, raw: bytes) -> ServerEvent:
        payload = 12 + int.from_bytes(raw[4:8])
        found = re.search(rb"(?s):(event|exception)-type\x07(..)", raw[12:payload])
        if not found:
            return ServerEvent("exception", {"internalServerException": {}})
        kind = raw[12 + found.end() :][: int.from_bytes(found[2])].decode(errors="replace")
        data = _value(raw[payload:-4])
        if kind == "chunk":
            # InvokeModel wraps each event of the model's own protocol.
            with suppress(TypeError, KeyError, ValueError):
                return ServerEvent(kind, _value(b64decode(data["bytes"])))
        return ServerEvent(found[1].decode(), {kind: _unpadded(data)})

    def write(self, event: ServerEvent) -> bytes:
        name, data = event
        if name == "chunk":
            name, data = "event", {name: {"bytes": b64encode(json.dumps(data).encode()).decode()}}
        [(kind, content)] = data.items()
        fields = {f":{name}-type": kind, ":content-type": "application/json", ":message-type": name}
        headers = b"".join(
            struct.pack(f">B{len(key)}sBH", len(key), key.encode(), 7, len(value)) + value.encode()
            for key, value in fields.items()
        )
        payload = json.dumps(content).encode()
        prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
        message = prelude + crc32(prelude).to_bytes(4) + headers + payload
        return message + crc32(message).to_bytes(4)


def _framing(headers: Mapping[str, str], *, is_asked_for: bool) -> ServerSent | None:
    """None for a reply that is no stream. Some servers do not say that theirs is one."""
    kind = headers.get("content-type", "").lower()
    if "amazon.eventstream" in kind:
        return Amazon()
    return ServerSent() if "event-stream" in kind or (is_asked_for and "json" not in kind) else None


class Recording:
    """Events that differ only in their fragments of text are kept once, with a count."""

    def __init__(self) -> None:
        self.size = 0
        self._runs: list[list[Any]] = []
        self._fragments: list[str] = []

    def add(self, event: ServerEvent, size: int) -> None:
        if event.data is None:
            return
        blank = _with_fragments(_unpadded(event.data), self._take)
        if self._runs and self._runs[-1][:2] == [event.name, blank]:
            self._runs[-1][2] += 1
        else:
            self._runs.append([event.name, blank, 1])
            self.size += size

    def stored(self, secrets: re.Pattern[str] | None) -> JsonObject:
        """No secret is left split between fragments, where it could not be struck out."""
        text = "".join(self._fragments)
        found = secrets.finditer(text) if secrets else ()
        later = {cut: each.end() for each in found for cut in range(each.start() + 1, each.end())}
        cuts = (later.get(cut, cut) for cut in accumulate(map(len, self._fragments), initial=0))
        return {"events": self._runs, "fragments": [text[a:b] for a, b in pairwise(cuts)]}

    def _take(self, fragment: str) -> str:
        self._fragments.append(fragment)
        self.size += len(fragment)
        return ""


def _played(stored: JsonObject) -> Iterator[ServerEvent]:
    fragments = iter(stored["fragments"])
    events = ((name, blank) for name, blank, count in stored["events"] for _ in range(count))
    for number, (name, blank) in enumerate(events):
        data = _with_fragments(blank, lambda _: next(fragments))
        is_counted = isinstance(data, dict) and _COUNTER in data
        yield ServerEvent(name, data | {_COUNTER: number} if is_counted else data)


def _with_fragments(value: Any, swap: Callable[[str], str], key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _with_fragments(each, swap, name) for name, each in value.items()}
    if isinstance(value, list):
        return [_with_fragments(each, swap) for each in value]
    return swap(value) if key in _FRAGMENTS and isinstance(value, str) else value


def _without_prompt(data: Any) -> Any:
    """A response, or an event that holds one, repeats the instructions that it was given."""
    if at(data, "response"):
        return data | {"response": _without_prompt(data["response"])}
    repeated = [key for key in ("instructions", "prompt") if at(data, key)]
    return data | dict.fromkeys(repeated) if repeated else data


def _unpadded(data: Any) -> Any:
    if not isinstance(data, dict):
        return data
    return {k: 0 if k == _COUNTER else each for k, each in data.items() if k not in _PADDING}


def _value(text: bytes) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text.decode(errors="replace")
