"""What AWS does and no emulator will: scripted replies, checked against botocore's models."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from botocore.stub import Stubber

from rota.adapters.aws import clients as aws_clients
from rota.adapters.aws import dynamodb
from rota.adapters.aws.dynamodb import DynamoDbStore
from rota.adapters.aws.sqs import SqsQueue
from rota.core.errors import Misconfigured, Unavailable
from rota.core.ids import ActionRef
from rota.ports.runtime import WakeUp
from rota.ports.store import Item, Key, Put

NOW = datetime(2027, 1, 4, 9, tzinfo=UTC)
ONE, TWO = (Put(Item(Key("p", sort), "{}", "new"), "old") for sort in "ab")


def raw(sort, **more):
    texts = {"pk": "p", "sk": sort, "body": "{}", "revision": "r", **more}
    return {name: {"S": text} for name, text in texts.items()} | {"format": {"N": "1"}}


def stubbed(service, monkeypatch):
    # Nothing is sent, but were it to be, it would go to a closed port on this machine.
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")
    monkeypatch.setattr(dynamodb.time, "sleep", lambda _: None)
    with Stubber(aws_clients.client(service)) as stubber:
        yield stubber
        stubber.assert_no_pending_responses()


@pytest.fixture
def table(monkeypatch):
    yield from stubbed("dynamodb", monkeypatch)


@pytest.fixture
def sqs(monkeypatch):
    yield from stubbed("sqs", monkeypatch)


@pytest.fixture
def store(table):
    return DynamoDbStore(table.client, "actions")


def cancelled(table, *codes):
    reasons = {"CancellationReasons": [{"Code": code} for code in codes]}
    table.add_client_error(
        "transact_write_items", "TransactionCanceledException", modeled_fields=reasons
    )


def test_an_empty_page_is_not_the_end(table, store):
    wake = "2027-01-04T09:00:00.000Z p"
    for _ in range(2):
        table.add_response("query", {"Items": [], "LastEvaluatedKey": raw("a")})
        table.add_response("query", {"Items": [raw("b", wake=wake)], "LastEvaluatedKey": raw("b")})
        table.add_response("query", {"Items": [raw("c", wake=wake)]})
    assert [item.key.sort for item in store.page("p", "a", "z", limit=5)] == ["b", "c"]
    assert len(list(store.due(0, None, NOW))) == 2


def test_unprocessed_keys_are_asked_for_again_and_never_taken_for_missing(table, store):
    unprocessed = {"UnprocessedKeys": {"actions": {"Keys": [{"pk": {"S": "p"}, "sk": {"S": "b"}}]}}}
    table.add_response("batch_get_item", {"Responses": {"actions": [raw("a")]}, **unprocessed})
    table.add_response("batch_get_item", {"Responses": {"actions": [raw("b")]}})
    assert len(store.get([ONE.key, TWO.key])) == 2

    for _ in range(6):
        table.add_response("batch_get_item", {"Responses": {}, **unprocessed})
    with pytest.raises(Unavailable, match="throttling"):
        store.get([ONE.key, TWO.key])


def test_conflicts_that_boto3_does_not_retry_are_lost_races(table, store):
    table.add_client_error("put_item", "TransactionConflictException")
    assert store.commit([ONE]) is False
    cancelled(table, "None", "TransactionConflict")
    assert store.commit([ONE, TWO]) is False


def test_a_throttled_transaction_is_tried_again(table, store):
    cancelled(table, "ThrottlingError", "None")
    table.add_response("transact_write_items", {})
    assert store.commit([ONE, TWO]) is True


@pytest.mark.parametrize("code", ["TransactionInProgressException", "InternalServerError"])
def test_a_transaction_whose_fate_is_unknown_is_no_lost_race(table, store, code):
    table.add_client_error("transact_write_items", code)
    with pytest.raises(Unavailable, match=code):
        store.commit([ONE, TWO])


@pytest.mark.parametrize(("found", "landed"), [("new", True), ("a rival's", False)])
def test_a_write_whose_reply_was_lost_is_known_by_its_revision(table, store, found, landed):
    old = {"Item": raw("a", revision=found)}
    table.add_client_error("put_item", "ConditionalCheckFailedException", modeled_fields=old)
    assert store.commit([ONE]) is landed


def test_a_failed_entry_in_a_successful_batch_is_sent_again(sqs):
    def reply(*failed):
        entries = [{"Id": each, "SenderFault": False, "Code": "InternalError"} for each in failed]
        return {"Successful": [], "Failed": entries}

    queue, wake_ups = SqsQueue(sqs.client, "url"), [WakeUp(ActionRef("u", name)) for name in "ab"]
    body = json.dumps({"userId": "u", "actionId": "b"})
    entry = {"Id": "1", "MessageBody": body, "DelaySeconds": 0, "MessageGroupId": "u"}
    only_b = {"QueueUrl": "url", "Entries": [entry]}
    sqs.add_response("send_message_batch", reply("1"))
    sqs.add_response("send_message_batch", reply(), only_b)
    queue.send(wake_ups, NOW)

    for _ in range(3):
        sqs.add_response("send_message_batch", reply("1"))
    with pytest.raises(Unavailable, match="InternalError"):
        queue.send(wake_ups, NOW)


def entry_sent(sqs, wake_up):
    sent = []
    sqs.client.meta.events.register(
        "provide-client-params", lambda params, **_: sent.append(params)
    )
    sqs.add_response("send_message_batch", {"Successful": [], "Failed": []})
    SqsQueue(sqs.client, "url").send([wake_up], NOW)
    return sent[0]["Entries"][0]


@pytest.mark.parametrize(("ahead", "delay"), [(-5, 0), (0, 0), (0.001, 1), (59.2, 60), (5000, 900)])
def test_a_delay_is_whole_seconds_rounded_up(sqs, ahead, delay):
    wake_up = WakeUp(ActionRef("u", "a"), NOW + timedelta(seconds=ahead))
    assert entry_sent(sqs, wake_up)["DelaySeconds"] == delay


def test_each_user_has_a_message_group_that_sqs_takes(sqs):
    users = ["acme", "a b", "a  b", "zoë", "x" * 129, "x" * 130]
    groups = [entry_sent(sqs, WakeUp(ActionRef(user, "a")))["MessageGroupId"] for user in users]
    assert groups[0] == "acme"
    assert len(set(groups)) == len(users)
    assert all(g.isascii() and " " not in g and len(g) <= 128 for g in groups)


def test_a_call_gives_up_within_an_api_requests_time(table):
    config = table.client.meta.config
    tries = config.retries["total_max_attempts"]
    assert tries * (config.connect_timeout + config.read_timeout) < 30


def test_sam_local_never_falls_through_to_real_aws(monkeypatch):
    monkeypatch.setenv("AWS_SAM_LOCAL", "true")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "")
    with pytest.raises(Misconfigured, match="AWS_ENDPOINT_URL"):
        aws_clients.client("dynamodb")
