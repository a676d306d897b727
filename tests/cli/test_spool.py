"""Output into a pipe that nobody reads, and onto a disk that is full."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from rota.adapters.clocks import SystemClock
from rota.adapters.prometheus import PrometheusMetrics
from rota.cli.spool import MAX_WAITING_LINES, spooled
from rota.cli.terminal import Terminal
from tests.support.folders import ROOT
from tests.support.rig import HANDLERS
from tests.support.serve import PATIENCE_SECONDS, ROTA


@pytest.fixture
def full_pipe():
    """Both ends of a pipe that blank lines have filled."""
    ends = os.pipe()
    with open(ends[0]) as reader, open(ends[1], "w") as writer:  # noqa: PTH123
        os.set_blocking(ends[1], False)
        with suppress(BlockingIOError):
            while True:
                os.write(ends[1], b"\n" * 4096)
        os.set_blocking(ends[1], True)
        yield reader, writer


@pytest.mark.parametrize("blocks", [True, False], ids=["writes block", "writes fail"])
def test_lines_wait_until_they_can_be_written_and_the_rest_are_counted(full_pipe, blocks):
    reader, writer = full_pipe
    os.set_blocking(writer.fileno(), blocks)
    out, metrics = Terminal(writer, {}), PrometheusMetrics()
    with spooled(out, Terminal(writer, {}), 0, metrics):
        for n in range(MAX_WAITING_LINES + 7):
            out.line(str(n))
        assert "rota_output_lines_dropped_total 7.0" in metrics.text()
        lines = filter(None, map(str.strip, reader))
        assert all(next(lines) == str(n) for n in range(MAX_WAITING_LINES))
        assert next(lines).startswith("warning: dropped 7 lines")
        print("more", file=sys.stderr)
        assert next(lines) == "more"


def test_what_is_unwritten_at_the_end_is_counted(full_pipe, tmp_path):
    reader, writer = full_pipe
    reader.close()
    out = Terminal(writer, {})
    with (tmp_path / "log").open("w") as log, spooled(out, Terminal(log, {}), None):
        out.text("one\ntwo")
    assert "dropped 2 lines" in (tmp_path / "log").read_text()


@pytest.fixture
def start(rig):
    """Starts a command on the rig's store, with both of its streams going to `output`."""
    rig.clock.time, started = SystemClock().now(), []

    def start(output, *arguments):
        command = [*ROTA, *arguments, "--db", rig.app.settings.database]
        env = os.environ | {"ROTA_HANDLERS": HANDLERS}
        started.append(subprocess.Popen(command, env=env, cwd=ROOT, stdout=output, stderr=output))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.mark.parametrize("fault", ["full pipe", "full disk"])
def test_serve_runs_and_stops_though_it_cannot_print(rig, start, full_pipe, fault):
    if fault == "full pipe":
        process = start(full_pipe[1], "serve", "--port", "0")
    elif Path("/dev/full").exists():
        with Path("/dev/full").open("w") as disk:
            process = start(disk, "serve", "--port", "0")
    else:
        pytest.skip("needs /dev/full")
    for name in "ab":
        rig.add(name, "pid", schedule="daily")
        rig.wait_for(name, "succeeded")
    process.terminate()
    assert process.wait(PATIENCE_SECONDS) == 0
