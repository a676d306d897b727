import smtplib
import socket
import ssl
from contextlib import suppress
from datetime import UTC, datetime
from email import message_from_bytes, policy
from email.message import EmailMessage
from threading import Event, Thread

import pytest
import trustme
from botocore.stub import Stubber

from rota.adapters.mail import OperatorsMailer, SesMailer, SmtpMailer, SmtpServer
from rota.delivery import Message
from rota.delivery.rendering import compose_mail
from rota.ports.web import MailError
from rota.settings import Settings
from tests.support.mail import mail_server

SENDER = "Rota Büro <rota@example.com>"

pytestmark = pytest.mark.filterwarnings("ignore:Requiring AUTH", "ignore:Session.login_data")


def mail(to="ann@example.com"):
    message = EmailMessage()
    message["To"], message["Subject"] = to, "Grüße"
    message.set_content("één\n.\ntwo")
    return message


def refusal(mailer, message=None):
    with pytest.raises(MailError) as caught:
        mailer.send(message or mail())
    return caught.value


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture
def tls(authority):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    return context


@pytest.mark.parametrize("scheme", ["smtp", "smtp+starttls", "smtps"])
def test_each_scheme_logs_in_and_delivers(scheme, tls, authority, tmp_path, monkeypatch):
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with mail_server(scheme, tls=tls, login=("me@x", "p/ss word")) as server:
        url = server.url.replace("://", "://me%40x:p%2Fss%20word@")
        SmtpMailer(SENDER, url).send(mail("ann@example.com, bo@example.com"))
    [got] = server.mails
    assert got.sender == "rota@example.com"
    assert got.recipients == ["ann@example.com", "bo@example.com"]
    assert (got.message["From"], got.message["Subject"]) == (SENDER, "Grüße")
    assert got.message["Message-ID"].endswith("@example.com>")
    assert got.text.splitlines() == ["één", ".", "two"]


@pytest.mark.parametrize("scheme", ["smtp+starttls", "smtps"])
def test_an_untrusted_certificate_gets_no_mail(scheme, tls):
    with mail_server(scheme, tls=tls) as server:
        error = refusal(SmtpMailer(SENDER, server.url))
    assert "certificate" in str(error)
    assert (error.transient, server.mails) == (False, [])


def test_starttls_never_falls_back_to_the_clear():
    with mail_server() as server:
        error = refusal(SmtpMailer(SENDER, server.url.replace("smtp", "smtp+starttls")))
    assert "STARTTLS" in str(error)
    assert (error.transient, server.mails) == (False, [])


def test_a_password_crosses_no_network_in_the_clear():
    assert SmtpServer.at("smtp://me:pw@mail.example.com:587").needs_starttls
    assert not SmtpServer.at("smtp://mail.example.com").needs_starttls
    assert not SmtpServer.at("smtp://me:pw@localhost").needs_starttls


def test_a_wrong_password_is_permanent_and_not_shown():
    with mail_server(login=("me", "right")) as server:
        error = refusal(SmtpMailer(SENDER, server.url.replace("://", "://me:hunter2@")))
    assert "ROTA_SMTP_URL" in str(error)
    assert "hunter2" not in str(error)
    assert not error.transient


@pytest.mark.parametrize("at", ["bo@example.com", "DATA"])
@pytest.mark.parametrize(("reply", "transient"), [("451 later", True), ("550 never", False)])
def test_a_refusal_reaches_nobody_and_its_code_says_whether_to_retry(at, reply, transient):
    with mail_server() as server:
        server.refuse[at] = reply
        error = refusal(SmtpMailer(SENDER, server.url), mail("ann@example.com, bo@example.com"))
    assert reply.replace(" ", ": ") in str(error)
    assert (error.transient, server.mails) == (transient, [])


def test_a_server_that_is_down_is_transient():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        assert refusal(SmtpMailer(SENDER, f"smtp://127.0.0.1:{unheard.getsockname()[1]}")).transient


def test_a_server_that_trickles_for_ever_is_cut_off():
    def trickle():
        with suppress(OSError), listener.accept()[0] as line:
            while not over.wait(0.01):
                line.sendall(b"220-wait\r\n")

    over = Event()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        Thread(target=trickle, daemon=True).start()
        url = f"smtp://127.0.0.1:{listener.getsockname()[1]}"
        error = refusal(SmtpMailer(SENDER, url, seconds=0.2))
        over.set()
    assert error.transient


def test_every_stage_waits_out_a_slow_server(monkeypatch):
    patience, get_reply = [], smtplib.SMTP.getreply

    def note_patience(smtp):
        patience.append(smtp.sock.gettimeout())
        return get_reply(smtp)

    monkeypatch.setattr(smtplib.SMTP, "getreply", note_patience)
    with mail_server() as server:
        SmtpMailer(SENDER, server.url).send(mail())
    # The greeting, EHLO, MAIL and RCPT; the two replies to DATA; the goodbye.
    assert patience == [90] * 4 + [240] * 2 + [2]


