import pytest

from rota.core.entities.agent import MAX_DOCUMENT_CHARACTERS
from rota.core.errors import Invalid, OverQuota
from rota.core.payloads import summary_json
from rota.durable.endings import Fail, TryAgain
from rota.ports.model import ModelError
from tests.support.documents import Desk
from tests.support.model import ScriptedModel, completion, throttled

CONFIG = {"prompt": "Plan the week."}


def test_the_model_gets_the_goal_the_input_and_the_previous_answer():
    desk = Desk(ScriptedModel("<think>hm</think>**Call** Ada.", "Call Bo."))
    first = desk.run("prompt", CONFIG)
    desk.run("prompt", CONFIG, input={"topic": "storage"}, previous_result=first)
    assert desk.content(first) == "**Call** Ada.\n"
    call = desk.model.calls[1]
    assert "Find home battery makers" in call.system
    assert call.turns[0].text.endswith("Plan the week.")
    assert call.data == {
        "scheduledFor": "2027-01-04T09:00:00Z",
        "input": {"topic": "storage"},
        "previousResult": "**Call** Ada.",
    }


def test_a_retry_delivers_the_saved_answer_without_asking_again():
    desk, url = Desk(ScriptedModel("Call Ada.")), "https://hook.example/"
    config, run = {**CONFIG, "deliver": {"webhook": url}}, {"run_id": "r"}
    desk.web.statuses[url] = 500
    with pytest.raises(TryAgain):
        desk.run("prompt", config, **run)
    desk.web.statuses.clear()
    assert desk.run("prompt", config, attempt=2, **run)["answer"] == "Call Ada."
    assert len(list(desk.space.documents())) == 1


@pytest.mark.parametrize("reply", [completion("Call", "cut_short"), completion("é" * 70_000)])
def test_an_answer_that_is_cut_short_is_kept_and_marked(reply):
    desk = Desk(ScriptedModel(reply))
    result = desk.run("prompt", CONFIG)
    assert result["cutShort"]
    assert desk.content(result).endswith("(The answer was cut short.)\n")
    assert len(desk.content(result)) <= MAX_DOCUMENT_CHARACTERS
    assert "truncated" not in summary_json(result)


@pytest.mark.parametrize(
    ("reply", "signal", "words"),
    [
        (completion("No.", "refused"), Fail, "refused"),
        (completion("x", "malformed"), Fail, "malformed"),
        (completion("<think>so</think>"), Fail, "was empty"),
        (completion('<tool_call>{"name": "search"}'), Fail, "tool call as text"),
        (completion("<think>so", "cut_short"), Fail, "before it began"),
        (ModelError("bad key", transient=False), Fail, "bad key"),
        (ModelError("no route", transient=True), TryAgain, "no route"),
        (throttled(), TryAgain, "too many"),
    ],
)
def test_no_answer_makes_no_document(reply, signal, words):
    desk = Desk(ScriptedModel(*[reply] * 4))
    with pytest.raises(signal, match=words):
        desk.run("prompt", CONFIG)
    assert not list(desk.space.documents())


def test_at_the_cap_the_run_is_left_to_be_skipped():
    with pytest.raises(OverQuota, match="a month"):
        Desk(ScriptedModel(), budget={"per_month": 2000}).run("prompt", CONFIG)


def test_with_no_model_it_says_how_to_set_one():
    with pytest.raises(Fail, match="ROTA_MODEL"):
        Desk().run("prompt", CONFIG)


@pytest.mark.parametrize("config", [{}, {"prompt": " \n"}])
def test_a_prompt_is_required(config):
    with pytest.raises(Invalid, match="prompt"):
        Desk().run("prompt", config)


def test_a_preview_shows_the_question_and_what_it_would_reserve():
    desk = Desk(ScriptedModel(completion("Done.", input_tokens=None, output_tokens=None)))
    preview = desk.run("prompt", CONFIG, dry_run=True)
    assert "Plan the week." in preview["markdown"]
    assert not desk.model.calls
    desk.run("prompt", CONFIG)
    assert desk.usage.tokens == preview["tokensToReserve"]


@pytest.mark.parametrize(
    "reply", ["", " \n", "NO_REPLY", "**NO_REPLY**\n", "`NO_REPLY`.", "Same.</think>NO_REPLY"]
)
def test_a_watcher_with_nothing_to_say_succeeds_and_sends_nothing(reply):
    desk = Desk(ScriptedModel(reply, reply, "It said NO_REPLY."))
    config, result = {**CONFIG, "deliver": {"webhook": "https://hook.example/"}}, {"answer": "Buy."}
    for _ in range(2):
        result = desk.run("prompt", config, previous_result=result)
        assert (result["documentId"], result["answer"], result["deliveredTo"]) == (None, "", [])
    assert (desk.web.requests, list(desk.space.documents())) == ([], [])
    assert desk.run("prompt", config, previous_result=result)["deliveredTo"]
    assert desk.model.calls[2].data["previousResult"] == "Buy."
