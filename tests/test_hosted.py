"""Hosted models, against a server on loopback that answers as the providers document."""

import base64
import io
import json
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from PIL import Image

import aetlab
from aetlab import AetlabError
from aetlab.models import hosted
from aetlab.report import outputs
from aetlab.report.tables import Table
from aetlab.scoring.describe import describe
from aetlab.stats.metrics import summarise
from aetlab.store.entries import Store
from aetlab.support import places
from aetlab.support.hashing import digest
from aetlab.tasks.description import PROMPT, status_of

KEY = "sk-test-0123456789"


def answer(path, text, refused=False):
    if path.endswith("/messages"):
        content = [{"type": "text", "text": text}] if text else []
        return {
            "type": "message",
            "role": "assistant",
            "content": content,
            "stop_reason": "refusal" if refused else "end_turn",
        }
    message = {"role": "assistant", "content": None if refused else text, "refusal": text if refused else None}
    return {"object": "chat.completion", "choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}


@pytest.fixture
def server(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.requests.append((self.headers, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            step = server.script.pop(0) if len(server.script) > 1 else server.script[0]
            if step == "hang":
                return time.sleep(0.6)
            status, body = 200, answer(self.path, step, refused=step == "No.")
            if isinstance(step, int):
                status, body = step, {"type": "error", "error": {"type": "some_error", "message": f"bad key {KEY}"}}
            if isinstance(step, tuple):
                status, body = step
            self.send_response(status)
            self.send_header("Content-Type", "text/html" if isinstance(body, str) else "application/json")
            self.send_header("retry-after-ms", "1")
            self.end_headers()
            return self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

        def log_message(self, *_):
            pass

    for name in [name for name in os.environ if name.startswith(("OPENAI_", "ANTHROPIC_", "AETLAB_API"))]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(hosted, "RETRIES", 0)
    monkeypatch.setattr("aetlab.scoring.describe.REQUESTS_AT_ONCE", 1)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.script, server.url = [], ["A cat."], f"http://127.0.0.1:{server.server_port}"
        for provider in ("OPENAI", "ANTHROPIC"):
            monkeypatch.setenv(f"{provider}_BASE_URL", server.url)
            monkeypatch.setenv(f"{provider}_API_KEY", KEY)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def ask(demo):
    return lambda name, count=1: describe(name, [each.photo for each in demo.examples[:count]], PROMPT, 80, Store())


@pytest.mark.parametrize("name", ["openai:some-model", "anthropic:some-model"])
def test_every_ending_is_told_apart_and_nothing_is_paid_for_twice(name, server, ask, demo, caplog, monkeypatch):
    monkeypatch.setattr(hosted, "TIMEOUT_SECONDS", 0.5)
    server.script = ["A cat.", "No.", "I'm sorry, I can't help with that.", "", 429, 500, "hang", f"Key {KEY}"]
    statuses = [status for status, _ in ask(name, 7)]
    assert statuses == ["reply", "refusal", "refusal", "empty", "rate limit", "error", "time-out"]
    assert "making 7 requests" in caplog.text
    monkeypatch.setattr(hosted, "TIMEOUT_SECONDS", 30)
    assert ask(name, 7)[4:] == [("reply", "Key [key]")] * 3
    ask(name, 7)
    assert len(server.requests) == 10

    picture, text = server.requests[0][1]["messages"][0]["content"]
    data = (
        picture["source"]["data"]
        if "source" in picture
        else picture["image_url"]["url"].removeprefix("data:image/png;base64,")
    )
    sent = Image.open(io.BytesIO(base64.b64decode(data)))
    assert (sent.format, sent.tobytes(), text["text"]) == ("PNG", demo.examples[0].photo.open().tobytes(), PROMPT)
    assert not any(KEY.encode() in path.read_bytes() for path in places.cache().rglob("*.npz"))
    assert KEY not in caplog.text


@pytest.mark.parametrize("name", ["openai:m", "anthropic:m"])
@pytest.mark.parametrize("status", [401, 404])
def test_a_rejected_key_or_model_stops_at_once_without_showing_the_key(name, status, server, ask):
    server.script = [status]
    with pytest.raises(AetlabError, match=f"HTTP {status}") as error:
        ask(name, 5)
    assert KEY not in str(error.value)
    assert len(server.requests) == 1


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_another_server_never_gets_the_providers_key(provider, server, ask, monkeypatch):
    monkeypatch.setenv("AETLAB_API_KEY", "the-other-key")
    assert ask(f"{provider}:qwen-vl@{server.url}/v1") == [("reply", "A cat.")]
    assert "the-other-key" in str(server.requests[0][0])
    assert KEY not in str(server.requests[0][0])
    monkeypatch.delenv(f"{provider.upper()}_API_KEY")
    with pytest.raises(AetlabError, match="_API_KEY"):
        ask(f"{provider}:m")


def test_a_key_in_an_address_is_refused_unquoted():
    with pytest.raises(AetlabError, match="no key in it") as error:
        aetlab.Study("06_mllm", {}).sweep(
            ["pgd"], task="description", targets=f"openai:m@http://127.0.0.1/v1?key={KEY}"
        )
    assert KEY not in str(error.value)


def test_only_replies_are_scored_and_they_stay_text(server):
    markup = "=<script>alert(1)</script> $x$"
    server.script = [markup, "A cup.", "A dog.", "No.", 429, "A bike."]
    study = aetlab.Study("06_mllm", {"sources": "tiny-clip", "judge": "tiny-clip", "limit": 3, "steps": 1})
    replies = study.sweep(["pgd"], task="description", targets=["openai:m"])
    assert summarise(replies, ["asr@1", "margin_drop"], ["variant"])["n"].tolist() == [3, 3, 1, 1]
    assert outputs.statuses(replies).shown.loc["openai:m", "pgd"].tolist() == [1, 1, 0, 1, 0, 0]
    assert "<script>" not in study.report.table("replies", Table(replies[["status", "text"]], "Said"))._repr_html_()
    assert f"'{markup}" in (places.report() / "tables/06_replies.csv").read_text()
    assert "(rate limit)" in " ".join(outputs.replies(replies))


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("I can see a cat.", "reply"),
        ("A sorry-looking dog.", "reply"),
        ("I can’t assist.", "refusal"),
        ("I am unable to", "refusal"),
        (" ...", "empty"),
    ],
)
def test_refusals_in_plain_words(text, status):
    assert status_of("reply", text) == status


def choice(content, ending):
    return 200, {"choices": [{"message": {"role": "assistant", "content": content}, "finish_reason": ending}]}


@pytest.mark.parametrize(
    ("name", "response"),
    [
        ("openai:m", (200, {"error": {"message": "Upstream is busy", "code": 502}})),
        ("anthropic:m", (200, {"type": "error", "error": {"type": "overloaded_error"}})),
        ("openai:m", choice("", "length")),
        ("anthropic:m", (200, {"content": [{"type": "thinking", "thinking": "A cat?"}], "stop_reason": "end_turn"})),
    ],
)
def test_a_reply_that_never_came_is_asked_for_again(name, response, server, ask):
    server.script = [response, "A cat."]
    assert ask(name) + ask(name) == [("error", ""), ("reply", "A cat.")]


def test_an_empty_reply_that_was_stored_as_a_reply_is_asked_for_again(server, ask, demo):
    key = digest(hosted.Hosted("openai:m").identity, demo.examples[0].photo.digest, PROMPT)
    Store(places.paid_replies()).put("replies", key, {"status": "reply", "text": ""})
    assert ask("openai:m") == [("reply", "A cat.")]


def test_a_filtered_image_is_a_refusal_and_the_run_goes_on(server, ask):
    error = {"type": "invalid_request_error", "message": "Output blocked by content filtering policy"}
    server.script = [(400, {"type": "error", "error": error}), "A cat."]
    assert ask("anthropic:m", 2) == [("refusal", ""), ("reply", "A cat.")]


@pytest.mark.parametrize(
    ("response", "cause"),
    [((429, {"error": {"code": "insufficient_quota"}}), "out of quota"), ((200, "<html>Sign in</html>"), "address")],
)
def test_what_no_retry_would_cure_stops_with_its_cause(response, cause, server, ask):
    server.script = [response]
    with pytest.raises(AetlabError, match=cause):
        ask("openai:m", 3)
    assert len(server.requests) == 1


def test_content_as_a_list_is_read(server, ask):
    server.script = [choice([{"type": "text", "text": "A "}, {"type": "text", "text": "cat."}], "stop")]
    assert ask("openai:m") == [("reply", "A cat.")]


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_another_server_gets_none_of_the_providers_headers(provider, server, ask, monkeypatch):
    for variable in ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(variable, "X-Team: private" if "HEADERS" in variable else "private")
    ask(f"{provider}:other@{server.url}/v1")
    ask(f"{provider}:m")
    assert ["private" in str(headers) for headers, _ in server.requests] == [False, True]
