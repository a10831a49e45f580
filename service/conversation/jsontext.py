"""JSON from clients, providers and files, read the same way everywhere."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import orjson

from service.conversation.errors import InvalidRequest, TooLarge
from service.conversation.settings.limits import LimitSettings

_MEDIA_KEYS = ("url", "image_url", "data", "file_data")
_SLICE_BYTES = 256 * 1024
"""Text is scanned this much at a time, since a thread holds the GIL for the whole of each call into C."""
_LONGEST_ESCAPE = len(rb"\ud83d\ude00")
_HIDDEN_BACKSLASH = b"\xff"  # No UTF-8 text holds this byte.
_LONE_SURROGATE = re.compile(
    rb"\\ud(?:[89ab][0-9a-f]{2}(?!\\ud[c-f])|(?<!\\ud[89ab][0-9a-f]{2}\\ud)[c-f][0-9a-f]{2})", re.IGNORECASE
)
_UNFINISHED_ESCAPE = re.compile(rb"(?:\\ud[89ab][0-9a-f]{2})?(?:\\(?:u[0-9a-f]{0,3})?)?\Z", re.IGNORECASE)


def loads(raw: bytes) -> Any:
    """Parse JSON. Half a surrogate pair, which a client leaves when it cuts an emoji, becomes U+FFFD."""
    try:
        return orjson.loads(raw)
    except orjson.JSONDecodeError as error:
        if "surrogate" not in error.msg or _HIDDEN_BACKSLASH in raw:
            raise
    mended = (_LONE_SURROGATE.sub("\ufffd".encode(), text) for text in _slices(raw))
    return orjson.loads(b"".join(text.replace(_HIDDEN_BACKSLASH, rb"\\") for text in mended))


def check_value_count(raw: bytes, limits: LimitSettings) -> None:
    """Refuse a client's JSON that has too many values, before parsing spends time and memory on them."""
    most = limits.max_json_values
    # Each value but the first follows a comma or a bracket, so most texts are cleared without finding their strings.
    if len(raw) > most and _count_separators(raw) > most and _has_more_values(raw, most):
        raise TooLarge(f"The JSON has more than {most} values (LONGTALK_MAX_JSON_VALUES).")


def check_containers(raw: bytes, value: Any, limits: LimitSettings) -> None:
    """Refuse a client's JSON, given as text and as parsed, that nests too deep or has too long a list or string."""
    longest, is_long = limits.max_list_length, len(raw) > limits.max_text_chars
    if not is_long and raw.count(b"{") + raw.count(b"[") <= limits.max_nesting and raw.count(b",") < longest:
        return
    for depth, level in enumerate(_levels(value), 1):
        if depth > limits.max_nesting:
            raise InvalidRequest(f"The JSON nests deeper than {limits.max_nesting} levels.", code="nested_too_deep")
        if max(map(len, level)) > longest:
            raise TooLarge(f"A list or object has more than {longest} elements (LONGTALK_MAX_LIST_LENGTH).")
        if is_long and any(len(text) > limits.max_text_chars for parent in level for text in _texts(parent)):
            raise TooLarge(f"A text has more than {limits.max_text_chars} characters (LONGTALK_MAX_TEXT_CHARS).")


def nests_deeper(value: Any, limit: int) -> bool:
    return any(islice(_levels(value), limit, None))


def _slices(raw: bytes) -> Iterator[bytes]:
    """The text in slices that split no escape or surrogate pair. Escaped backslashes become `_HIDDEN_BACKSLASH`."""
    rest = b""
    for start in range(0, len(raw), _SLICE_BYTES):
        text = (rest + raw[start : start + _SLICE_BYTES]).replace(rb"\\", _HIDDEN_BACKSLASH)
        # The last escapes may be cut short, or be half of a pair, so they wait for the next slice.
        cut = next(_UNFINISHED_ESCAPE.finditer(text, max(0, len(text) - _LONGEST_ESCAPE))).start()
        yield text[:cut]
        rest = text[cut:]
    yield rest


def _count_separators(text: bytes) -> int:
    return text.count(b",") + text.count(b"[") + text.count(b"{")


def _has_more_values(raw: bytes, limit: int) -> bool:
    """Whether more than `limit` commas and opening brackets stand outside strings."""
    values = quotes = 0
    for text in _slices(raw):
        runs = text.replace(rb"\"", b"").split(b'"')
        structure = b"".join(runs[quotes % 2 :: 2])
        quotes += len(runs) - 1
        values += _count_separators(structure)
        # A value has at most four quotes, with its key. More mean broken JSON, which need not be scanned further.
        if values > limit or quotes > 4 * (limit + 1):
            return True
    return False


def _texts(parent: list[Any] | dict[str, Any]) -> Iterator[str]:
    """Its strings that are not base64 media. Text is copied at up to four bytes a character by all that reads it."""
    for key, value in parent.items() if isinstance(parent, dict) else enumerate(parent):
        if isinstance(key, str):
            yield key
        if isinstance(value, str) and not (key in _MEDIA_KEYS and value.isascii()):
            yield value


def _levels(value: Any) -> Iterator[list[Any]]:
    """The lists and objects at each depth, outermost first."""
    level = [value] if isinstance(value, dict | list) else []
    while level:
        yield level
        children = (child for parent in level for child in (parent.values() if isinstance(parent, dict) else parent))
        level = [child for child in children if isinstance(child, dict | list)]
