"""`rota.Client` behaves the same on a file and over HTTP."""

import json
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import count

import pytest

from rota import ApiError, Client
from tests.support.serve import serve
from tests.support.web import loopback

YEARLY = "0 0 1 1 *"
HANDLERS = """
import time
from rota import handler

@handler("client-echo")
def echo(ctx):
    time.sleep(ctx.input.get("seconds", 0))
    return ctx.input
"""
_users = count()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("client")
    (folder / "client_handlers.py").write_text(HANDLERS)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROTA_HANDLERS", "client_handlers")
        patch.syspath_prepend(folder)
        yield folder


@pytest.fixture(scope="module", params=["file", "http"])
def rota(request, folder):
    if request.param == "file":
        with Client(db=folder / "file.db") as client:
            yield client
        return
    with (
        serve(folder / "http.db", "--token", "t", cwd=folder) as served,
        Client(served.url, token="t") as client,
    ):
        yield client


@pytest.fixture
def acme(rota):
    return rota.as_user(f"zoë {next(_users)}")


def test_an_action_is_created_changed_run_and_deleted(acme):
    acme.agents.create("scout", goal="Find things", budget={"per_day": 5})
    made = acme.actions.create("a", type="client-echo", schedule=YEARLY, agent="scout")
    assert (made.agent_id, made.next_run_at.tzinfo) == ("scout", UTC)
    changed = acme.actions.update("a", timezone="Asia/Tokyo", title="T")
    assert (changed.timezone, changed.title) == ("Asia/Tokyo", "T")
    assert acme.actions.update("a", schedule="0 0 2 1 *").timezone == "Asia/Tokyo"
    until = datetime(2099, 1, 1, tzinfo=UTC)
    assert acme.actions.pause("a", until=until).pauses[0].until == until
    run = acme.runs.wait(acme.actions.trigger("a", input={"snake_key": 1}), timeout=60)
    assert (run.status, run.result) == ("succeeded", {"snake_key": 1})
    assert list(acme.actions.history("a")) == [run]
    assert acme.runs.stats(since=timedelta(hours=1)).total.succeeded == 1
    assert acme.agents.update("scout", budget={"per_day": None}).budget.per_day is None
    acme.actions.delete("a")
    assert list(acme.actions.list()) == []


def test_a_datetime_is_one_time_in_the_zone_and_a_timedelta_an_interval(acme):
    made = acme.actions.create(
        "a", type="cleanup", schedule=datetime.fromisoformat("2099-01-01T09"), timezone="Asia/Tokyo"
    )
    assert made.next_run_at == datetime(2099, 1, 1, tzinfo=UTC)
    changed = acme.actions.update("a", schedule=timedelta(hours=2), dry_run=True)
    assert changed.schedule_text == "Every 2 hours"


def test_a_handler_that_only_the_caller_has_says_where_to_name_it_and_prints_nothing(tmp_path):
    program = f"""{HANDLERS}
from rota import Client
with Client(db="rota.db") as rota:
    rota.actions.create("a", type="client-echo", schedule="manual")
    print(rota.runs.wait(rota.actions.trigger("a"), timeout=60).error)
"""
    env = os.environ | {"ROTA_HANDLERS": ""}
    ran = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, cwd=tmp_path, env=env
    )
    assert "ROTA_HANDLERS" in ran.stdout
    assert ran.stderr == ""


def test_a_refusal_has_a_code_and_a_field_and_can_be_pickled(acme):
    for zone in (None, "Asia/Tokyo"):
        with pytest.raises(ApiError) as refused:
            acme.actions.create(type="cleanup", schedule="whenever", timezone=zone)
        error = pickle.loads(pickle.dumps(refused.value))
        assert (error.status, error.field) == (400, "taskConfig.schedule")
    with pytest.raises(ApiError) as refused:
        acme.actions.get("../grants")
    assert (refused.value.status, refused.value.code) == (404, "action_not_found")
    with pytest.raises(ApiError, match="has a set"):
        acme.actions.trigger("a", input={"x": {1}})


@pytest.mark.parametrize("user", [None, "", " a", "a\nb"])
def test_no_bad_name_passes_for_the_default_user(rota, user):
    with pytest.raises(ApiError) as refused:
        rota.as_user(user)
    assert refused.value.field == "userId"


def test_a_list_pages_by_itself_or_goes_on_from_a_cursor(acme, monkeypatch):
    monkeypatch.setattr("rota.client.connection._FIRST_PAGE_ITEMS", 2)
    monkeypatch.setattr("rota.client.connection.MAX_PAGE_ITEMS", 2)
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(acme.agents.create, "abcde"))
    assert "".join(each.id for each in acme.agents.list()) == "abcde"
    first = acme.agents.list(limit=3).page()
    rest = acme.agents.list(cursor=first.next).page()
    assert ["".join(each.id for each in page.items) for page in (first, rest)] == ["abc", "de"]
    assert rest.next is None


def test_closing_one_users_client_leaves_the_others_open(rota):
    with rota.as_user("brief"):
        pass
    assert rota.preview("daily", count=1).next


def test_a_wait_times_out_while_its_handler_runs_and_a_close_cuts_the_attempt_short(folder):
    with Client(db=folder / "slow.db") as rota:
        rota.actions.create("a", type="client-echo", schedule=YEARLY)
        run = rota.actions.trigger("a", input={"seconds": 600})
        while rota.runs.get("a", run.id).status == "pending":
            with pytest.raises(TimeoutError, match=run.id):
                rota.runs.wait(run, timeout=0.05)
    with Client(db=folder / "slow.db") as rota:
        assert "shut down" in rota.runs.get("a", run.id).attempt_errors[0].error


def test_the_environment_names_the_api_and_a_newer_ones_keys_are_passed_over(monkeypatch):
    reply = {"status": "ok", "lastTickAt": None, "format": 9, "new": 1}
    with loopback(lambda request: (200, {}, json.dumps(reply))) as api:
        for name, value in {"URL": api.url, "TOKEN": "t", "USER": "u"}.items():
            monkeypatch.setenv(f"ROTA_{name}", value)
        with Client() as rota:
            assert rota.health().format == 9
    headers = api.requests[0].headers
    assert (headers["Authorization"], headers["X-Rota-User"]) == ("Bearer t", "u")


@pytest.mark.parametrize("given", [{"url": ""}, {"db": ""}, {"url": "http://x", "db": "x"}])
def test_an_empty_or_double_target_is_refused(given):
    with pytest.raises(ApiError) as refused:
        Client(**given)
    assert refused.value.code == "misconfigured"


def test_neither_the_package_nor_the_commands_import_the_client():
    program = "import sys, rota, rota.cli.app; print(*sys.modules)"
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    loaded = set(ran.stdout.split())
    assert "rota.cli.app" in loaded
    assert not loaded & {"pydantic", "urllib3", "rota.client.client"}


def test_a_client_of_a_url_loads_none_of_the_server():
    with loopback(lambda request: (200, {}, '{"items": [], "next": null}')) as api:
        program = (
            "import sys, rota, rota.client.types; "
            f"list(rota.Client({api.url!r}, token='t').actions.list()); print(*sys.modules)"
        )
        ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    loaded = set(ran.stdout.split())
    assert "rota.client.remote" in loaded
    folders = ("api", "engine", "operations", "sdk", "storage", "wiring")
    assert not loaded & {"sqlite3", "botocore", *(f"rota.{each}" for each in folders)}
