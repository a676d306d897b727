"""Loaded through ROTA_HANDLERS, in real handler processes."""

import os
import time
from pathlib import Path

from rota import handler


@handler("quick")
def quick(ctx, config):
    if config.get("broken"):
        raise ValueError("no good")
    return {"ratio": 0.5}


@handler("meet")
def meet(ctx, config):
    """Ends only once another run of it is under way too."""
    folder = Path(config["folder"])
    (folder / str(os.getpid())).touch()
    while len(list(folder.iterdir())) < 2:
        time.sleep(0.01)


@handler("maps")
def maps(ctx):
    return ctx.map("quick", [{}])
