"""A program's model call.

One client takes turns between a stand-in provider, Rota's gateway in front of it, and LiteLLM's
proxy, which has no database. Rota's side is a `command` under `rota serve`, with two budgets in
dollars, so each call is reserved, settled and saved on SQLite. Each prompt is a new 2 KB, and each
reply 20 words. CPU is that of all a side's processes, as the median of seven rounds of 100 calls.
The delay is the median of 300 streams, less that of the provider alone.
"""

import json
import os
import socket
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from subprocess import DEVNULL, Popen
from threading import Thread
from typing import Any
from urllib.parse import urlsplit

import psutil

from benchmarks.report import Row, among, figure, number, seconds, size, verdict
from benchmarks.sides.rota_side import Rota
from benchmarks.sides.side import ROOT, scratch_folder
from benchmarks.timing import in_turns
from tests.frameworks.agents import OFFLINE

ROUNDS, CALLS, STREAMS = 7, 100, 300
TURNS = (50, 5)
PEER = "LiteLLM"
PAGE, WORDS = "A kettle costs three dollars. " * 70, [" word"] * 20

_PROXY = ROOT / ".venv-litellm" / "bin" / "litellm"
_SECONDS_TO_START = 120


class _Provider(BaseHTTPRequestHandler):
    """It keeps its connections open, as a real one does."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_: Any) -> None:
        """The proxy asks for a list of models, which it can do without."""

    def do_POST(self) -> None:
        asked = json.loads(self.rfile.read(int(self.headers["content-length"])))
        head = {"id": "reply", "created": 1, "model": "gpt-4o", "object": "chat.completion"}
        usage = {"usage": {"prompt_tokens": 500, "completion_tokens": 20, "total_tokens": 520}}
        message = {"role": "assistant", "content": "".join(WORDS)}
        last = {"index": 0, "finish_reason": "stop"}
        kind = "application/json"
        parts = [json.dumps(head | usage | {"choices": [last | {"message": message}]})]
        if asked.get("stream"):
            deltas = [{"index": 0, "delta": {"content": word}} for word in WORDS]
            events: list[Any] = [{"choices": [each]} for each in (*deltas, last | {"delta": {}})]
            lines = [json.dumps(head | each) for each in (*events, usage | {"choices": []})]
            kind, parts = "text/event-stream", [f"data: {x}\n\n" for x in (*lines, "[DONE]")]
        self.send_response_only(200)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(sum(map(len, parts))))
        self.end_headers()
        for part in parts:
            self.wfile.write(part.encode())


class _Client:
    def __init__(self, url: str, key: str = "sk-none", pid: int | None = None) -> None:
        self._http, self._key, self._pid = HTTPConnection(urlsplit(url).netloc), key, pid

    def ask(self, messages: list[Any], **more: object) -> float:
        """The seconds until the reply's first line."""
        body = json.dumps({"model": "gpt-4o", "messages": messages, **more}).encode()
        headers = {"authorization": f"Bearer {self._key}", "content-type": "application/json"}
        began = time.perf_counter()
        self._http.request("POST", "/v1/chat/completions", body, headers)
        first = (response := self._http.getresponse()).readline()
        took, whole = time.perf_counter() - began, first + response.read()
        if response.status != 200 or whole.count(b" word") != len(WORDS):
            raise RuntimeError(f"HTTP {response.status}: {whole!r}")
        return took

    def cpu_of_a_call(self) -> float:
        # The proxy closes a connection that has been idle.
        self._http.close()
        before = self._cpu()
        for _ in range(CALLS):
            self.ask([_new_message()])
        return (self._cpu() - before) / CALLS

    def first_chunk(self) -> float:
        return self.ask([_new_message()], stream=True)

    def _cpu(self) -> float:
        root = psutil.Process(self._pid)
        return sum(sum(each.cpu_times()[:2]) for each in (root, *root.children(recursive=True)))


def _new_message() -> dict[str, str]:
    return {"role": "user", "content": f"{os.urandom(8).hex()} {PAGE}"}


def _once_ready(make: Callable[[], _Client]) -> _Client:
    for _ in range(_SECONDS_TO_START * 5):
        with suppress(OSError):
            return make()
        time.sleep(0.2)
    raise RuntimeError(f"a side did not start in {_SECONDS_TO_START} s")


