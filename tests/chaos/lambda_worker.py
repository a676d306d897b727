"""Stands in for Lambda and its SQS mapping: feeds the queue's messages to the worker function.

With `--shift`, it ticks once on a clock that many seconds ahead, and ends when the queue is empty.
"""

import argparse
import signal
import threading
import traceback
from datetime import timedelta

from aws_lambda_powertools.utilities.batch.exceptions import BatchProcessingError
from botocore.exceptions import BotoCoreError

from rota.adapters.aws.clients import client
from rota.adapters.clocks import SystemClock
from rota.functions import executor, invocation, worker
from rota.ports.runtime import BATCH
from rota.settings import Settings


def feed(sqs, url):
    """Deliver one batch, and delete what the function did not fail. False if there was none."""
    messages = sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=BATCH).get("Messages")
    if not messages:
        return False
    records = [{"messageId": each["MessageId"], "body": each["Body"]} for each in messages]
    reply = worker.handler({"Records": records}, None)
    failed = {each["itemIdentifier"] for each in reply["batchItemFailures"]}
    done = [
        {"Id": each["MessageId"], "ReceiptHandle": each["ReceiptHandle"]}
        for each in messages
        if each["MessageId"] not in failed
    ]
    sqs.delete_message_batch(QueueUrl=url, Entries=done)
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shift", type=float, default=0)
    shift = timedelta(seconds=parser.parse_args().shift)
    settings, sqs, stopped = Settings.from_env(), client("sqs"), threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopped.set())
    invocation.engine(settings).clock = invocation.infrastructure(settings).clock = SystemClock(
        shift
    )
    if shift:
        executor.handler({}, None)
    while not stopped.is_set():
        try:
            was_empty = not feed(sqs, settings.queue_url)
        except (BatchProcessingError, BotoCoreError):
            # A busy moto times out. Lambda would leave the messages on the queue, and go on.
            traceback.print_exc()
            continue
        if was_empty and shift:
            return
        if was_empty:
            SystemClock().sleep(0.2)


if __name__ == "__main__":
    main()
