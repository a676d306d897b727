"""A backend keeps actions for its end users."""

from pathlib import Path

from tests.support.cli import action, create, items, rota
from tests.support.serve import serve

SECTION = "how-to/backend.md", "Act for a user"
USERS = 50


def test_a_backend_imports_limits_and_deletes_users(how_to, monkeypatch):
    for limit in ("_FIRST_PAGE_ITEMS", "MAX_PAGE_ITEMS"):
        monkeypatch.setattr(f"rota.client.connection.{limit}", USERS // 3)
    file = Path("users.jsonl")
    first = "".join(file.read_text().splitlines(keepends=True)[:2])
    with file.open("a") as more:
        more.writelines(first.replace("u-1", f"u-{n}") for n in range(3, USERS + 1))
    monkeypatch.setenv("ROTA_TOKEN", "a-test-token")
    with serve("rota.db") as server:
        monkeypatch.setenv("ROTA_URL", server.url)
        assert "bearer token" in rota("list", "--token", "another", status=1).err

        assert f"{2 * USERS} to create" in how_to.run("create -f users.jsonl --dry-run").out
        assert items("users", "list") == []
        assert f"{2 * USERS} created" in how_to.run("create").out
        how_to.run("resume")
        assert [each["state"] for each in items("list", "--user", "u-1")] == ["scheduled"]
        assert [each["state"] for each in items("list", "--user", "u-2")] == ["paused"]

        assert "8:00 AM, America/Chicago" in how_to.run("update").out
        assert "Asia/Tokyo" in rota("list", "--user", "u-2").out
        assert "succeeded" in how_to.run("trigger").out
        assert "digest" in rota("documents", "list", "--user", "u-1").out
        assert items("documents", "list", "--user", "u-2") == []
        how_to.run("users limits")
        refused = create(action("extra", userId="u-1"), options=["--json"], status=1)
        assert refused.json["error"]["code"] == "quota_exceeded"

        how_to.run("users delete")
        users = rota("users", "list").out.split()
        assert set(users) == {f"u-{n}" for n in range(1, USERS + 1)} - {"u-2"}
        assert items("list", "--user", "u-2") == []