def _rota(stack: ExitStack, folder: Path, provider: str) -> Iterator[_Client]:
    """The gateways of one run after another. Each command hands over its variables, and waits."""
    (side := Rota(folder)).env["ROTA_ALLOW_COMMANDS"] = "1"
    side.start(stack)
    model = {"provider": "openai", "name": "gpt-4o", "url": f"{provider}/v1"}
    budget = {"usdPerRun": 100, "usdPerDay": 10_000}
    side.call("POST", "/agents", {"id": "s", "model": model, "budget": budget})
    told = folder / "told"
    run = "echo $OPENAI_BASE_URL $OPENAI_API_KEY > draft; mv draft told; sleep 3600"
    schedule = {"cron": "0 0 1 1 *", "timeout": "1h", "overlapPolicy": "allow"}
    task = {"scheduledType": "command", "schedule": schedule, "run": run, "cwd": str(folder)}
    side.call("POST", "/actions", {"id": "a", "agentId": "s", "taskConfig": task})
    while True:
        told.unlink(missing_ok=True)
        started = side.call("POST", "/actions/a/trigger", {})
        stack.callback(side.call, "POST", f"/actions/a/runs/{started['id']}/cancel", {})
        yield _once_ready(lambda: _Client(*told.read_text().split(), pid=side.processes[0].pid))


def _litellm(stack: ExitStack, folder: Path, provider: str) -> _Client:
    def answering() -> _Client:
        (client := _Client(f"http://127.0.0.1:{port}", key, proxy.pid)).ask([_new_message()])
        return client

    key, config = f"sk-{os.urandom(16).hex()}", folder / "litellm.yaml"
    model = {"model": "openai/gpt-4o", "api_base": f"{provider}/v1", "api_key": "sk-none"}
    config.write_text(
        json.dumps({"model_list": [{"model_name": "gpt-4o", "litellm_params": model}]})
    )
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    command = [str(_PROXY), "--config", str(config), "--host", "127.0.0.1", "--port", str(port)]
    env = OFFLINE | {"HOME": str(folder), "LITELLM_MASTER_KEY": key, "LITELLM_LOG": "ERROR"}
    proxy = stack.enter_context(Popen(command, env=env, stdout=DEVNULL))
    stack.callback(proxy.terminate)
    return _once_ready(answering)


def _stored(file: Path, client: _Client, turns: int) -> int:
    def total() -> int:
        with closing(sqlite3.connect(file)) as database:
            rows = database.execute("SELECT * FROM items")
            return sum(len(str(value).encode()) for row in rows for value in row if value)

    before, messages = total(), []
    for _ in range(turns):
        client.ask(messages := [*messages, _new_message()])
        messages.append({"role": "assistant", "content": "".join(WORDS)})
    return total() - before


def measure(peer: bool) -> list[Row]:
    with scratch_folder() as folder, ExitStack() as stack:
        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), _Provider))
        Thread(target=server.serve_forever, daemon=True).start()
        stack.callback(server.shutdown)
        runs = _rota(stack, folder, provider := f"http://127.0.0.1:{server.server_port}")
        large, small = (_stored(folder / "rota.db", next(runs), turns) for turns in TURNS)
        sides = {"Rota": next(runs)} | ({PEER: _litellm(stack, folder, provider)} if peer else {})
        cpu = in_turns(ROUNDS, *(each.cpu_of_a_call for each in sides.values()))
        clients = _Client(provider), *sides.values()
        alone, *firsts = in_turns(STREAMS, *(each.first_chunk for each in clients))
    delays = {name: first - alone for name, first in zip(sides, firsts, strict=True)}
    stored = f"Stored by a conversation of {TURNS[0]} turns, against {TURNS[1]}"
    return [
        among("CPU for one call", dict(zip(sides, cpu, strict=True)), seconds, PEER, least=10),
        among("Delay added to a stream's first chunk", delays, seconds, PEER, least=5),
        figure(stored, f"{size(large)} against {size(small)}")
        | {"Ratio": f"{number(large / small)} times"}
        | verdict("at most 12 times", large <= 12 * small),
    ]
