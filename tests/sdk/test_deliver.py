import subprocess
import sys
from datetime import UTC, datetime

import pytest
from standardwebhooks import Webhook

from rota.adapters.clocks import ManualClock
from rota.adapters.mail import SmtpMailer
from rota.core.entities.agent import Document, EmailChannel, SlackChannel, WebhookChannel
from rota.delivery import DeliveryError, Message, send
from rota.durable.endings import Fail, Suspend, TryAgain
from rota.sdk.context import runtime_of
from rota.sdk.deliver import publish
from rota.testing import StandInHost, context, start
from tests.support.durable import runs
from tests.support.mail import mail_server
from tests.support.web import loopback
from tests.support.world import TRY_AGAIN

__all__ = ["runs"]

SECRET = "whsec_" + "c2VjcmV0" * 4
HOOK = "/services/T0/B0/0123456789abcdefghij"
NOTICE = Message("n.1", "action.failed", "Scout failed", "It **broke**.", {"actionId": "scout"})


def document(content="First"):
    return Document(
        id="d1",
        agent_id="agent",
        type="digest",
        title="Week 1",
        content=content,
        action_id="action",
        run_id="run",
        created_at="2027-01-04T09:00:00Z",
    )


def really_sending(**parts):
    host = StandInHost(**parts)
    host.for_channels = host
    return host


def answering(*replies):
    queue = iter(replies)
    return loopback(lambda _: next(queue, (200, {}, "ok")))


def test_a_retry_sends_to_the_failed_channels_only():
    with answering((429, {"Retry-After": 40}, "")) as web, mail_server() as smtp:
        host = really_sending(mailer=SmtpMailer("rota@example.com", smtp.url))
        channels = [
            SlackChannel(slack=web.url + HOOK),
            EmailChannel(email=["ann@example.com"]),
            WebhookChannel(webhook=web.url + "/in"),
        ]
        with pytest.raises(TryAgain, match=r"slack:\w+ \(HTTP 429\)") as caught:
            publish(runtime_of(ctx := context(agent={}, host=host)), document(), channels)
        runtime_of(ctx).steps.conclude(TRY_AGAIN, caught.value)
        first = host.workspace("agent").document("d1")
        done = publish(runtime_of(context(agent={}, host=host)), document(), channels[::-1])
    assert caught.value.after == 40
    assert [each.delivered for each in first.deliveries] == [False, True, True]
    assert [request.path for request in web.requests] == [HOOK, "/in", HOOK]
    assert web.requests[2].body == web.requests[0].body
    assert ["First" in mail.text for mail in smtp.mails] == [True]
    assert [(each.delivered, each.error) for each in done.deliveries] == [(True, None)] * 3
    assert done == host.workspace("agent").document("d1")


@pytest.mark.parametrize(("second", "signal"), [(200, Fail), (503, TryAgain)])
def test_a_permanent_failure_stops_no_other_channel_nor_its_retry(second, signal):
    with answering((404, {}, "no_service"), (second, {}, "")) as web:
        channels = [SlackChannel(slack=f"{web.url}/{name}") for name in "ab"]
        with pytest.raises(signal, match="HTTP 404: no_service"):
            publish(runtime_of(context(agent={}, host=really_sending())), document(), channels)
    assert len(web.requests) == 2


def test_a_crash_forgets_no_earlier_delivery():
    class Crashing:
        def send(self, message):
            raise SystemExit

    ctx = context(agent={}, host=StandInHost(mailer=Crashing()))
    with answering() as web, pytest.raises(SystemExit):
        publish(
            runtime_of(ctx),
            document(),
            [SlackChannel(slack=web.url), EmailChannel(email="a@b.example")],
        )
    assert [each.delivered for each in runtime_of(ctx).workspace.document("d1").deliveries] == [
        True
    ]


def test_a_channel_named_twice_gets_one_copy():
    ctx = context(agent={}, host=really_sending())
    publish(
        runtime_of(ctx),
        document(),
        [EmailChannel(email=to) for to in ("a@b.example", "A@b.example")],
    )
    assert len(runtime_of(ctx).host.mailer.sent) == 1


def test_a_cancelled_run_sends_no_more():
    ctx = context(agent={}, cancelled=True)
    with pytest.raises(Suspend):
        publish(runtime_of(ctx), document(), [EmailChannel(email="a@b.example")])
    assert runtime_of(ctx).host.mailer.sent == []


def test_nothing_recorded_holds_the_url_or_the_secret():
    def echo(request):
        return 400, {}, f"Cannot POST {request.path} {HOOK[-20:]} {web.url}/help {SECRET}"

    ctx = context(agent={}, host=really_sending())
    with loopback(echo) as web, pytest.raises(Fail, match="Cannot POST") as caught:
        publish(
            runtime_of(ctx),
            document(),
            [WebhookChannel(webhook=web.url + HOOK, signing_secret=SECRET)],
        )
    recorded = f"{caught.value} {runtime_of(ctx).workspace.document('d1')!r}"
    assert not [each for each in (HOOK[-20:], "http://", SECRET) if each in recorded]


def test_a_notice_is_signed_with_secrets_read_when_it_is_sent():
    channel = WebhookChannel.read(
        {"webhook": {"secret": "url"}, "signingSecret": {"secret": "key"}}
    )
    with answering() as web:
        secrets = {"url": web.url + "\n", "key": SECRET}
        send(NOTICE, channel, StandInHost(clock=ManualClock(datetime.now(UTC)), secrets=secrets))
    [request] = web.requests
    assert "." not in request.headers["webhook-id"]
    assert Webhook(SECRET).verify(request.body, dict(request.headers)) == vars(NOTICE)


@pytest.mark.parametrize(
    ("secrets", "cause"),
    [
        ({}, "'url' is not set"),
        ({"url": "hunter2"}, "not an http or https URL"),
        ({"key": "hunter2!"}, "signing_secret should be whsec_"),
    ],
)
def test_a_bad_secret_is_a_permanent_error_that_does_not_show_it(secrets, cause):
    channel = WebhookChannel.read(
        {"webhook": {"secret": "url"}, "signingSecret": {"secret": "key"}}
    )
    with answering() as web, pytest.raises(DeliveryError, match=cause) as caught:
        send(NOTICE, channel, StandInHost(secrets=secrets and {"url": web.url, **secrets}))
    assert "hunter2" not in str(caught.value)
    assert (caught.value.transient, web.requests) == (False, [])


def test_checking_a_config_loads_no_renderer():
    code = "import sys, rota.handlers.webhook; print({'markdown_it', 'botocore'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def announce(ctx):
    ctx.deliver("Price fell", "It is **$3**.")
    ctx.sleep("1h")


def test_a_test_records_one_message_for_the_configs_channel_or_else_the_agents():
    with answering() as web:
        agent = {"deliver": {"slack": {"secret": "slack"}}}
        given = {"agent": agent, "secrets": {"slack": web.url + HOOK}, "crash_after": True}
        first = start(announce, **given)
        run = start(announce, config={"deliver": {"webhook": web.url + "/in"}}, **given)
    posted = [request.url for each in (first, run) for request in each.host.posted]
    assert (posted, web.requests) == ([web.url + HOOK, web.url + "/in"], [])
    assert [(each.title, each.content) for each in run.delivered] == [
        ("Price fell", "It is **$3**.")
    ]


def test_a_message_with_nowhere_to_go_fails_the_run(runs):
    assert "nowhere to deliver" in runs.start(announce)["error"]
