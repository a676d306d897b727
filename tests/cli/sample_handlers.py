from pathlib import Path

from rota import TryAgain, handler


@handler("cli-flaky")
def flaky(ctx):
    print("trying \x1b[2J")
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


@handler("cli-asks")
def asks(ctx):
    found = ctx.step("search", lambda: [*ctx.input.values()])
    answer = ctx.approval("Send these?", data=found, timeout="2d")
    return [answer.approved, answer.note]


@handler("cli-listens")
def listens(ctx):
    return ctx.wait_for("reply", timeout="7d")


@handler("cli-sleeps")
def sleeps(ctx):
    ctx.sleep(ctx.input["for"])


@handler("cli-counts")
def counts(ctx):
    def count():
        with Path("calls").open("a") as calls:
            calls.write("x")
            return calls.tell()

    return [ctx.step("first", count), ctx.step("second", count)]


@handler("cli-remembers")
def remembers(ctx):
    ctx.memory.update(seen=["é"], n=1)


@handler("cli-logs")
def logs(ctx):
    ctx.log("Asking %s", ctx.input["text"])
