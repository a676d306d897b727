"""What a prompt holds, and the most tokens that it can take.

The protocols' blocks differ in shape, so one reader serves them all, and pydantic-ai's messages.
"""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from rota.core.entities.budget import (
    TOKENS_AROUND_TURN,
    TOKENS_OF_PREAMBLE,
    TOKENS_OF_TOOL_PREAMBLE,
)
from rota.core.entities.transcript import Earlier, Said, ToolUse
from rota.core.ids import digest
from rota.core.payloads import JsonObject, canonical_json
from rota.models.wire.reports import at, text_at

# The worst case of what a request does not show: its bytes say little, and a URL or an id nothing.
WORST_TOKENS = {"picture": 10_000, "file": 100_000, "item": 100_000, "tool use": 20_000, "sound": 1}
# This model is cheap by the token, and makes up for it by the number in a picture.
_TOKENS_OF_A_MINIS_PICTURE = 50_000
# The default limit is a net and no ceiling, and would hold no file's worst case.
_LIKELY_TOKENS = {"picture": 5000, "file": 5000, "item": 5000, "tool use": 0, "sound": 1}

_ROLES = {"model": "assistant", "response": "assistant", "developer": "system", "request": "user"}
_HOLDERS = ("text", "content", "parts", "tool_calls")
# They say only where a provider's cache should end, and move on at each turn.
_CACHE_MARKS = ("cache_control", "cachePoint")


class _Turn(NamedTuple):
    # Of the turns so far.
    digest: str
    size: int
    # By their kinds.
    media: Counter[str]
    # The id of an item that the provider holds, and that the turn only stands for.
    stands_for: str


class Prompt:
    """`settings` is all else that the model may be told, such as its tools."""

    def __init__(self, model: str, system: Any, turns: Sequence[Any], settings: JsonObject) -> None:
        self._model = model
        self.said: list[Said] = []
        self._turns: list[_Turn] = []
        self._opening = self._read("", system, "system", json.dumps(settings, ensure_ascii=False))
        has_tools = settings.get("tools") or settings.get("toolConfig")
        self._preamble = TOKENS_OF_PREAMBLE + (TOKENS_OF_TOOL_PREAMBLE if has_tools else 0)
        so_far = model
        for turn in turns:
            self._turns.append(self._read(so_far, turn, "user"))
            so_far = self._turns[-1].digest
        # By these a later prompt knows the part of itself that has been counted.
        self.digests = so_far, self._opening.digest

    @property
    def sound(self) -> int:
        return sum(turn.media["sound"] for turn in self._turns)

    def allowances(self, *, is_strict: bool) -> dict[str, int]:
        if is_strict and "4o-mini" in self._model:
            return WORST_TOKENS | {"picture": _TOKENS_OF_A_MINIS_PICTURE}
        return WORST_TOKENS if is_strict else _LIKELY_TOKENS

    def most_tokens(self, earlier: Earlier, *, is_strict: bool) -> int:
        """A token for each byte, but for the turns whose tokens an earlier call has reported."""
        allowances = self.allowances(is_strict=is_strict)
        # By the number of its call: a reply counts once for all its items.
        held: dict[int | None, int] = {}

        def tokens(turn: _Turn) -> int:
            if call := earlier.items.get(turn.stands_for):
                # What its own tools found was its input.
                used = call.usage
                held[call.number] = used.tokens if call.own_tools else used.output_tokens
                return turn.size
            if turn.stands_for and not turn.media:
                # Other runs' reasoning, of which a history has some at each turn, counts as one.
                held[None] = allowances["item"]
            return turn.size + sum(n * allowances[kind] for kind, n in turn.media.items())

        opening, total = self._preamble + tokens(self._opening), 0
        for turn in reversed(self._turns):
            if (call := earlier.measured.get(turn.digest)) and call.measured:
                has_changed = call.measured[1] != self._opening.digest
                opening = call.usage.input_tokens + opening * has_changed
                break
            total += tokens(turn)
        return opening + total + sum(held.values())

    def _read(self, before: str, item: Any, role: str, more: str = "") -> _Turn:
        # Reasoning may come back without its tokens.
        has_tokens = at(item, "encrypted_content") or at(item, "content")
        is_bare = at(item, "type") == "reasoning" and not has_tokens
        stands_for = text_at(item, "id") if is_bare or _is_reference(item) else ""
        media = Counter(["item"] * _is_reference(item))
        item = _without_media(item, media)
        self.said += messages_in(item, role)
        text = json.dumps(item, ensure_ascii=False, separators=(",", ":")) + more
        size = TOKENS_AROUND_TURN + len(text.encode(errors="replace"))
        return _Turn(digest(before, text, length=16), size, media, stands_for)


