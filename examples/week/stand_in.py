"""Stands in for the calendar, the model, the site that it reads and the owner's phone."""

import json
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

SITE_IS_DOWN = ("Tuesday", "Wednesday", "Thursday")
LONG_LIST = "Saturday"


@dataclass(frozen=True)
class Clock:
    """It can jump. How far it has is in a file, since handlers run in other processes."""

    file: Path

    def now(self) -> datetime:
        return datetime.fromtimestamp(round(time.time() + float(self.file.read_text()), 3), UTC)

    def sleep(self, seconds: float) -> None:
        time.sleep(max(0, seconds))

    def jump_to(self, moment: datetime) -> None:
        self.file.write_text(str((moment + timedelta(seconds=1)).timestamp() - time.time()))


def completion(messages: list[Any], url: str, pages: int) -> object:
    """A script, and no model: it fetches each page, and answers whatever came of that."""
    turn = sum(each["role"] == "assistant" for each in messages)
    has_failed = messages[-1]["content"].startswith("Error")
    words = "I could not reach the site." if has_failed else "Hinges cost $1.25."
    message: Any = {"role": "assistant", "content": words}
    if turn < pages:
        function = {"name": "fetch", "arguments": json.dumps({"url": f"{url}/prices?p={turn}"})}
        call = {"id": f"call_{turn}", "type": "function", "function": function}
        message = {"role": "assistant", "tool_calls": [call]}
    return {
        "choices": [{"message": message, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 1200, "completion_tokens": 200},
    }


class Services(ThreadingHTTPServer):
    def __init__(self, clock: Clock) -> None:
        super().__init__(("127.0.0.1", 0), _Request)
        self.clock, self.url = clock, f"http://127.0.0.1:{self.server_port}"
        self.unread: list[Any] = []

    @property
    def today(self) -> str:
        return f"{self.clock.now():%A}"


class _Request(BaseHTTPRequestHandler):
    server: Services

    def do_GET(self) -> None:
        is_down = self.server.today in SITE_IS_DOWN
        self._reply(*(503, "Down for repairs") if is_down else (200, {"hinge": 1.25}))

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/phone":
            self.server.unread.append(body)
            self._reply(200, {})
        else:
            pages = 6 if self.server.today == LONG_LIST else 1
            self._reply(200, completion(body["messages"], self.server.url, pages))

    def _reply(self, status: int, body: object) -> None:
        self.send_response_only(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())
