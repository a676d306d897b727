"""Outgoing HTTP and mail, and files that stand in for the web."""

import re
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from email.message import EmailMessage
from email.utils import parsedate_to_datetime
from typing import Protocol

from rota.core.errors import OutsideError
from rota.core.limits import LONGEST_RETRY_DELAY

_NUMBER = r"[0-9]+(\.[0-9]*)?|\.[0-9]+"


@dataclass(frozen=True)
class Listener:
    """Takes a response as it comes, in another thread: its head, and then each piece of its body.

    What it has been given is left out of the response that is returned.
    """

    hear: Callable[["Response"], object]
    # Giving this a result hangs up.
    has_heard_enough: Future[None] = field(default_factory=Future)


@dataclass(frozen=True, kw_only=True)
class Request:
    url: str
    method: str = "GET"
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes | None = None
    # For the whole exchange: resolving, redirects and the body's last byte.
    seconds: float = 20
    # Of the body once it is decompressed.
    max_bytes: int = 5 * 1024 * 1024
    follow_redirects: bool = False
    # Guards the address on one machine too, where requests are otherwise its owner's own.
    public_only: bool = False
    # To the stack's search, whose address the operator chose and whose use the operator pays for.
    is_stacks_search: bool = False
    listener: Listener | None = None


@dataclass(frozen=True, kw_only=True)
class Response:
    status: int
    url: str
    headers: Mapping[str, str]  # names in lower case
    body: bytes


def retry_after(
    headers: Mapping[str, str], now: datetime, longest: timedelta = LONGEST_RETRY_DELAY
) -> float | None:
    """The seconds that a response asks to be left alone, as a number or a date, within reason."""
    milliseconds, value = (headers.get(f"retry-after{unit}", "").strip() for unit in ("-ms", ""))
    if re.fullmatch(_NUMBER, milliseconds):
        seconds = float(milliseconds) / 1000
    elif re.fullmatch(_NUMBER, value):
        seconds = float(value)
    else:
        try:
            time = parsedate_to_datetime(value)
        except (ValueError, OverflowError):
            return None
        seconds = (time.replace(tzinfo=time.tzinfo or UTC) - now).total_seconds()
    return min(max(seconds, 0), longest.total_seconds())


class WebError(OutsideError):
    """No response came. The message names the cause and at most the host, never the whole URL.

    Its keyword and attribute `transient` says whether the fault may pass.
    """


class Web(Protocol):
    def send(self, request: Request) -> Response:
        """The response, whatever its status; or `WebError`."""


class Files(Protocol):
    def read(self, folder: str | None, path: str, max_bytes: int) -> bytes:
        """A file inside `folder`; or `WebError`."""


class MailError(OutsideError):
    """The mail was not sent."""


class Mailer(Protocol):
    def send(self, message: EmailMessage) -> None:
        """Send to those in `To`, from the operator's address; or raise `MailError`."""
