"""The `rota` command.

`rota --help` imports every command, so Rich, pydantic and the operations are imported where they
are first needed, never at the top of a module that a command imports.
"""

import gc
import io
import sys


def main() -> None:
    # Imports and bursts of runs make little garbage, yet would spend a tenth of their time looking
    # for some. A server collects it each minute.
    gc.set_threshold(100_000)
    from rota.cli.app import app

    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="rota")
    finally:
        # Or a short command would spend a fifth of its time collecting garbage as Python exits.
        gc.freeze()
