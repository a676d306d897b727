"""Which sides take part. Temporal's server is optional, so nothing else imports its side."""

import shutil
import subprocess
from importlib.metadata import version

from benchmarks.sides.embedded_sides import APScheduler, Dbos
from benchmarks.sides.rota_side import Rota
from benchmarks.sides.side import Server, Side

HOW_TO_GET_TEMPORAL = (
    "Skipping Temporal. To include it, put `temporal` on PATH (Homebrew's temporal, or "
    "conda-forge's temporalio-cli)."
)


def has_temporal() -> bool:
    return bool(shutil.which("temporal"))


def versions() -> list[str]:
    found = [f"APScheduler {version('apscheduler')}", f"DBOS {version('dbos')}"]
    if has_temporal():
        printed = subprocess.check_output(["temporal", "--version"], text=True)
        server = printed.partition("Server ")[2].partition(",")[0]
        found.append(f"Temporal server {server} with Python SDK {version('temporalio')}")
    return found


def servers(peer: bool) -> list[type[Server]]:
    if not (peer and has_temporal()):
        return [Rota]
    from benchmarks.sides.temporal_side import Temporal

    return [Rota, Temporal]


def sides(peer: bool) -> list[type[Side]]:
    rota, *others = servers(peer)
    return [rota, APScheduler, Dbos, *others] if peer else [rota]
