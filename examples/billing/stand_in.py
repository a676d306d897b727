"""Stands in for a billing API with 2,000 customers, a few of whose cards are declined."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


def reply_to(path: str, body: Any, customers: int = 2000) -> tuple[int, object]:
    if path == "/customers":
        return 200, [{"id": f"c{number}", "cents": 900} for number in range(customers)]
    if path == "/invoices" and int(body["id"][1:]) % 500 == 3:
        return 402, {"error": "the card was declined"}
    return 200, {"invoice": f"in-{body['id']}"} if path == "/invoices" else {}


class Api(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "null")
        if self.path == "/reports":
            print(body["title"], body["markdown"], sep="\n", flush=True)
        status, reply = reply_to(self.path, body)
        self.send_response_only(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def do_GET(self) -> None:
        self.do_POST()


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", 8701), Api).serve_forever()
