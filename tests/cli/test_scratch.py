"""`rota run`."""

import signal
import sys
from pathlib import Path
from textwrap import dedent, indent

import pytest

from rota.cli import scratch
from rota.sdk import registry
from tests.support.cli import rota
from tests.support.providers import provider
from tests.support.web import loopback


@pytest.fixture(autouse=True)
def own_handlers(monkeypatch, tmp_path):
    monkeypatch.setattr(registry, "_users_own", {})
    monkeypatch.setattr(registry, "_deferred", {})
    monkeypatch.setattr(scratch, "LONGEST_GAP_SECONDS", 0)
    yield
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


def run(body, *options, top="", file="mine.py", takes="ctx", **more):
    head = f"import os, rota, signal\n{dedent(top)}\n@rota.handler('mine')\ndef mine({takes}):\n"
    Path(file).write_text(head + indent(dedent(body), "    "))
    return rota("run", file, *options, **more)


def test_it_shows_steps_as_they_come_skips_waits_and_leaves_no_store():
    body = """
        ctx.step("double", lambda n: n * 2, ctx.input["n"])
        ctx.log("between")
        ctx.sleep("90d")
        ctx.poll("ready", lambda: looks.append(1) or len(looks) == 3 or None, every="1h")
        if ctx.attempt == 1:
            raise rota.TryAgain("busy", after=600)
        return (ctx.now() - ctx.slot).days
    """
    out = run(body, "--input", '{"n": 21}', top="looks = []").out
    assert out.count("double") == 1
    assert out.index('{"n": 21}') < out.index("INFO between") < out.index("sleep  skipped  90d")
    assert out.endswith("mine, attempt 1: busy\nINFO between\nsucceeded\n90\n")
    assert {each.name for each in Path().iterdir()} <= {"mine.py", "__pycache__"}


@pytest.mark.parametrize(
    ("typed", "result"), [(b"what?\n\nY\n", [True, ""]), (b"no, too dear\n", [False, "too dear"])]
)
def test_an_approval_is_asked_at_the_prompt(typed, result):
    body = "said = ctx.approval('Buy \\x1b[2J?', {'usd': 9})\nreturn [said.approved, said.note]"
    ran = run(body, "--json", stdin=typed)
    assert ran.json["result"] == result
    assert r"Buy \x1b[2J?" in ran.err
    assert '"usd": 9' in ran.err


def test_with_nobody_to_answer_the_run_goes_no_further():
    ran = run("ctx.approval('Buy?', timeout='1h')\nprint('went on')", "--json", status=1)
    assert ran.json["status"] == "cancelled"
    assert "Nobody answered" in ran.err
    assert "went on" not in ran.err


@pytest.mark.parametrize(("typed", "result"), [(b'{bad\n{"a": 1}\n', {"a": 1}), (b"", None)])
def test_a_signal_is_typed_or_times_out(typed, result):
    ran = run("return ctx.wait_for('reply', timeout='3d')", "--json", stdin=typed)
    assert ran.json["result"] == result


@pytest.mark.parametrize("where", ["in the handler", "between looks"])
def test_ctrl_c_cancels_the_run_and_stops_what_it_started(where, monkeypatch):
    interrupt = "signal.raise_signal(signal.SIGINT)"
    if where == "between looks":
        monkeypatch.setattr(scratch._Clock, "sleep", lambda *_: signal.raise_signal(signal.SIGINT))
        interrupt = "None"
    body = f"ctx.poll('job', lambda: {interrupt}, on_cancel=lambda: print('stopped it'))"
    ran = run(body, "--json", status=130)
    assert ran.json["status"] == "cancelled"
    assert "stopped it" in ran.err


def test_ctrl_c_works_at_the_prompt_though_the_handler_took_it_over(monkeypatch):
    monkeypatch.setattr(scratch, "_answer", lambda _: signal.raise_signal(signal.SIGINT) or "y")
    run("signal.signal(signal.SIGINT, signal.SIG_IGN)\nctx.approval('Buy?')", status=130)


def test_a_breakpoint_has_the_terminal(monkeypatch):
    monkeypatch.delenv("PYTHONBREAKPOINT", raising=False)
    top = "import pdb\nbreakpoint = pdb.Pdb(nosigint=True, readrc=False).set_trace"
    tracing = sys.gettrace()
    ran = run("n = 6\nbreakpoint()\nreturn n", top=top, stdin=b"p n * 7\nc\n")
    sys.settrace(tracing)
    assert ran.out.endswith("(Pdb) 42\n(Pdb) succeeded\n6\n")


def test_quitting_the_debugger_cancels_the_run():
    top = "import pdb\nbreakpoint = pdb.Pdb(nosigint=True, readrc=False).set_trace"
    tracing = sys.gettrace()
    ran = run("breakpoint()\nreturn 1", "--json", top=top, stdin=b"q\n", status=130)
    sys.settrace(tracing)
    assert ran.json["status"] == "cancelled"
    assert "Traceback" not in ran.err


@pytest.mark.parametrize(
    ("model", "usd", "told"),
    [
        ("gpt-4o", 0.0001, "over the limit of $0.0001"),
        ("mine", 1, "in ROTA_MODEL and"),
        ("gpt-4o", 1, "dear"),
    ],
)
def test_a_refusal_is_told_with_no_traceback(model, usd, told):
    with provider() as server:
        body = f"""
            ctx.step("prepare", lambda: 1)
            asked = b'{{"model": "{model}", "messages": ["Go"]}}'
            urlopen("{server.url}/v1/chat/completions", asked).read()
            rota.step(approve=True)(lambda: 1)()
        """
        top = "from urllib.request import urlopen"
        ran = run(body, "--usd", usd, top=top, stdin=b"no, too dear\n", status=1)
    assert told in ran.out.splitlines()[-1]
    assert "Traceback" not in ran.err


