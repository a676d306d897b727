"""An SMTP server on the loopback interface, for one test."""

import asyncio
from contextlib import contextmanager
from dataclasses import dataclass, field
from email import message_from_bytes, policy
from email.message import EmailMessage
from threading import Thread

from aiosmtpd.smtp import SMTP, AuthResult


@dataclass(frozen=True)
class Received:
    sender: str
    recipients: list[str]
    message: EmailMessage

    @property
    def text(self):
        return self.message.get_body(("plain",)).get_content()

    @property
    def html(self):
        return self.message.get_body(("html",)).get_content()


@dataclass
class MailServer:
    url: str = ""
    mails: list[Received] = field(default_factory=list)
    # An address, or "DATA", and the reply that it gets, such as "451 try later".
    refuse: dict[str, str] = field(default_factory=dict)

    async def handle_RCPT(self, server, session, envelope, address, options):  # noqa: N802
        if address in self.refuse:
            return self.refuse[address]
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        if "DATA" in self.refuse:
            return self.refuse["DATA"]
        message = message_from_bytes(envelope.content, policy=policy.default)
        self.mails.append(Received(envelope.mail_from, envelope.rcpt_tos, message))
        return "250 OK"


@contextmanager
def mail_server(scheme="smtp", *, tls=None, login=None):
    """Yield the server's `url` and its `mails`. `login` is a (user, password) that it demands."""
    served, loop = MailServer(), asyncio.new_event_loop()
    starttls = scheme == "smtp+starttls"

    def authenticate(server, session, envelope, mechanism, given):
        return AuthResult(success=tuple(map(bytes.decode, given)) == login, handled=False)

    def session():
        return SMTP(
            served,
            hostname="localhost",
            tls_context=tls if starttls else None,
            require_starttls=starttls,
            authenticator=authenticate,
            auth_required=bool(login),
            auth_require_tls=starttls,
            loop=loop,
        )

    async def close():
        listener.close()
        sessions = asyncio.all_tasks() - {asyncio.current_task()}
        for each in sessions:
            each.cancel()
        await asyncio.gather(*sessions, return_exceptions=True)

    listener = loop.run_until_complete(
        loop.create_server(session, "127.0.0.1", 0, ssl=tls if scheme == "smtps" else None)
    )
    served.url = f"{scheme}://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
    thread = Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield served
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.run_until_complete(close())
        loop.close()
