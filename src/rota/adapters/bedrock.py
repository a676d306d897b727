"""Amazon Bedrock, through its Converse API."""

from collections.abc import Sequence
from contextvars import ContextVar
from functools import cached_property
from typing import Any, Literal

from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, HTTPClientError
from botocore.exceptions import ConnectionError as NotConnected

from rota.adapters import aws
from rota.core.errors import Misconfigured, Unavailable
from rota.core.payloads import clip
from rota.ports.model import ChatMessage, Completion, ModelError

CONNECT_SECONDS = 5
THROTTLED_WAIT_SECONDS = 10
MAX_MESSAGE_BYTES = 300

# The SDK's own retries could pay twice for one reservation, so retrying is left to the run.
_CONFIG = Config(
    connect_timeout=CONNECT_SECONDS, retries={"mode": "standard", "total_max_attempts": 1}
)
_STOPS: dict[str, Literal["finished", "cut_short", "refused", "malformed"]] = {
    "end_turn": "finished",
    "stop_sequence": "finished",
    "max_tokens": "cut_short",
    "model_context_window_exceeded": "cut_short",
    "guardrail_intervened": "refused",
    "content_filtered": "refused",
    "tool_use": "malformed",  # no tool was offered
    "malformed_tool_use": "malformed",
    "malformed_model_output": "malformed",
}
_BUSY = {"ThrottlingException", "ModelNotReadyException", "ServiceUnavailableException"}
_FAILED_MIDWAY = {"ModelTimeoutException", "ModelErrorException"}

_seconds: ContextVar[float | None] = ContextVar("seconds", default=None)


def _limit_wait(context: dict[str, Any], **_: object) -> None:
    context["read_timeout"] = _seconds.get()


class BedrockModel:
    def __init__(self, model_id: str, client: Any = None) -> None:
        self._model_id = model_id
        self._given_client = client

    @cached_property
    def _client(self) -> Any:
        client = self._given_client or aws.client("bedrock-runtime", _CONFIG)
        client.meta.events.register("before-parameter-build.*.Converse", _limit_wait)
        return client

    def complete(
        self, system: str, turns: Sequence[ChatMessage], *, max_tokens: int, seconds: float
    ) -> Completion:
        limit = _seconds.set(seconds)
        try:
            reply = self._client.converse(
                modelId=self._model_id,
                system=[{"text": system}] if system else [],
                messages=[{"role": turn.role, "content": [{"text": turn.text}]} for turn in turns],
                inferenceConfig={"maxTokens": max_tokens},
            )
        except (Misconfigured, Unavailable) as error:
            raise ModelError(error.message, transient=False) from error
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
        return _completion(reply)


def _completion(reply: dict[str, Any]) -> Completion:
    blocks = reply.get("output", {}).get("message", {}).get("content", [])
    usage = reply.get("usage", {})
    cached = usage.get("cacheReadInputTokens", 0) + usage.get("cacheWriteInputTokens", 0)
    return Completion(
        text="".join(block.get("text", "") for block in blocks),
        stop=_STOPS.get(reply.get("stopReason", ""), "malformed"),
        input_tokens=usage["inputTokens"] + cached if "inputTokens" in usage else None,
        output_tokens=usage.get("outputTokens"),
    )


def _refusal(error: ClientError) -> ModelError:
    detail = error.response.get("Error", {})
    code = detail.get("Code", "")
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    message = f"Bedrock: {code}: {clip(detail.get('Message', ''), MAX_MESSAGE_BYTES)}"
    if code in _BUSY or status == 429:
        return ModelError(message, transient=True, after=THROTTLED_WAIT_SECONDS)
    midway = code in _FAILED_MIDWAY
    return ModelError(message, transient=midway or status >= 500, billed=midway)
