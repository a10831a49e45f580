"""Providers' error responses, classified and turned into Longtalk's errors."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from service.conversation.errors import InvalidRequest, LongtalkError, Misconfigured, RateLimited, UpstreamFailed
from service.conversation.frozen import frozen
from service.conversation.jsontext import loads

_LONGEST_EXPLANATION = 500
"""Characters that are passed on."""
_QUOTE = 20
"""An explanation that shares this many characters with a prompt is taken to quote it."""
_SHORTEST_KEY = 8
"""Characters. A shorter key is a placeholder, and may be part of any word."""
_KEY = re.compile(r"\b(?:sk-|AIza|gsk_|hf_|bce-v3/|Bearer\s+)[\w*./-]{8,}")
# Validators quote what they refused, which is message text.
_QUOTED_INPUT = re.compile(r"""(['"]input['"]\s*:|input_value=).*""", re.DOTALL)
_WORD = re.compile(r"[\w.\[\]-]{1,64}")

_BAD_KEY = re.compile(r"API.key.(?:not.valid|invalid|expired)|(?:invalid|incorrect).(?:x-)?api.key", re.IGNORECASE)
_NO_CREDIT = re.compile(
    r"credit balance is too low|insufficient.(?:balance|credits?|quota)|exceeded_current_quota|arrearage"
    r"|billing.(?:hard.limit|not.active|error)|(?:reached|exceeded) your specified \w* ?API usage limits|余额不足|欠费",
    re.IGNORECASE,
)
_BAD_ACCOUNT = re.compile(
    r"(?:organization|account|project) (?:must be verified|has been (?:disabled|suspended|deactivated))"
    r"|location is not supported|free tier is not available|unsupported_country",
    re.IGNORECASE,
)
_FILTERED = re.compile(
    r"content.(?:filter|management policy|policy|exists risk)|data.?inspection.?failed|inappropriate content"
    r"|invalid_prompt|was flagged|sensitive content|considered high risk|敏感",
    re.IGNORECASE,
)
_NO_MODEL = re.compile(
    r"model.not.(?:found|exist)|invalid.model|model.decommissioned|not_found_error"
    r"|\bmodels?\b.{0,300}?(?:(?:does not|doesn't) exist|not found|no longer available|been (?:deprecated|retired))",
    re.IGNORECASE,
)
# An error after HTTP 200 has no status of its own.
_STATUS_BY_WORD = (
    (re.compile(r"authentication"), 401),
    (re.compile(r"rate_limit"), 429),
    (re.compile(r"^invalid_(?:request|prompt)|image|policy"), 400),
)
_PASSING_STATUSES = frozenset({200, 408, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524, 529})

_OVERFLOW_CODES = {"context_length_exceeded", "exceed_context_size_error"}
_OVERFLOWS = [
    re.compile(pattern.replace("#", r"\d{1,9}"), re.IGNORECASE)
    for pattern in (
        r"(?:This \w+'s )?maximum (?:context|prompt) length is (?P<limit>#)",  # OpenAI, vLLM, DeepSeek, OpenRouter, xAI
        r"Input tokens exceed the configured limit of (?P<limit>#)",  # gpt-5
        r"Range of input length should be \[1, ?(?P<limit>#)\]",  # DashScope
        r"prompt is too long: (?P<prompt>#) tokens > (?P<limit>#)",  # Anthropic
        r"input length and `max_tokens` exceed context limit: (?P<prompt>#) \+ # > (?P<limit>#)",  # Anthropic
        r"(?:The )?input token count (?:\((?P<prompt>#)\) )?exceeds(?:[^(]{0,60}\((?P<limit>#)\))?",  # Gemini
        r"Prompt contains (?P<prompt>#) tokens.{0,60}? with (?P<limit>#) maximum context length",  # Mistral
        r"The prompt has (?P<prompt>#) tokens, but the model takes at most (?P<limit>#)",  # transformers serve
        r"longer than the maximum model length of (?P<limit>#)",  # vLLM
        r"(?:\((?P<prompt>#) tokens\) )?is longer than the model's context length(?: \((?P<limit>#))?",  # SGLang
        r"Requested token count exceeds(?:\D{0,60}(?P<limit>#))?",  # SGLang
        r"exceeded model token limit(?:: (?P<limit>#))?",  # Kimi
        r"Prompt exceeds max length|maximum prompt length",  # GLM, xAI
        r"exceeds? the (?:available |model's )?context (?:size|length|window)|prompt (?:tokens|is) too long",
    )
]
# vLLM's "at least M" is left out on purpose: M is only the limit plus one.
_PROMPT_SIZE = re.compile(
    r"(?:resulted in|request has|request contains) (\d{1,9}) |(\d{1,9}) (?:in the messages|tokens from the input)"
)


@frozen
class Overflow:
    """The figures that the provider gave, in its own tokens."""

    limit: int | None = None
    prompt: int | None = None


class Refusal(Exception):
    """An error from a provider, as a status or as a frame after HTTP 200. It never leaves this package."""

    def __init__(self, status: int, body: Any, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(status)
        self.fields = _error_fields(body)
        if isinstance(wrapped := self.fields.get("metadata"), dict) and (raw := wrapped.get("raw")):
            self.fields = self.fields | _error_fields(
                _parsed(raw.encode()) if isinstance(raw, str) else raw
            )  # OpenRouter
        said = self.fields.get("message") or self.fields.get("detail") or self.fields.get("error_msg")
        self.text = str(said or "")[: 8 * _LONGEST_EXPLANATION]
        self.code, self.param = self._word("code"), self._word("param")
        self.status = self._implied_status() if status == 200 else status
        self.headers = headers or {}
        self.sent = b""
        """The request. Errors can quote it, and a caller must not get to dictate their meaning that way."""

    @classmethod
    def of_response(cls, status: int, raw: bytes, headers: Mapping[str, str]) -> "Refusal":
        return cls(status, _parsed(raw), headers)

    def says(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """A match in the code, the type or the provider's own words."""
        if found := pattern.search(f"{self.code} {self._word('type')}"):
            return found
        found = pattern.search(self.text)
        return found if found and (found.start() == 0 or found[0].encode() not in self.sent) else None

    @property
    def is_about_request(self) -> bool:
        """Whether a different request might be accepted. Some servers answer 500 when their template fails."""
        return self.status in (400, 403, 404, 413, 415, 422, 500) and self._operator_fault() is None

    @property
    def is_filtered(self) -> bool:
        return self.says(_FILTERED) is not None

    @property
    def is_passing(self) -> bool:
        """Whether the same request might be accepted in a moment."""
        told = self.headers.get("x-should-retry") != "false"
        return self.status in _PASSING_STATUSES and told and self._operator_fault() is None

    @property
    def retry_after(self) -> float | None:
        """In seconds."""
        for header, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
            if re.fullmatch(r"\d{1,9}(\.\d+)?", given := self.headers.get(header, "")):
                return float(given) * unit
        return None

    def overflow(self) -> Overflow | None:
        if self.status in (401, 403, 429):
            return None
        if limit := _count(self.fields.get("n_ctx")):
            return Overflow(limit, _count(self.fields.get("n_prompt_tokens")))
        for pattern in _OVERFLOWS:
            if found := self.says(pattern):
                figures = {name: int(figure) or None for name, figure in found.groupdict().items() if figure}
                if size := _PROMPT_SIZE.search(self.text):
                    figures["prompt"] = int(size[1] or size[2])
                return Overflow(**figures)
        return Overflow() if {self.code, self._word("type")} & _OVERFLOW_CODES else None

    def explained(self, provider: str, key: str | None, key_setting: str, texts: Sequence[str]) -> LongtalkError:
        """An explanation that repeats one of `texts` is withheld, since errors reach logs and the list of jobs."""
        text = self.text.replace(key, "[key]") if key and len(key) >= _SHORTEST_KEY else self.text
        text = _QUOTED_INPUT.sub("…", _KEY.sub("[key]", text))
        if _quotes(self.text, texts):
            text = "(its explanation quotes the conversation, and is withheld)"
        said = f": {text[:_LONGEST_EXPLANATION]}" if text else "."
        if self.code == "upstream_is_longtalk":
            return Misconfigured(text or f"{provider} is Longtalk itself. Mend OPENAI_BASE_URL.", code=self.code)
        if (fault := self._operator_fault()) == "upstream_key_refused":
            return UpstreamFailed(
                f"{provider} answered {self.status}: it refused the provider key, not your Longtalk key. "
                f"Check {key_setting} on the server.",
                code=fault,
            )
        if fault:
            what = "has run out of credit or quota" if fault == "upstream_billing" else "may not make this call"
            whose = f"The operator's account behind {key_setting} {what}; your request is not at fault."
            return UpstreamFailed(f"{whose} {provider} answered {self.status}{said}", code=fault)
        if self.status == 429:
            wait = self.retry_after or 1
            return RateLimited(f"{provider} answered 429{said}", retry_after=wait, code="upstream_rate_limit")
        if self.status in (400, 404, 410) and self.says(_NO_MODEL) and "model" in f"{self.code} {self.text}".lower():
            return InvalidRequest(f"{provider} refused the request{said}", code="model_not_found", param="model")
        if self.status in (404, 405) and "model" not in f"{self.code} {self.text}".lower():
            return Misconfigured(f"{provider} answered {self.status}. Check its base URL, which usually ends in /v1.")
        if 400 <= self.status < 500 and self.status != 408:
            return InvalidRequest(f"{provider} refused the request{said}", code=self.code, param=self.param)
        if self.status == 200:
            return UpstreamFailed(f"{provider} sent an error in place of a reply{said}")
        return UpstreamFailed(f"{provider} answered {self.status}{said}")

    def _operator_fault(self) -> str | None:
        """The error's code, if only the operator can mend it. Providers give these any status."""
        if self.status == 402 or self.says(_NO_CREDIT):
            return "upstream_billing"
        if self.says(_BAD_ACCOUNT):
            return "upstream_account"
        if self.status == 401 or (self.status == 403 and not self.is_filtered) or self.says(_BAD_KEY):
            return "upstream_key_refused"
        return None

    def _implied_status(self) -> int:
        if type(code := self.fields.get("code")) is int and 400 <= code < 600:
            return code
        words = [self.code or "", self._word("type") or ""]
        return next((status for pattern, status in _STATUS_BY_WORD if any(map(pattern.search, words))), 200)

    def _word(self, field: str) -> str | None:
        value = self.fields.get(field)
        return value if isinstance(value, str) and _WORD.fullmatch(value) else None


def _parsed(raw: bytes) -> Any:
    try:
        return loads(raw)
    except ValueError:
        return None if raw.lstrip().startswith(b"<") else raw.decode(errors="replace")


def _error_fields(body: Any) -> dict[str, Any]:
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, dict):
        body = body.get("error") or body
    return body if isinstance(body, dict) else {"message": body}


def _quotes(explanation: str, texts: Sequence[str]) -> bool:
    said, sent = explanation[: 2 * _LONGEST_EXPLANATION], "\n".join(texts)
    runs = (said[start : start + _QUOTE] for start in range(0, len(said) - _QUOTE + 1, _QUOTE // 2))
    return any(len(text) >= _QUOTE // 2 and text in said for text in texts) or any(run in sent for run in runs)


def _count(value: object) -> int | None:
    return value if isinstance(value, int) and value > 0 else None
