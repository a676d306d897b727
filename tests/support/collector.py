"""A collector on loopback, which reads what it is sent with OpenTelemetry's protobuf classes."""

from contextlib import contextmanager
from dataclasses import dataclass

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.web import Loopback, loopback


@dataclass
class Collector:
    server: Loopback

    @property
    def resources(self):
        sent = (ExportTraceServiceRequest.FromString(each.body) for each in self.server.requests)
        return [resource for request in sent for resource in request.resource_spans]

    @property
    def spans(self):
        scopes = (scope for resource in self.resources for scope in resource.scope_spans)
        return [span for scope in scopes for span in scope.spans]

    def only(self, name):
        (span,) = [each for each in self.spans if each.name == name]
        return span

    def paths(self):
        """Each span's name after those of its ancestors, which must all have come."""
        spans = {span.span_id: span for span in self.spans}

        def path(span):
            above = f"{path(spans[span.parent_span_id])} > " if span.parent_span_id else ""
            return above + span.name

        return sorted(map(path, self.spans))


def attributes(owner):
    return {e.key: getattr(e.value, e.value.WhichOneof("value")) for e in owner.attributes}


@contextmanager
def collecting(monkeypatch, respond=lambda _: (200, {}, b"")):
    with loopback(respond) as server:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", server.url)
        yield Collector(server)
