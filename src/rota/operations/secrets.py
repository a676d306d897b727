"""Storing, listing and deleting a user's secrets."""

from collections.abc import Callable

from rota.core.errors import Invalid, NotFound, OverQuota
from rota.core.limits import KB
from rota.core.secrets import SecretRef
from rota.ports.secrets import SecretStore
from rota.storage.users import Users

# What Parameter Store's free tier holds in one parameter.
MAX_SECRET_BYTES = 4 * KB
# That tier has 10,000 parameters for a whole account, which no one user may use up.
MAX_SECRETS = 100


class Secrets:
    def __init__(self, store: Callable[[], SecretStore], users: Users) -> None:
        # Opened at first use: most requests, and most runs, touch no secret.
        self._store = store
        self._users = users

    def put(self, user: str, name: str, value: str) -> None:
        """No refusal repeats the value."""
        _check(name, value)
        names = self.names(user)
        if name not in names and len(names) >= MAX_SECRETS:
            raise OverQuota(f"a user may have {MAX_SECRETS} secrets; delete one first")
        self._users.register(user)
        self._store().put(user, name, value)

    def names(self, user: str) -> list[str]:
        return self._store().names(user)

    def delete(self, user: str, name: str) -> None:
        if not (_is_name(name) and self._store().delete(user, name)):
            raise NotFound("secret", name[:200])

    def delete_all(self, user: str) -> bool:
        """Whether there were any."""
        return self._store().delete(user, *self.names(user)) > 0


def _check(name: str, value: str) -> None:
    if not _is_name(name):
        rule = "up to 100 letters and digits, in words joined by one of _ . -, such as openai-key"
        raise Invalid.at("name", f"should be {rule}")
    if not value.strip():
        raise Invalid.at("value", "is empty")
    if len(value.encode()) > MAX_SECRET_BYTES:
        raise Invalid.at("value", f"is over the limit of {MAX_SECRET_BYTES:,} bytes")


def _is_name(name: str) -> bool:
    try:
        return SecretRef.read({"secret": name}).secret == name
    except Invalid:
        return False
