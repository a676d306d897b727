"""Rota as users install it, away from the checkout."""

import json
import os
import re
import subprocess
import sys

import pytest

from rota.cli.deploy.artifact import PIP
from scripts.template import ROOT
from tests.support.web import loopback

pytestmark = pytest.mark.built

FUNCTION = "arn:aws:lambda:us-east-1:123456789012:function:echo"


def run(*command, cwd):
    finished = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


def wheel(folder):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT, cwd=folder)
    (built,) = folder.glob("*.whl")
    return built.as_uri()


def git_url(_folder):
    if not (ROOT / ".git").exists():
        pytest.skip("this copy is not a git checkout")
    # An older pip takes no URL that lacks a host.
    return f"git+{ROOT.as_uri()}".replace("file://", "file://localhost")


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_rota_works(source, tmp_path, monkeypatch):
    tools = tmp_path / "venv/bin"
    run(sys.executable, "-m", "venv", tools.parent, cwd=tmp_path)
    wanted = f"agent-rota[mcp] @ {source(tmp_path)}"
    own_pip = run(tools / "pip", "--version", cwd=tmp_path)
    run(tools / "pip", "install", "-c", ROOT / "requirements.lock", wanted, cwd=tmp_path)
    assert run(tools / "pip", "--version", cwd=tmp_path) == own_pip
    run(tools / "rota", "init", "d", cwd=tmp_path)
    run(tools / "rota", "tick", "d", cwd=tmp_path)
    actions = json.loads(run(tools / "rota", "list", "--json", cwd=tmp_path))["items"]
    statuses = {action.get("lastRunStatus") for action in actions}
    assert statuses - {None} == {"succeeded"}
    with loopback(lambda request: (200, {}, request.body)) as echo:
        monkeypatch.setenv("AWS_ENDPOINT_URL", echo.url)
        run(tools / "python", "-P", ROOT / "tests/stack/tour.py", FUNCTION, cwd=tmp_path)
    # A whole build is in test_deploy_command.py. This one gets as far as the wheel's own pins.
    run(tools / "pip", "install", str(PIP), cwd=tmp_path)  # offline, the build could not fetch it
    deploy = [tools / "rota", "deploy", "d", "--build-only", "out"]
    offline = {"PIP_NO_INDEX": "1", "PIP_CONFIG_FILE": os.devnull}
    told = subprocess.run(deploy, cwd=tmp_path, env=offline, capture_output=True, text=True).stderr
    assert re.search(r"\w==[\d.]+ has no wheel for Lambda", told), told
