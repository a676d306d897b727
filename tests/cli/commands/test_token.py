"""The token of a real `rota serve`: who finds it, and where it never goes."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import urllib3

from rota import ApiError, Client
from rota.adapters import server_tokens
from tests.support.cli import action, create, items, rota
from tests.support.serve import serve
from tests.support.web import loopback


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))


def test_a_server_makes_a_token_that_only_its_owners_programs_find(tmp_path, monkeypatch):
    store = tmp_path / "elsewhere/jobs.sqlite"
    with serve(store, env={"ROTA_ALLOW_COMMANDS": "1"}) as server:
        assert urllib3.request("POST", f"{server.url}/actions", json=action("a")).status == 401
        assert urllib3.request("GET", f"{server.url}/healthz").status == 200
        create(action("a"), options=("--url", server.url))
        with Client(server.url.replace("127.0.0.1", "localhost")) as client:
            assert [each.id for each in client.actions.list()] == ["a"]
        token = rota("token", "--db", store).out.strip()
        assert rota("token", "--url", server.url, "--json").json == {"token": token}
        bearer = {"Authorization": f"Bearer {token}"}
        assert urllib3.request("GET", f"{server.url}/actions", headers=bearer).status == 200
        rota("export", "all.jsonl", "--url", server.url)
        rota("backup", "copy.db", "--db", store)
        holders = [
            f for f in tmp_path.rglob("*") if f.is_file() and token.encode() in f.read_bytes()
        ]
        assert {file.stat().st_mode & 0o777 for file in holders} == {0o600}
        assert {file.parent.name for file in holders} == {"elsewhere", "servers"}
        with monkeypatch.context() as another_user:
            another_user.setenv("HOME", str(tmp_path / "other"))
            assert "rota token" in rota("list", "--url", server.url, status=1).err
    assert token not in "".join(server.lines)
    assert [file.name for file in holders if file.exists()] == ["jobs.sqlite-token"]
    assert rota("token", "--db", store).out.strip() == token


def test_a_given_token_is_found_until_its_server_dies():
    with serve("rota.db", env={"ROTA_TOKEN": "given"}) as server:
        assert items("list", "--url", server.url) == []
        assert rota("token", "--db", "rota.db").out == "given\n"
        rota("list", "--url", server.url, "--token", "other", status=1)
        server.process.kill()
        server.process.wait()
        assert server_tokens.server_at(server.url) is None
    assert not Path("rota.db-token").exists()


def test_a_server_with_no_home_still_serves():
    Path("home").write_text("")
    with serve("rota.db") as server:
        server.wait_for("will need ROTA_TOKEN")
        token = rota("token", "--db", "rota.db").out.strip()
        assert items("list", "--url", server.url, "--token", token) == []


def test_a_program_that_takes_over_the_port_gets_no_token():
    with loopback(lambda _: (404, {}, "")) as other, Client(other.url) as client:
        note = server_tokens.announced("127.0.0.1", urlsplit(other.url).port, Path("db"), "t")
        with note, pytest.raises(ApiError):
            client.health()
        with pytest.raises(ApiError):
            client.health()
        note = server_tokens.announced("127.0.0.1", urlsplit(other.url).port, Path("db"), "u")
        with note, pytest.raises(ApiError):
            client.health()
    sent = [each.headers.get("Authorization") for each in other.requests]
    assert sent == ["Bearer t", None, "Bearer u"]


@pytest.mark.parametrize(
    ("host", "url", "reached"),
    [
        ("127.0.0.1", "http://LOCALHOST:7/", "http://127.0.0.1:7"),
        ("::1", "http://localhost:7", "http://[::1]:7"),
        ("0.0.0.0", "http://0.0.0.0:7", "http://127.0.0.1:7"),
        ("::", "http://[::1]:7", "http://[::1]:7"),
        ("127.0.0.1", "http://127.0.0.1:8", None),
        ("127.0.0.1", "http://127.0.0.2:7", None),
        ("127.0.0.1", "http://[::1]:7", None),
        ("127.0.0.1", "http://127.0.0.1:7@rota.example", None),
        ("0.0.0.0", "http://rota.example:7", None),
    ],
)
def test_a_token_is_found_only_for_its_servers_own_address(host, url, reached):
    with server_tokens.announced(host, 7, Path("db"), "t"):
        assert getattr(server_tokens.server_at(url), "url", None) == reached


def test_servers_that_start_together_share_one_token(tmp_path):
    with ThreadPoolExecutor(8) as threads:
        assert len(set(threads.map(server_tokens.kept_token, [tmp_path / "rota.db"] * 8))) == 1


def test_no_token_is_made_for_a_store_that_is_not_there():
    assert "no database" in rota("token", status=1).err
    assert "no `rota serve`" in rota("token", "--url", "http://rota.example", status=1).err
    assert list(Path().iterdir()) == []
