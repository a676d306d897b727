"""The store, the queue and the executor. A deployed tick needs nothing else, nor pydantic."""

from datetime import timedelta
from functools import cached_property

from rota.adapters.clocks import SystemClock
from rota.engine.executor import Executor
from rota.ports.runtime import Clock, Metrics, NoMetrics, Queue, Workers
from rota.ports.store import Store
from rota.settings import Settings
from rota.storage.heartbeat import Heartbeat


class Infrastructure:
    """Assign to a property before its first use to put another adapter in its place."""

    def __init__(
        self, settings: Settings, clock: Clock | None = None, metrics: Metrics | None = None
    ) -> None:
        self.settings = settings
        self.clock = clock or SystemClock()
        self.metrics = metrics or NoMetrics()
        self.history = timedelta(days=settings.history_days)

    @cached_property
    def store(self) -> Store:
        if self.settings.table is None:
            from rota.adapters.sqlite import SqliteStore

            return SqliteStore(self.settings.database)
        from rota.adapters.aws.clients import client
        from rota.adapters.aws.dynamodb import DynamoDbStore

        return DynamoDbStore(client("dynamodb"), self.settings.table)

    @cached_property
    def queue(self) -> Queue | None:
        if self.settings.queue_url is None or not self.settings.deployed:
            return None
        from rota.adapters.aws.clients import client
        from rota.adapters.aws.sqs import SqsQueue

        return SqsQueue(client("sqs"), self.settings.queue_url)

    @cached_property
    def workers(self) -> Workers | None:
        if (function := self.settings.worker_function) is None:
            return None
        from rota.adapters.aws.sqs import LambdaWorkers

        return LambdaWorkers(function, self.settings.worker_concurrency, self.clock)

    @cached_property
    def heartbeat(self) -> Heartbeat:
        return Heartbeat(self.store, self.history)

    @cached_property
    def executor(self) -> Executor | None:
        """None without a queue, when a dispatcher does its job."""
        if self.queue is None:
            return None
        return Executor(
            self.store, self.queue, self.heartbeat, self.clock, self.metrics, self.workers
        )
