"""Just enough of Lambda's Runtime API to hand one event to AWS's own runtime client."""

import json
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import SimpleQueue
from threading import Event, Thread


@contextmanager
def runtime_api(event, timeout_seconds):
    """Give the server's address, and a queue of the (path, body) pairs that are posted to it."""
    posts, delivered, closing = SimpleQueue(), Event(), Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if delivered.is_set():
                closing.wait()
                return
            delivered.set()
            headers = {
                "Lambda-Runtime-Aws-Request-Id": "request-1",
                "Lambda-Runtime-Deadline-Ms": int((time.time() + timeout_seconds) * 1000),
                "Lambda-Runtime-Invoked-Function-Arn": (
                    "arn:aws:lambda:us-east-1:123456789012:function:rota"
                ),
            }
            self.answer(200, headers, event)

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.answer(202, {}, {"status": "OK"})
            posts.put((self.path, body))

        def log_message(self, *_):
            pass

        def answer(self, status, headers, body):
            data = json.dumps(body).encode()
            self.send_response(status)
            fixed = {"Content-Type": "application/json", "Content-Length": len(data)}
            for name, value in (headers | fixed).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(data)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}", posts
        finally:
            closing.set()
            server.shutdown()
