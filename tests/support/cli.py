"""The `rota` command, run in the test's own process and folder."""

import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import cache

import pytest
from typer.main import get_command

from rota.cli.app import app


@dataclass(frozen=True)
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@cache
def root_command():
    return get_command(app)


def rota(*arguments, status=0, stdin=b""):
    """Fails the test unless the command exits with `status`; None takes any."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(out), redirect_stderr(err):
        patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as ended:
            root_command().main([str(each) for each in arguments], prog_name="rota")
    ran = Ran(ended.value.code, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())
    assert status in (None, ran.status), f"exit {ran.status}\n{ran.out}{ran.err}"
    return ran


def items(*arguments):
    return rota(*arguments, "--json").json["items"]


def action(action_id, schedule="0 9 * * *", handler="cleanup", **more):
    task = {"scheduledType": handler, "schedule": schedule}
    return {"id": action_id, "taskConfig": task, **more}


def create(*rows, options=(), status=0):
    lines = "".join(f"{json.dumps(row)}\n" for row in rows)
    return rota("create", "-f", "-", *options, stdin=lines.encode(), status=status)


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    for name in ("COLUMNS", "LC_ALL"):
        monkeypatch.delenv(name, raising=False)
