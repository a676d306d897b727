"""The example backend, for two users, against a `rota serve` and a stand-in for their model."""

import json
import runpy
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from rota import ApiError, Client
from tests.support.folders import ROOT
from tests.support.journal import until
from tests.support.serve import serve
from tests.support.web import loopback

EXAMPLE = ROOT / "examples/backend"
ADA, BOB = "ada-lovelace", "bob-marley"
ZONES = {ADA: "Europe/London", BOB: "America/Jamaica"}


def model(request):
    """Follows up when asked to chase something, and otherwise says whose key it was given."""
    asked = request.json()["messages"]
    owner = request.headers["Authorization"].removeprefix("Bearer sk-of-")[:3]
    message = {"role": "assistant", "content": f"Done for {owner}."}
    if "Chase" in asked[-1]["content"] and asked[-1]["role"] == "user":
        call = {"name": "run_again", "arguments": json.dumps({"when": "in 3 days"})}
        message = {
            "role": "assistant",
            "tool_calls": [{"id": "1", "type": "function", "function": call}],
        }
    choice = {
        "message": message,
        "finish_reason": "tool_calls" if "tool_calls" in message else "stop",
    }
    usage = {"prompt_tokens": 1000, "completion_tokens": 100}
    return 200, {}, json.dumps({"choices": [choice], "usage": usage})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("backend")


@pytest.fixture(scope="module")
def rota(folder):
    with (
        serve(
            folder / "rota.db", EXAMPLE, "--token", "t", env={"ROTA_ALLOW_NETWORKS": "127.0.0.1"}
        ) as served,
        Client(served.url, token="t") as client,
    ):
        yield client


@pytest.fixture(scope="module")
def backend(rota):
    with loopback(model) as endpoint:
        price = {"input": 10, "output": 10}
        choice = {"provider": "openai", "name": "stand-in", "url": endpoint.url, "price": price}
        yield runpy.run_path(str(EXAMPLE / "backend.py"))["Backend"](rota, choice)


def test_two_users_from_signing_up_to_leaving(backend, rota, folder):
    for user in [*ZONES, *ZONES]:
        backend.sign_up(user, goal="Keep me informed", zone=ZONES[user], model_key=f"sk-of-{user}")
        backend.cap(user, usd_per_day=1)

    for user, zone in ZONES.items():
        mine = rota.as_user(user)
        brief = next(mine.runs.agenda(until="5d", action="brief"))
        assert f"{brief.slot.astimezone(ZoneInfo(zone)):%H:%M}" == "08:00"

        assert backend.ask(user, "Chase invoice 42") == f"Done for {user[:3]}."
        follow_up = mine.actions.get("task").next_run_at - datetime.now(UTC)
        assert timedelta(days=2, hours=23) < follow_up <= timedelta(days=3, seconds=1)

    letters = {user: backend.write_letter(user, "the late invoice") for user in ZONES}
    until(lambda: all(map(backend.questions, ZONES)), "both questions")
    (adas,), (bobs,) = map(backend.questions, ZONES)
    assert (adas.question, adas.data) == ("Send this letter?", "Done for ada.")
    with pytest.raises(ApiError, match="no approval"):
        backend.answer(BOB, adas.id, yes=True)
    backend.answer(ADA, adas.id, yes=True)
    backend.answer(BOB, bobs.id, yes=False)
    ended = [rota.as_user(user).runs.wait(run, timeout=60) for user, run in letters.items()]
    assert [run.result for run in ended] == [{"sent": True}, {"sent": False}]

    # Each has made three calls of 1.1 cents, and the worst case of another is over 2.
    backend.cap(BOB, usd_per_day=0.05)
    assert "That did not work" in backend.ask(BOB, "One more thing")
    assert backend.ask(ADA, "One more thing") == "Done for ada."

    def recent(user):
        runs = [run for run in backend.recent_runs(user) if run.action_id != "brief"]
        return sorted((run.action_id, run.status, run.usage.usd) for run in runs if run.finished_at)

    both = [("letter", "succeeded", 0.011), ("task", "succeeded", 0.022)]
    assert recent(ADA) == sorted([*both, ("task", "succeeded", 0.011)])
    assert recent(BOB) == sorted([*both, ("task", "skipped", 0)])

    backend.delete(BOB)
    stored = b"".join(file.read_bytes() for file in folder.iterdir())
    assert (ADA.encode() in stored, BOB.encode() in stored) == (True, False)
    assert b"Done for bob" not in stored
    assert [user.id for user in rota.users.list()] == [ADA]
    assert backend.ask(ADA, "Are you still there?") == "Done for ada."
