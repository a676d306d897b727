"""`rota deploy --build-only`, with real pip on a folder of made-up wheels."""

import os
import re
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import closing
from hashlib import sha256
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from rota.adapters.sqlite import SqliteStore
from rota.cli.deploy import artifact
from rota.cli.deploy.stack import Template
from scripts import template
from tests.support.cli import rota

pytestmark = pytest.mark.slow
ARM = "cp313-cp313-manylinux_2_28_aarch64"


def wheel(name, version="1", tag="py3-none-any", needs=()):
    info = f"{name}-{version}.dist-info"
    about = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {each}" for each in needs)]
    with zipfile.ZipFile(f"wheels/{name}-{version}-{tag}.whl", "w") as zipped:
        zipped.writestr(f"{name}.py", f"# {version} {tag}")
        zipped.writestr(f"{info}/METADATA", "\n".join(["Metadata-Version: 2.1", *about]))
        zipped.writestr(f"{info}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}")
        zipped.writestr(f"{info}/RECORD", "")


def write(files):
    for name, text in files.items():
        Path("d", name).parent.mkdir(parents=True, exist_ok=True)
        Path("d", name).write_bytes(text if isinstance(text, bytes) else text.encode())


@pytest.fixture(autouse=True)
def wheels(own_folder, monkeypatch):
    Path("wheels").mkdir()
    wheel("tzdata", "3000")
    Path("pins.txt").write_text("tzdata==3000\n")
    monkeypatch.setattr(artifact, "PINS", Path("pins.txt").absolute())
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(Path("wheels").absolute()))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    # It would take seconds a build, on a machine that has Lambda's Python.
    monkeypatch.setattr(artifact, "_NEVER_IMPORTED", re.compile(r"^rota/(?!core/text)"))
    write({"rota.yaml": "handlers: [prices]", "prices.py": ""})
    yield
    for module in ("prices", "shop", "shop.keys"):
        sys.modules.pop(module, None)


@pytest.fixture
def installs(monkeypatch):
    """The extras of each build, with pip left out."""
    calls = []
    monkeypatch.setattr(artifact, "install", lambda _, __, extras, *___: [calls.append(extras)])
    return calls


def build(*options, status=0):
    return rota("deploy", "d", "--build-only", "d/out", *options, status=status)


def packed():
    with zipfile.ZipFile("d/out/rota.zip") as zipped:
        return {name: zipped.read(name).decode(errors="replace") for name in zipped.namelist()}


def test_requirements_are_resolved_for_lambda_and_not_for_this_machine():
    wheel("fast", tag=ARM, needs=["arm; platform_machine == 'aarch64' and python_version > '3.12'"])
    wheel("fast", tag="cp313-cp313-manylinux_2_28_x86_64")
    wheel("arm")
    as_powershell_saves_it = "agent-rota>=0.1\r\n-r more.txt".encode("utf-16")
    write(
        {
            "requirements.txt": as_powershell_saves_it,
            "more.txt": "fast\nabsent; sys_platform == 'darwin'",
            "prices.py": "import fast",
        }
    )
    build("-p", "HistoryDays=7")
    files, built = packed(), template.load(Path("d/out/template.yaml").absolute())
    assert ARM in files["fast.py"]
    assert {"arm.py", "tzdata.py", "prices.py", "rota/functions/worker.py"} <= files.keys()
    assert built["Globals"]["Function"]["CodeUri"] == "rota.zip"
    assert built["Parameters"]["HandlerModules"]["Default"] == "prices"
    assert built["Parameters"]["HistoryDays"]["Default"] == 7


def test_a_requirement_may_overrule_one_of_rotas_pins():
    wheel("tzdata", "3001")
    write({"requirements.txt": "tzdata==3001"})
    assert "tested with" in build().err
    assert "3001" in packed()["tzdata.py"]


def test_a_locked_file_has_its_hashes_checked_and_rota_left_out_though_it_is_included():
    wheel("six")
    right = sha256(Path("wheels/six-1-py3-none-any.whl").read_bytes()).hexdigest()
    locked = "agent-rota==0.1 \\\n  --hash=sha256:00\nsix==1 \\\r\n  --hash=sha256:{}\n  # via x"
    write({"requirements.txt": "-r locks/a.txt", "locks/a.txt": "-r a.txt\n-r b.txt"})
    write({"locks/b.txt": locked.format("0" * 64)})
    assert right in build(status=1).err
    write({"locks/b.txt": locked.format(right)})
    build()
    assert "six.py" in packed()


