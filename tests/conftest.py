"""Keeps every test away from the developer's own AWS account and Rota settings."""

import os

from scripts.local_aws import isolated
from tests.support.aws import aws, moto_endpoint

__all__ = ["aws", "moto_endpoint"]


def pytest_configure():
    env = isolated(os.environ)
    os.environ.clear()
    os.environ.update(env)
