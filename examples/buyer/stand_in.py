"""Stands in for the model and the supplier that both buyers call, and prints each call."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

TOOL_CALLS = [
    ("low_stock", {}),
    ("quote", {"part": "hinge"}),
    ("order", {"part": "hinge", "quantity": 40}),
]
PATHS = {"low_stock": "/stock", "quote": "/quote", "order": "/order"}


def completion(messages: list[Any]) -> object:
    """A script, and no model: each tool call in turn, and then the last one's result."""
    turn = sum(each["role"] == "assistant" for each in messages)
    message: Any = {"role": "assistant", "content": f"The order: {messages[-1]['content']}"}
    if turn < len(TOOL_CALLS):
        name, arguments = TOOL_CALLS[turn]
        function = {"name": name, "arguments": json.dumps(arguments)}
        call = {"id": f"call_{turn}", "type": "function", "function": function}
        message = {"role": "assistant", "tool_calls": [call]}
    taken = 800 + 100 * turn
    return {
        "id": f"reply_{turn}",
        "object": "chat.completion",
        "created": 1,
        "model": "gpt-4o",
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": taken, "completion_tokens": 100, "total_tokens": taken + 100},
    }


def mcp(request: Any) -> object:
    """The supplier as the least of MCP servers."""
    result: object
    match request:
        case {"method": "initialize", "params": {"protocolVersion": version}}:
            about = {"name": "supplier", "version": "1"}
            result = {"protocolVersion": version, "capabilities": {}, "serverInfo": about}
        case {"method": "tools/list"}:
            result = {"tools": [{"name": n, "inputSchema": {"type": "object"}} for n in PATHS]}
        case {"method": "tools/call", "params": {"name": name}}:
            result = {"content": [{"type": "text", "text": str(reply_to(PATHS[name], {}))}]}
        case _:
            error = {"code": -32601, "message": "no such method"}
            return {"jsonrpc": "2.0", "id": request.get("id"), "error": error}
    return {"jsonrpc": "2.0", "id": request["id"], "result": result}


def reply_to(path: str, body: Any) -> object:
    if path == "/v1/chat/completions":
        return completion(body["messages"])
    if path == "/mcp":
        return mcp(body)
    return {"/stock": ["hinge"], "/quote": 1.25, "/order": "placed"}.get(path, {})


class Services(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        print(self.path, "" if "messages" in body else body, flush=True)
        self.send_response_only(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply_to(self.path, body)).encode())


if __name__ == "__main__":
    HTTPServer(("127.0.0.1", 8700), Services).serve_forever()
