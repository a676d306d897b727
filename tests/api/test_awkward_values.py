"""Sound requests with one value spoilt, which reach what a schema's generator cannot."""

import json
import os
import random
from copy import deepcopy

import pytest

from tests.support.world import World

AWKWARD = [None, True, 0, -1, 1.5, 10**30, 1e308, "", " ", "\0", "é😀", "x" * 600, "36500d", "0s"]
AWKWARD += ["0001-01-01", "1970-01-01", "2999-12-31T23:59:59Z", "9999-12-31", "every 36500d"]
AWKWARD += [[], [[]], [None], {}, {"": None}, {"secret": 1}, {"secret": "s"}, {"secret": []}]
SAMPLE = int(os.environ.get("FUZZ_EXAMPLES", "8")) * 8

BLOCK = {"timezone": "Pacific/Apia", "jitter": "1m", "startAt": "2027-01-01", "input": {"k": 1}}
BLOCK |= {"every": "1h", "endAt": "2028-01-01", "timeout": "1m", "catchUpWindow": "1h"}
HOOK = {"url": "https://example.com/{id}", "headers": {"a": "b"}, "poll": {"statusField": "s"}}
TASK = {"scheduledType": "webhook", "schedule": BLOCK, **HOOK}
ACTION = {"taskConfig": TASK, "title": "t", "agentId": "s", "notify": [{"email": "a@example.com"}]}
AGENT = {"id": "t", "sources": ["f.xml"], "budget": {"perRun": 1}, "model": {"provider": "none"}}
FILED = {"kind": "action", "id": "b", "type": "discovery", "agent": "s", "schedule": BLOCK}
FILED |= {"grant": "g", "config": {"sources": [{"search": "tavily"}], "max_age": "1d"}}
MANIFEST = {"project": "p", "quota": {"minInterval": "1m", "maxActions": 5}}
MANIFEST["documents"] = [{"file": "f", "document": d} for d in (FILED, AGENT | {"kind": "agent"})]
REQUESTS = [
    ("POST", "/actions", ACTION | {"id": "b", "lastRunAt": "2027-01-01", "lastRunResult": {}}),
    ("PATCH", "/actions/a", ACTION | {"taskType": "scheduled", "grantId": "g"}),
    ("PATCH", "/agents/s", AGENT | {"id": "s"}),
    ("POST", "/apply", MANIFEST),
    ("POST", "/preview", {"schedule": BLOCK, "timezone": "UTC", "after": "2027-01-01"}),
    ("POST", "/actions/a/pause", {"from": "2027-02-01", "until": "2999-01-01", "reason": "r"}),
    ("POST", "/actions/a/backfill", {"from": "2027-01-03", "to": "2027-01-04", "force": True}),
    ("POST", "/grants", {"scopes": ["run:*"], "expiresAt": "2028-01-01"}),
    ("PUT", "/users/default/limits", {"minInterval": "1m", "maxActions": 5}),
]


def spoilt(value):
    """Every copy of a value with one part of it awkward."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            for part in (*AWKWARD, *spoilt(value[key])):
                copy = deepcopy(value)
                copy[key] = part
                yield copy


@pytest.mark.parametrize(("method", "path", "sound"), REQUESTS, ids=[r[1] for r in REQUESTS])
def test_what_is_not_refused_can_be_read_again(method, path, sound):
    bodies = list(spoilt(sound))
    for body in [sound, *random.Random(1).sample(bodies, min(SAMPLE, len(bodies)))]:
        world = World()
        world.call("POST", "/agents", {"id": "s"})
        world.call("POST", "/grants", {"id": "g", "scopes": ["run:*"]})
        world.create(schedule="hourly")
        status, reply = world.request(method, path, body)
        assert status < (300 if body is sound else 500), (json.dumps(body), reply)
        if status < 300:
            actions = world.call("GET", "/actions")
            assert "unreadable" not in actions, body
            for action in actions["items"]:
                world.call("GET", f"/actions/{action['id']}/why")
            world.call("GET", "/agents/s")
            world.call("GET", "/limits")
