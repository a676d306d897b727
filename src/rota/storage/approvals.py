"""Finding an approval by its id, and the signed links by which one is answered."""

import hmac
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from secrets import token_hex

from rota.core.entities.step import Step
from rota.core.errors import NotFound
from rota.core.ids import ActionRef
from rota.core.values import check_id, check_user_id
from rota.ports.store import Expect, Write
from rota.storage import keys
from rota.storage.records import Records
from rota.storage.steps import ApprovalPointer, RunItems

LINK_ROUTE = "answer"


def place_of(records: Records, user: str, approval_id: str) -> ApprovalPointer:
    # In this order, one that is answered between the two reads is still found.
    for kind in (keys.APPROVAL, keys.ANSWERED):
        if place := records.value(keys.of_user(user, kind, approval_id), ApprovalPointer):
            return place
    raise NotFound("approval", approval_id)


def items_at(records: Records, user: str, place: ApprovalPointer) -> RunItems:
    return RunItems(records, ActionRef(user, place.action), place.run)


def step_of(records: Records, user: str, approval_id: str) -> Step | None:
    with suppress(NotFound):
        place = place_of(records, user, approval_id)
        return items_at(records, user, place).step(place.path).value
    return None


@dataclass
class Links:
    """Of one user's approvals. They are signed, not stored, so that a list can give them again."""

    records: Records
    user: str
    public_url: Callable[[], str]

    def url(self, approval_id: str) -> str:
        base, secret = self._signing
        return f"{base}/{LINK_ROUTE}/{_token(secret, self.user, approval_id)}"

    @cached_property
    def _signing(self) -> tuple[str, str]:
        return self.public_url(), self.records.update(self._kept_secret)

    def _kept_secret(self) -> tuple[str, list[Write]]:
        key, new = keys.link_secret(self.user), token_hex(32)
        if secret := self.records.value(key, str):
            return secret, []
        return new, [self.records.put(key, new, Expect.ABSENT)]


def linked(records: Records, token: str) -> tuple[str, str]:
    """The user and the approval that a link is for."""
    with suppress(ValueError):
        approval_id, user, _ = token.split("-")
        user = check_user_id(bytes.fromhex(user).decode())
        secret = records.value(keys.link_secret(user), str)
        if secret and hmac.compare_digest(
            token.encode(), _token(secret, user, check_id(approval_id)).encode()
        ):
            return user, approval_id
    raise NotFound("approval", "for this link")


def _token(secret: str, user: str, approval_id: str) -> str:
    """In characters that no chat or mail program takes for markup, or for the end of a link."""
    named = f"{approval_id}-{user.encode().hex()}"
    return f"{named}-{hmac.digest(secret.encode(), named.encode(), 'sha256')[:16].hex()}"
