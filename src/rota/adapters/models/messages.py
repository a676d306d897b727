"""What the protocols share in reading a reply and in writing a conversation."""

import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby

from rota.core.payloads import JsonObject, check_json
from rota.ports.model import ChatMessage, Completion, Message, Tool, ToolCall

MAX_ARGUMENT_BYTES = 64 * 1024
# Leaves room for the reply around them within the depth of any stored JSON.
MAX_ARGUMENT_DEPTH = 20
# Anthropic and Bedrock refuse a blank text.
BLANK = "(nothing)"


def read_call(call_id: str, name: str, arguments: object) -> ToolCall:
    with suppress(ValueError, RecursionError):
        if isinstance(arguments, str):
            arguments = json.loads(arguments.strip() or "{}", strict=False)
        check_json(arguments, MAX_ARGUMENT_BYTES, MAX_ARGUMENT_DEPTH)
        if isinstance(arguments, dict | None):
            return ToolCall(call_id, name, arguments or {})
    return ToolCall(call_id, name, None)


def with_calls(
    reply: Completion,
    calls: Iterable[ToolCall],
    tools: Sequence[Tool],
    blocks: dict[str, list[JsonObject]],
) -> Completion:
    """The reply with its calls, unless they may be half-written or no tool was offered."""
    calls = tuple(calls)
    if reply.stop not in ("finished", "tool_calls"):
        return reply
    if calls and tools:
        # Some servers report an ordinary end beside their calls.
        return replace(reply, stop="tool_calls", tool_calls=calls, blocks=blocks)
    return replace(reply, stop="malformed") if calls or reply.stop == "tool_calls" else reply


def own_blocks(message: Message, protocol: str) -> list[JsonObject] | None:
    """None also for another protocol's, as when an agent's model was changed in mid-run."""
    return (message.blocks or {}).get(protocol) if isinstance(message, Completion) else None


def calls_of(message: Message) -> tuple[ToolCall, ...]:
    return message.tool_calls if isinstance(message, Completion) else ()


def role_of(message: Message) -> str:
    if isinstance(message, ChatMessage):
        return message.role
    return "assistant" if isinstance(message, Completion) else "user"


def alternating(
    turns: Sequence[Message], blocks_of: Callable[[Message], list[JsonObject]]
) -> list[JsonObject]:
    """One message for each change of speaker, so the results of parallel calls go together."""
    return [
        {"role": role, "content": [block for each in group for block in blocks_of(each)]}
        for role, group in groupby(turns, role_of)
    ]
