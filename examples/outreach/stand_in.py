"""Stands in for the paid services that the example calls, and prints each call."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any


def reply_to(path: str, body: Any) -> object:
    if path == "/search":
        return ["voltaic", "sodium-works"]
    if path == "/research":
        return {"email": f"hello@{body['company']}.example", "pitch": "May we see your cells?"}
    return {}


class Services(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        print(self.path, body, flush=True)
        self.send_response_only(200)
        self.end_headers()
        self.wfile.write(json.dumps(reply_to(self.path, body)).encode())


if __name__ == "__main__":
    HTTPServer(("127.0.0.1", 8700), Services).serve_forever()
