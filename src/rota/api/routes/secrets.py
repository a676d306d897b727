from pydantic import Field

from rota.api.paging import PageQuery, page, place_of
from rota.api.routing import RouteCall, route
from rota.contract.stack import SecretView
from rota.contract.verbs import Deleted, Page
from rota.core.values import Model


class SecretRequest(Model):
    value: str = Field(repr=False, json_schema_extra={"writeOnly": True})


@route("PUT", "/secrets/{secret}")
def put_secret(call: RouteCall, secret: str, body: SecretRequest) -> SecretView:
    """Store or replace the value of `{secret: name}`. No route gives it back."""
    call.operations.secrets.put(call.user, secret, body.value)
    return SecretView(name=secret)


@route("GET", "/secrets")
def list_secrets(call: RouteCall, query: PageQuery) -> Page[SecretView]:
    """List the names of the user's secrets."""
    after, names = place_of(call, query) or "", call.operations.secrets.names(call.user)
    return page(call, query, ((name, SecretView(name=name)) for name in names if name > after))


@route("DELETE", "/secrets/{secret}")
def delete_secret(call: RouteCall, secret: str) -> Deleted:
    """Delete a secret. Runs that name it fail until it is stored again."""
    call.operations.secrets.delete(call.user, secret)
    return Deleted(id=secret)
