"""Prompts through the real command, worker processes and HTTP, on a scripted endpoint."""

import json
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from pathlib import Path

from tests.support.cli import items, own_folder, rota
from tests.support.web import loopback

__all__ = ["own_folder"]

# 08:00 on 15 July in Sydney.
SLOT = datetime(2031, 7, 14, 22, tzinfo=UTC)
SCHEDULE = {"cron": "0 8 15 7 *", "timezone": "Australia/Sydney"}


def answer(text):
    choice = {"message": {"content": text}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 60, "completion_tokens": 20}
    return 200, {}, json.dumps({"choices": [choice], "usage": usage})


@contextmanager
def prompts(replies, *, budget=None, **config):
    """An action for each key of `replies`, whose model gives those replies in turn."""

    def respond(request):
        if request.path != "/v1/chat/completions":
            return 200, {}, "ok"
        return replies[request.json()["messages"][-1]["content"].split()[-1]].pop(0)

    with loopback(respond) as server:
        price = {"input": 3, "output": 15}
        model = {"provider": "openai", "name": "mine", "url": f"{server.url}/v1", "price": price}
        agent = {"kind": "agent", "id": "scout", "model": model, "budget": budget or {}}
        agent["deliver"] = {"webhook": f"{server.url}/posts"}
        shared = {"kind": "action", "type": "prompt", "agent": "scout", "schedule": SCHEDULE}
        actions = [{**shared, "id": id, "config": {"prompt": id, **config}} for id in replies]
        Path("jobs").mkdir()
        Path("jobs/all.yaml").write_text("\n---\n".join(map(json.dumps, [agent, *actions])))
        tick(-60)
        yield server


def tick(seconds):
    rota("tick", "jobs", "--now", (SLOT + timedelta(seconds=seconds)).isoformat(), status=None)


def latest(action_id):
    return items("history", action_id)[0]


def sent(server, path):
    return [each.json() for each in server.requests if each.path == path]


def test_one_tick_runs_all_prompts_though_their_budget_can_reserve_for_only_one():
    replies = {f"p{number}": [answer("Buy two.")] for number in range(3)}
    with prompts(replies, budget={"per_day": 20_000}, max_tokens=15_000):
        tick(0)
    assert [latest(each)["status"] for each in replies] == ["succeeded"] * 3


def test_only_the_answer_is_posted_under_the_schedules_own_date():
    replies = {"plan": [answer("Let me see.\n</think>\n\nBuy two.")], "calm": [answer("NO_REPLY")]}
    with prompts(replies) as server:
        tick(0)
    assert [latest(each)["status"] for each in replies] == ["succeeded"] * 2
    [post] = sent(server, "/posts")
    assert (post["title"], post["markdown"]) == ("scout: plan, 15 Jul 2031", "Buy two.\n")
    question = sent(server, "/v1/chat/completions")[0]["messages"][-1]["content"]
    assert '"2031-07-15T08:00:00+10:00","timezone":"Australia/Sydney"' in question


def test_a_passing_failure_is_tried_again_when_asked_and_charged_only_if_it_may_be_billed():
    later = format_datetime(datetime.now(UTC) + timedelta(minutes=50), usegmt=True)
    failures = {
        "lost": (504, {}, "Gateway Timeout"),
        "busy": (200, {}, json.dumps({"error": {"code": 429, "message": "Busy"}})),
        "fraction": (429, {"Retry-After": "1200.5"}, ""),
        "date": (503, {"Retry-After": later}, ""),
    }
    replies = {name: [failure, answer("Buy two.")] for name, failure in failures.items()}
    with prompts(replies, max_tokens=25_000):
        tick(0)
        waits = [datetime.fromisoformat(latest(each)["retryAt"]) - SLOT for each in replies]
        tick(3600)
    assert [wait // timedelta(minutes=10) for wait in waits[:3]] == [0, 0, 2]
    assert waits[3] > timedelta(minutes=40)
    ended = [(latest(each)["status"], latest(each)["usage"]["modelCalls"]) for each in replies]
    assert ended == [("succeeded", 2), *[("succeeded", 1)] * 3]
