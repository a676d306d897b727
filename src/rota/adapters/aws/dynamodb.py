"""The store in one DynamoDB table. template.yaml defines its keys and its index."""

import logging
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any
from zlib import crc32

from botocore.exceptions import ClientError

from rota.adapters.aws.clients import error_code, failures_of
from rota.core.errors import Unavailable
from rota.ports.store import FORMAT, Add, Delete, Due, Expect, Item, Key, Write

Attributes = dict[str, Any]

_INDEX = "due"
_OWN_ATTRIBUTES = frozenset({"pk", "sk", "format", "revision", "body", "wake"})
_BATCH_GET = 100
# Seconds before each try at work that DynamoDB handed back, which boto3 does not retry.
_PAUSES = (0, 0.05, 0.1, 0.2, 0.4, 0.8)
_LOST_RACE = ("ConditionalCheckFailed", "TransactionConflict")
_THROTTLED = ("ThrottlingError", "ProvisionedThroughputExceeded")
_NOT_NEWER = "(attribute_not_exists(#format) OR NOT #format > :format)"

log = logging.getLogger("rota")


@dataclass
class DynamoDbStore:
    client: Any
    table: str
    # A run makes four writes to the index, and one partition takes 1,000 a second.
    shards = 8

    def get(self, keys: Sequence[Key]) -> dict[Key, Item]:
        distinct = [_key(key) for key in dict.fromkeys(keys)]
        with failures_of("DynamoDB"):
            if len(distinct) == 1:
                reply = self.client.get_item(
                    TableName=self.table, Key=distinct[0], ConsistentRead=True
                )
                found = [reply["Item"]] if "Item" in reply else []
            else:
                starts = range(0, len(distinct), _BATCH_GET)
                batches = (distinct[start : start + _BATCH_GET] for start in starts)
                found = [each for batch in batches for each in self._batch_get(batch)]
        return {item.key: item for item in map(_item, found)}

    def page(
        self, partition: str, low: str, high: str, *, limit: int, backwards: bool = False
    ) -> list[Item]:
        # A key condition takes no empty text, and no key sorts before this.
        values = {":pk": {"S": partition}, ":low": {"S": low or "!"}, ":high": {"S": high}}
        found = self._query(
            KeyConditionExpression="pk = :pk AND sk BETWEEN :low AND :high",
            ExpressionAttributeValues=values,
            ConsistentRead=True,
            ScanIndexForward=not backwards,
            Limit=limit,
        )
        return [_item(each) for _, each in zip(range(limit), found, strict=False)]

    def due(
        self, shard: int, after: Due | None, until: datetime, *, page_size: int = 500
    ) -> Iterator[Due]:
        low, high = _wake(after) if after else "!", _wake(Due(until, "~~"))
        if low > high:
            return
        found = self._query(
            IndexName=_INDEX,
            KeyConditionExpression="#shard = :shard AND wake BETWEEN :low AND :high",
            ExpressionAttributeNames={"#shard": "shard"},
            ExpressionAttributeValues={
                ":shard": {"N": str(shard)},
                ":low": {"S": low},
                ":high": {"S": high},
            },
            Limit=page_size,
        )
        for each in found:
            try:
                due = Due(_wake_at(each), each["pk"]["S"])
            except ValueError:
                log.error("item %s has an unreadable wake time", each["pk"]["S"])
                continue
            if due != after:
                yield due

    def commit(self, writes: Sequence[Write]) -> bool:
        # A condition cannot say this of an item that does not exist yet.
        if any(isinstance(each, Add) and _is_too_much(each) for each in writes):
            return False
        requests = [self._request(write) for write in writes]
        with failures_of("DynamoDB"):
            # A write alone costs half as much as it does in a transaction.
            return self._write(requests[0]) if len(requests) == 1 else self._transact(requests)

    def scrub(self) -> None:
        """The table's backups keep a deleted item until they expire, and cannot be edited."""

    def _batch_get(self, keys: list[Attributes]) -> Iterator[Attributes]:
        for pause in _PAUSES:
            time.sleep(pause)
            request = {self.table: {"Keys": keys, "ConsistentRead": True}}
            reply = self.client.batch_get_item(RequestItems=request)
            yield from reply["Responses"].get(self.table, [])
            keys = reply.get("UnprocessedKeys", {}).get(self.table, {}).get("Keys")
            if not keys:
                return
        raise Unavailable("DynamoDB is throttling reads")

    def _query(self, **request: Any) -> Iterator[Attributes]:
        """Follow pages to the end: one may be short, or empty, and still not be the last."""
        while True:
            with failures_of("DynamoDB"):
                reply = self.client.query(TableName=self.table, **request)
            yield from reply["Items"]
            if "LastEvaluatedKey" not in reply:
                return
            request["ExclusiveStartKey"] = reply["LastEvaluatedKey"]

    def _request(self, write: Write) -> dict[str, Attributes]:
        request: Attributes = {"TableName": self.table}
        if isinstance(write, Add):
            return {"Update": request | _addition(write)}
        if write.expect is Expect.ABSENT:
            request["ConditionExpression"] = "attribute_not_exists(pk)"
        else:
            request["ConditionExpression"] = _NOT_NEWER
            request["ExpressionAttributeNames"] = {"#format": "format"}
            request["ExpressionAttributeValues"] = {":format": {"N": str(FORMAT)}}
        if isinstance(write.expect, str):
            request["ConditionExpression"] += " AND revision = :revision"
            request["ExpressionAttributeValues"][":revision"] = {"S": write.expect}
        if isinstance(write, Delete):
            return {"Delete": request | {"Key": _key(write.key)}}
        return {"Put": request | {"Item": self._attributes(write.item)}}

    def _write(self, request: dict[str, Attributes]) -> bool:
        ((kind, arguments),) = request.items()
        try:
            call = getattr(self.client, f"{kind.lower()}_item")
            call(**arguments, ReturnValuesOnConditionCheckFailure="ALL_OLD")
        except ClientError as error:
            if error_code(error).removesuffix("Exception") not in _LOST_RACE:
                raise
            # If a reply is lost, boto3's retry fails on the very write that it repeats.
            current: Any = error.response.get("Item", {})
            return kind == "Put" and current.get("revision") == arguments["Item"]["revision"]
        return True

    def _transact(self, requests: list[dict[str, Attributes]]) -> bool:
        for pause in _PAUSES:
            time.sleep(pause)
            try:
                # boto3 adds a request token, which makes its own retries safe.
                self.client.transact_write_items(TransactItems=requests)
            except ClientError as error:
                reasons: Any = error.response.get("CancellationReasons", [])
                codes = {reason.get("Code") for reason in reasons}
                if not codes.isdisjoint(_LOST_RACE):
                    return False
                if codes.isdisjoint(_THROTTLED):
                    raise
            else:
                return True
        raise Unavailable("DynamoDB is throttling writes")

    def _attributes(self, item: Item) -> Attributes:
        attributes: Attributes = {name: {"S": text} for name, text in item.attributes.items()}
        attributes |= _key(item.key) | {
            "format": {"N": str(item.format)},
            "revision": {"S": item.revision},
            "body": {"S": item.body},
        }
        if item.wake_at is not None:
            partition = item.key.partition
            attributes["shard"] = {"N": str(crc32(partition.encode()) % self.shards)}
            attributes["wake"] = {"S": _wake(Due(item.wake_at, partition))}
        if item.expires_at is not None:
            attributes["expiresAt"] = _seconds(item.expires_at)
        if item.tally:
            attributes["tally"] = {"N": str(item.tally)}
        return attributes


