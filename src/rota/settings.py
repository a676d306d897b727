"""The environment, read once. A plain dataclass: the executor starts without pydantic."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from datetime import timedelta
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Any, Self

from rota.core.errors import Misconfigured
from rota.core.ids import DEFAULT_USER
from rota.core.limits import LONGEST_LAMBDA_TIMEOUT, LONGEST_TIMEOUT, MAX_POOL_SIZE

DEFAULT_PORT = 8642

_Names = tuple[str, ...]
_Networks = tuple[IPv4Network | IPv6Network, ...]


def _names(text: str) -> _Names:
    return tuple(name.strip() for name in text.split(",") if name.strip())


def _flag(text: str) -> bool:
    if text.lower() not in ("1", "true", "yes", "0", "false", "no"):
        raise ValueError(f"should be 1 or 0, not {text!r}")
    return text.lower() in ("1", "true", "yes")


def _networks(text: str) -> _Networks:
    return tuple(ip_network(name, strict=False) for name in _names(text))


def _number(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and least <= int(text) <= most):
            raise ValueError(f"should be a whole number from {least} to {most}, not {text!r}")
        return int(text)

    return parse


def _dollars(text: str) -> float:
    if not re.fullmatch(r"\$?(\d{1,9}(\.\d*)?|\.\d+)", text):
        raise ValueError(f"should be dollars, such as 2.50, not {text!r}")
    return float(text.removeprefix("$"))


def _price(text: str) -> tuple[float, ...]:
    if not 2 <= len(rates := _names(text)) <= 4:
        raise ValueError(f"should be dollars a million tokens in and out, as in 3,15, not {text!r}")
    return tuple(map(_dollars, rates))


def _duration(text: str) -> timedelta:
    from rota.timing import parse_duration

    return parse_duration(text)


def _model(text: str) -> str:
    provider, _, name = text.partition(":")
    if provider not in ("anthropic", "bedrock", "openai") or not name:
        raise ValueError(f"should be bedrock:MODEL_ID, anthropic:NAME or openai:NAME, not {text!r}")
    return text


def _search(text: str) -> str:
    if text.lower() == "tavily":
        return "tavily"
    if len(text) > 2000 or not re.fullmatch(r"https?://\S*\{query\}\S*", text):
        # It may hold a key, so it is not repeated.
        raise ValueError("should be tavily, or a URL with {query} in it")
    return text


def _url(text: str) -> str | None:
    # `sam local` gives a queue's logical id in place of its URL.
    return text if "://" in text else None


def _public_url(text: str) -> str:
    if len(text) > 500 or not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w.~%$/-]*)?", text, re.A):
        raise ValueError("should be a URL with no query, such as https://rota.example.com")
    return text.rstrip("/")


def _path(text: str) -> str:
    return text.rstrip("/") or "/rota"


_count = _number(0, 10**12)


def _variable(
    default: object, parse: Callable[[str], object], about: str, *, is_secret: bool = False
) -> Any:
    return field(default=default, repr=not is_secret, metadata={"parse": parse, "about": about})


def is_traced(env: Mapping[str, str] = os.environ) -> bool:
    """By OpenTelemetry's own variables."""
    endpoint = env.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or env.get(
        "OTEL_EXPORTER_OTLP_ENDPOINT"
    )
    is_off = env.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
    return bool(endpoint) and not is_off and env.get("OTEL_TRACES_EXPORTER") != "none"


def variable_name(setting: str) -> str:
    return "ROTA_DB" if setting == "database" else f"ROTA_{setting.upper()}"


