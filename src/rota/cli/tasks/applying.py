"""Checking a folder, and applying it."""

import errno
import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import NoReturn

import typer

from rota.cli.folder import Finding, Folder, check, load
from rota.cli.session import Session
from rota.cli.show.words import counted
from rota.client.client import Client
from rota.client.errors import ApiError
from rota.client.requests import Json
from rota.core.errors import Problem


def checked_folder(session: Session, path: Path) -> Folder:
    """The folder, if nothing is wrong that can be seen without a database."""
    if not os.path.lexists(path):
        raise FileNotFoundError(errno.ENOENT, "there is no such file or folder", str(path))
    if session.url is None:
        from rota.client.local import load_handlers

        load_handlers(session.settings)
    folder = load(path, session.env)
    for warning in folder.warnings:
        session.err.line(f"warning: {warning}")
    # A server may have handlers that are not installed here, and will check for itself.
    findings = check(
        folder,
        longest_timeout=session.settings.longest_timeout,
        trust_handlers=session.url is not None,
    )
    if findings:
        _refuse(session, findings)
    return folder


def apply_folder(session: Session, api: Client, folder: Folder, *, dry_run: bool = False) -> Json:
    try:
        with session.err.progress("Applying") as advance:
            reply = api.apply(folder.manifest.written(), dry_run=dry_run, on_progress=advance)
    except ApiError as refusal:
        if not (problems := refusal.error.get("problems")):
            raise
        found = (Problem(tuple(each["path"]), each["message"], each["code"]) for each in problems)
        _refuse(session, [folder.locate(problem) for problem in found])
    for warning in dict.fromkeys(reply.warnings):
        session.err.line(f"warning: {warning}")
    return reply.written()


def _refuse(session: Session, findings: Sequence[Finding]) -> NoReturn:
    first = findings[0]
    if session.as_json:
        error = {"code": first.code, "message": str(first), "field": first.field}
        session.out.json({"error": error | {"problems": [asdict(each) for each in findings]}})
    for finding in findings:
        session.err.line(str(finding))
    session.err.say(f"{counted(len(findings), 'problem')} found.", "bold red")
    raise typer.Exit(1)
