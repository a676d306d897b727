"""What the three functions share: the logger, the time left, and parts kept while warm."""

from datetime import datetime, timedelta
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from aws_lambda_powertools import Logger

from rota.adapters.aws.cloudwatch import CloudWatchMetrics, structured_logger
from rota.core.errors import AccessDenied, Misconfigured
from rota.settings import Settings
from rota.wiring.infrastructure import Infrastructure

if TYPE_CHECKING:
    from rota.wiring.app import App
    from rota.wiring.engine import Engine

# For a handler's slow start, and for writing its outcome.
_RESERVE = timedelta(seconds=20)

_logger = cache(structured_logger)


def begin(context: object) -> tuple[Logger, Settings]:
    # Whoever invokes these is taken for an operator, and a wide AllowTargets may name them.
    if "runId" in (getattr(getattr(context, "client_context", None), "custom", None) or ()):
        raise AccessDenied("Rota's own functions cannot be the target of an action")
    logger = _logger()
    logger.append_keys(request_id=getattr(context, "aws_request_id", None))
    settings = Settings.from_env()
    if not settings.deployed:
        raise Misconfigured("ROTA_TABLE should name the actions table")
    return logger, settings


def finish_by(context: object, now: datetime) -> datetime | None:
    """When handlers must have ended. Lambda kills a function that overruns, with no `finally`."""
    remaining = getattr(context, "get_remaining_time_in_millis", None)
    if remaining is None:
        return None
    left = timedelta(milliseconds=remaining())
    return now + max(left - _RESERVE, left / 2)


@lru_cache(maxsize=1)
def infrastructure(settings: Settings) -> Infrastructure:
    return Infrastructure(settings, metrics=CloudWatchMetrics())


@lru_cache(maxsize=1)
def app(settings: Settings) -> "App":
    # Not imported above: it brings pydantic, which a tick with a queue does without.
    from rota.wiring.app import App

    return App(settings, metrics=CloudWatchMetrics())


@lru_cache(maxsize=1)
def engine(settings: Settings) -> "Engine":
    from rota.wiring.engine import Engine

    return Engine(settings, metrics=CloudWatchMetrics())
