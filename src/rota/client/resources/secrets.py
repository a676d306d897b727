from typing import Unpack

from rota.client.connection import Resource
from rota.client.listing import Listing, Paging
from rota.client.requests import path_of
from rota.contract.stack import SecretView
from rota.contract.verbs import Deleted, Page


class SecretsClient(Resource):
    def put(self, name: str, value: str) -> SecretView:
        """Store or replace the value of `{secret: name}`. Only the user's runs can read it."""
        path = path_of("secrets", name)
        return self._api.send(SecretView, "PUT", path, {"value": value}, repeatable=True)

    def list(self, **paging: Unpack[Paging]) -> Listing[SecretView]:
        """Names only."""
        return Listing(self._api, Page[SecretView], "/secrets", **paging)

    def delete(self, name: str) -> Deleted:
        return self._api.send(Deleted, "DELETE", path_of("secrets", name))
