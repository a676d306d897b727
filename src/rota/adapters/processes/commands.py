"""Running a program from a handler's process.

The program stays in that process's group, so whatever ends an attempt ends all that it started.
"""

import os
import pwd
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from tempfile import TemporaryFile
from typing import Any

from rota.adapters.processes.child import OutputFilter
from rota.adapters.processes.tree import ask_descendants_to_end, has_descendants
from rota.core.limits import KB
from rota.ports.host import Command, TargetError

_CHECK_SECONDS = 0.1
# As much as a pipe can be made to hold.
_CHUNK = 1024 * KB
# Nothing else of the worker's environment is passed on, since any of it may be a secret.
_INHERITED = ("HOME", "PATH", "LANG", "TZ")
# Without these, Lambda's own programs do not find their libraries.
_INHERITED_ON_LAMBDA = ("LD_LIBRARY_PATH", "PYTHONPATH")
_UNREMARKED_SECONDS = 5
_WAITING = "The command has exited. Its run waits for what it left in the background."


class LocalCommands:
    def run(
        self, command: Command, on_output: Callable[[str], None], should_stop: Callable[[], bool]
    ) -> int:
        keys, endpoint = _aws_variables() if command.aws_credentials else ({}, {})
        output = OutputFilter()

        def pass_on(chunk: bytes) -> None:
            output.add(chunk)
            on_output(output.take(keys.values()))

        with _outliving_the_group(), _start(command, keys | endpoint) as process:
            exit_code = _follow(process, pass_on, should_stop)
        on_output(output.take(keys.values(), is_last=True))
        return exit_code


def _follow(
    process: "subprocess.Popen[bytes]",
    on_output: Callable[[bytes], None],
    should_stop: Callable[[], bool],
) -> int:
    """Wait for the program and for all that it leaves behind, which the run's end would kill."""
    assert process.stdout is not None
    pipes, is_stopping, cut_short = [process.stdout.fileno()], False, 0
    remark_at = time.monotonic() + _UNREMARKED_SECONDS
    while process.poll() is None or pipes or has_descendants():
        if select.select(pipes, [], [], _CHECK_SECONDS if pipes else _CHECK_SECONDS / 10)[0]:
            if chunk := os.read(pipes[0], _CHUNK):
                on_output(chunk)
            else:
                pipes.clear()
        if process.returncode is None:
            remark_at = time.monotonic() + _UNREMARKED_SECONDS
        elif time.monotonic() > remark_at:
            print(_WAITING, file=sys.stderr, flush=True)
            remark_at = float("inf")
        if not is_stopping and (is_stopping := should_stop()):
            # An exit code from before says nothing of the work that is now stopped.
            cut_short = 0 if process.poll() is None else -signal.SIGTERM
            ask_descendants_to_end()
    return process.returncode or cut_short


def _start(command: Command, aws: dict[str, str]) -> "subprocess.Popen[bytes]":
    env, identity = _cron_variables(), dict[str, Any]()
    if command.user is not None:
        account = _account(command.user)
        env |= _variables_of(account)
        if account.pw_uid != os.geteuid():
            groups = os.getgrouplist(account.pw_name, account.pw_gid)
            identity = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": groups}
    # A pipe would fill up before a program that reads its input late, or never.
    with TemporaryFile() as stdin:
        stdin.write(command.stdin)
        stdin.seek(0)
        return subprocess.Popen(
            command.arguments,
            env={**env, **aws, **command.env},
            cwd=command.cwd,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            **identity,
        )


def _cron_variables() -> dict[str, str]:
    env = {"SHELL": "/bin/sh", "PATH": "/usr/bin:/bin", "HOME": "/"}
    # A container may run as a number that has no account.
    with suppress(KeyError):
        env |= _variables_of(pwd.getpwuid(os.geteuid()))
    names = _INHERITED + (_INHERITED_ON_LAMBDA if "LAMBDA_TASK_ROOT" in os.environ else ())
    return env | {name: os.environ[name] for name in names if name in os.environ}


def _variables_of(account: pwd.struct_passwd) -> dict[str, str]:
    return {"HOME": account.pw_dir, "LOGNAME": account.pw_name, "USER": account.pw_name}


def _account(user: str) -> pwd.struct_passwd:
    try:
        account = pwd.getpwnam(user)
    except KeyError:
        raise TargetError(f"the command's `user`, {user}, has no account on this machine") from None
    if os.geteuid() not in (0, account.pw_uid):
        raise TargetError(f"the command's `user` is {user}, so Rota must run as that user or root")
    return account


def _aws_variables() -> tuple[dict[str, str], dict[str, str]]:
    """The worker's keys, from whichever source it has them; and where they are to be used."""
    import boto3  # Slow to import, and seldom needed.

    from rota.adapters.aws.clients import failures_of

    with failures_of("reading the worker's AWS credentials"):
        session = boto3.Session()
        if not (credentials := session.get_credentials()):
            raise TargetError("the command has `aws_credentials`, but the worker has none")
        frozen = credentials.get_frozen_credentials()
    keys = {
        "AWS_ACCESS_KEY_ID": frozen.access_key,
        "AWS_SECRET_ACCESS_KEY": frozen.secret_key,
        "AWS_SESSION_TOKEN": frozen.token,
    }
    # Some SDKs read one name and some the other.
    region = session.region_name or os.environ.get("AWS_REGION")
    endpoint = {
        "AWS_REGION": region,
        "AWS_DEFAULT_REGION": region,
        "AWS_ENDPOINT_URL": os.environ.get("AWS_ENDPOINT_URL"),
    }
    return _set(keys), _set(endpoint)


def _set(variables: dict[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if value}


@contextmanager
def _outliving_the_group() -> Iterator[None]:
    """Scripts tidy up with `kill 0`. If that ended the handler too, the run would be retried."""
    # Unlike SIG_IGN, a function is not inherited by the program.
    before = signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
