"""The services that an example calls, on a loopback server that can hold up a call."""

import json
import runpy
from contextlib import contextmanager
from threading import Event

from tests.support.folders import ROOT
from tests.support.web import loopback

EXAMPLE = ROOT / "examples" / "outreach"


class Services:
    def __init__(self, example):
        self._reply_to = runpy.run_path(str(example / "stand_in.py"))["reply_to"]
        self.url, self.requests, self._held = "", [], None

    @contextmanager
    def holding(self, path, nth=1, having=b""):
        """The event is set when the `nth` call from now arrives. It is answered on leaving."""
        arrived, released = Event(), Event()
        self._held = (path, having, len(self.calls(path, having)) + nth, arrived, released)
        try:
            yield arrived
        finally:
            self._held = None
            released.set()

    def calls(self, path, having=b""):
        return [each for each in self.requests if each.path == path and having in each.body]

    def respond(self, request):
        if self._held:
            path, having, nth, arrived, released = self._held
            if self.calls(path, having)[nth - 1 :] == [request]:
                arrived.set()
                released.wait()
        reply = self._reply_to(request.path, request.json())
        return 200, {"Content-Type": "application/json"}, json.dumps(reply)


@contextmanager
def services(example=EXAMPLE):
    served = Services(example)
    with loopback(served.respond) as server:
        served.url, served.requests = server.url, server.requests
        yield served
