"""`env` in rota.yaml."""

import json
import os
import sys
from pathlib import Path
from uuid import uuid4

import pytest

from rota import Client
from rota.core.errors import Unavailable
from rota.sdk import registry
from rota.settings import Settings
from rota.wiring import modules
from tests.support.cli import items, rota

KEY = "sk-very-secret"
CODE = """import os, sys
from rota import handler
KEY = os.environ["SHOP_KEY"]
print("imported with", KEY, file=sys.stderr)

@handler(__name__)
def run(ctx):
    print("running with", KEY)
    ctx.step("call", str, KEY)
    return [KEY[::-1], KEY, os.environ["SHOP_PORT"]]
"""


def write(folder, env, code=CODE):
    name = f"h{uuid4().hex}"
    Path(folder).mkdir()
    Path(folder, "rota.yaml").write_text(f"handlers: [{name}]\nenv: {env}\n")
    Path(folder, "a.yaml").write_text(f"kind: action\nid: {folder}\ntype: {name}\nschedule: daily")
    Path(folder, f"{name}.py").write_text(code)
    return name


def test_each_folders_handlers_get_its_own_and_no_secret_is_kept_or_shown():
    write("a", "{SHOP_KEY: {secret: shop}, SHOP_PORT: 80}")
    write("b", "{SHOP_KEY: other, SHOP_PORT: true}")
    rota("secrets", "put", "shop", stdin=KEY.encode())
    rota("apply", "b")
    ran = rota("tick", "a")
    assert "imported with [secret]" in ran.err
    assert items("history", "a")[0]["result"] == [KEY[::-1], "[secret]", "80"]
    assert items("history", "b")[0]["result"] == ["rehto", "other", "true"]
    assert "running with [secret]" in rota("logs", "a").out
    kept = (each.read_bytes() for each in Path(".rota").iterdir() if "secrets" not in each.name)
    assert KEY not in ran.out + ran.err + str(list(kept))
    assert "SHOP_KEY" not in os.environ


def test_a_missing_secret_is_named_and_a_worker_goes_on_once_it_is_put():
    name = write("a", "{SHOP_KEY: {secret: shop}, SHOP_PORT: 80}")
    lack = "SHOP_KEY in rota.yaml's env: secret 'shop' is not set: `rota secrets put shop`"
    assert lack in rota("apply", "a").err
    del sys.modules[name], registry._users_own[name]
    with Client() as client:
        client.actions.create("b", type=name, schedule="manual")
        assert client.runs.wait(client.actions.trigger("b")).error.startswith(lack)
        client.secrets.put("shop", KEY)
        assert client.runs.wait(client.actions.trigger("b")).result[0] == KEY[::-1]


def test_a_deployed_worker_imports_its_handlers_only_once_it_could_read_their_secrets(monkeypatch):
    name = write("a", "{}")
    Path("env.json").write_text(json.dumps({"SHOP_KEY": {"secret": "shop"}}))
    monkeypatch.setattr(modules, "PACKED_ENV", Path("env.json"))
    monkeypatch.syspath_prepend("a")
    replies = [KEY, Unavailable("SSM failed")]

    def read(settings, secret):
        if isinstance(reply := replies.pop(), Exception):
            raise reply
        return reply

    monkeypatch.setattr(modules, "_operators_secret", read)
    runnable = modules.RunnableModules(Settings(handlers=(name,)))
    assert [type(each) for each in runnable.load()] == [Unavailable]
    assert (runnable.load(), runnable.load(), sys.modules[name].KEY) == ([], [], KEY)


def test_an_error_at_import_shows_no_secret():
    write("a", "{SHOP_KEY: {secret: shop}}", code="import os; int(os.environ['SHOP_KEY'])")
    rota("secrets", "put", "shop", stdin=KEY.encode())
    assert "with base 10: '[secret]'" in rota("validate", "a", status=1).err


@pytest.mark.parametrize(
    ("env", "problem"),
    [
        ("[A]", "env: should be a block"),
        ("{A: [1]}", "env.A: should be text"),
        ("{A: null}", "env.A: should be text"),
        ("{A: {secret: a b}}", "env.A: secret: "),
        ("{A=B: x}", "is not a name"),
        ("{ROTA_DB: x}", "env.ROTA_DB: is Rota's or AWS's own"),
    ],
)
def test_a_bad_variable_is_refused_at_its_line(env, problem):
    write("a", env, code="from rota import handler; handler(__name__)(lambda ctx: 1)")
    told = rota("validate", "a", status=1).err
    assert "rota.yaml:2: env" in told
    assert problem in told