def test_an_editable_requirement_is_packed_whole():
    wheel("mine")
    write({"requirements.txt": "-e ../wheels/mine-1-py3-none-any.whl"})
    build()
    assert "mine.py" in packed()


def test_a_package_with_no_wheel_is_named():
    wheel("intel", tag="cp313-cp313-manylinux_2_28_x86_64")
    write({"requirements.txt": "intel"})
    assert "intel has no wheel for Lambda (Python 3.13 on arm64)" in build(status=1).err
    assert not Path("d/out").exists()


def offer_pip():
    """This environment's pip as a wheel, under a version that no environment has."""
    wheel("pip", "999")
    own = metadata.distribution("pip")
    with zipfile.ZipFile("wheels/pip-999-py3-none-any.whl", "a") as zipped:
        for file in own.files:
            if file.parts[0] == "pip" and file.suffix != ".pyc":
                zipped.write(file.locate(), str(file))


def hide_pip(monkeypatch):
    every = metadata.distributions

    def others(**query):
        return iter(()) if query.get("name") == "pip" else every(**query)

    monkeypatch.setattr(metadata, "distributions", others)


def test_a_pip_that_does_not_fit_is_left_as_it_is_and_another_is_fetched(monkeypatch):
    before = metadata.version("pip")
    monkeypatch.setattr(artifact, "PIP", Requirement("pip==999"))
    assert "needs pip==999, and could not fetch it" in build(status=1).err
    offer_pip()
    build()
    assert "tzdata.py" in packed()
    assert not any(name.startswith("pip") for name in packed())
    assert metadata.version("pip") == before


def test_a_python_that_can_have_no_pip_is_told_what_to_do(monkeypatch):
    hide_pip(monkeypatch)
    monkeypatch.setattr(sys, "executable", "false")
    assert "uv pip install --python false pip" in build(status=1).err


def test_what_is_too_large_is_named(installs):
    write({"weights/a.bin": ""})
    os.truncate("d/weights/a.bin", 300 * artifact.MB)
    assert "weights (300 MB)" in build(status=1).err


def test_only_what_could_run_is_packed_and_the_same_each_time(installs):
    left_out = [".env", "venv/pyvenv.cfg", "rota.db", "__pycache__/a.pyc", "email.py"]
    write(dict.fromkeys([*left_out, "prompts/brief.txt"], ""))
    assert "email.py is left out" in build().err
    first = Path("d/out/rota.zip").read_bytes()
    own = {name for name in packed() if not name.startswith("rota/")}
    assert own == {"prices.py", "prompts/brief.txt"}
    os.utime("d/prices.py", (1e9, 1e9))
    build()
    assert Path("d/out/rota.zip").read_bytes() == first


@pytest.mark.parametrize(
    ("files", "extras"),
    [
        ({}, set()),
        ({"prices.py": "def f():\n from rota import pydantic_ai"}, {"agent"}),
        ({"prices.py": "def f():\n import pydantic_ai.models"}, {"agent"}),
        ({"requirements.txt": "Agent_Rota[mcp]>=0.1"}, {"mcp"}),
    ],
)
def test_an_extra_is_packed_only_if_the_folder_needs_it(installs, files, extras):
    write(files)
    build()
    assert installs == [extras]


def test_a_stack_with_a_collector_gets_opentelemetry(installs):
    build("-p", "OtlpEndpoint=https://otlp.example.com")
    assert installs == [{"otel"}]


@pytest.mark.parametrize(
    ("files", "told"),
    [
        ({"prices.py": "import shop", "shop.py": "import pytest"}, "shop.py imports pytest"),
        ({"rota.yaml": "handlers: [prizes]"}, "prizes is neither in the folder"),
        ({"prices.py": "1 +"}, "SyntaxError"),
        ({"out/template.yaml": "mine: 1"}, "not from an earlier build"),
        ({"a.yaml": "{kind: action, id: a, type: x, schedule: daily}"}, "unknown handler"),
        (
            {
                "a.yaml": "{id: a, schedule: {every: 1h, timeout: 1h}}",
                "rota.yaml": "defaults: {type: cleanup}",
            },
            "14m",
        ),
    ],
)
def test_what_would_fail_on_lambda_is_refused(installs, files, told):
    write(files)
    assert told in build(status=1).err


def test_a_file_source_is_warned_of(installs):
    rota("init", "starter")
    told = rota("deploy", "starter", "--build-only", "out").err
    assert "action discover reads the file feeds/startups.xml" in told


