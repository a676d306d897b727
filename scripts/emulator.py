"""A moto server on loopback, for tables whose two keys are strings."""

import argparse
import logging
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from copy import copy, deepcopy
from functools import cache
from typing import Any
from unittest.mock import patch
from wsgiref.types import StartResponse, WSGIEnvironment

from moto.core.utils import method_names_from_class
from moto.dynamodb.models import DynamoDBBackend
from moto.dynamodb.models.table import Table
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

_TRANSACT = DynamoDBBackend.transact_write_items


def _transact(backend: DynamoDBBackend, writes: list[dict[str, Any]]) -> None:
    """To roll back, moto would copy every item for each write. Only an update changes one."""
    updates = [each["Update"] for each in writes if "Update" in each]

    def backup(table: Table, _: object) -> Table:
        saved = copy(table)
        saved.items = defaultdict(dict, {key: each.copy() for key, each in table.items.items()})
        for update in updates:
            if update["TableName"] == table.name and (
                item := backend.get_item(table.name, update["Key"])
            ):
                saved.items[item.hash_key][item.range_key] = deepcopy(item)
        return saved

    with patch.object(Table, "__deepcopy__", backup, create=True):
        _TRANSACT(backend, writes)


def _all_items(table: Table) -> list[Any]:
    """Each query sorts the whole table, and moto's own keys are slow to compare."""
    items = (item for partition in table.items.values() for item in partition.values())
    return sorted(items, key=lambda item: (item.hash_key.value, item.range_key.value))


@contextmanager
def moto_server(port: int = 0) -> Iterator[str]:
    """Serve for the length of the block, and give the endpoint. Port 0 takes a free one."""
    moto = DomainDispatcherApplication(create_backend_app)
    turn = threading.Lock()

    def one_at_a_time(environ: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        # moto's conditional writes are not atomic: side by side, a race can have two winners.
        with turn:
            return list(moto(environ, start))

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", port, one_at_a_time, threaded=True)
    thread = threading.Thread(target=server.serve_forever, args=[0.05], daemon=True)
    thread.start()
    try:
        with (
            patch.object(DynamoDBBackend, "transact_write_items", _transact),
            patch.object(Table, "all_items", _all_items),
            # These two give the same answers to every request.
            patch.object(moto, "get_backend_for_host", cache(moto.get_backend_for_host)),
            patch("moto.core.responses.method_names_from_class", cache(method_names_from_class)),
        ):
            yield f"http://127.0.0.1:{server.port}"
    finally:
        server.shutdown()
        thread.join()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("port", type=int)
    with moto_server(parser.parse_args().port) as endpoint, suppress(KeyboardInterrupt):
        print(f"Serving moto at {endpoint}. Ctrl-C stops it and forgets its data.", flush=True)
        threading.Event().wait()


if __name__ == "__main__":
    main()
