from collections.abc import Sequence
from typing import Unpack

from rota.client.connection import Resource
from rota.client.listing import Listing, Paging
from rota.client.requests import When, given, path_of
from rota.contract.stack import GrantView
from rota.contract.verbs import Deleted, Page


class GrantsClient(Resource):
    def create(
        self,
        id: str | None = None,
        *,
        scopes: Sequence[str],
        expires_at: When | None = None,
        description: str | None = None,
    ) -> GrantView:
        """Create a grant, with scopes `run:*`, `run:<type>` or `run:<type>:<action id>`."""
        body = given(id=id, scopes=scopes, expiresAt=expires_at, description=description)
        return self._api.send(GrantView, "POST", "/grants", body, repeatable=id is not None)

    def list(self, **paging: Unpack[Paging]) -> Listing[GrantView]:
        return Listing(self._api, Page[GrantView], "/grants", **paging)

    def get(self, id: str) -> GrantView:
        return self._api.get(GrantView, path_of("grants", id))

    def revoke(self, id: str) -> GrantView:
        """Revoke a grant for good. No further attempt starts under it."""
        return self._api.send(GrantView, "POST", path_of("grants", id, "revoke"), repeatable=True)

    def delete(self, id: str) -> Deleted:
        return self._api.send(Deleted, "DELETE", path_of("grants", id))
