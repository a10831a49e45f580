"""Readers of a request's fields, for counting. Any JSON is accepted, since the provider refuses bad shapes."""

import re
from collections.abc import Callable, Hashable, Mapping
from threading import Lock
from typing import Any

import orjson
from cachetools import LRUCache

from service.conversation.messages import UNSENT_FIELDS, Message
from service.conversation.reasoning import REASONING_FIELDS, REASONING_TEXT_FIELDS, replays_reasoning

MESSAGE_FIELDS = frozenset(
    {"role", "content", "name", "tool_calls", "tool_call_id", "function_call", "refusal", "audio"}
)
CALL_FIELDS = frozenset({"id", "type", "function", "custom"})
"""The fields that OpenAI defines for a message, and for a tool call."""

_ACCOUNTED_FOR = MESSAGE_FIELDS | REASONING_FIELDS | UNSENT_FIELDS | {"annotations", "phase"}
_LONGEST_LABELS = 128
"""Characters. Unknown fields this short are an app's ids and times, which no provider shows to a model."""
_ENCRYPTED = ("signature", "data")
_CHARACTERS_PER_ENCRYPTED_TOKEN = 4
"""A token is three bytes or more, and base64 writes three bytes as four characters."""
_NOT_IN_A_NAME = re.compile(r"[\s<|\\/>]")

_PROMPT_PARAMS = ("tools", "functions", "tool_choice", "function_call", "response_format")
"""The request parameters that a provider writes into the prompt."""


def as_dict(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    return [] if value is None else [value]


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return "" if value is None else compact(value)


def compact(value: Any) -> str:
    try:
        return orjson.dumps(value).decode()
    except orjson.JSONEncodeError:  # Too deep, a huge integer or half a surrogate pair: list what it holds.
        leaves, pending = [], [value]
        while pending:
            item = pending.pop()
            if isinstance(item, dict | list):
                pending.extend([*item, *item.values()] if isinstance(item, dict) else item)
                leaves.append("{}")
            else:
                leaves.append(repr(item))
        return ",".join(leaves)


def spaced_json(value: Any) -> str:
    """JSON about as long as chat templates write it, with a space after each separator."""
    return compact(value).replace('":', '": ').replace(',"', ', "')


def split_content(content: Any) -> tuple[str, list[dict[str, Any]]]:
    """The text of a message, and its images, audio and files. A part of unknown type is text, as its JSON."""
    if not isinstance(content, list):
        return as_text(content), []
    texts, media = [], []
    for part in content:
        kind = as_dict(part).get("type")
        if kind in ("image_url", "input_audio", "file"):
            media.append(part)
        else:
            texts.append(as_text(part.get(kind) if kind in ("text", "refusal") else part))
    return "\n".join(texts), media


def side_text(message: Message) -> str:
    """Words beside the content, which a provider may show to the model again."""
    if message.get("reasoning_details"):  # Counted by `extra_tokens`.
        return as_text(message.get("refusal"))
    return "".join(as_text(message.get(field)) for field in (*REASONING_TEXT_FIELDS, "refusal"))


def extra_tokens(message: Message, count: Callable[[str], int]) -> int:
    """Tokens of signed reasoning, and of any field that Longtalk does not know: a provider may bill either."""
    if len(message) == 2:
        return 0
    unknown = [value for field, value in message.items() if field not in _ACCOUNTED_FOR]
    for call in as_list(message.get("tool_calls")):
        unknown += [value for field, value in as_dict(call).items() if field not in CALL_FIELDS]
    unknown.append(as_dict(message.get("audio")).get("transcript"))
    tokens = count(text) if len(text := "".join(map(as_text, unknown))) > _LONGEST_LABELS else 0
    if (details := message.get("reasoning_details")) and replays_reasoning(message):
        shown = "".join(as_text(message.get(field)) for field in REASONING_TEXT_FIELDS)
        tokens += max(count(shown), sum(_detail_tokens(detail, count) for detail in as_list(details)))
    return tokens


def without_extras(message: Message) -> Message:
    """Without the fields that `extra_tokens` counts. They cannot be shortened, only left out."""
    kept = {field: value for field, value in message.items() if field in _ACCOUNTED_FOR - {"reasoning_details"}}
    if calls := kept.get("tool_calls"):
        kept["tool_calls"] = [{field: call[field] for field in call if field in CALL_FIELDS} for call in calls]
    return kept


def _detail_tokens(detail: Any, count: Callable[[str], int]) -> int:
    """A signature or `data` holds the whole reasoning, encrypted. The text beside it may be only a summary."""
    fields = as_dict(detail) or {"text": detail}
    hidden = sum(len(as_text(fields.get(field))) for field in _ENCRYPTED) // _CHARACTERS_PER_ENCRYPTED_TOKEN
    return max(hidden, count("".join(as_text(value) for field, value in fields.items() if field not in _ENCRYPTED)))


def speaker_name(name: Any) -> str:
    """A message's `name` without the characters that OpenAI refuses in one."""
    return _NOT_IN_A_NAME.sub("_", as_text(name))[:64]


def names_and_arguments(message: Message) -> list[tuple[str, str]]:
    """The name and arguments of each tool call."""
    bodies = [_body(call) for call in as_list(message.get("tool_calls"))]
    return [(as_text(body.get("name")), as_text(body.get("arguments", body.get("input")))) for body in bodies]


def functions_of(params: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [_body(tool) for tool in as_list(params.get("tools")) + as_list(params.get("functions"))]


def _body(wrapper: Any) -> dict[str, Any]:
    fields = as_dict(wrapper)
    return as_dict(fields.get("function") or fields.get("custom")) or fields


class CountCache:
    """Counts of texts that return on every turn. It keeps their hashes, so its size does not depend on theirs."""

    def __init__(self, size: int) -> None:
        self._counts: LRUCache[int, int] = LRUCache(size)
        self._lock = Lock()

    def get(self, text: Hashable, count: Callable[[], int]) -> int:
        key = hash(text)
        with self._lock:
            known = self._counts.get(key)
        if known is None:
            known = count()
            with self._lock:
                self._counts[key] = known
        return known

    def for_params(self, params: Mapping[str, Any], count: Callable[[Mapping[str, Any]], int]) -> int:
        shown = {key: params[key] for key in _PROMPT_PARAMS if params.get(key)}
        return self.get(compact(shown), lambda: count(shown))
