"""Run `sam deploy`, with fewer workers in an account that is too small for the default."""

import argparse
import subprocess
import sys

from rota.adapters.aws.stacks import Stack
from rota.cli.deploy.stack import USUAL_QUOTA, WORKERS, capacity_warnings, workers_for
from rota.core.errors import RotaError

_OVERRIDES = "--parameter-overrides"


def fitted(arguments: list[str], quota: int) -> list[str]:
    """SAM's arguments with the workers that suit the account, unless they name their own."""
    if quota >= USUAL_QUOTA or any(WORKERS in each for each in arguments):
        return arguments
    pair = f"{WORKERS}={workers_for(quota)}"
    if _OVERRIDES not in arguments:
        return [*arguments, _OVERRIDES, pair]
    after = arguments.index(_OVERRIDES) + 1
    return [*arguments[:after], pair, *arguments[after:]]


def main(sam: str, *given: str) -> int:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--region")
    try:
        quota = Stack("rota", parser.parse_known_args(given)[0].region).concurrency()
    except RotaError as error:
        print(f"warning: the account's concurrency was not checked: {error}", file=sys.stderr)
        quota = USUAL_QUOTA
    for warning in capacity_warnings(quota, workers_for(quota)):
        print(f"warning: {warning} SAM keeps {WORKERS} until you set it.", file=sys.stderr)
    return subprocess.call([sam, "deploy", *fitted(list(given), quota)])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
