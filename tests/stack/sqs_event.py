"""What Lambda's SQS mapping would hand to the worker."""

from scripts import template


def next_batch(aws):
    (sample,) = template.event("wake")["Records"]
    received = aws.client("sqs").receive_message(
        QueueUrl=aws.queue_url, MaxNumberOfMessages=10, WaitTimeSeconds=5
    )
    assert "Messages" in received, "nothing sent a wake-up"
    return {
        "Records": [
            sample | {"messageId": message["MessageId"], "body": message["Body"]}
            for message in received["Messages"]
        ]
    }
