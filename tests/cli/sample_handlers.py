from pathlib import Path

from rota import TryAgain, handler


@handler("cli-flaky")
def flaky(ctx):
    if ctx.attempt == 1:
        raise TryAgain("not yet")
    return ctx.input


@handler("cli-broken")
def broken(ctx):
    ctx.log("log \x1b]0;title\x07")
    raise ValueError("\x1b[2J [bold]oops\u202e")


@handler("cli-gated")
def gated(ctx):
    """Opening a named pipe holds this until the test opens it, and reading until it closes it."""
    return Path(ctx.input["gate"]).read_text()
