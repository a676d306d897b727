"""Checking a folder, and applying it."""

import errno
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import NoReturn

import typer

from rota.cli.session import Session
from rota.client.client import Client
from rota.client.errors import ApiError
from rota.contract.actions import ApplyReply
from rota.core.errors import Problem
from rota.core.limits import LONGEST_LAMBDA_TIMEOUT
from rota.core.secrets import hide
from rota.core.text import counted
from rota.project.loading import Folder, check, load
from rota.project.nodes import Finding


def checked_folder(session: Session, path: Path, *, for_lambda: bool = False) -> Folder:
    """The folder, if nothing is wrong that can be seen without a database."""
    if not os.path.lexists(path):
        raise FileNotFoundError(errno.ENOENT, "there is no such file or folder", str(path))
    folder = load(path, session.env)
    for warning in folder.warnings:
        session.err.line(f"warning: {warning}")
    # A server may have handlers that are not installed here, and will check for itself.
    is_remote = session.url is not None and not for_lambda
    failures = [] if is_remote else list(_import_failures(session, folder, for_lambda))
    # So will a stack, which is given packages that may not be installed here.
    fatal = [each for each in failures if not (for_lambda and each.code == "missing_module")]
    findings = [folder.locate(problem) for problem in fatal]
    findings += check(
        folder,
        longest_timeout=LONGEST_LAMBDA_TIMEOUT if for_lambda else session.settings.longest_timeout,
        trust_handlers=is_remote or bool(failures),
    )
    if findings:
        _refuse(session, findings)
    return folder


def _import_failures(session: Session, folder: Folder, for_lambda: bool) -> Iterator[Problem]:
    from rota.client.local import load_handlers
    from rota.sdk.environment import Environment
    from rota.wiring.modules import environment, make_importable

    if folder.handlers:
        make_importable(folder.root)
    load_handlers(session.settings)
    # With no secrets, as the stack's API will import them.
    env = Environment(folder.env) if for_lambda else environment(folder.env, session.settings)
    for lack in env.read():
        session.err.line(f"warning: {lack}. Until then, the folder's handlers cannot run.")
    for module in folder.handlers:
        try:
            with env.importing():
                import_module(module)
        except (Exception, SystemExit) as error:
            code = "missing_module" if isinstance(error, ImportError) else "misconfigured"
            cause = f"cannot import {module!r}: {type(error).__name__}: {error}"
            yield Problem(("handlers",), hide(cause, env.revealed.values()), code)


def apply_folder(
    session: Session,
    api: Client,
    folder: Folder,
    *,
    dry_run: bool = False,
    prune: bool | None = None,
) -> ApplyReply:
    if session.local and not dry_run:
        session.local.folder_handlers.note(folder.root, folder.handlers, folder.env)
    manifest = folder.manifest.written() | {"prune": prune}
    try:
        with session.err.progress("Applying") as advance:
            reply = api.apply(manifest, dry_run=dry_run, on_progress=advance)
    except ApiError as refusal:
        if not (problems := refusal.error.get("problems")):
            raise
        found = (Problem(tuple(each["path"]), each["message"], each["code"]) for each in problems)
        _refuse(session, [folder.locate(problem) for problem in found])
    for warning in dict.fromkeys(reply.warnings):
        session.err.line(f"warning: {warning}")
    return reply


def _refuse(session: Session, findings: Sequence[Finding]) -> NoReturn:
    first = findings[0]
    if session.as_json:
        error = {"code": first.code, "message": str(first), "field": first.field}
        session.out.json({"error": error | {"problems": [asdict(each) for each in findings]}})
    for finding in findings:
        session.err.line(str(finding))
    session.err.say(f"{counted(len(findings), 'problem')} found.", "bold red")
    raise typer.Exit(1)
