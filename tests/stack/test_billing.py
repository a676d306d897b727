"""The billing example, deployed on ministack."""

from datetime import datetime

import pytest

from tests.stack import ministack
from tests.stack.test_deploy_command import HOST, cloud
from tests.support.billing import EXAMPLE, billing_api, sent_to
from tests.support.cli import own_folder, rota

__all__ = ["cloud", "own_folder"]

pytestmark = pytest.mark.built


def test_the_billing_example_keeps_to_its_rate_and_says_which_failed(cloud, monkeypatch):
    stack, runs = ministack.Stack(cloud, "billing"), "/actions/bill-customers/runs"
    with billing_api() as api:
        monkeypatch.setenv("BILLING_URL", api.url)
        monkeypatch.setenv("BILLING_RATE", "2/5s")
        options = ("--stack", stack.name, "--architecture", HOST, "-p", "AllowNetworks=127.0.0.0/8")
        rota("deploy", EXAMPLE, "--yes", *options)
        stack.add_operator_route()
        run_id = stack.request("POST", "/actions/bill-customers/trigger", "{}").json()["id"]

        def ended():
            run = stack.request("GET", f"{runs}/{run_id}").json()
            return run if run["finishedAt"] else None

        run = ministack.wait_for("the run", ended, 200)

    assert run["result"] == {"billed": 4, "failed": ["c3"]}, run["error"]
    assert run["children"] == {"total": 5, "succeeded": 4, "failed": 1}
    assert (len(sent_to(api, "/invoices")), len(sent_to(api, "/reports"))) == (5, 1)
    children = stack.request("GET", f"{runs}/{run_id}/children").json()["items"]
    starts = sorted(datetime.fromisoformat(each["startedAt"]) for each in children)
    assert all((starts[n + 2] - starts[n]).total_seconds() >= 5 for n in range(3))
