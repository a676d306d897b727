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
    def holding(self, path, nth=1):
        """The event is set when the `nth` call from now arrives. It is answered on leaving."""
        arrived, released = Event(), Event()
        self._held = (path, len(self.calls(path)) + nth, arrived, released)
        try:
            yield arrived
        finally:
            self._held = None
            released.set()

    def calls(self, path):
        return [each for each in self.requests if each.path == path]

    def respond(self, request):
        if (held := self._held) and held[:2] == (request.path, len(self.calls(request.path))):
            held[2].set()
            held[3].wait()
        reply = self._reply_to(request.path, request.json())
        return 200, {"Content-Type": "application/json"}, json.dumps(reply)


@contextmanager
def services(example=EXAMPLE):
    served = Services(example)
    with loopback(served.respond) as server:
        served.url, served.requests = server.url, server.requests
        yield served