def _is_reference(item: Any) -> bool:
    """Its type may be left out."""
    return bool(at(item, "id")) and (
        item.get("type") == "item_reference" or item.keys() <= {"id", "type"}
    )


def _without_media(value: Any, found: Counter[str]) -> Any:
    """With a digest in place of each picture, sound or file, which are counted by their kinds."""
    if isinstance(value, list):
        return [each for item in value if (each := _without_media(item, found)) != {}]
    if not isinstance(value, dict):
        return value
    if kind := _kind_of_media(value):
        data = canonical_json(value)
        # A sound takes far less than a token for each of its bytes.
        found[kind] += len(data) // 10 if kind == "sound" else 1
        return {"type": "text", "text": f"[{kind} sha256:{digest(data, length=16)}]"}
    return {k: _without_media(each, found) for k, each in value.items() if k not in _CACHE_MARKS}


def _kind_of_media(block: JsonObject) -> str | None:
    match block:
        case {"type": "image_url" | "input_image" | "computer_screenshot"}:
            return "picture"
        case {"type": "image", "source": dict()} | {"image": {"source": dict()}}:
            return "picture"
        case {"type": "input_audio"}:
            return "sound"
        case {"type": "document", "source": {"type": "base64" | "url" | "file"}}:
            return "file"
        case {"type": "input_file" | "video_url"} | {"type": "file", "file": dict()}:
            return "file"
        case {"media_type": media_type, "kind": str()}:
            return "picture" if str(media_type).startswith("image") else "file"
    for key, data in block.items():
        if key in ("document", "video", "audio") and at(data, "source"):
            return "file"
        if key in ("inlineData", "inline_data", "fileData", "file_data") and isinstance(data, dict):
            kind = str(data.get("mimeType") or data.get("mime_type")).partition("/")[0]
            is_sound = kind == "audio" and "data" in data
            return "picture" if kind == "image" else "sound" if is_sound else "file"
    return None


def messages_in(item: Any, role: str = "user") -> list[Said]:
    """An item of a conversation. Each result of a tool in it is a message of its own."""
    parts = list(_parts(item))
    text = "\n".join(each for each in parts if isinstance(each, str) and each)
    calls = tuple(each for each in parts if isinstance(each, ToolUse))
    role = str(at(item, "role") or at(item, "kind") or ("assistant" if calls else role))
    own = [Said(_ROLES.get(role, role), text, calls)] if text or calls else []
    return [*(each for each in parts if isinstance(each, Said)), *own]


def tool_use(call_id: Any, name: Any, arguments: Any) -> ToolUse:
    """Spelt in one way, so that a reply is known again when it is sent back."""
    with suppress(ValueError, RecursionError):
        value = json.loads(arguments or "{}") if isinstance(arguments, str) else arguments
        arguments = json.dumps(value or {}, sort_keys=True, ensure_ascii=False)
    return ToolUse(str(call_id or name), str(name), str(arguments))


def _parts(value: Any) -> Iterator[str | ToolUse | Said]:
    if isinstance(value, list):
        for each in value:
            yield from _parts(each)
    elif isinstance(value, str):
        yield value
    elif isinstance(value, dict) and (part := _call(value) or _result(value)):
        yield part
    elif isinstance(value, dict) and not (value.get("thought") or value.get("type") == "reasoning"):
        yield from _parts([value.get(key) for key in _HOLDERS if key in value])


def _call(block: JsonObject) -> ToolUse | None:
    match block:
        case {"function": dict(call)}:
            return tool_use(block.get("id"), call.get("name"), call.get("arguments"))
        case {"type": "function_call"}:
            return tool_use(block.get("call_id"), block.get("name"), block.get("arguments"))
        case {"type": "tool_use"}:
            return tool_use(block.get("id"), block.get("name"), block.get("input"))
        case {"toolUse": dict(call)}:
            return tool_use(call.get("toolUseId"), call.get("name"), call.get("input"))
        case {"functionCall": dict(call)}:
            # Its id is optional, and SDKs leave it out of the result.
            return tool_use(None, call.get("name"), call.get("args"))
        case {"part_kind": "tool-call"}:
            return tool_use(block.get("tool_call_id"), block.get("tool_name"), block.get("args"))
    return None


def _result(block: JsonObject) -> Said | None:
    match block:
        case (
            {"tool_call_id": str(call_id), "content": content}
            | {"type": "tool_result", "tool_use_id": call_id, "content": content}
            | {"type": "function_call_output", "call_id": call_id, "output": content}
            | {"toolResult": {"toolUseId": call_id, "content": content}}
            | {"functionResponse": {"name": call_id, "response": content}}
        ):
            text = "\n".join(each for each in _parts(content) if isinstance(each, str))
            shown = text if text or not content else json.dumps(content, ensure_ascii=False)
            return Said("tool", shown, answers=str(call_id))
    return None
