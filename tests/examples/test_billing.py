from tests.support.billing import EXAMPLE, billing_api, sent_to
from tests.support.cli import items, own_folder, rota

__all__ = ["own_folder"]


def test_the_example_bills_each_customer_once_and_says_which_failed(monkeypatch):
    with billing_api() as api:
        monkeypatch.setenv("BILLING_URL", api.url)
        rota("apply", EXAMPLE)
        run = rota("trigger", "bill-customers", "--wait", "--json").json
        assert run["result"] == {"billed": 4, "failed": ["c3"]}
        assert sorted(each["id"] for each in sent_to(api, "/invoices")) == [
            f"c{number}" for number in range(5)
        ]
        (report,) = sent_to(api, "/reports")
        assert "c3: ValueError: the card was declined" in report["markdown"]

        (failed,) = items("children", "bill-customers", "--status", "failed")
        assert failed["id"] in rota("children", "bill-customers").out
        for command in ("why", "logs", "steps"):
            assert "declined" in rota(command, "bill-customers", "--run", failed["id"]).out

        rota("rerun", "bill-customers", "--wait")
        tries = [each for each in api.requests if each.path == "/invoices" and b"c3" in each.body]
        assert len(sent_to(api, "/invoices")) == 6
        assert tries[0].headers["Idempotency-Key"] == tries[1].headers["Idempotency-Key"]
