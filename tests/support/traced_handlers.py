"""Handlers that make spans of their own, in the ways that programs do."""

import asyncio
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import rota

PROMPT = "what does Dana earn"


def tracer():
    from opentelemetry import trace

    return trace.get_tracer("mine", "1.0")


def own(name, **attributes):
    with tracer().start_as_current_span(name, attributes=attributes):
        pass


@rota.handler("journey")
def journey(ctx):
    def look():
        with ThreadPoolExecutor() as pool:
            pool.submit(own, "in a thread").result()

    async def wait():
        own("in a task")

    async def go():
        await ctx.step("later", lambda: wait())

    ctx.step("look", look)
    asyncio.run(go())
    if ctx.attempt == 1:
        own("before the crash")
        os._exit(1)
    ctx.approval(PROMPT)


@rota.handler("telltale")
def telltale(ctx, config):
    def call():
        with tracer().start_as_current_span(f"GET /?key={config['key']}") as span:
            span.set_attributes({"gen_ai.input.messages": PROMPT, "keys": [config["key"]], "n": 1})
            raise ValueError(f"{PROMPT} with {config['key']}")

    own("huge", text="x" * 300_000)
    with suppress(ValueError):
        ctx.step("call", call)
    raise rota.Fail(PROMPT)


@rota.handler("own-exporter")
def own_exporter(ctx, config):
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(config["url"])))
    trace.set_tracer_provider(provider)
    own("mine")


@rota.handler("plain")
def plain(ctx):
    ctx.step("one", int)
    return {"pid": os.getpid(), "imported": [n for n in sys.modules if n.startswith("opentel")]}
