"""Mail through SES or SMTP, to those addresses only that the operator allows."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formataddr, getaddresses, make_msgid, parseaddr
from typing import TYPE_CHECKING

from rota.adapters.mail_smtp import CONNECT_SECONDS, MAX_REASON_BYTES, REPLY_SECONDS, submit
from rota.core.errors import Misconfigured, Unavailable
from rota.core.payloads import clip
from rota.ports.mail import Mailer, MailError
from rota.settings import Settings

if TYPE_CHECKING:
    from types_boto3_sesv2 import SESV2Client

# Within a run's default `timeout`.
SEND_SECONDS = 240

_SES_BUSY = ("TooManyRequestsException", "LimitExceededException", "ThrottlingException")


@dataclass(frozen=True)
class OperatorsMailer:
    """A setting that is missing matters only to a run that sends mail."""

    settings: Settings
    # For the operator's own user, who needs no list of allowed addresses.
    trusted: bool

    def send(self, message: EmailMessage) -> None:
        allowed = self.settings.mail_allow
        for address in _recipients(message):
            if not (_is_listed(address, allowed) if allowed else self.trusted):
                raise MailError(f"the operator has not allowed mail to {address} (ROTA_MAIL_ALLOW)")
        self._transport().send(message)

    def _transport(self) -> Mailer:
        sender, url = self.settings.mail_from, self.settings.smtp_url
        if sender and self.settings.deployed:
            return SesMailer(sender)
        if sender and url:
            return SmtpMailer(sender, url)
        is_set = {"ROTA_MAIL_FROM": sender, "ROTA_SMTP_URL": url or self.settings.deployed}
        unset = " and ".join(name for name, value in is_set.items() if not value)
        raise MailError(f"mail is not set up: set {unset}")


def _is_listed(address: str, allowed: Sequence[str]) -> bool:
    name, _, domain = address.lower().rpartition("@")
    listed = {entry.lower() for entry in allowed}
    # Some servers relay a%b.example@ours and b.example!a@ours on to b.example.
    return address.lower() in listed or (f"@{domain}" in listed and not set(name) & set("%!@"))


class SesMailer:
    def __init__(self, sender: str, client: "SESV2Client | None" = None) -> None:
        self._sender = sender
        self._client = client

    def send(self, message: EmailMessage) -> None:
        from botocore import exceptions as aws

        recipients, raw = _recipients(message), _as_sent(message, self._sender)
        try:
            (self._client or _ses_client()).send_email(
                FromEmailAddress=formataddr(parseaddr(self._sender)),
                Destination={"ToAddresses": recipients},
                Content={"Raw": {"Data": raw}},
            )
        except (Misconfigured, Unavailable) as error:
            raise MailError(error.message) from None
        except aws.ClientError as error:
            code, reason = (error.response["Error"].get(key, "") for key in ("Code", "Message"))
            status = error.response["ResponseMetadata"]["HTTPStatusCode"]
            raise MailError(
                f"SES refused the mail: {code}: {clip(str(reason), MAX_REASON_BYTES)}",
                transient=code in _SES_BUSY or status >= 500,
            ) from None
        except aws.BotoCoreError as error:
            raise MailError(
                f"cannot reach SES: {type(error).__name__}",
                transient=isinstance(error, aws.ConnectionError | aws.HTTPClientError),
            ) from None


def _ses_client() -> "SESV2Client":
    from botocore.config import Config

    from rota.adapters.aws.clients import client

    # SES has no idempotency token, so a retry that nobody sees could mail twice.
    config = Config(
        connect_timeout=CONNECT_SECONDS,
        read_timeout=REPLY_SECONDS,
        retries={"total_max_attempts": 1},
    )
    ses: SESV2Client = client("sesv2", config)
    return ses


class SmtpMailer:
    def __init__(self, sender: str, url: str, *, seconds: float = SEND_SECONDS) -> None:
        self._sender = sender
        self._url = url
        self._seconds = seconds

    def send(self, message: EmailMessage) -> None:
        recipients, raw = _recipients(message), _as_sent(message, self._sender)
        submit(self._url, _address_of(self._sender), recipients, raw, self._seconds)


def _recipients(message: EmailMessage) -> list[str]:
    addresses = [address for _, address in getaddresses(message.get_all("To", []))]
    if not addresses or not all(map(_is_address, addresses)):
        raise MailError("a mail needs plain addresses in its To header")
    return addresses


def _address_of(sender: str) -> str:
    address = parseaddr(sender)[1]
    if not (_is_address(address) and sender.isprintable()):
        raise MailError("ROTA_MAIL_FROM should be an address, such as Rota <rota@example.com>")
    return address


def _is_address(text: str) -> bool:
    name, _, domain = text.rpartition("@")
    return bool(name and domain) and text.isascii() and text.isprintable()


def _as_sent(message: EmailMessage, sender: str) -> bytes:
    domain = _address_of(sender).rpartition("@")[2]
    mail = deepcopy(message)
    identity = str(message.get("Message-ID") or make_msgid(domain=domain)).rpartition("@")[0]
    for header in ("From", "Sender", "Cc", "Bcc", "Message-ID"):
        del mail[header]
    mail["From"] = sender
    mail["Message-ID"] = f"{identity}@{domain}>"
    return mail.as_bytes(policy=SMTP.clone(cte_type="7bit"))
