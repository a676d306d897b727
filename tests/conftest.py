"""Keeps every test away from the developer's own AWS account and Rota settings."""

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