@pytest.mark.parametrize(
    ("fault", "error"),
    [("deep(12)", "ZeroDivisionError"), ("ctx.run_again(3)", "when: should be a time")],
)
def test_a_failure_shows_the_users_own_frames(fault, error):
    top = "def deep(n):\n    return deep(n - 1) if n else 1 / 0"
    ran = run(f"ctx.step('work', lambda: {fault})", top=top, status=1)
    assert error in ran.out
    assert ", in mine\n" in ran.err
    assert all("mine.py" in line for line in ran.err.splitlines() if "File" in line)


def test_cost_is_shown_and_capped():
    body = """
        def call():
            with ctx.spend(input_tokens=1000, output_tokens=0, price=PRICE) as receipt:
                receipt.used(input_tokens=1000, output_tokens=0)
        for name in "abc":
            ctx.step(name, call)
    """
    ran = run(body, "--usd", 0.025, top="PRICE = {'input': 10, 'output': 10}", status=1)
    assert "1,000 tokens, $0.01; so far 2,000 tokens, $0.02" in ran.out
    assert "failed  2,000 tokens, $0.02" in ran.out


@pytest.mark.parametrize("send", [False, True])
def test_a_delivery_is_printed_unless_it_is_to_be_sent(send):
    with loopback(lambda request: (200, {}, b"")) as server:
        config = f'{{"deliver": {{"webhook": "{server.url}/in"}}}}'
        out = run("ctx.deliver('News', 'It **fell**')", "--config", config, *["--send"] * send).out
    assert len(server.requests) == send
    assert ("It **fell**" in out, "not sent" in out) == (not send, not send)


def test_children_take_turns_and_may_ask_too():
    top = """
        @rota.handler("child")
        def child(ctx):
            ctx.sleep("1d")
            return ctx.approval(f"Bill {ctx.input['n']}?").approved
    """
    body = "return ctx.map(child, [{'n': 1}, {'n': 2}], concurrency=1)"
    ran = run(body, "--handler", "mine", "--json", top=top, stdin=b"y\nn\n")
    assert ran.json["result"] == [True, False]
    assert ran.err.count("child: sleep  skipped") == 2


def test_what_a_handler_starts_is_only_shown():
    body = """
        task = {"scheduledType": "elsewhere", "schedule": "every 1m"}
        ctx.create_action({"taskConfig": task})
        ctx.trigger("other", {"a": 1})
        ctx.run_again("in 1 hour")
        ctx.sleep("1d")
    """
    out = run(body).out
    assert 'Would trigger other with {"a": 1}' in out
    assert '"elsewhere"' in out
    assert out.count("sleep  skipped") == 1


def test_a_folders_env_and_the_stores_secrets_are_used_and_never_shown():
    Path("rota.yaml").write_text("env: {SHOP_KEY: {secret: shop}}")
    assert "rota secrets put shop" in run("pass", status=1).err
    for name in ("shop", "other"):
        rota("secrets", "put", name, stdin=f"{name}-s3cret".encode())
    body = "print(KEY, config)\nctx.log(KEY)\nraise ValueError(KEY[::-1] + config['key'])"
    options = ("--config", '{"key": {"secret": "other"}}')
    ran = run(body, *options, top="KEY = os.environ['SHOP_KEY']", takes="ctx, config", status=1)
    assert "terc3s-pohs[secret]" in ran.out
    assert "s3cret" not in ran.out + ran.err


@pytest.mark.parametrize("file", ["json.py", "my-agent.v2.py", "pkg/part.py"])
def test_any_file_can_be_run_with_what_it_imports(file):
    Path("pkg").mkdir()
    Path("pkg/__init__.py").write_text("N = 5")
    top = "from . import N" if "/" in file else "from pkg import N"
    assert run("return N", "--json", top=top, file=file).json["result"] == 5
    assert sys.modules["json"].dumps


@pytest.mark.parametrize(
    ("top", "options", "told"),
    [
        ("rota.handler('two')(lambda ctx: 2)", (), "to choose among two, mine"),
        ("", ("--handler", "mane"), "did you mean 'mine'"),
        ("", ("--input", "[]"), "--input: should be a JSON object"),
        ("", ("--config", '{"n": "x"}'), "--config.n: "),
        ("def (", (), "SyntaxError"),
        ("raise SystemExit(0)", (), "mine.py cannot be imported"),
    ],
)
def test_what_is_wrong_is_named(top, options, told):
    top += "\nimport pydantic\nclass Config(pydantic.BaseModel):\n    n: int = 1"
    assert told in run("pass", *options, top=top, takes="ctx, config: Config", status=1).err


def test_a_file_with_no_handler():
    Path("empty.py").touch()
    assert "has no function with @handler" in rota("run", "empty.py", status=1).err
    assert "is not a Python file" in rota("run", "absent.py", status=1).err
    assert "name the one in that folder" in rota("run", ".", status=1).err


def test_it_can_be_given_events():
    given = ("--event", '{"n": 1}', "--event", '"text"')
    assert run("return str([each.body for each in ctx.events])", *given).out.endswith(
        "[{'n': 1}, 'text']\n"
    )
