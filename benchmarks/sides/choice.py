"""Which sides take part. The peer is optional, so nothing else imports it."""

import shutil
import subprocess
from importlib.metadata import version
from importlib.util import find_spec

from benchmarks.sides.rota_side import Rota
from benchmarks.sides.side import Side

HOW_TO_GET_PEER = (
    "Skipping Temporal. To include it, put `temporal` on PATH (Homebrew's temporal, or "
    "conda-forge's temporalio-cli) and run `.venv/bin/pip install temporalio`."
)


def has_peer() -> bool:
    return bool(shutil.which("temporal") and find_spec("temporalio"))


def peer_version() -> str:
    printed = subprocess.check_output(["temporal", "--version"], text=True)
    server = printed.partition("Server ")[2].partition(",")[0]
    return f"Temporal server {server} with Python SDK {version('temporalio')}"


def sides(peer: bool) -> list[type[Side]]:
    if not peer:
        return [Rota]
    from benchmarks.sides.temporal_side import Temporal

    return [Rota, Temporal]
