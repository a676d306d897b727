"""The release's examples and command lines work unchanged, and its CLI with the new server."""

import json
import os
import shlex
import subprocess
import sys

import pytest

from tests.support.cli import own_folder, rota
from tests.support.folders import own_tests
from tests.support.serve import serve
from tests.upgrade.release import TREE

__all__ = ["own_folder"]

EXAMPLES = TREE / "examples"
TOKEN = "open-sesame-0123456789"
NOWHERE = "https://example.com"
VARIABLES = dict.fromkeys(["FUNDING_FEED", "NEWS_FEED", "BILLING_URL", "ENGINE_URL"], NOWHERE)
# A session that the release's manual could have taught. A few lines are refused.
SESSION = f"""
    create -f {EXAMPLES / "backend" / "users.jsonl"}
    create -f action.json
    list --state scheduled
    show tidy
    show nothing
    update tidy --schedule "0 4 1 1 *" --patch '{{"title": "Tidy"}}'
    update tidy --schedule "61 * * * *"
    trigger tidy --input '{{"n": 1}}' --idempotency-key once --wait
    history tidy --status succeeded --limit 5
    why tidy --at 2020-01-01T04:00:00Z
    pause tidy --reason Holiday
    resume tidy
    backfill tidy --from 2020-01-01 --to 2020-01-02 --dry-run
    cancel tidy
    changes tidy
    stats --since 1d
    failures
    agents list --user u-1
    agents pause scout --user u-1
    drafts list --user u-1
    documents list --user u-1
    grants create --scope run:*
    grants list
    users list
    users limits u-1
    export out.jsonl
    delete tidy --yes
    import out.jsonl
    users delete u-2 --yes
"""
SIGN_UP = """
import backend, rota
backend.Backend(rota.Client()).sign_up("a@b", goal="Goal", zone="Asia/Tokyo", model_key="dummy-key")
print(rota.Client().as_user("a@b").actions.get("brief"))
"""
ACTION = {"id": "tidy", "taskConfig": {"scheduledType": "cleanup", "schedule": "0 3 1 1 *"}}


def session(folder, run):
    """Each line's exit status and JSON."""
    folder.mkdir(exist_ok=True)
    (folder / "action.json").write_text(json.dumps(ACTION))
    ran = {line: run(*shlex.split(line), "--json") for line in SESSION.strip().splitlines()}
    return {line: (each["status"], json.loads(each["out"] or "null")) for line, each in ran.items()}


def missing(old, new, where):
    """The places in `old` at which `new` has no value of the same type."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old:
            yield from missing(old[key], new.get(key, ...), f"{where}.{key}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for pair in zip(old, new, strict=True):
            yield from missing(*pair, f"{where}[]")
    elif isinstance(old, list) or type(old) is not type(new):
        yield f"{where}: {old!r} is now {new!r}"


def assert_alike(expected, found):
    assert {line: status for line, (status, _) in found.items()} == {
        line: status for line, (status, _) in expected.items()
    }
    assert [p for line in found for p in missing(expected[line][1], found[line][1], line)] == []


@pytest.fixture(scope="module")
def expected(release, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    said = session(folder, lambda *words: release.rota(str(folder), *words))
    assert sum(status == 0 for status, _ in said.values()) > len(said) - 5
    return said


def test_the_releases_command_lines_give_what_they_gave(expected, tmp_path):
    assert_alike(expected, session(tmp_path, lambda *words: vars(rota(*words, status=None))))


def test_the_releases_cli_works_with_the_new_server(release, expected, tmp_path):
    with serve(tmp_path / "rota.db", "--token", TOKEN) as served:
        env = {"ROTA_URL": served.url, "ROTA_TOKEN": TOKEN}
        found = session(tmp_path, lambda *words: release.rota(str(tmp_path), *words, env=env))

    assert_alike(expected, found)


def test_the_releases_backend_works_with_the_new_client_and_server(release, tmp_path):
    folder = EXAMPLES / "backend"
    with serve(tmp_path / "rota.db", str(folder), "--token", TOKEN) as served:
        env = os.environ | {"ROTA_URL": served.url, "ROTA_TOKEN": TOKEN}
        said = subprocess.check_output([sys.executable, "-c", SIGN_UP], cwd=folder, env=env)

    assert b"Asia/Tokyo" in said


@pytest.mark.parametrize("name", ["scout", "on-call", "git/workflows", "starter"])
def test_a_folder_that_the_release_applied_is_unchanged(release, name, tmp_path, monkeypatch):
    folder = tmp_path / name if name == "starter" else EXAMPLES / name
    if name == "starter":
        release.rota(str(tmp_path), "init", name)
    first = release.rota(str(tmp_path), "apply", str(folder), env=VARIABLES)
    assert first["status"] == 0, first["err"]
    again = release.rota(str(tmp_path), "apply", str(folder), "--json", env=VARIABLES)
    for variable, value in VARIABLES.items():
        monkeypatch.setenv(variable, value)

    then, now = json.loads(again["out"]), rota("apply", folder, "--json").json
    now["warnings"] = [each for each in now["warnings"] if "is not ready" not in each]
    assert then.items() <= now.items()


def test_the_releases_handler_passes_its_own_test(release):
    assert "1 passed" in own_tests(EXAMPLES / "price-check", "--noconftest")
