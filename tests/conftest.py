"""Keeps every test away from the developer's own AWS account and Rota settings, and quick."""

import gc
import os

from scripts.local_aws import isolated
from tests.support.aws import aws, moto_endpoint
from tests.support.rig import make_rig, rig
from tests.support.stores import any_world, world

__all__ = ["any_world", "aws", "make_rig", "moto_endpoint", "rig", "world"]


def pytest_configure():
    env = isolated(os.environ)
    os.environ.clear()
    os.environ.update(env)
    # Collection makes nearly a million objects, which stay to the end.
    gc.disable()


def pytest_collection_finish():
    gc.freeze()
    gc.set_threshold(20_000)
    gc.enable()


def pytest_sessionfinish():
    """Spares pytest its five searches of the heap as it exits."""
    gc.freeze()
