from datetime import timedelta
from typing import Unpack

from rota.client.connection import Resource
from rota.client.listing import Listing, Paging
from rota.client.requests import user_path
from rota.contract.stack import UserView
from rota.contract.verbs import Deleted, Page
from rota.core.entities.budget import Quota

Limit = float | str | timedelta | None


class UsersClient(Resource):
    """All but `own_limits` are for operators."""

    def list(self, **paging: Unpack[Paging]) -> Listing[UserView]:
        """The users who have anything stored."""
        return Listing(self._api, Page[UserView], "/users", **paging)

    def own_limits(self) -> Quota:
        return self._api.get(Quota, "/limits")

    def limits(self, user: str) -> Quota:
        return self._api.get(Quota, user_path(user, "limits"))

    def update_limits(self, user: str, **limits: Limit) -> Quota:
        """Change those given, such as `max_actions`. One that is None goes back to the stack's."""
        path = user_path(user, "limits")
        return self._api.send(Quota, "PATCH", path, limits, repeatable=True)

    def replace_limits(self, user: str, **limits: Limit) -> Quota:
        """Set those given. The rest go back to the stack's."""
        path = user_path(user, "limits")
        return self._api.send(Quota, "PUT", path, limits, repeatable=True)

    def delete(self, user: str) -> Deleted:
        """Delete a user with all their data."""
        return self._api.erase(user_path(user))
