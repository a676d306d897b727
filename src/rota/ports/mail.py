from email.message import EmailMessage
from typing import Protocol

from rota.core.outside import OutsideError


class MailError(OutsideError):
    """The mail was not sent."""


class Mailer(Protocol):
    def send(self, message: EmailMessage) -> None:
        """Send to those in `To`, from the operator's address; or raise `MailError`."""
