"""Amazon Bedrock, through its Converse API."""

from base64 import b64decode, b64encode
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, HTTPClientError
from botocore.exceptions import ConnectionError as NotConnected

from rota.adapters.aws import clients
from rota.adapters.models.endpoint import (
    BLANK,
    MAX_MESSAGE_BYTES,
    RequestRejected,
    alternating,
    claude_spellings,
    completion_of,
    first_accepted,
    read_call,
    wait_asked,
)
from rota.core.entities.agent import Reasoning
from rota.core.errors import Misconfigured, Unavailable
from rota.core.payloads import JsonObject, clip
from rota.models.wire.reports import of_converse
from rota.ports.model import (
    Completion,
    ModelError,
    ModelMessage,
    Question,
    StopReason,
    Tool,
    ToolResult,
)

CONNECT_SECONDS = 5

_PROTOCOL = "converse"
# The SDK's own retries could pay twice for one reservation, so retrying is left to the run.
_CONFIG = Config(
    connect_timeout=CONNECT_SECONDS, retries={"mode": "standard", "total_max_attempts": 1}
)
_STOPS: dict[str, StopReason] = {
    "end_turn": "finished",
    "stop_sequence": "finished",
    "max_tokens": "cut_short",
    "model_context_window_exceeded": "cut_short",
    "guardrail_intervened": "refused",
    "content_filtered": "refused",
    "tool_use": "tool_calls",
    "malformed_tool_use": "malformed",
    "malformed_model_output": "malformed",
}
_BUSY = {"ThrottlingException", "ModelNotReadyException", "ServiceUnavailableException"}
_FAILED_MIDWAY = {"ModelTimeoutException", "ModelErrorException"}
# By words in Bedrock's message, what a new account has yet to do.
_ADVICE = {
    "marketplace": "an administrator must call this model once, which subscribes the account",
    "use case details": "submit Anthropic's one-time form in the Bedrock console",
    "on-demand throughput": "name the model by its inference profile, as in us.MODEL_ID",
}

_seconds: ContextVar[float | None] = ContextVar("seconds", default=None)


def _limit_wait(context: dict[str, Any], **_: object) -> None:
    context["read_timeout"] = _seconds.get()


@dataclass
class BedrockModel:
    model_id: str
    client: Any = None
    reasoning: Reasoning | None = None

    @cached_property
    def _client(self) -> Any:
        client = self.client or clients.client("bedrock-runtime", _CONFIG)
        client.meta.events.register("before-parameter-build.*.Converse", _limit_wait)
        return client

    def complete(self, question: Question) -> Completion:
        request = {
            "modelId": self.model_id,
            "system": [{"text": question.system}] if question.system else [],
            "messages": alternating(question.turns, _blocks),
            "inferenceConfig": {"maxTokens": question.max_tokens},
            **_tool_config(question),
        }
        reply = first_accepted(
            self._spellings(question.max_tokens),
            lambda fields: self._converse(request | fields, question.seconds),
        )
        return _completion(reply, question)

    def _spellings(self, max_tokens: int) -> list[JsonObject]:
        if "claude" in self.model_id:
            spellings = claude_spellings(self.reasoning, max_tokens)
            return [{"additionalModelRequestFields": each} for each in spellings]
        is_asked = self.reasoning not in (None, "none")
        return [{"outputConfig": {"effort": self.reasoning}}] if is_asked else []

    def _converse(self, request: JsonObject, seconds: float) -> Any:
        limit = _seconds.set(seconds)
        try:
            return self._client.converse(**request)
        except (Misconfigured, Unavailable) as error:
            raise ModelError(error.message) from error
        except ClientError as error:
            raise _refusal(error) from error
        except BotoCoreError as error:
            sent = isinstance(error, HTTPClientError)
            raise ModelError(
                f"Bedrock: {clip(str(error), MAX_MESSAGE_BYTES)}",
                transient=sent or isinstance(error, NotConnected),
                billed=sent,
            ) from error
        finally:
            _seconds.reset(limit)


def _tool_config(question: Question) -> JsonObject:
    """Converse wants tools declared whenever the history has calls, even if none is offered."""
    called = sorted({call.name for message in question.turns for call in message.tool_calls})
    tools = question.tools or [Tool(name, "Not available.", {"type": "object"}) for name in called]
    specs = [
        {
            "name": tool.name,
            "description": tool.description or tool.name,
            "inputSchema": {"json": tool.parameters},
        }
        for tool in tools
    ]
    return {"toolConfig": {"tools": [{"toolSpec": spec} for spec in specs]}} if specs else {}


def _blocks(message: ModelMessage) -> list[JsonObject]:
    text = {"text": message.text.strip() or BLANK}
    if isinstance(message, ToolResult):
        # Only some of Bedrock's models take a `status`.
        return [{"toolResult": {"toolUseId": message.call_id, "content": [text]}}]
    if own := message.own_blocks(_PROTOCOL):
        return [_recoded(block, b64decode) for block in own]
    uses = (
        {"toolUseId": call.id, "name": call.name, "input": call.arguments or {}}
        for call in message.tool_calls
    )
    return [text, *({"toolUse": use} for use in uses)]


def _recoded(block: JsonObject, recode: Callable[[Any], object]) -> JsonObject:
    """Redacted reasoning is bytes to boto3, and must be text to be stored."""
    match block:
        case {"reasoningContent": {"redactedContent": content}}:
            return {"reasoningContent": {"redactedContent": recode(content)}}
    return block


def _completion(reply: JsonObject, question: Question) -> Completion:
    blocks = reply.get("output", {}).get("message", {}).get("content", [])
    uses = (block["toolUse"] for block in blocks if "toolUse" in block)
    own = [
        _recoded(block, lambda content: b64encode(content).decode())
        for block in blocks
        # Some models send a blank text beside their calls, which Converse will not take back.
        if block.get("text", BLANK).strip()
    ]
    return completion_of(
        question,
        of_converse(reply.get("usage")),
        "".join(block.get("text", "") for block in blocks),
        _STOPS.get(reply.get("stopReason", ""), "malformed"),
        (read_call(use["toolUseId"], use["name"], use.get("input")) for use in uses),
        {_PROTOCOL: own},
        reasoned=any("reasoningContent" in block for block in blocks),
    )


def _refusal(error: ClientError) -> ModelError:
    detail, metadata = error.response.get("Error", {}), error.response["ResponseMetadata"]
    code, said = detail.get("Code", ""), detail.get("Message", "")
    # First, since a run keeps only the start of a long error.
    advice = "".join(f"{step}: " for words, step in _ADVICE.items() if words in said.lower())
    message = f"Bedrock: {advice}{code}: {clip(said, MAX_MESSAGE_BYTES)}"
    if code == "ValidationException":
        return RequestRejected(message, said)
    status = metadata.get("HTTPStatusCode", 0)
    busy, midway = code in _BUSY or status == 429, code in _FAILED_MIDWAY or status == 504
    after = wait_asked(metadata.get("HTTPHeaders", {}), throttled=busy)
    return ModelError(
        message, transient=busy or midway or status >= 500, billed=midway, after=after
    )
