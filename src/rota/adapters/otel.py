"""OpenTelemetry. A handler's process hands each span to its worker, which alone has an exporter.

So no run waits for a collector, a process that is killed loses no span that had ended, and the
worker strikes the run's secrets out of spans as it does out of logs.
"""

import atexit
import json
import logging
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from threading import Thread

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import Event, ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode, TraceFlags
from opentelemetry.util.types import Attributes as AnyAttributes

from rota.core.limits import LONGEST_FLUSH, MAX_SPAN_BYTES
from rota.core.plan.traces import Attributes, Span
from rota.core.text import well_formed
from rota.ports.runner import Timing

# Where the conventions, and the commonest libraries, put prompts, replies and errors' texts.
_CONTENT = re.compile(
    r"exception\.(message|stacktrace)|(input|output)\.value|llm\.(input|output)_messages"
    r"|gen_ai\.(prompt|completion|(in|out)put\.messages|system_instructions|tool\.call\.(arg|res))"
    r"|pydantic_ai\.all_messages|(final_result|tool_arguments|tool_response)$"
)

log = logging.getLogger("rota")


class Exporter:
    """Set up by OpenTelemetry's own variables."""

    def __init__(self) -> None:
        protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL")
        is_grpc = (protocol or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")) == "grpc"
        package = f"opentelemetry.exporter.otlp.proto.{'grpc' if is_grpc else 'http'}"
        exporter = import_module(f"{package}.trace_exporter").OTLPSpanExporter()
        self._batches = BatchSpanProcessor(exporter)
        self._provider = TracerProvider(shutdown_on_exit=False)
        self._resource = self._provider.resource
        if str(self._resource.attributes[SERVICE_NAME]).startswith("unknown_service"):
            self._resource = self._resource.merge(Resource({SERVICE_NAME: "rota"}))
        self.flush = _Flush(self._batches.force_flush)
        atexit.register(self.flush)

    def add(self, *spans: Span) -> None:
        for span in spans:
            self._batches.on_end(self._readable(span))

    def _readable(self, span: Span) -> ReadableSpan:
        flags = _flags(self._provider, span.trace_id)
        return ReadableSpan(
            well_formed(span.name),
            SpanContext(span.trace_id, span.id, False, flags),
            SpanContext(span.trace_id, span.parent, False) if span.parent else None,
            self._resource,
            span.attributes,
            [Event(well_formed(name), attributes, at) for name, at, attributes in span.events],
            [Link(SpanContext(*link[:2], False), link[2]) for link in span.links],
            SpanKind[span.kind],
            status=Status(StatusCode.ERROR if span.has_failed else StatusCode.UNSET),
            start_time=span.start,
            end_time=span.end,
            instrumentation_scope=InstrumentationScope(span.scope[0], span.scope[1]),
        )


class _Flush:
    """The SDK's own takes no notice of its timeout."""

    def __init__(self, flush: Callable[[], object]) -> None:
        self._flush = flush
        self._thread = Thread()

    def __call__(self) -> None:
        # One that is still under way has met a collector that is down, and will go on by itself.
        if not self._thread.is_alive():
            self._thread = Thread(target=self._flush, daemon=True)
            # Python may start no thread as it exits.
            with suppress(RuntimeError):
                self._thread.start()
                self._thread.join(LONGEST_FLUSH.total_seconds())


def flush_global_provider() -> None:
    """For any exporter of a handler's own, since its process never exits in order."""
    if flush := getattr(trace.get_tracer_provider(), "force_flush", None):
        _Flush(flush)()


class Relay(SpanProcessor):
    """In a handler's process, which runs one job after another."""

    def __init__(self) -> None:
        self._provider = TracerProvider(shutdown_on_exit=False)
        self._provider.add_span_processor(self)
        # By process, so that a handler's own fork does not write into another's report.
        self._report: dict[int, Callable[[str], None]] = {}

    @contextmanager
    def tracing(self, ids: tuple[int, int], report: Callable[[str], None]) -> Iterator[Timing]:
        """Have a block's spans go under the one with those ids."""
        # Only now, so that a handler's module may have set its own.
        if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
            trace.set_tracer_provider(self._provider)
        parent = trace.NonRecordingSpan(SpanContext(*ids, False, _flags(self._provider, ids[0])))
        self._report = {os.getpid(): report}
        try:
            with trace.use_span(parent):
                yield _Timing(self._provider.get_tracer("rota"), None)
        finally:
            self._report = {}

    def on_end(self, span: ReadableSpan) -> None:
        assert span.context
        scope = span.instrumentation_scope or InstrumentationScope("")
        links = ((each.context, _without_content(each.attributes)) for each in span.links)
        ended = Span(
            span.name,
            span.context.trace_id,
            span.context.span_id,
            span.parent.span_id if span.parent else 0,
            span.start_time or 0,
            span.end_time or 0,
            _without_content(span.attributes),
            not span.status.is_ok,
            span.kind.name,
            (scope.name, scope.version or ""),
            [(e.name, e.timestamp, _without_content(e.attributes)) for e in span.events],
            [(to.trace_id, to.span_id, attributes) for to, attributes in links],
        )
        self.add(ended)

    def add(self, *spans: Span) -> None:
        for span in spans:
            if len(text := json.dumps(span, default=str)) > MAX_SPAN_BYTES:
                log.warning("A span is not sent, as it is larger than %d bytes.", MAX_SPAN_BYTES)
            elif report := self._report.get(os.getpid()):
                report(text)

    def force_flush(self, timeout_millis: int = 0) -> bool:
        return True

    def flush(self) -> None:
        """It keeps nothing back."""


class _Timing(Timing):
    def __init__(self, tracer: trace.Tracer, span: trace.Span | None) -> None:
        self._tracer, self._span = tracer, span

    def start(self, name: str, attributes: Attributes, kind: str = "INTERNAL") -> Timing:
        return _Timing(
            self._tracer, self._tracer.start_span(name, None, SpanKind[kind], attributes)
        )

    @contextmanager
    def as_current(self) -> Iterator[None]:
        try:
            with trace.use_span(self._span or trace.INVALID_SPAN, record_exception=False):
                yield
        except Exception as error:
            self.end({"error.type": type(error).__qualname__})
            raise
        finally:
            self.end({})

    def end(self, attributes: Attributes) -> None:
        span, self._span = self._span, None
        if span and "error.type" in attributes:
            span.set_status(StatusCode.ERROR)
        if span:
            span.set_attributes(attributes)
            span.end()

    def discard(self) -> None:
        self._span = None


def _flags(provider: TracerProvider, trace_id: int) -> TraceFlags:
    """Samplers go by the trace's id, so each process that meets a run decides alike."""
    decision = provider.sampler.should_sample(Context(), trace_id, "run").decision
    return TraceFlags(
        TraceFlags.SAMPLED if decision is Decision.RECORD_AND_SAMPLE else TraceFlags.DEFAULT
    )


def _without_content(attributes: AnyAttributes) -> Attributes:
    return {name: value for name, value in (attributes or {}).items() if not _CONTENT.match(name)}
