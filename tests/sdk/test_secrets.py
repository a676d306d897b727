"""No secret's value is stored through anything that a handler can call."""

import json
from urllib.parse import quote, quote_plus

import pytest

from rota import handler
from rota.core.entities.agent import Delivery, Document, Draft
from rota.core.secrets import hide
from rota.delivery import markdown
from rota.sdk.context import runtime_of

TOKEN = 'hunter2 *p@ss/wörd"\\+%25'
URL = "https://hooks.example.com/hunter2"
REF, URL_REF = {"secret": "token"}, {"secret": "url"}
ECHO = {"scheduledType": "echo", "schedule": "0 0 1 7 *"}
calls = []


@handler("leaky")
def leaky(ctx, config):
    return calls.pop()(ctx)


@handler("measure")
def measure(ctx, config):
    return {"length": len(config["auth"]["tokens"][0])}


@pytest.fixture
def run(world, monkeypatch):
    """Runs a function as a handler that has read three secrets, and gives back its run."""
    for name, value in {"TOKEN": TOKEN, "URL": f"{URL}\n", "PIN": "90210733"}.items():
        monkeypatch.setenv(name, value)

    def run(call):
        calls.append(call)
        world.call("POST", "/agents", {"id": "scout"})
        grant = world.call("POST", "/grants", {"scopes": ["run:*"]})["id"]
        config = {"token": REF, "url": URL_REF, "pin": {"secret": "pin"}}
        body = {"grantId": grant, "agentId": "scout"}
        world.create("a", "daily", type="leaky", config=config, body=body)
        world.tick()
        stored = json.dumps(world.items("/export"))
        assert "hunter2" not in stored
        assert "90210733" not in stored
        return world.runs()[0]

    return run


def test_a_secret_passed_whole_is_stored_by_name_and_the_new_action_works(world, run):
    config = {"auth": {"tokens": (TOKEN,)}, "pin": 90210733, "named": REF}
    action = {
        "id": "b",
        "title": f"for {TOKEN}",
        "description": quote(TOKEN),
        "lastRunResult": {TOKEN: 1},
        "taskConfig": {"scheduledType": "measure", "schedule": "daily", **config},
        "notify": [{"slack": URL}, {"webhook": URL, "signing_secret": TOKEN}],
    }
    assert run(lambda ctx: ctx.create_action(action))["result"] == "b"
    created = world.action("b")
    assert (created["title"], created["description"]) == ("for [secret]", "[secret]")
    assert created["taskConfig"]["auth"] == {"tokens": [REF]}
    assert created["taskConfig"]["pin"] == {"secret": "pin"}
    assert created["notify"] == [{"slack": URL_REF}, {"webhook": URL_REF, "signingSecret": REF}]
    assert world.runs("b")[0]["result"] == {"length": len(TOKEN)}


@pytest.mark.parametrize(
    ("action", "field"),
    [
        ({"id": "job-90210733"}, "id"),
        ({"agentId": "90210733"}, "agentId"),
        ({"taskConfig": {**ECHO, "header": f"Bearer {TOKEN}"}}, "taskConfig.header"),
        ({"taskConfig": {**ECHO, "url": f"http://a.test?k={quote_plus(TOKEN)}"}}, "taskConfig.url"),
        ({"taskConfig": {**ECHO, "body": json.dumps([TOKEN])}}, "taskConfig.body"),
        ({"taskConfig": {**ECHO, "by": {TOKEN: 1}}}, "taskConfig.by"),
        ({"taskConfig": {**ECHO, "key": {"secret": "x90210733"}}}, "taskConfig.key.secret"),
        ({"notify": {"email": "90210733@example.com"}}, "notify.email"),
        ({"notify": {"slack": f"{URL}/more"}}, "notify.slack"),
    ],
)
def test_an_action_that_could_not_work_without_the_value_is_refused(world, run, action, field):
    error = run(lambda ctx: ctx.create_action({"taskConfig": ECHO, **action}))["error"]
    assert error.startswith(f"{field}: holds the value of the secret")
    assert [each["id"] for each in world.items("/actions")] == ["a"]


def test_a_triggers_input_has_its_secrets_struck_out(world, run):
    world.create("b", ECHO["schedule"])
    run(lambda ctx: ctx.trigger("b", {TOKEN: (f"{URL}?a", 90210733), "n": 1}))
    assert world.runs("b")[0]["input"] == {"[secret]": ["[secret]?a", "[secret]"], "n": 1}


def test_drafts_documents_deliveries_and_notes_have_their_secrets_struck_out(world, run):
    def save(ctx):
        own = {"agent_id": "scout", "action_id": "a", "run_id": "r", "created_at": ctx.now()}
        own |= {"id": "one", "type": "note", "title": TOKEN}
        runtime_of(ctx).workspace.add_draft(
            Draft(**own, url=URL, why=TOKEN, source=URL, score=1), [TOKEN]
        )
        failure = Delivery(channel="slack:1", delivered=False, error=f"no such host: {URL}")
        content = markdown.text(TOKEN)
        runtime_of(ctx).workspace.save_document(
            Document(**own, content=content, deliveries=[failure])
        )
        runtime_of(ctx).workspace.save_note(TOKEN, {"last": TOKEN})
        return runtime_of(ctx).workspace.note(TOKEN) == {"last": "[secret]"}

    assert run(save)["result"] is True
    assert world.items("/agents/scout/drafts")[0]["url"] == "[secret]"
    assert world.call("GET", "/agents/scout/documents/one")["content"] == "[secret]"


@pytest.mark.parametrize(
    "escape",
    [
        str,
        quote,
        quote_plus,
        markdown.text,
        lambda text: quote(text, safe="@/+").lower(),
        lambda text: repr(text)[1:-1],
        lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),
        lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    ],
)
def test_a_secret_is_found_however_it_is_escaped(escape):
    assert hide(f"<{escape(TOKEN)}>", [TOKEN]) == "<[secret]>"


def test_a_secret_of_backslashes_is_searched_for_without_backtracking():
    assert hide("\\" * 500, ["\\" * 100 + "x"]) == "\\" * 500


@pytest.mark.parametrize("spell", [ascii, lambda text: repr(text.encode())])
def test_a_secret_outside_ascii_is_struck_out_as_python_escapes_it(spell):
    assert hide(spell("pässwörd😀"), ["pässwörd😀"]).endswith("'[secret]'")
