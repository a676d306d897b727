import json
import re
from pathlib import Path

import pytest

from rota.api import routes

MANUAL = (Path(__file__).parents[2] / "docs/reference/interfaces.md").read_text()
# Users' scripts are written against these, so none may go.
PROMISED = {
    "/actions": "GET POST",
    "/actions/x": "GET PATCH DELETE",
    "/actions/x/pause": "POST",
    "/actions/x/resume": "POST",
    "/actions/x/trigger": "POST",
    "/actions/x/backfill": "POST DELETE",
    "/actions/x/runs": "GET",
    "/actions/x/runs/x": "GET",
    "/actions/x/runs/x/cancel": "POST",
    "/apply": "POST",
    "/preview": "POST",
    "/agents": "GET POST",
    "/agents/x": "GET PATCH DELETE",
    "/agents/x/drafts": "GET",
    "/agents/x/drafts/x/review": "POST",
    "/agents/x/documents": "GET",
    "/grants": "GET POST",
    "/grants/x": "GET DELETE",
    "/grants/x/revoke": "POST",
    "/stats": "GET",
    "/health": "GET",
    "/openapi.json": "GET",
}


@pytest.mark.parametrize(("path", "methods"), PROMISED.items())
def test_every_promised_route_exists(path, methods):
    served = {route.method for route in routes.ALL if route.pattern.fullmatch(path)}
    assert served >= set(methods.split())


def test_the_manuals_action_and_patches_are_accepted(world):
    world.call("POST", "/agents", {"id": "scout"})
    world.call("POST", "/grants", {"id": "g-2", "scopes": ["run:*"]})
    world.call("POST", "/actions", json.loads(re.search(r"-d '(.*?)'", MANUAL, re.DOTALL)[1]))
    for patch in re.findall(r"^\| `(\{.*\})` \|", MANUAL, re.MULTILINE):
        action = world.call("PATCH", "/actions/company-scout", json.loads(patch))
    assert (action["state"], action["grantId"]) == ("disabled", "g-2")


def test_a_preview_gives_words_and_slots(world):
    asked = {"schedule": "weekdays at 9:00", "timezone": "america/new_york", "count": 2}
    assert world.call("POST", "/preview", asked) == {
        "text": "Weekdays at 9:00 AM, America/New_York",
        "next": ["2027-01-04T14:00:00Z", "2027-01-05T14:00:00Z"],
        "timezone": "America/New_York",
    }
    assert world.refused("POST", "/preview", asked | {"timezone": "Mars"})["field"] == "timezone"
