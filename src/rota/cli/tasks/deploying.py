"""`rota deploy`: build a folder, bring its stack up to date, and apply it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import typer

from rota.adapters.aws.stacks import Change, Deployed, Stack
from rota.cli.command import confirm
from rota.cli.deploy import parameters
from rota.cli.deploy.artifact import MB, Artifact, build
from rota.cli.deploy.contents import ARCHIVE
from rota.cli.deploy.packages import Platform
from rota.cli.deploy.parameters import HANDLERS, WORKERS
from rota.cli.deploy.template import Template
from rota.cli.folder import Folder
from rota.cli.session import Session
from rota.cli.show.applied import show_applied
from rota.cli.show.terminal import Styled
from rota.cli.tasks.applying import apply_folder, checked_folder
from rota.client.api_function import ApiFunction
from rota.client.client import Client, checked_user
from rota.core.errors import Conflict, Invalid, RotaError
from rota.core.text import counted

_STACK_NAME = r"[A-Za-z][A-Za-z0-9-]{0,127}"
_SIGNS = {"add": Styled("+", "green"), "remove": Styled("-", "red")}


@dataclass(frozen=True)
class Release:
    """A checked folder, and what the command asks of its stack."""

    folder: Folder
    template: Template
    platform: Platform
    given: Mapping[str, str]

    @property
    def defaults(self) -> dict[str, str]:
        return self.template.defaults | {HANDLERS: ",".join(self.folder.handlers)}


def prepare(session: Session, path: Path, pairs: Sequence[str], architecture: str) -> Release:
    template, given = Template(), parameters.read_pairs(pairs)
    template.check(given)
    checked_user(session.user)
    if path.is_file():
        raise Invalid.at("DIR", f"{path} is a file; give the folder that holds it")
    folder = checked_folder(session, path, for_lambda=True)
    return Release(folder, template, Platform(template.python, architecture), given)


def build_only(session: Session, release: Release, out: Path) -> None:
    file = out / "template.yaml"
    if file.exists() and not (out / ARCHIVE).exists():
        raise Conflict(f"{file} is there already, and is not from an earlier build")
    values = parameters.next_values(release.given, {}, {}, release.defaults)
    _warn(session, *parameters.folder_warnings(release.folder.manifest, values))
    if WORKERS not in release.given:
        _warn(session, parameters.unseen_account_warning(int(values[WORKERS])))
    artifact = _build(session, release, out)
    text = release.template.rendered(ARCHIVE, release.platform.architecture, values)
    file.write_text(text, encoding="utf-8")
    session.show(
        {"template": str(file), "artifact": str(artifact.archive), "extras": artifact.extras},
        f"Wrote {file} and {artifact.archive}.",
    )


def deploy(session: Session, release: Release, name: str, *, yes: bool) -> None:
    if not re.fullmatch(_STACK_NAME, name):
        raise Invalid.at("--stack", "should be letters, digits and hyphens, starting with a letter")
    stack = Stack(name, session.options.region)
    session.aside.say(
        f"Deploying to the stack {name} in {stack.region}, account {stack.account}", "bold"
    )
    before, quota = stack.current(), stack.concurrency()
    if before.is_wreck:
        question = f"The first deploy of {name} failed, and its remains must be deleted. Go on?"
        confirm(question, yes=yes)
        stack.delete()
    kept, kept_defaults = ({}, {}) if before.is_new else (before.parameters, stack.defaults())
    if not (before.is_new or WORKERS in kept):
        raise Conflict(f"the stack {name} is not Rota's; choose another name with --stack")
    defaults = release.defaults | {WORKERS: str(parameters.workers_for(quota))}
    values = parameters.next_values(release.given, kept, kept_defaults, defaults)
    session.aside.say(
        f"The account allows {quota:,} invocations at once; {WORKERS} is {values[WORKERS]}."
    )
    _warn(session, *parameters.capacity_warnings(quota, int(values[WORKERS])))
    _warn(session, *parameters.folder_warnings(release.folder.manifest, values))
    with TemporaryDirectory(prefix="rota-deploy-") as scratch:
        code_uri = stack.upload(_build(session, release, Path(scratch)).archive)
    # It is declared, empty, for `sam local` alone, and would hide the one that an emulator sets.
    release.template.drop_variable("AWS_ENDPOINT_URL")
    text = release.template.rendered(code_uri, release.platform.architecture, defaults)
    change_set, changes = stack.propose(text, values, is_new=before.is_new)
    _show_changes(session, changes, kept or defaults, values)
    after = _execute(session, stack, change_set, changes, yes=yes)
    _apply(session, release.folder, stack, after, changes or [])


def _build(session: Session, release: Release, out: Path) -> Artifact:
    session.aside.say(f"Building for Lambda: {release.platform}.")
    artifact = build(release.folder, release.platform, out, lambda text: _warn(session, text))
    extras = f", with [{','.join(artifact.extras)}]" if artifact.extras else ""
    session.aside.say(f"Built {artifact.unzipped_bytes / MB:,.0f} MB of code{extras}.")
    return artifact


def _show_changes(
    session: Session, changes: list[Change] | None, old: Mapping[str, str], new: Mapping[str, str]
) -> None:
    if changes is None:
        session.aside.say("The stack is up to date.")
        return
    rows = [
        (
            _SIGNS.get(each.action, Styled("~", "yellow")),
            Styled("replace", "bold red") if each.replaces else each.action,
            each.resource,
            Styled(each.type, "dim"),
        )
        for each in changes
    ]
    rows += [
        (Styled("~", "yellow"), "set", name, Styled(f"{old[name]!r} -> {value!r}"))
        for name, value in new.items()
        if old.get(name, value) != value
    ]
    session.aside.table((), rows)


def _execute(
    session: Session, stack: Stack, change_set: str, changes: list[Change] | None, *, yes: bool
) -> Deployed:
    if changes is None:
        stack.discard(change_set)
        return stack.current()
    try:
        confirm(f"Make {counted(len(changes), 'change')} to {stack.name}?", yes=yes)
    except (typer.Abort, RotaError):
        stack.discard(change_set)
        raise
    with session.err.progress("Deploying") as advance:
        return stack.execute(change_set, lambda done: advance(done, len(changes)))


def _apply(
    session: Session, folder: Folder, stack: Stack, deployed: Deployed, changes: list[Change]
) -> None:
    url = deployed.outputs["ApiUrl"]
    # Said first, since the stack stands whatever becomes of the apply.
    session.aside.say(f"The stack {stack.name} is ready. Applying {folder.root.name}.", "bold")
    function = stack.resource("ApiFunction")
    transport = ApiFunction(stack.client("lambda"), function, caller=stack.caller, target=url)
    with Client.over(transport, session.user) as api:
        applied = apply_folder(session, api, folder)
    if session.as_json:
        reply = {
            "stack": stack.name,
            "region": stack.region,
            "url": url,
            "outputs": deployed.outputs,
        }
        session.out.json(
            reply | {"changes": [each._asdict() for each in changes], "applied": applied}
        )
    else:
        show_applied(session.out, applied)
        session.out.line(f"export ROTA_URL={url}")


def _warn(session: Session, *warnings: str) -> None:
    for warning in warnings:
        session.err.say(f"warning: {warning}", "yellow")
