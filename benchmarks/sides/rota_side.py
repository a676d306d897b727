"""`rota serve`, called over one kept-alive HTTP connection."""

import json
import secrets
import sys
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from http.client import HTTPConnection
from pathlib import Path
from select import select
from typing import Any
from urllib.parse import urlsplit

from benchmarks.sides.side import ROOT, Server


class Rota(Server):
    name = "Rota"
    python = Path(sys.executable)

    def start(self, stack: ExitStack) -> None:
        self.env["ROTA_HANDLERS"] = "benchmarks.sides.rota_handler"
        self.env["ROTA_DB"] = str(self.folder / "rota.db")
        self.env["ROTA_TOKEN"] = secrets.token_urlsafe()
        self._headers = {
            "Content-Type": "application/json",
            "Authorization": f"Bearer {self.env['ROTA_TOKEN']}",
        }
        command = [str(self.python), "-m", "rota", "serve", "--quiet", "--json", "--port", "0"]
        self.url = json.loads(self.launch(stack, command))["url"]
        self._http = stack.enter_context(closing(HTTPConnection(urlsplit(self.url).netloc)))

    def call(self, method: str, path: str, body: object = None) -> Any:
        # The server closes an idle connection, which makes it readable.
        if self._http.sock and select([self._http.sock], [], [], 0)[0]:
            self._http.close()
        content = None if body is None else json.dumps(body).encode()
        self._http.request(method, path, content, self._headers)
        response = self._http.getresponse()
        reply = json.load(response)
        if response.status >= 300:
            raise RuntimeError(f"{method} {path} was refused: {reply}")
        return reply

    def create(self, schedule: str, slot: int) -> None:
        block = {"every": "1h", "start_at": datetime.fromtimestamp(slot, UTC).isoformat()}
        config = {"scheduledType": "noop", "schedule": block}
        self.call("POST", "/actions", {"id": schedule, "taskConfig": config})

    def get(self, schedule: str) -> None:
        self.call("GET", f"/actions/{schedule}")

    def pause(self, schedule: str) -> None:
        self.call("POST", f"/actions/{schedule}/pause", {})


class FirstRelease(Rota):
    """Installed from its commit by `make bench`."""

    name = "The first release"
    home = ROOT / ".venv-first"
    python = home / "bin" / "python"
