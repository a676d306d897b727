from contextlib import ExitStack, closing

import pytest

from tests.processes.rig import Rig


@pytest.fixture
def make_rig(tmp_path):
    with ExitStack() as rigs:
        yield lambda **settings: rigs.enter_context(closing(Rig(tmp_path, **settings)))


@pytest.fixture
def rig(make_rig):
    return make_rig()