def _is_too_much(write: Add) -> bool:
    return write.ceiling is not None and write.amount > write.ceiling


def _addition(write: Add) -> Attributes:
    condition = _NOT_NEWER
    values = {
        ":format": {"N": str(FORMAT)},
        ":amount": {"N": str(write.amount)},
        ":expires": _seconds(write.expires_at),
        ":revision": {"S": "tally"},
        ":body": {"S": "{}"},
    }
    if write.ceiling is not None:
        condition += " AND (attribute_not_exists(tally) OR tally <= :most)"
        values[":most"] = {"N": str(write.ceiling - write.amount)}
    return {
        "Key": _key(write.key),
        "UpdateExpression": "ADD tally :amount SET #format = :format, expiresAt = :expires, "
        "revision = :revision, body = :body",
        "ConditionExpression": condition,
        "ExpressionAttributeNames": {"#format": "format"},
        "ExpressionAttributeValues": values,
    }


def _key(key: Key) -> Attributes:
    return {"pk": {"S": key.partition}, "sk": {"S": key.sort}}


def _seconds(moment: datetime) -> dict[str, str]:
    return {"N": str(math.ceil(moment.timestamp()))}


def _wake(due: Due) -> str:
    """The index's sort key. The partition in it lets a cursor stop between entries of one time."""
    return f"{due.wake_at.isoformat(timespec='milliseconds')[:23]}Z {due.partition}"


def _wake_at(attributes: Mapping[str, Any]) -> datetime:
    return datetime.fromisoformat(attributes["wake"]["S"][:24]).replace(tzinfo=UTC)


def _item(attributes: Mapping[str, Any]) -> Item:
    key = Key(attributes["pk"]["S"], attributes["sk"]["S"])
    stored_format = 0
    try:
        stored_format = int(attributes["format"]["N"])
        expires = attributes.get("expiresAt")
        return Item(
            key,
            attributes["body"]["S"],
            attributes["revision"]["S"],
            wake_at=_wake_at(attributes) if "wake" in attributes else None,
            expires_at=expires and datetime.fromtimestamp(int(expires["N"]), UTC),
            attributes={
                name: value["S"]
                for name, value in attributes.items()
                if "S" in value and name not in _OWN_ATTRIBUTES
            },
            tally=int(attributes["tally"]["N"]) if "tally" in attributes else 0,
            format=stored_format,
        )
    except (KeyError, ValueError, OverflowError):
        return Item(key, "", "", format=stored_format if stored_format > FORMAT else 0)
