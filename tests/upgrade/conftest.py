from contextlib import ExitStack, closing

import pytest

from tests.support.stores import open_store
from tests.support.world import World
from tests.upgrade.release import HOME, released


@pytest.fixture(scope="session")
def release():
    if not (HOME / ".ready").exists():
        pytest.skip("the release is not installed; `make test` does that, if git has its commit")
    with released() as release:
        yield release


@pytest.fixture(params=["sqlite", "dynamodb"])
def both(request, release, tmp_path):
    """The release's world and this code's, on one store and one clock."""
    with ExitStack() as stack:
        if request.param == "sqlite":
            release.open(file=(file := str(tmp_path / "rota.db")))
            new = World(database=file)
            stack.enter_context(closing(new.store))
        else:
            aws = request.getfixturevalue("aws")
            release.open(endpoint=aws.endpoint, table=aws.table)
            new = World(open_store("dynamodb", request))
        release.world = new
        yield release, new
