from email.message import EmailMessage
from typing import Protocol


class MailError(Exception):
    def __init__(self, message: str, *, transient: bool) -> None:
        super().__init__(message)
        self.transient = transient


class Mailer(Protocol):
    def send(self, message: EmailMessage) -> None:
        """Send to those in `To`, from the operator's address; or raise `MailError`."""
