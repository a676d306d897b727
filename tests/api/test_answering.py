"""An approval's link answers its one question, once, and only by a POST."""

from dataclasses import replace
from urllib.parse import urlencode, urlsplit

import pytest

from rota.api.app import respond
from rota.api.http import ApiRequest
from rota.api.public import ANYONE
from rota.core.ids import Caller
from rota.sdk.registry import handler
from tests.support.browser import PHONE, phone

MARKUP = "<script>document.title='x'</script><a href='https://example.com'>&amp;"


@handler("orders", for_users=True)
def orders(ctx, config):
    answer = ctx.approval(config.get("ask", "Order?"), config.get("data"), timeout="1h")
    return [answer.approved, answer.note, answer.by]


def ask(world, name="a", caller=None, **config):
    task = {"scheduledType": "orders", "schedule": "manual", **config}
    world.call("POST", "/actions", {"id": name, "taskConfig": task}, caller=caller)
    world.call("POST", f"/actions/{name}/trigger", caller=caller)
    world.tick()
    return world.items("/approvals", action=name, caller=caller)[0]["url"]


def visit(world, url, method="GET", **form):
    body = urlencode(form).encode()
    request = ApiRequest(method=method, path=urlsplit(url).path, body=body, caller=ANYONE)
    return respond(world.app.operations, request)


@pytest.mark.parametrize(
    ("any_world", "answer"), [("sqlite", "approve"), ("dynamodb", "reject")], indirect=["any_world"]
)
def test_looking_changes_nothing_and_a_post_answers_once(any_world, answer):
    url = ask(any_world, data={"part": "bolt"})
    before = any_world.dump()
    page = visit(any_world, url + "?answer=approve", answer="approve")
    assert (page.status, "Order?" in page.body, "bolt" in page.body) == (200, True, True)
    assert any_world.dump() == before
    assert visit(any_world, url, "POST", answer=answer, note="é\r\nok").status == 200
    before = any_world.dump()
    for method, again in [("GET", ""), ("POST", "approve"), ("POST", "reject")]:
        page = visit(any_world, url, method, answer=again)
        assert (page.status, "was already" in page.body, "bolt" in page.body) == (410, True, False)
    assert any_world.dump() == before
    any_world.tick()
    assert any_world.runs()[0]["result"] == [answer == "approve", "é\nok", "link"]


def test_a_wrong_link_or_form_says_so_and_changes_nothing(world):
    url, other = ask(world), ask(world, "b")
    anns = ask(world, caller=Caller("ann/é"))
    base, token = url.rsplit("/", 1)
    name, user, signature = token.split("-")
    wrong = [
        *("", name, f"{name}-{user}-", token[:-1], token + "0", token + "/", token.upper(), "%ff"),
        f"{name}-{user}-é",
        f"{name}-{'61' * 3000}-{signature}",
        f"{other.rsplit('/', 1)[1].split('-')[0]}-{user}-{signature}",
        f"{name}-{anns.split('-')[-2]}-{anns.split('-')[-1]}",
    ]
    for each in wrong:
        page = visit(world, f"{base}/{each}", "POST", answer="approve")
        assert (page.status, "not valid" in page.body) == (404, True), each
    for form in ({}, {"answer": "yes"}, {"answer": "approve", "note": "x" * 2001}):
        assert visit(world, url, "POST", **form).status == 400
    assert len(world.items("/approvals")) == 2
    assert visit(world, anns, "POST", answer="approve").status == 200
    assert len(world.items("/approvals")) == 2


@pytest.mark.parametrize(
    ("ending", "status", "words"),
    [
        (lambda world: world.advance("1h"), 410, "timed out"),
        (lambda world: world.run_for("2h"), 410, "timed out"),
        (lambda world: world.call("DELETE", "/actions/a"), 410, "has ended"),
        (lambda world: world.call("DELETE", "/users/default"), 404, "not valid"),
    ],
)
def test_a_link_dies_with_its_question(world, ending, status, words):
    url = ask(world)
    ending(world)
    for method in ("GET", "POST"):
        page = visit(world, url, method, answer="approve")
        assert (page.status, words in page.body, "<form" in page.body) == (status, True, False)


def test_a_phone_shows_it_all_as_text_and_can_answer(world, serve, tmp_path):
    world.app.settings = replace(world.app.settings, public_url=serve(world).url)
    url = ask(world, ask=f"Send {MARKUP}?", data={MARKUP: "w" * 300, "more": [{"a": MARKUP}]})
    with phone(tmp_path) as browser:
        browser.open(url)
        assert browser.value("document.body.innerText").count(MARKUP) == 3
        assert browser.value("document.querySelectorAll('script, a').length") == 0
        assert browser.value("document.documentElement.scrollWidth") == PHONE["width"]
        approve = browser.find("[value=approve]")
        assert browser.send("GET", f"{approve}/rect")["height"] >= 44
        browser.send("POST", f"{browser.find('textarea')}/value", {"text": "Go\non"})
        browser.send("POST", f"{approve}/click", {})
        assert browser.send("GET", f"{browser.find('main > h1:first-child')}/text") == "Approved"
    world.tick()
    assert world.runs()[0]["result"] == [True, "Go\non", "link"]
