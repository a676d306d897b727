"""The paths of models' APIs, on whichever server. Every request that a handler makes meets this."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from urllib.parse import unquote, urlsplit

OWN_URLS = {"anthropic": "https://api.anthropic.com", "openai": "https://api.openai.com/v1"}
# What each provider's SDK adds to its base URL for a call.
_CALLS = {"anthropic": "(/v1)?(/messages)?", "openai": "(/chat/completions|/responses)?"}
KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")

_AZURE = r"(?:/deployments/([^/]+))?"
# Each protocol's, with a group where it may name the model.
PATHS = {
    "chat": rf"{_AZURE}/chat/completions$",
    "completions": rf"{_AZURE}/completions$",
    "embeddings": rf"{_AZURE}/embeddings$",
    "responses": r"/responses$",
    "compaction": r"/responses/compact$",
    "messages": r"/messages$",
    "messages on Vertex": r"/models/([^/]+):(?:raw|streamRaw)Predict$",
    "messages on Bedrock": r"/model/(.+)/invoke(?:-with-response-stream)?$",
    "gemini": r"/([^/]+):(?:generate|streamGenerate)Content$",
    "gemini's embeddings": r"/([^/]+):(?:embedContent|batchEmbedContents)$",
    "converse": r"/model/(.+)/converse(?:-stream)?$",
}
_POLL = r"/responses/([^/]+?)(?:/cancel)?$"
# Paid, but by the picture, the second or the job, with no bound in the request.
_UNBOUNDED = (
    r"/images/(generations|edits|variations)$|/audio/(speech|transcriptions|translations)$"
    r"|/messages/batches$|/fine_tuning/jobs$"
    r"|/(v1|openai)/threads/([^/]+/)?runs(/[^/]+/submit_tool_outputs)?$"
    r"|/models/[^/]+:(predict|predictLongRunning|(stream)?[rR]awPredict|batchGenerateContent)$"
    r"|/model/.+/invoke(-with-[a-z-]+)?$|/(async-invoke|model-invocation-job)$"
    r"|/retrieveAndGenerate(Stream)?$|/agentAliases/.+/text$"
)
# Other services have such paths too, so these count only if the body names a model.
_UNBOUNDED_WITH_MODEL = r"/(batches|videos|ocr|rerank|interactions|v\d/(chat|embed))$"
_ANY = "|".join([_UNBOUNDED, _UNBOUNDED_WITH_MODEL, *PATHS.values()])


@lru_cache(maxsize=16)
def path_of(url: str) -> str:
    return re.sub("/+", "/", unquote(urlsplit(url).path)).rstrip("/")


def url_of(provider: str, base: str, target: str) -> str:
    """An agent's URL may be that of the call itself, and may have a query."""
    base, _, query = base.partition("?")
    url = re.sub(f"{_CALLS[provider]}/*$", "", base, count=1) + target
    return f"{url}{'&' if '?' in url else '?'}{query}" if query else url


def keys_in(headers: Mapping[str, str], names: Iterable[str] = KEY_HEADERS) -> list[str]:
    return [headers.get(name, "").rpartition(" ")[2] for name in names]


def may_be_paid(method: str, url: str) -> bool:
    """Whether a request is worth reading."""
    return bool(polled(url)) or (method == "POST" and is_paid(url, names_model=True))


def polled(url: str) -> str | None:
    """The id of the response that a request looks at or cancels."""
    return found[1] if "responses" in url and (found := re.search(_POLL, path_of(url))) else None


def is_paid(url: str, *, names_model: bool) -> bool:
    """Whether a request that is of no known protocol is a paid call all the same."""
    return bool(re.search(_ANY if names_model else _UNBOUNDED, path_of(url)))
