"""Nothing is deleted without a yes."""

import io
import sys
from unittest.mock import Mock, call

import pytest
import typer

from rota.cli.deploy import stack as deploying
from rota.cli.session import confirm
from rota.core.errors import RotaError
from tests.support.cli import action, create, rota


@pytest.mark.parametrize(
    "command",
    [
        "delete a",
        "delete --project p",
        "agents delete s",
        "users delete default",
        "pools delete llm",
        "secrets delete key",
        "grants delete g",
        "memory a --clear",
        "memory a --forget seen",
    ],
)
def test_with_no_terminal_deleting_needs_yes(command):
    create({"id": "s", "goal": "g"}, action("a", project="p"))
    rota("pools", "set", "llm", "--concurrency", "1")
    rota("secrets", "put", "key", stdin=b"value")
    rota("grants", "create", "g", "--scope", "run:cleanup")
    assert "--yes" in rota(*command.split(), stdin=b"n\n", status=1).err
    refusal = rota(*command.split(), "--json", stdin=b"y\n", status=1).json
    assert refusal["error"]["code"] == "confirmation_needed"
    # There is no such key, which is found out only past the question.
    rota(*command.split(), "--yes", status=int("--forget" in command))


def test_a_person_at_a_terminal_is_asked(monkeypatch):
    terminal = io.StringIO("y\nn\n")
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stdin", terminal)
    confirm("Delete?", yes=False)
    with pytest.raises(typer.Abort):
        confirm("Delete?", yes=False)


def test_with_no_terminal_a_deploy_discards_its_changes():
    stack = Mock()
    with pytest.raises(RotaError, match="--yes"):
        deploying._execute(Mock(), stack, "proposed", [Mock()], yes=False)
    assert stack.method_calls == [call.discard("proposed")]
