"""The parts that run actions: handlers' processes, the worker and the dispatcher."""

from collections.abc import Iterator
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from rota.adapters.processes.child import Allowance
from rota.adapters.processes.forkserver import ForkServer
from rota.adapters.processes.runner import ProcessRunner
from rota.core.entities.run import Job
from rota.engine.worker import Worker
from rota.ports.runner import Runner
from rota.sdk.registry import BUILT_IN, fatal
from rota.storage.admission import Admission
from rota.wiring.app import App

if TYPE_CHECKING:
    from rota.engine.dispatcher import Dispatcher

# How often a long run's worker reads its action for a request to stop. DynamoDB charges for each.
_CHECK_SECONDS_DEPLOYED = 2.0
_CHECK_SECONDS_LOCAL = 0.25
# And for each piece of a log. Locally, a piece is stored at every check.
_LOG_EVERY_DEPLOYED = timedelta(seconds=5)


class Engine(App):
    def fork_server(self) -> ForkServer:
        """A new one, which imports the handlers as they are now."""
        settings = self.settings
        database = Path(settings.database).resolve()
        store_files = tuple(f"{database}{suffix}" for suffix in ("", "-wal", "-shm"))
        server = ForkServer(
            "rota.wiring.host:prepare_handlers",
            (settings, self.clock, bool(self.spans)),
            Allowance(settings.handler_memory_mb, store_files),
            fatal,
        )
        server.start()
        return server

    @cached_property
    def processes(self) -> ProcessRunner:
        check_seconds = _CHECK_SECONDS_DEPLOYED if self.settings.deployed else _CHECK_SECONDS_LOCAL
        return ProcessRunner(
            self.fork_server(), self.clock, check_seconds, self.spans, self.large_modules
        )

    def large_modules(self, job: Job) -> Iterator[str]:
        """With a copy of these each, a batch would outgrow its worker. A server keeps none idle."""
        if self.settings.deployed and job.handler in BUILT_IN:
            yield f"rota.handlers.{BUILT_IN[job.handler]}"
            if job.handler == "discovery":
                yield from ("dateparser", "feedparser", "rota.handlers.discovery.ranking.rating")
            if job.handler == "agent" and job.config.get("mcp"):
                yield "rota.handlers.mcp_tools"

    @cached_property
    def runner(self) -> Runner:
        return self.processes

    @cached_property
    def worker(self) -> Worker:
        log_every = _LOG_EVERY_DEPLOYED if self.settings.deployed else timedelta(0)
        return Worker(
            self.ledger,
            self.users,
            Admission(self.ledger, self.users),
            self.runner,
            self.gateways,
            self.queue,
            log_every,
            self.public_url,
        )

    @cached_property
    def dispatcher(self) -> "Dispatcher":
        # A worker that a queue feeds has none.
        from rota.engine.dispatcher import Dispatcher

        runner = self.runner
        return Dispatcher(
            self.worker,
            self.store,
            self.heartbeat,
            self.clock,
            self.local_queue,
            self.settings.concurrency,
            lambda user: self.users.quotas(user).weight,
            runner if isinstance(runner, ProcessRunner) and not self.settings.table else None,
        )

    def close(self) -> None:
        if "processes" in vars(self):
            self.processes.close()
        self.flush_spans()