def test_a_mail_keeps_its_identity_across_retries():
    with mail_server() as server:
        for hour, (name, to) in enumerate(["1a", "1a", "2a", "1b"]):
            message = Message(name, "notice", "Title", "Text", {})
            now = datetime(2027, 1, 4, hour, tzinfo=UTC)
            SmtpMailer(SENDER, server.url).send(compose_mail(message, [f"{to}@example.org"], now))
    first, retry, *others = (each.message["Message-ID"] for each in server.mails)
    assert first == retry
    assert first.endswith("@example.com>")
    assert len({first, *others}) == 3


@pytest.mark.parametrize("url", ["localhost:25", "http://a", "smtp://", "smtp://me:hunter2/x@a"])
def test_a_malformed_url_is_named_but_not_shown(url):
    with pytest.raises(MailError, match="ROTA_SMTP_URL should be") as caught:
        SmtpServer.at(url)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("sender", ["rota", "a@example.com\nBcc: b@example.com"])
def test_a_malformed_sender_is_named(sender):
    with mail_server() as server:
        assert "ROTA_MAIL_FROM" in str(refusal(SmtpMailer(sender, server.url)))


@pytest.mark.parametrize(
    ("settings", "unset"),
    [
        (Settings(), "ROTA_MAIL_FROM and ROTA_SMTP_URL"),
        (Settings(mail_from=SENDER), "ROTA_SMTP_URL"),
        (Settings(table="actions"), "ROTA_MAIL_FROM"),
    ],
)
def test_a_missing_setting_is_named_on_sending(settings, unset):
    error = refusal(OperatorsMailer(settings, trusted=True))
    assert (str(error), error.transient) == (f"mail is not set up: set {unset}", False)


@pytest.mark.parametrize(
    ("allow", "trusted", "to", "sent"),
    [
        ((), True, "ann@example.com", True),
        ((), False, "ann@example.com", False),
        (("Ann@Example.com",), False, "aNN@example.COM", True),
        (("@Example.com",), False, "bo@example.com", True),
        (("ann@example.com",), True, "bo@example.com", False),
        (("@example.com",), False, "bo@notexample.com", False),
        (("@example.com",), False, "bo@sub.example.com", False),
        (("@example.com",), False, "bo%example.org@example.com", False),
        (("@example.com",), False, "bo@example.com, eve@example.org", False),
        (("@example.com",), False, '"bo@example.com" <eve@example.org>', False),
    ],
)
def test_only_allowed_addresses_get_mail(allow, trusted, to, sent):
    with mail_server() as server:
        settings = Settings(mail_from=SENDER, smtp_url=server.url, mail_allow=allow)
        mailer = OperatorsMailer(settings, trusted=trusted)
        if sent:
            mailer.send(mail(to))
        else:
            assert "ROTA_MAIL_ALLOW" in str(refusal(mailer, mail(to)))
    assert len(server.mails) == sent


def test_no_header_but_to_adds_a_recipient():
    message = mail()
    message["Bcc"] = message["Cc"] = message["From"] = "eve@example.org"
    with mail_server() as server:
        SmtpMailer(SENDER, server.url).send(message)
    assert server.mails[0].recipients == ["ann@example.com"]
    assert "eve@" not in str(server.mails[0].message)


def test_deployed_mail_goes_through_ses_once_the_sender_is_verified(aws, monkeypatch):
    for name, value in aws.env.items():
        monkeypatch.setenv(name, value)
    settings = Settings(table=aws.table, mail_from=f"rota@{aws.table}.example")
    mailer, ses = OperatorsMailer(settings, trusted=True), aws.client("ses")
    error = refusal(mailer)
    assert "SES refused" in str(error)
    assert not error.transient
    ses.verify_domain_identity(Domain=f"{aws.table}.example")
    before = ses.get_send_quota()["SentLast24Hours"]
    mailer.send(mail())
    assert ses.get_send_quota()["SentLast24Hours"] > before


def test_ses_is_handed_the_whole_mail_and_its_recipients(aws):
    client, calls = aws.client("sesv2"), []
    client.create_email_identity(EmailIdentity="example.com")
    client.meta.events.register("provide-client-params", lambda params, **_: calls.append(params))
    SesMailer(SENDER, client).send(mail())
    [call] = calls
    sent = message_from_bytes(call["Content"]["Raw"]["Data"], policy=policy.default)
    assert (sent["From"], sent["Subject"]) == (SENDER, "Grüße")
    assert call["Destination"] == {"ToAddresses": ["ann@example.com"]}


@pytest.mark.parametrize(
    ("code", "status", "transient"),
    [
        ("TooManyRequestsException", 429, True),
        ("InternalFailure", 500, True),
        ("MessageRejected", 400, False),
    ],
)
def test_ses_errors_say_whether_to_retry(aws, code, status, transient):
    client = aws.client("sesv2")
    with Stubber(client) as stub:
        stub.add_client_error("send_email", code, "why", status)
        error = refusal(SesMailer(SENDER, client))
    assert (str(error), error.transient) == (f"SES refused the mail: {code}: why", transient)


def test_under_sam_local_no_ses_client_is_made_without_an_emulator(monkeypatch):
    monkeypatch.setattr("botocore.session.Session.create_client", None)
    monkeypatch.setenv("AWS_SAM_LOCAL", "true")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "")
    assert "AWS_ENDPOINT_URL" in str(refusal(SesMailer(SENDER)))
