"""What the release stored opens whole, and what it left unfinished goes on."""

import json

from rota.timing import parse_time
from tests.stored.sample import replies
from tests.stored.test_formats import narrowed
from tests.support.web import loopback


def test_every_kind_of_item_reads_as_it_did(both, caplog):
    old, new = both
    now, said = old.fill()
    new.clock.time = parse_time(now)

    assert narrowed(replies(new), said) == said
    assert "unreadable" not in caplog.text


def test_a_run_left_waiting_for_a_retry_goes_on_with_its_key(both):
    old, new = both
    old.create("a", "daily at 9:00")
    old.finish(old.claim(), "TRY_AGAIN")
    [[run_id, _, key]] = old.jobs()
    new.run_for("1m")

    [run] = new.runs()
    assert (run["id"], run["status"], len(run["attemptErrors"])) == (run_id, "succeeded", 1)
    assert (run["result"]["attempt"], run["result"]["key"]) == (2, key)


def test_a_webhook_left_polling_goes_on_and_is_not_started_again(both):
    old, new = both
    status = {"status": "running"}

    def engine(request):
        if request.method == "POST":
            return 202, {"Location": "/runs/1"}, ""
        return 200, {}, json.dumps(status)

    with loopback(engine) as server:
        old.create("a", "daily at 9:00", type="webhook", config={"url": server.url, "poll": True})
        old.finish(old.claim())
        new.run_for("2m")
        assert new.runs()[0]["waitingFor"]["kind"] == "poll"
        status["status"] = "succeeded"
        new.run_for("2m")

    [run] = new.runs()
    assert (run["status"], run["attempts"]) == ("succeeded", 1)
    assert [each.method for each in server.requests].count("POST") == 1
