"""One declaration gives the server's checks and the client's method."""

import inspect
import json
import subprocess
import sys
from dataclasses import KW_ONLY
from datetime import UTC, datetime
from types import SimpleNamespace
from typing import Annotated

import pytest
from pydantic import Field

from rota.api import routes
from rota.client.connection import Connection
from rota.client.resources import Resource, method
from rota.contract import actions, agents, runs, stack
from rota.contract.verbs import ById, Deleted, DryRun, Verb, When, verb
from rota.core.errors import Invalid


@verb("POST", "/things/{thing_id}/move")
class Move(ById, Verb[Deleted]):
    """Move a thing."""

    start: Annotated[When, Field(alias="from")]
    _: KW_ONLY
    how_far: Annotated[int | None, Field(3, ge=1)] = None
    note: str = ""
    dry_run: DryRun = False


class Things(Resource):
    move = method(Move)


def sent(*args, **kwargs):
    requests = []
    transport = SimpleNamespace(send=lambda each: requests.append(each) or (200, '{"id": "a"}'))
    assert Things(Connection(transport)).move(*args, **kwargs) == Deleted(id="a")
    (request,) = requests
    return request.path, json.loads(request.body), request.query


def test_a_method_takes_the_fields_of_its_verb():
    parameters = inspect.signature(Things.move).parameters
    assert list(parameters) == ["self", "id", "start", "how_far", "note", "dry_run"]
    assert Things.move.__doc__ == "Move a thing."


def test_each_field_travels_in_its_place_and_arrives():
    path, body, query = sent("a", datetime(2027, 1, 4, tzinfo=UTC), how_far=2, dry_run=True)
    assert path == "/things/a/move"
    assert (body, query) == ({"from": "2027-01-04T00:00:00+00:00", "howFar": 2}, {"dryRun": "True"})
    arrived = Move("a", "2027-01-04T00:00:00+00:00", how_far=2, dry_run=True)
    assert vars(Move.route.read(["a"], body, query)) == vars(arrived)


def test_a_default_is_not_sent_and_the_server_has_its_own():
    _, body, query = sent("a", "now", how_far=None, note="")
    assert (body, query) == ({"from": "now"}, {})
    assert Move.route.read(["a"], body, query).how_far == 3


@pytest.mark.parametrize(
    ("body", "query", "field"),
    [
        ({}, {}, "from"),
        ({"from": "now", "howFar": 0}, {}, "howFar"),
        ({"from": "now", "dryRun": True}, {}, "dryRun"),
        ({"from": "now", "id": "b"}, {}, "id"),
        ({"from": "now"}, {"note": "x"}, "note"),
    ],
)
def test_a_wrong_or_misplaced_key_is_refused(body, query, field):
    with pytest.raises(Invalid) as refused:
        Move.route.read(["a"], body, query)
    assert refused.value.field == field


def test_every_verb_has_a_route():
    declared = (each for module in (actions, agents, runs, stack) for each in vars(module).values())
    verbs = {each for each in declared if isinstance(each, type) and "route" in vars(each)}
    assert verbs == {route.verb for route in routes.ALL}


def test_a_worker_does_not_pay_for_loading_the_verbs():
    program = "import sys, rota.functions.worker; print(*sys.modules)"
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    loaded = ran.stdout.split()
    assert "rota.functions.invocation" in loaded
    assert "rota.contract" not in loaded
