"""Against botocore's own model of the service, and a loopback server; never Bedrock itself."""

import json
import threading
from dataclasses import asdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import boto3
import pytest
from botocore.stub import Stubber

from rota.adapters.models.bedrock import BedrockModel
from rota.ports.model import (
    ChatMessage,
    Completion,
    ModelError,
    Question,
    Tool,
    ToolCall,
    ToolResult,
)

STOPS = {
    "end_turn": "finished",
    "stop_sequence": "finished",
    "max_tokens": "cut_short",
    "model_context_window_exceeded": "cut_short",
    "guardrail_intervened": "refused",
    "content_filtered": "refused",
    "tool_use": "malformed",
    "malformed_tool_use": "malformed",
    "malformed_model_output": "malformed",
}
# Status, then transient, billed and throttled.
ERRORS = {
    "ThrottlingException": (429, True, False, True),
    "ModelNotReadyException": (429, True, False, True),
    "ServiceUnavailableException": (503, True, False, True),
    "InternalServerException": (500, True, False, False),
    "ModelTimeoutException": (408, True, True, False),
    "ModelErrorException": (424, True, True, False),
    "AccessDeniedException": (403, False, False, False),
    "ResourceNotFoundException": (404, False, False, False),
    "ValidationException": (400, False, False, False),
}


@pytest.fixture(autouse=True)
def server(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            if server.silent:
                over.wait()
                return
            self.send_response_only(429)
            self.send_header("x-amzn-ErrorType", "ThrottlingException")
            self.send_header("Content-Length", "0")
            self.end_headers()

    over, server = threading.Event(), ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.bodies, server.silent = [], False
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    for name, value in {
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": f"http://127.0.0.1:{server.server_port}",
        "no_proxy": "127.0.0.1",
    }.items():
        monkeypatch.setenv(name, value)
    yield server
    over.set()
    server.shutdown()
    server.server_close()


@pytest.fixture
def stub(server):
    with Stubber(boto3.Session().client("bedrock-runtime")) as stubber:
        yield stubber


def complete(client=None, seconds=30):
    turns = [
        ChatMessage("user", "Hello"),
        ChatMessage("assistant", "?"),
        ChatMessage("user", "Again"),
    ]
    return BedrockModel("m", client).complete(
        Question("Be brief.", turns, max_tokens=9, seconds=seconds)
    )


def reply(stop):
    blocks = [{"reasoningContent": {"reasoningText": {"text": "hm"}}}, {"text": "H"}, {"text": "i"}]
    return {
        "output": {"message": {"role": "assistant", "content": blocks}},
        "stopReason": stop,
        "usage": {"inputTokens": 4, "outputTokens": 2, "totalTokens": 9, "cacheReadInputTokens": 3},
        "metrics": {"latencyMs": 1},
    }


def test_these_cases_are_all_that_the_service_model_has(stub):
    converse = stub.client.meta.service_model.operation_model("Converse")
    assert set(converse.output_shape.members["stopReason"].enum) == STOPS.keys()
    assert {shape.name for shape in converse.error_shapes} == ERRORS.keys()


@pytest.mark.parametrize(("reason", "stop"), [*STOPS.items(), ("yet_to_be_invented", "malformed")])
def test_stop_reasons(stub, reason, stop):
    stub.add_response("converse", reply(reason))
    assert complete(stub.client) == Completion(
        text="Hi", stop=stop, input_tokens=7, output_tokens=2, cache_read_tokens=3, reasoned=True
    )


@pytest.mark.parametrize("code", ERRORS)
def test_errors(stub, code):
    status, *expected = ERRORS[code]
    stub.add_client_error("converse", code, "because", status)
    with pytest.raises(ModelError, match=f"{code}: because") as raised:
        complete(stub.client)
    error = raised.value
    assert [error.transient, error.billed, error.after is not None] == expected


@pytest.mark.parametrize(
    ("code", "said", "advice"),
    [
        ("AccessDeniedException", "not authorized for aws-marketplace:Subscribe", "administrator"),
        ("ResourceNotFoundException", "Model use case details have not been submitted", "form"),
        ("ValidationException", "with on-demand throughput is not supported", "inference profile"),
    ],
)
def test_a_new_account_is_told_what_to_do(stub, code, said, advice):
    stub.add_client_error("converse", code, said, ERRORS[code][0])
    with pytest.raises(ModelError, match=f"{advice}.*{said}"):
        complete(stub.client)


def test_the_request_passes_botocores_checks_and_is_sent_once(server):
    with pytest.raises(ModelError, match="ThrottlingException"):
        complete()
    assert server.bodies == [
        {
            "system": [{"text": "Be brief."}],
            "messages": [
                {"role": "user", "content": [{"text": "Hello"}]},
                {"role": "assistant", "content": [{"text": "?"}]},
                {"role": "user", "content": [{"text": "Again"}]},
            ],
            "inferenceConfig": {"maxTokens": 9},
        }
    ]


def test_a_silent_service_is_given_up_on_at_the_calls_own_limit(server):
    server.silent = True
    with pytest.raises(ModelError, match="Read timeout") as raised:
        complete(seconds=0.05)
    assert raised.value.billed
    assert "timeout=0.05" in str(raised.value.__cause__.__context__)


def test_under_sam_local_nothing_is_sent_without_an_emulator(server, monkeypatch):
    monkeypatch.setenv("AWS_SAM_LOCAL", "true")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "")
    with pytest.raises(ModelError, match="AWS_ENDPOINT_URL"):
        complete()
    assert server.bodies == []


