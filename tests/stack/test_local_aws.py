import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from scripts.local_aws import DUMMY_ENV, LocalAws, is_loopback, isolated


def test_the_table_has_the_templates_index_and_expiry(aws):
    dynamodb = aws.client("dynamodb")
    table = dynamodb.describe_table(TableName=aws.table)["Table"]
    expiry = dynamodb.describe_time_to_live(TableName=aws.table)["TimeToLiveDescription"]
    assert [index["IndexName"] for index in table["GlobalSecondaryIndexes"]] == ["due"]
    assert expiry == {"TimeToLiveStatus": "ENABLED", "AttributeName": "expiresAt"}


def test_the_queue_has_its_dead_letter_queue(aws):
    found = aws.client("sqs").get_queue_attributes(QueueUrl=aws.queue_url, AttributeNames=["All"])
    redrive = json.loads(found["Attributes"]["RedrivePolicy"])
    assert redrive["deadLetterTargetArn"].endswith(f"{aws.table}-dead")


def test_a_race_on_the_emulator_has_one_winner(aws):
    dynamodb = aws.client("dynamodb")

    def claim(key):
        item = {"pk": {"S": key}, "sk": {"S": key}}
        try:
            dynamodb.put_item(
                TableName=aws.table, Item=item, ConditionExpression="attribute_not_exists(pk)"
            )
        except dynamodb.exceptions.ConditionalCheckFailedException:
            return False
        return True

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(claim, sorted("abcdefghij" * 4))) == 10


@pytest.mark.parametrize("url", ["http://127.0.0.1:5000", "http://localhost:1", "http://[::1]:1"])
def test_loopback_endpoints_are_accepted(url):
    assert is_loopback(url)


@pytest.mark.parametrize(
    "url",
    [
        "",
        "127.0.0.1:5000",
        "https://dynamodb.example.com",
        "http://192.0.2.1:5000",
        "http://127.0.0.1.example.com",
        "http://localhost@example.com",
        "http://example.com\\@localhost",
        "http://[",
    ],
)
def test_any_other_endpoint_is_refused_before_a_client_exists(url):
    with pytest.raises(ValueError, match="on this machine"):
        LocalAws(url)


def test_isolation_drops_the_developers_settings():
    own = {"AWS_PROFILE": "prod", "AWS_ENDPOINT_URL_SQS": "x", "ROTA_URL": "x", "HOME": "/home/a"}
    assert isolated(own) == {"HOME": "/home/a"} | DUMMY_ENV
