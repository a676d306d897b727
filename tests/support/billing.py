"""The billing example's stand-in API, with five customers, on a loopback server."""

import json
import runpy

from tests.support.folders import ROOT
from tests.support.web import loopback

EXAMPLE = ROOT / "examples" / "billing"


def billing_api():
    reply_to = runpy.run_path(str(EXAMPLE / "stand_in.py"))["reply_to"]

    def respond(request):
        status, reply = reply_to(request.path, json.loads(request.body or "null"), customers=5)
        return status, {"Content-Type": "application/json"}, json.dumps(reply)

    return loopback(respond)


def sent_to(server, path):
    return [each.json() for each in server.requests if each.path == path]
