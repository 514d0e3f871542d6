"""Hosted multimodal models, through their makers' own clients. Used only when a user names one."""

import base64
import contextlib
import importlib
import os
import re
from typing import Any
from unittest import mock

from aetlab.models.names import parse_hosted_name
from aetlab.support.errors import AetlabError
from aetlab.support.hashing import digest

RETRIES = 2
TIMEOUT_SECONDS = 120
OTHER_SERVER_KEY = "AETLAB_API_KEY"
_FILTERED = re.compile("content_policy_violation|content[_ ]filter|data_inspection_failed")


class Hosted:
    """`openai:MODEL` or `anthropic:MODEL`, with `@URL` for another server that speaks the same protocol."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.provider, self.model, url = parse_hosted_name(name)
        try:
            self.library: Any = importlib.import_module(self.provider)
        except ImportError:
            raise AetlabError(f"{name} needs a client: pip install {self.provider}") from None
        # One provider's key is never sent to another's server.
        self.key_variable = OTHER_SERVER_KEY if url else f"{self.provider.upper()}_API_KEY"
        self._key = os.environ.get(self.key_variable, "").strip()
        if not self._key and not url:
            raise AetlabError(f"{name} needs a key in the environment variable {self.key_variable}.")
        client = self.library.OpenAI if self.provider == "openai" else self.library.Anthropic
        with mock.patch.dict(os.environ):
            if url:  # Nor its headers, organisation or project, which the client would read from there.
                for variable in [each for each in os.environ if each.startswith(f"{self.provider.upper()}_")]:
                    del os.environ[variable]
            self.client = client(
                api_key=self._key or "none", base_url=url, max_retries=RETRIES, timeout=TIMEOUT_SECONDS
            )
        self.identity = digest(self.provider, self.model, str(self.client.base_url))

    def ask(self, png: bytes, prompt: str) -> tuple[str, str]:
        """The status (reply, refusal, empty, rate limit, time-out or error) and the text."""
        send = self._openai if self.provider == "openai" else self._anthropic
        try:
            ending, text = send(base64.b64encode(png).decode(), prompt)
        except self.library.APITimeoutError:
            return "time-out", ""
        except self.library.APIConnectionError:
            return "error", ""
        except self.library.APIStatusError as error:
            return self._failure(error), ""
        if ending in ("refusal", "content_filter"):
            return "refusal", self._redacted(text)
        if text.strip():
            return "reply", self._redacted(text)
        return "empty" if ending in ("stop", "end_turn") else "error", ""

    def _redacted(self, text: str) -> str:
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text

    def _failure(self, error: Any) -> str:
        status, said = error.status_code, f"{error.body} {error.message}"
        if _FILTERED.search(said):
            return "refusal"
        if "insufficient_quota" in said:
            raise AetlabError(f"{self.name} answered with HTTP {status}: the account is out of quota.") from None
        if status in (408, 409, 429) or status >= 500:
            return {408: "time-out", 429: "rate limit", 504: "time-out"}.get(status, "error")
        # Every request would fail alike. A server that rejects a key may quote it, so its words are left out.
        cause = f"check {self.key_variable}" if status in (401, 402, 403) else self._redacted(error.message)[:300]
        raise AetlabError(f"{self.name} answered with HTTP {status}: {cause}.") from None

    def _body(self, response: Any) -> dict[str, Any]:
        with contextlib.suppress(ValueError):
            if isinstance(body := response.http_response.json(), dict):
                return body
        raise AetlabError(f"{self.name} answered with a page, and not as an API does. Check its address.")

    def _openai(self, image: str, prompt: str) -> tuple[str | None, str]:
        """Why the reply ended, and its text."""
        picture = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{image}"}}
        messages = [{"role": "user", "content": [picture, {"type": "text", "text": prompt}]}]
        # No token limit: servers disagree on its name, and the prompt limits the length.
        body = self._body(self.client.chat.completions.with_raw_response.create(model=self.model, messages=messages))
        choice = (body.get("choices") or [{}])[0]
        message = choice.get("message") or {}
        if message.get("refusal"):
            return "refusal", message["refusal"]
        return _ending_and_text(choice.get("finish_reason"), message.get("content"))

    def _anthropic(self, image: str, prompt: str) -> tuple[str | None, str]:
        picture = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": image}}
        messages = [{"role": "user", "content": [picture, {"type": "text", "text": prompt}]}]
        create = self.client.messages.with_raw_response.create
        body = self._body(create(model=self.model, max_tokens=1024, messages=messages))
        return _ending_and_text(body.get("stop_reason"), body.get("content"))


def _ending_and_text(ending: str | None, content: str | list[dict[str, Any]] | None) -> tuple[str | None, str]:
    if not isinstance(content, list):
        return ending, content or ""
    texts = [block["text"] for block in content if block.get("type") == "text"]
    only_thought = content and not texts and ending != "refusal"
    return None if only_thought else ending, "".join(texts)