@dataclass(frozen=True, kw_only=True)
class Settings:
    table: str | None = _variable(
        None, str, "A DynamoDB table in place of SQLite, which means deployed."
    )
    queue_url: str | None = _variable(
        None, _url, "The queue of wake-ups. With none, the executor runs actions."
    )
    worker_function: str | None = _variable(None, str, "The function that the executor warms.")
    worker_concurrency: int = _variable(500, _number(2, 1000), "Most of its invocations at once.")
    database: str = _variable(".rota/rota.db", str, "The SQLite file, which processes may share.")
    handlers: _Names = _variable((), _names, "Modules with your own handlers.")
    handler_memory_mb: int = _variable(
        2048, _number(128, 10**6), "The memory limit of a handler's process."
    )
    concurrency: int = _variable(100, _number(1, 1000), "Most runs at once on one machine.")
    history_days: int = _variable(90, _number(1, 36_500), "How long new rows of history are kept.")
    max_actions: int | None = _variable(
        None, _count, "Each user's quota of actions. For end users, 100 by default."
    )
    max_runs_per_day: int | None = _variable(
        None, _count, "Each user's quota of runs in a UTC day."
    )
    max_tokens_per_day: int | None = _variable(
        None, _count, "Each user's quota of tokens in a UTC day, in place of end users' default."
    )
    max_usd_per_day: float | None = _variable(
        None, _dollars, "Each user's quota of dollars in a UTC day, in place of end users' default."
    )
    max_searches_per_day: int | None = _variable(
        None, _count, "Each user's requests to `ROTA_SEARCH` a day. For end users, 100 by default."
    )
    max_concurrent_runs: int | None = _variable(
        None, _number(1, MAX_POOL_SIZE), "Each user's most runs at once."
    )
    min_interval: timedelta | None = _variable(
        None, _duration, "Each user's shortest interval, such as `15m`."
    )
    public_url: str | None = _variable(
        None, _public_url, "What links to Rota begin with. By default, the server's own address."
    )
    secrets_path: str = _variable("/rota", _path, "Where secrets are in Parameter Store.")
    allow_networks: _Networks = _variable(
        (), _networks, "Private CIDR ranges that requests may reach."
    )
    allow_commands: bool = _variable(False, _flag, "1 allows the `command` handler.")
    allow_targets: _Names = _variable(
        (), _names, "ARNs that may be started, with `*` for any text."
    )
    trusted_users: _Names = _variable(
        (), _names, "Who besides `default` may use commands, targets, files and private addresses."
    )
    model: str | None = _variable(
        None, _model, "The stack's model: `openai:`, `anthropic:` or `bedrock:` NAME."
    )
    model_url: str | None = _variable(None, str, "The base URL of its endpoint.")
    model_price: tuple[float, ...] = _variable(
        (), _price, "Dollars a million tokens: in, out, and perhaps cache reads, writes."
    )
    model_key: str | None = _variable(None, str, "The key for that endpoint.", is_secret=True)
    search: str | None = _variable(
        None,
        _search,
        "The stack's search: `tavily`, or a feed's URL with `{query}`.",
        is_secret=True,
    )
    search_key: str | None = _variable(
        None, str, "Its key, which is sent as a bearer token.", is_secret=True
    )
    mail_from: str | None = _variable(None, str, "The sender of mail.")
    mail_allow: _Names = _variable((), _names, "Addresses and `@domains` that may be mailed.")
    smtp_url: str | None = _variable(None, str, "The mail server, on one machine.", is_secret=True)

    def __post_init__(self) -> None:
        if (self.model or "").startswith("openai:") and not self.model_url:
            raise Misconfigured("ROTA_MODEL_URL: is needed with an openai: model")

    @property
    def deployed(self) -> bool:
        return self.table is not None

    def trusts(self, user: str) -> bool:
        """Whether a user's work may act with the stack's own rights."""
        return user == DEFAULT_USER or user in self.trusted_users

    @property
    def longest_timeout(self) -> timedelta:
        return LONGEST_LAMBDA_TIMEOUT if self.deployed else LONGEST_TIMEOUT

    @property
    def search_lacks(self) -> str | None:
        """What is still to be set for the stack's search. On AWS only a worker can see its key."""
        if self.search is None:
            name = "ROTA_SEARCH (the parameter Search)" if self.deployed else "ROTA_SEARCH"
            return f"{name} to tavily or to a URL with {{query}}"
        needs_key = self.search == "tavily" and not (self.search_key or self.deployed)
        return "ROTA_SEARCH_KEY to the key for Tavily" if needs_key else None

    @classmethod
    def from_env(cls, env: Mapping[str, str] = os.environ) -> Self:
        given = {}
        for setting in fields(cls):
            name = variable_name(setting.name)
            try:
                if text := env.get(name, "").strip():
                    given[setting.name] = setting.metadata["parse"](text)
            except ValueError as error:
                raise Misconfigured(f"{name}: {error}") from None
        return cls(**given)
