import pytest
from outreach import outreach
from stand_in import reply_to

from rota.testing import start


@pytest.fixture
def calls(monkeypatch):
    made = []

    def post(url, body, headers=None):
        made.append(url)
        return reply_to(url, body)

    monkeypatch.setattr("outreach.post", post)
    return made


def test_no_crash_repeats_a_paid_call(calls):
    run = start(outreach, config={"url": ""}, input={"query": "cells"}, crash_after=True)
    assert run.approval.question == "Write to 2 companies?"

    assert run.approve().result["sent"] == 2
    assert calls == ["/search", "/research", "/research", "/send", "/send"]


def test_nothing_is_sent_if_nobody_answers(calls):
    run = start(outreach, config={"url": ""}, input={"query": "cells"})

    assert run.skip().result["sent"] == 0
    assert "/send" not in calls
