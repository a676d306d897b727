"""The environment, read once. A plain dataclass: the executor starts without pydantic."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Self, TypeVar

from rota.core.errors import Misconfigured
from rota.core.limits import LONGEST_LAMBDA_TIMEOUT, LONGEST_TIMEOUT, MAX_POOL_SIZE

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Settings:
    # With a table, Rota is deployed: DynamoDB, SSM and SES. Without, it is on one machine.
    table: str | None = None
    queue_url: str | None = None
    wake_early_seconds: int = 0
    database: str = ".rota/rota.db"
    handlers: tuple[str, ...] = ()
    handler_memory_mb: int = 2048
    concurrency: int = 100
    history_days: int = 90
    max_actions: int | None = None
    max_runs_per_day: int | None = None
    max_tokens_per_day: int | None = None
    max_usd_per_day: float | None = None
    max_concurrent_runs: int | None = None
    min_interval: timedelta | None = None
    secrets_path: str = "/rota"
    allow_networks: tuple[IPv4Network | IPv6Network, ...] = ()
    allow_commands: bool = False
    allow_targets: tuple[str, ...] = ()
    # Those besides `default` who may use commands and AWS targets.
    trusted_users: tuple[str, ...] = ()
    model: str | None = None
    model_url: str | None = None
    # Dollars a million tokens: input, output and perhaps the cache's reads and writes.
    model_price: tuple[float, ...] = ()
    model_key: str | None = field(default=None, repr=False)
    mail_from: str | None = None
    mail_allow: tuple[str, ...] = ()
    smtp_url: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if (self.model or "").startswith("openai:") and not self.model_url:
            raise Misconfigured("ROTA_MODEL_URL: is needed with an openai: model")

    @property
    def deployed(self) -> bool:
        return self.table is not None

    @property
    def longest_timeout(self) -> timedelta:
        return LONGEST_LAMBDA_TIMEOUT if self.deployed else LONGEST_TIMEOUT

    @classmethod
    def from_env(cls, env: Mapping[str, str] = os.environ) -> Self:
        def get(name: str, parse: Callable[[str], T]) -> T | None:
            text = env.get(f"ROTA_{name}", "").strip()
            try:
                return parse(text) if text else None
            except ValueError as error:
                raise Misconfigured(f"ROTA_{name}: {error}") from None

        return cls(
            table=get("TABLE", str),
            # `sam local` gives a queue's logical id in place of its URL.
            queue_url=get("QUEUE_URL", lambda url: url if "://" in url else None),
            wake_early_seconds=get("WAKE_EARLY_SECONDS", _number(0, 4)) or 0,
            database=get("DB", str) or cls.database,
            handlers=get("HANDLERS", _names) or (),
            handler_memory_mb=get("HANDLER_MEMORY_MB", _number(128, 10**6))
            or cls.handler_memory_mb,
            concurrency=get("CONCURRENCY", _number(1, 1000)) or cls.concurrency,
            history_days=get("HISTORY_DAYS", _number(1, 36_500)) or cls.history_days,
            max_actions=get("MAX_ACTIONS", _number(0, 10**12)),
            max_runs_per_day=get("MAX_RUNS_PER_DAY", _number(0, 10**12)),
            max_tokens_per_day=get("MAX_TOKENS_PER_DAY", _number(0, 10**12)),
            max_concurrent_runs=get("MAX_CONCURRENT_RUNS", _number(1, MAX_POOL_SIZE)),
            max_usd_per_day=get("MAX_USD_PER_DAY", _dollars),
            min_interval=get("MIN_INTERVAL", _duration),
            secrets_path=get("SECRETS_PATH", lambda path: path.rstrip("/")) or cls.secrets_path,
            allow_networks=get("ALLOW_NETWORKS", _networks) or (),
            allow_commands=bool(get("ALLOW_COMMANDS", _flag)),
            allow_targets=get("ALLOW_TARGETS", _names) or (),
            trusted_users=get("TRUSTED_USERS", _names) or (),
            model=get("MODEL", _model),
            model_url=get("MODEL_URL", str),
            model_price=get("MODEL_PRICE", _price) or (),
            model_key=get("MODEL_KEY", str),
            mail_from=get("MAIL_FROM", str),
            mail_allow=get("MAIL_ALLOW", _names) or (),
            smtp_url=get("SMTP_URL", str),
        )


def _names(text: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in text.split(",") if name.strip())


def _flag(text: str) -> bool:
    if text.lower() not in ("1", "true", "yes", "0", "false", "no"):
        raise ValueError(f"should be 1 or 0, not {text!r}")
    return text.lower() in ("1", "true", "yes")


def _networks(text: str) -> tuple[IPv4Network | IPv6Network, ...]:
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
