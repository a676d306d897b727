import tomllib

import pytest
from packaging.requirements import Requirement

from scripts.lambda_requirements import CLI_ONLY, HEADER, package_name, read_pins, render
from scripts.template import ROOT

PYPROJECT = (ROOT / "pyproject.toml").read_text()
LOCK = (ROOT / "requirements.lock").read_text()
SHIPPED = (ROOT / "src/requirements.txt").read_text()


def test_lambda_requirements_have_not_drifted():
    assert render(PYPROJECT, LOCK) == SHIPPED, "run `make lock`"


def test_lambda_gets_its_own_boto3_and_zones_but_no_tools():
    shipped = {package_name(pin.line) for pin in read_pins(SHIPPED)}
    assert {"boto3", "botocore", "pydantic-core", "tzdata"} <= shipped
    # The tokenizer's own dependencies bring PyYAML.
    assert not shipped & (CLI_ONLY - {"packaging", "pyyaml"} | {"moto", "pygments", "pytest"})


def test_rendering_follows_dependencies_and_keeps_markers():
    lock = (
        "a==1\n    # via project\n"
        "b==2 ; sys_platform == 'linux'\n    # via\n    #   a\n    #   typer\n"
        "c-d==3\n    # via b\n"
        "e==4\n    # via typer\n"
        "typer==5\n    # via project\n"
    )
    rendered = render('project.dependencies = ["A>=1", "typer"]', lock)
    assert rendered == HEADER + "a==1\nb==2 ; sys_platform == 'linux'\nc-d==3\n"


def test_the_lock_satisfies_pyproject():
    project = tomllib.loads(PYPROJECT)
    pinned = {
        package_name(pin.line): next(iter(Requirement(pin.line).specifier)).version
        for pin in read_pins(LOCK)
    }
    for wanted in project["project"]["dependencies"] + project["dependency-groups"]["dev"]:
        version = pinned.get(package_name(wanted))
        assert version, f"{wanted} is not locked: run `make lock`"
        assert version in Requirement(wanted).specifier, f"{wanted} is locked at {version}"


@pytest.mark.parametrize(
    "path",
    [ROOT / "requirements.lock", *sorted(ROOT.glob("scripts/locks/*"))],
    ids=lambda p: p.name,
)
def test_a_lock_holds_exact_versions_and_names_no_registry(path):
    lock = path.read_text()
    assert "://" not in lock
    assert all("==" in pin.line for pin in read_pins(lock))
