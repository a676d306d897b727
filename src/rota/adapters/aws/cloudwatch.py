"""Structured logs and metrics, which Lambda carries from standard output to CloudWatch."""

import json
import logging
import sys
from collections.abc import Mapping

from aws_lambda_powertools import Logger
from aws_lambda_powertools.metrics import EphemeralMetrics, MetricUnit

NAMESPACE = "Rota"


class _Forward(logging.Handler):
    def __init__(self, logger: Logger) -> None:
        super().__init__()
        self._logger = logger

    def emit(self, record: logging.LogRecord) -> None:
        self._logger.registered_handler.handle(record)


def structured_logger() -> Logger:
    """A Powertools logger, through which Rota's plain `logging` lines go too."""
    logger = Logger(utc=True)
    plain = logging.getLogger("rota")
    if plain is not logging.getLogger(logger.name):
        plain.handlers, plain.propagate = [_Forward(logger)], False
        plain.setLevel(logger.log_level)
    return logger


class CloudWatchMetrics:
    def record(self, values: Mapping[str, float]) -> None:
        # One set a call: runs end on many threads, and a batch may last for minutes.
        metrics = EphemeralMetrics(namespace=NAMESPACE)
        for name, value in values.items():
            unit = MetricUnit.Seconds if name.endswith("Seconds") else MetricUnit.Count
            metrics.add_metric(name, unit, value)
        sys.stdout.write(json.dumps(metrics.serialize_metric_set(), separators=(",", ":")) + "\n")
        sys.stdout.flush()
