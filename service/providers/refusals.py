"""Providers' error responses, classified and turned into Longtalk's errors."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from service.conversation.errors import InvalidRequest, LongtalkError, Misconfigured, RateLimited, UpstreamFailed
from service.conversation.jsontext import loads

_LONGEST_EXPLANATION = 500
_QUOTE = 20
_KEY = re.compile(r"\b(?:sk-|AIza|gsk_|hf_|bce-v3/|Bearer\s+)[\w*./-]{8,}")
# Validators quote what they refused, which is message text.
_QUOTED_INPUT = re.compile(r"""(['"]input['"]\s*:|input_value=).*""", re.DOTALL)
_WORD = re.compile(r"[\w.\[\]-]{1,64}")
_ALTERNATION = re.compile(r"roles must alternate|successive user or assistant|after role 'tool'", re.IGNORECASE)

_OVERFLOW_CODES = {"context_length_exceeded", "exceed_context_size_error"}
_OVERFLOWS = [
    re.compile(pattern.replace("#", r"\d{1,9}"), re.IGNORECASE)
    for pattern in (
        r"(?:This \w+'s )?maximum context length is (?P<limit>#)",  # OpenAI, vLLM, DeepSeek, OpenRouter
        r"Input tokens exceed the configured limit of (?P<limit>#)",  # gpt-5
        r"Range of input length should be \[1, ?(?P<limit>#)\]",  # DashScope
        r"prompt is too long: (?P<prompt>#) tokens > (?P<limit>#)",  # Anthropic
        r"input length and `max_tokens` exceed context limit: (?P<prompt>#) \+ # > (?P<limit>#)",  # Anthropic
        r"(?:The )?input token count (?:\((?P<prompt>#)\) )?exceeds(?:[^(]{0,60}\((?P<limit>#)\))?",  # Gemini
        r"Prompt contains (?P<prompt>#) tokens.{0,60}? with (?P<limit>#) maximum context length",  # Mistral
        r"The prompt has (?P<prompt>#) tokens, but the model takes at most (?P<limit>#)",  # transformers serve
        r"longer than the maximum model length of (?P<limit>#)",  # vLLM
        r"exceeds? the (?:available |model's )?context (?:size|length|window)|prompt tokens too long",
    )
]
# vLLM's "at least M" is left out on purpose: M is only the limit plus one.
_PROMPT_SIZE = re.compile(r"(?:resulted in|request has) (\d{1,9}) |(\d{1,9}) in the messages")


@dataclass(frozen=True, slots=True)
class Overflow:
    """The figures that the provider gave, in its own tokens."""

    limit: int | None = None
    prompt: int | None = None


class Refusal(Exception):
    """An error from a provider, as a status or as a frame after HTTP 200. It never leaves this package."""

    def __init__(self, status: int, body: Any, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(status)
        if isinstance(body, list) and body:
            body = body[0]
        if isinstance(body, dict):
            body = body.get("error") or body
        self.fields: dict[str, Any] = body if isinstance(body, dict) else {"message": body}
        said = self.fields.get("message") or self.fields.get("detail") or self.fields.get("error_msg")
        self.text = str(said or "")[: 8 * _LONGEST_EXPLANATION]
        self.status = status
        self.headers = headers or {}

    @classmethod
    def of_response(cls, status: int, raw: bytes, headers: Mapping[str, str]) -> "Refusal":
        try:
            return cls(status, loads(raw), headers)
        except ValueError:
            return cls(status, None if raw.lstrip().startswith(b"<") else raw.decode(errors="replace"), headers)

    @property
    def wants_alternation(self) -> bool:
        return _ALTERNATION.search(self.text) is not None

    def overflow(self, sent: bytes) -> Overflow | None:
        if self.status in (401, 403, 429):
            return None
        if limit := _count(self.fields.get("n_ctx")):
            return Overflow(limit, _count(self.fields.get("n_prompt_tokens")))
        for pattern in _OVERFLOWS:
            found = pattern.search(self.text)
            # Errors can quote the request, and a caller must not get to dictate the window that way.
            if found and (found.start() == 0 or found[0].encode() not in sent):
                figures = {name: int(figure) or None for name, figure in found.groupdict().items() if figure}
                if size := _PROMPT_SIZE.search(self.text):
                    figures["prompt"] = int(size[1] or size[2])
                return Overflow(**figures)
        return Overflow() if {self._word("code"), self._word("type")} & _OVERFLOW_CODES else None

    def withhold_quotes(self, texts: Sequence[str]) -> None:
        """Drop an explanation that repeats what was sent, since errors reach logs and the list of jobs."""
        said, sent = self.text[: 2 * _LONGEST_EXPLANATION], "\n".join(texts)
        runs = (said[start : start + _QUOTE] for start in range(0, len(said) - _QUOTE + 1, _QUOTE // 2))
        if any(len(text) >= _QUOTE // 2 and text in said for text in texts) or any(run in sent for run in runs):
            self.text = "(its explanation quotes the conversation, and is withheld)"

    def explained(self, provider: str, key: str | None, key_setting: str) -> LongtalkError:
        text = _QUOTED_INPUT.sub("…", _KEY.sub("[key]", self.text.replace(key, "[key]") if key else self.text))
        said = f": {text[:_LONGEST_EXPLANATION]}" if text else "."
        code = self._word("code")
        if code == "upstream_is_longtalk":
            return Misconfigured(text or f"{provider} is Longtalk itself. Mend OPENAI_BASE_URL.", code=code)
        if self.status in (401, 403):
            return UpstreamFailed(
                f"{provider} answered {self.status}: it refused the provider key, not your Longtalk key. "
                f"Check {key_setting} on the server.",
                code="upstream_key_refused",
            )
        if self.status == 429:
            return RateLimited(f"{provider} answered 429{said}", retry_after=self._wait(), code="upstream_rate_limit")
        if self.status == 404 and "model" not in f"{code} {text}".lower():
            return Misconfigured(f"{provider} answered 404. Check its base URL, which usually ends in /v1.")
        if 400 <= self.status < 500 and self.status not in (402, 408):
            return InvalidRequest(f"{provider} refused the request{said}", code=code, param=self._word("param"))
        if self.status == 200:
            return UpstreamFailed(f"{provider} sent an error in place of a reply{said}")
        return UpstreamFailed(f"{provider} answered {self.status}{said}")

    def _word(self, field: str) -> str | None:
        value = self.fields.get(field)
        return value if isinstance(value, str) and _WORD.fullmatch(value) else None

    def _wait(self) -> float:
        for header, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
            if re.fullmatch(r"\d{1,9}(\.\d+)?", given := self.headers.get(header, "")):
                return float(given) * unit
        return 1


def _count(value: object) -> int | None:
    return value if isinstance(value, int) and value > 0 else None
