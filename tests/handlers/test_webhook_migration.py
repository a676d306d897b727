"""Formats 1 and 2 could call a webhook's signing secret `secret`."""

import json
from dataclasses import replace

import pytest
from standardwebhooks import Webhook

from rota.core.ids import ActionRef
from rota.ports.store import Put
from rota.storage import keys
from tests.support.web import loopback

SECRET = "whsec_" + "c2VjcmV0" * 4


def apply(world, url, **config):
    config = {"url": url, "signing_secret": SECRET, **config}
    action = {"kind": "action", "id": "a", "type": "webhook", "schedule": "daily", "config": config}
    return world.call("POST", "/apply", {"documents": [{"file": "a.yaml", "document": action}]})


def store_as_released(world, number):
    """Give how many items had the key."""
    partition = keys.action_partition(ActionRef("default", "a"))
    items = [i for i in world.store.page(partition, "", "~", limit=99) if SECRET in i.body]
    for item in items:
        body = item.body.replace('"signingSecret":', '"secret":')
        assert body != item.body
        world.store.commit([Put(replace(item, body=body, format=number))])
    [entry] = world.store.get([keys.of_user("default", keys.ENTRY, "a")]).values()
    body = json.dumps(json.loads(entry.body) | {"fingerprint": "of the old spelling"})
    world.store.commit([Put(replace(entry, body=body, format=number))])
    return len(items)


@pytest.mark.parametrize("number", [1, 2])
def test_a_stored_action_still_signs_and_is_in_step_with_its_mended_file(world, number):
    with loopback(lambda _: (200, {}, "")) as engine:
        apply(world, engine.url)
        store_as_released(world, number)
        assert apply(world, engine.url)["changes"] == []
        world.tick()
    [request] = engine.requests
    signed = Webhook(SECRET).sign(
        request.headers["webhook-id"], world.clock.now(), request.body.decode()
    )
    assert request.headers["webhook-signature"] == signed


def test_a_run_that_was_following_its_workflow_goes_on(world):
    answer = {"statusUrl": "/runs/1", "status": "running"}
    with loopback(lambda _: (200, {}, json.dumps(answer))) as engine:
        apply(world, engine.url, poll=True)
        world.tick()
        assert store_as_released(world, 2) == 2
        answer["status"] = "done"
        world.run_for("1m")
    assert [run["status"] for run in world.runs()] == ["succeeded"]
