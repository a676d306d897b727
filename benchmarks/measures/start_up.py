"""Starting up, against the first release.

This is the CPU time of a new process, with both compiled first: the least of 21, taken in turns.
Where the target is to be no slower, 5% is allowed for noise.
"""

import compileall
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.measures.cold_start import ENV, EXECUTOR, WORKER_AND_HANDLERS
from benchmarks.report import Row, compared, figure
from benchmarks.sides.side import ROOT, scratch_folder
from scripts.local_aws import isolated

RELEASE = "dec3006"
ROUNDS = 21
# Two copies of the same code differ by up to this much.
NOISE = 1.05


# Today's arguments to Python, and the release's.
_PROGRAMS = {
    "`import rota`": [("-c", "import rota")] * 2,
    "`rota --help`": [("-m", "rota", "--help")] * 2,
    "The executor's cold start": [
        ("-c", EXECUTOR),
        ("-c", EXECUTOR.replace("invocation.infrastructure", "invocation.edges")),
    ],
    "The worker's cold start": [
        ("-c", WORKER_AND_HANDLERS),
        ("-c", WORKER_AND_HANDLERS.replace("invocation.engine", "invocation.app")),
    ],
}


def _cpu_seconds(source: Path, arguments: tuple[str, ...]) -> float:
    def used() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    env, before = isolated(os.environ) | ENV | {"PYTHONPATH": str(source)}, used()
    subprocess.check_output([sys.executable, *arguments], env=env)
    return used() - before


def measure(peer: bool) -> list[Row]:
    archive = subprocess.run(["git", "archive", RELEASE, "src"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        return [figure("Starting up", f"not measured: this copy lacks the commit {RELEASE}")]
    with scratch_folder() as folder:
        subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
        sources = (shutil.copytree(ROOT / "src", folder / "today"), folder / "src")
        compileall.compile_dir(folder, quiet=1)
        rows = []
        for name, programs in _PROGRAMS.items():
            rounds = [tuple(map(_cpu_seconds, sources, programs)) for _ in range(ROUNDS)]
            # Other work on the machine only ever adds to a time.
            today, then = map(min, zip(*rounds, strict=True))
            rows.append(compared(f"{name}, against the first release", today, then, NOISE))
    return rows
