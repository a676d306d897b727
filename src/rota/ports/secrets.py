"""Users' secrets as the API has them: it can write and list them, and can never read one."""

from typing import Protocol


class SecretStore(Protocol):
    """Every method raises `Unavailable` when the store fails."""

    def put(self, user: str, name: str, value: str) -> None: ...

    def names(self, user: str) -> list[str]:
        """In order."""

    def delete(self, user: str, *names: str) -> int:
        """How many of them were there."""