def test_a_conversation_keeps_its_signed_blocks_and_its_tool_config(stub):
    blocks = [
        {"reasoningContent": {"reasoningText": {"text": "hm", "signature": "s"}}},
        {"reasoningContent": {"redactedContent": b"\xff sealed"}},
        {"toolUse": {"toolUseId": "c1", "name": "fetch", "input": {"url": "a"}}},
    ]
    called = {"message": {"role": "assistant", "content": [{"text": " "}, *blocks]}}
    stub.add_response("converse", reply("tool_use") | {"output": called})
    stub.add_response("converse", reply("end_turn"))
    sent = []
    stub.client.meta.events.register(
        "provide-client-params.*.*", lambda params, **_: sent.append(params)
    )
    model, question = BedrockModel("claude", stub.client, "low"), ChatMessage("user", "Look")
    tools = [Tool("fetch", "Read a page.", {"type": "object"})]
    first = model.complete(Question("", [question], max_tokens=4000, seconds=9, tools=tools))
    assert first.tool_calls == (ToolCall("c1", "fetch", {"url": "a"}),)
    assert json.loads(json.dumps(asdict(first)))["blocks"] == first.blocks
    model.complete(
        Question("", [question, first, ToolResult("c1", "page")], max_tokens=4000, seconds=9)
    )
    assert sent[1]["messages"][1:] == [
        {"role": "assistant", "content": blocks},
        {
            "role": "user",
            "content": [{"toolResult": {"toolUseId": "c1", "content": [{"text": "page"}]}}],
        },
    ]
    assert [each["toolConfig"]["tools"][0]["toolSpec"]["name"] for each in sent] == ["fetch"] * 2
    assert sent[0]["additionalModelRequestFields"]["output_config"] == {"effort": "low"}


def test_a_model_that_takes_no_effort_is_asked_without(stub):
    stub.add_client_error("converse", "ValidationException", "effort is not supported", 400)
    stub.add_response("converse", reply("end_turn"))
    model = BedrockModel("m", stub.client, "high")
    assert (
        model.complete(Question("", [ChatMessage("user", "Hi")], max_tokens=9, seconds=9)).text
        == "Hi"
    )


def test_retry_after_is_obeyed(stub):
    headers = {"HTTPHeaders": {"retry-after": "42.5"}}
    stub.add_client_error("converse", "ThrottlingException", "", 429, response_meta=headers)
    with pytest.raises(ModelError) as raised:
        complete(stub.client)
    assert raised.value.after == 42.5
