"""What the functions share: logs and metrics, the time left, and parts kept while warm."""

import gc
import json
import logging
import sys
from collections.abc import Mapping
from datetime import datetime, timedelta
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from aws_lambda_powertools import Logger
from aws_lambda_powertools.metrics import EphemeralMetrics, MetricUnit

from rota.core.errors import AccessDenied, Misconfigured
from rota.functions import USUAL_THRESHOLDS
from rota.settings import Settings
from rota.wiring.infrastructure import Infrastructure

if TYPE_CHECKING:
    from rota.wiring.app import App
    from rota.wiring.engine import Engine

# For a handler's slow start, and for writing its outcome.
_RESERVE = timedelta(seconds=20)


class _Forward(logging.Handler):
    def __init__(self, logger: Logger) -> None:
        super().__init__()
        self._logger = logger

    def emit(self, record: logging.LogRecord) -> None:
        self._logger.registered_handler.handle(record)


@cache
def structured_logger() -> Logger:
    """A Powertools logger, through which Rota's plain `logging` lines go too."""
    logger = Logger(utc=True)
    plain = logging.getLogger("rota")
    if plain is not logging.getLogger(logger.name):
        plain.handlers, plain.propagate = [_Forward(logger)], False
        plain.setLevel(logger.log_level)
    return logger


class CloudWatchMetrics:
    """Lambda carries them from standard output to CloudWatch."""

    def record(self, values: Mapping[str, float]) -> None:
        # One set a call: runs end on many threads, and a batch may last for minutes.
        metrics = EphemeralMetrics(namespace="Rota")
        for name, value in values.items():
            unit = MetricUnit.Seconds if name.endswith("Seconds") else MetricUnit.Count
            metrics.add_metric(name, unit, value)
        sys.stdout.write(json.dumps(metrics.serialize_metric_set(), separators=(",", ":")) + "\n")
        sys.stdout.flush()


def begin(context: object) -> tuple[Logger, Settings]:
    # Whoever invokes these is taken for an operator, and a wide AllowTargets may name them.
    if "runId" in (getattr(getattr(context, "client_context", None), "custom", None) or ()):
        raise AccessDenied("Rota's own functions cannot be the target of an action")
    logger = structured_logger()
    logger.append_keys(request_id=getattr(context, "aws_request_id", None))
    settings = Settings.from_env()
    if not settings.deployed:
        raise Misconfigured("ROTA_TABLE should name the actions table")
    return logger, settings


@cache
def has_loaded() -> None:
    """What a function has built by now stays for good, so the collector need never visit it."""
    gc.freeze()
    gc.set_threshold(*USUAL_THRESHOLDS)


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
