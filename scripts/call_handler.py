"""Call a Lambda handler once: the event on stdin, its reply on stdout, its logs on stderr."""

import json
import os
import sys
import time
from dataclasses import dataclass
from importlib import import_module
from uuid import uuid4


@dataclass(frozen=True)
class Context:
    deadline: float
    aws_request_id: str
    function_name: str = "local"
    function_version: str = "$LATEST"
    invoked_function_arn: str = "arn:aws:lambda:us-east-1:123456789012:function:local"
    memory_limit_in_mb: int = 1024

    def get_remaining_time_in_millis(self) -> int:
        return int((self.deadline - time.monotonic()) * 1000)


def main(handler: str, timeout_seconds: str) -> None:
    context = Context(time.monotonic() + int(timeout_seconds), str(uuid4()))
    with os.fdopen(os.dup(sys.stdout.fileno()), "w") as reply:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        module, _, name = handler.rpartition(".")
        function = getattr(import_module(module), name)
        json.dump(function(json.load(sys.stdin), context), reply)


if __name__ == "__main__":
    main(*sys.argv[1:])
