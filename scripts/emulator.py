"""A moto server on loopback."""

import argparse
import logging
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from wsgiref.types import StartResponse, WSGIEnvironment

from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server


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
    thread = threading.Thread(target=server.serve_forever, daemon=True)
    thread.start()
    try:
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
