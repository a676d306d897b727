"""Someone is paged because invoices did not go out."""

from datetime import datetime, timedelta

from rota.timing import format_time
from tests.support.cli import items, rota
from tests.support.serve import serve
from tests.support.web import loopback

SECTION = "how-to/runbook.md", "Find out why something did not run"


def test_a_failure_is_found_explained_paused_and_made_good(how_to, monkeypatch):
    down = {"/invoices"}
    with loopback(lambda request: (503 if request.path in down else 200, {}, "{}")) as billing:
        monkeypatch.setenv("BILLING_URL", billing.url)
        with serve("rota.db", ".") as server:
            monkeypatch.setenv("ROTA_URL", server.url)
            server.wait_for(r"invoices +failed .*503")
            server.wait_for(r"reminders +succeeded")
            (failed,) = items("history", "invoices")
            earlier = datetime.fromisoformat(failed["slot"]) - timedelta(minutes=30)
            monkeypatch.setenv("RUN", failed["id"])
            monkeypatch.setenv("SINCE", format_time(earlier))
            monkeypatch.setenv("UNTIL", failed["slot"])
            rota("pause", "reminders", "--reason", "new wording")

            assert how_to.run("health").out.startswith("ok")
            assert "invoices" in how_to.run("failures").out
            assert "failed" in how_to.run("list").out
            assert "503" in how_to.run("why").out
            assert failed["id"] in how_to.run("history invoices --status").out
            assert "503" in how_to.run("history invoices --run").out
            assert "billing.yaml" in how_to.run("changes").out
            how_to.run("pause")
            assert len(items("list", "--state", "paused")) == 2

            down.clear()
            assert "reminders stays paused" in how_to.run("resume").out
            assert [each["id"] for each in items("list", "--state", "paused")] == ["reminders"]
            assert "Would run 1 of 1" in how_to.run("backfill").out
            assert "1 of 1 slot succeeded" in how_to.run("backfill").out
            assert "50%" in how_to.run("stats").out
            slots = [each.json()["slot"] for each in billing.requests if each.path == "/invoices"]
            assert slots == [failed["slot"]] * 2
