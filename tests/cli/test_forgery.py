"""A stranger's text cannot pass for a line of Rota's own, nor hide a link's host."""

import io
from types import SimpleNamespace

import pytest

from rota.cli.commands.durable import LogWriter
from rota.cli.running import show_excerpt
from rota.cli.terminal import Terminal

BREAKS = ["\n", "\r\n", "\r", "\u2028", "\x85", "\x0c", "\x1b[1E"]


@pytest.mark.parametrize("gap", BREAKS)
@pytest.mark.parametrize("forged", ["--- attempt 2 ---", " \u2014\u2014 \u0430ttempt 2 ended: ok"])
def test_neither_a_log_nor_an_error_forges_a_separator(gap, forged):
    out, text = Terminal(io.StringIO(), {}), f"Pay?{gap}{forged}"
    run = SimpleNamespace(attempts=1, attempt_errors=[SimpleNamespace(attempt=1, error=text)])
    LogWriter(out, as_json=False).write(run, [SimpleNamespace(attempt=1, text=f"{text}\n{text}")])
    first, *printed, last = out.stream.getvalue().splitlines()
    assert (first, last[:25]) == ("--- attempt 1 ---", "--- attempt 1 ended: Pay?")
    assert printed
    assert all(line.startswith(("Pay?", "> ")) and line.isprintable() for line in printed)


def test_an_excerpt_shows_the_real_host():
    out = Terminal(io.StringIO(), {})
    content = "- [www.paypal.com](https://evil.example/x)\n- [News](https://example.com)"
    show_excerpt(out, SimpleNamespace(title="Today", content=content), 5)
    assert out.stream.getvalue().endswith("-  www.paypal.com (evil.example)\n  -  News\n")
