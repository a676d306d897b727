from collections.abc import Sequence
from typing import Any, Unpack

from rota.client.connection import Resource
from rota.client.listing import Listing, Paging
from rota.client.requests import given, path_of
from rota.contract.stack import PoolStatus
from rota.contract.verbs import Deleted, Page


class PoolsClient(Resource):
    """All but `list` and `get` are for operators."""

    def create(
        self,
        id: str,
        concurrency: int,
        *,
        users: Sequence[str] | None = None,
        description: str | None = None,
    ) -> PoolStatus:
        """Create a pool. With `users`, it serves only those."""
        body = given(id=id, concurrency=concurrency, users=users, description=description)
        return self._api.send(PoolStatus, "POST", "/pools", body, repeatable=True)

    def put(
        self,
        id: str,
        concurrency: int,
        *,
        users: Sequence[str] | None = None,
        description: str | None = None,
    ) -> PoolStatus:
        """Create a pool, or replace it."""
        body = given(concurrency=concurrency, users=users, description=description)
        return self._api.send(PoolStatus, "PUT", path_of("pools", id), body, repeatable=True)

    def list(self, **paging: Unpack[Paging]) -> Listing[PoolStatus]:
        return Listing(self._api, Page[PoolStatus], "/pools", **paging)

    def get(self, id: str) -> PoolStatus:
        """A pool, with who holds its places and who waits."""
        return self._api.get(PoolStatus, path_of("pools", id))

    def update(self, id: str, **changes: Any) -> PoolStatus:
        """Change those given, such as `concurrency`. With `users=None`, it serves all."""
        return self._api.send(PoolStatus, "PATCH", path_of("pools", id), changes, repeatable=True)

    def delete(self, id: str) -> Deleted:
        """Delete a pool that no action names."""
        return self._api.erase(path_of("pools", id))
