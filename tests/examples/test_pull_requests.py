import urllib3

from tests.support import pull_requests
from tests.support.cli import own_folder, rota
from tests.support.serve import serve

__all__ = ["own_folder"]


def test_the_agent_runs_once_when_a_pull_request_opens(monkeypatch):
    monkeypatch.setenv("ROTA_DB", "rota.db")
    with pull_requests.services() as (model_url, secrets):
        for name, value in secrets.items():
            rota("secrets", "put", name, stdin=value.encode())
        with serve("rota.db", pull_requests.EXAMPLE, env={"MODEL_URL": model_url}) as served:
            url = rota("hook", "review", "--json").json["hookUrl"]
            assert url.startswith(served.url)
            replies = [
                urllib3.request("POST", url, body=body, headers=headers)
                for body, headers in pull_requests.deliveries()
            ]
            assert [reply.status for reply in replies] == pull_requests.STATUSES
            served.wait_for("succeeded")
    shown = [line.split() for line in rota("hook", "review").out.splitlines()]
    assert [{"delivery-2", "filtered"} <= set(shown[-2]), "succeeded" in shown[-1]] == [True] * 2
    assert url not in rota("hook", "review", "--rotate").out