def own_names():
    return {name for name in packed() if not name.startswith("rota/")}


def test_what_git_ignores_or_a_link_reaches_is_left_out_and_named(installs):
    write({".gitignore": "*.env\n!sample.env", "prod.env": "", "sample.env": "", ".key": ""})
    write({"../private/key.txt": ""})
    links = {"a": "prod.env", "b": ".key", "c": "../private", "d": "../private/key.txt"}
    for name, target in links.items():
        Path("d", name).symlink_to(target)
    assert "prod.env is left out: git ignores it" in build().err
    assert own_names() == {"prices.py", "sample.env"}


def test_no_store_is_packed_under_any_name_but_the_users_own_database_is(installs):
    store = ("--db", "d/state")
    with closing(SqliteStore("d/state")):
        rota("secrets", "put", "key", *store, stdin=b"value")
        rota("token", *store)
        rota("export", "d/all.txt", *store)
        rota("backup", "d/copy", *store)
        write({f"moved{n}": Path(f"d/state-{n}").read_bytes() for n in ("secrets", "token", "wal")})
        with closing(sqlite3.connect("d/towns.sqlite")) as towns:
            towns.execute("CREATE TABLE towns (name)")
        Path("d/.gitignore").unlink()
        build()
    assert own_names() == {"prices.py", "towns.sqlite"}


@pytest.mark.parametrize("needed", ["prices.py", "shop/__init__.py", "shop/keys.py"])
def test_a_module_that_the_handlers_need_is_never_left_out_quietly(installs, needed):
    write(
        {"prices.py": "import shop", "shop/__init__.py": "from . import keys", "shop/keys.py": ""}
    )
    write({".gitignore": needed})
    assert f"need {needed}, which cannot be packed: git ignores it" in build(status=1).err
    assert not installs


def test_env_is_packed_with_the_names_of_its_secrets_and_not_their_values(installs, monkeypatch):
    monkeypatch.setenv("SHOP", "sk-very-secret")
    settings = "handlers: [prices]\nenv: {KEY: {secret: shop}, PORT: 80}"
    write({"rota.yaml": settings, "prices.py": "import os; os.environ['KEY']"})
    build()
    assert packed()["rota/wiring/env.json"] == '{"KEY": {"secret": "shop"}, "PORT": "80"}'
    assert "sk-very-secret" not in str(packed()) + Path("d/out/template.yaml").read_text()


@pytest.fixture
def lambda_has_this_python(monkeypatch):
    def install(target, *_):
        target.mkdir()
        (target / "library.py").write_text("print('compiled', {'a', 'b'} > {'a'})")
        (target / "broken.py").write_text("print 2")
        return True

    monkeypatch.setattr(artifact, "install", install)
    monkeypatch.setattr(Template, "python", "{}.{}".format(*sys.version_info))


def bytecode():
    return {name.rsplit(".", 2)[0] for name in packed() if name.endswith(".pyc")}


def test_bytecode_is_packed_the_same_each_time_and_outlasts_the_zip(lambda_has_this_python):
    assert "cold starts" not in build().err
    assert bytecode() == {"rota/core/__pycache__/text", "__pycache__/library"}
    first = Path("d/out/rota.zip").read_bytes()
    build()
    assert Path("d/out/rota.zip").read_bytes() == first
    with zipfile.ZipFile("d/out/rota.zip") as zipped:
        zipped.extractall("task")
    Path("task/library.py").write_text("print('source')")
    ran = subprocess.run([sys.executable, "-Sc", "import library"], cwd="task", capture_output=True)
    assert ran.stdout == b"compiled True\n"


def test_bytecode_never_takes_a_build_past_the_limit(lambda_has_this_python, monkeypatch):
    build()
    with zipfile.ZipFile("d/out/rota.zip") as zipped:
        whole = sum(each.file_size for each in zipped.infolist())
    monkeypatch.setattr(artifact, "MAX_BYTES", whole - 1)
    assert "no room for all of the bytecode" in build().err
    assert bytecode() == {"rota/core/__pycache__/text"}
    build("-p", "HandlerLayerArn=arn:aws:lambda:us-east-1:123456789012:layer:mine:1")
    assert not bytecode()


def test_another_pythons_bytecode_is_not_packed(installs, monkeypatch):
    monkeypatch.setattr(Template, "python", "3.99")
    assert "no python3.99 here" in build().err
    assert not bytecode()
