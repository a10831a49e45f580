"""A prompt as one provider's Chat Completions endpoint takes it."""

import re
from collections.abc import Sequence
from itertools import groupby

from service.conversation.messages import Message
from service.conversation.settings.providers import Profile
from service.providers.adapters.history import NATIVE_FORMATS, rename_calls
from service.providers.cache_markers import MARKERS, unmarked
from service.providers.formatters import ROLE_ORDERS
from service.providers.parts import CACHE_MARK, parts_of, text_part
from service.providers.sendable import sendable
from service.tokens.fields import CALL_FIELDS, MESSAGE_FIELDS

_CALL_IDS = {"any": None, "up_to_40": re.compile(r".{1,40}"), "nine_characters": re.compile(r"[A-Za-z0-9]{9}")}
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
"""Gemini's documented value for a call that another model made."""


def chat_messages(messages: Sequence[Message], profile: Profile) -> list[Message]:
    """Formatting the result again changes nothing."""
    messages, unusual = prompt = sendable(messages)
    for at in unusual:
        messages[at] = _own(messages[at], profile)
    if pattern := _CALL_IDS[profile.call_ids]:
        rename_calls(prompt, pattern)
    if any(messages[at]["role"] == "tool" and type(messages[at]["content"]) is list for at in unusual):
        messages = _with_media_after_results(messages)
    ordered = ROLE_ORDERS[profile.formatter](messages)
    if marker := MARKERS.get(profile.prefix_cache):
        return [_marked(message, marker) if CACHE_MARK in message else message for message in ordered]
    return ordered


def _own(message: Message, profile: Profile) -> Message:
    """With the fields that this provider reads, and those that it requires of a call."""
    extra = profile.replayed_fields
    if message.keys() <= MESSAGE_FIELDS and type(message["content"]) is not list:
        calls = message.get("tool_calls")
        if not calls or extra == "all" or (not extra and all(len(call) == 3 for call in calls)):
            return message
    kept = {
        field: value
        for field, value in message.items()
        if field in MESSAGE_FIELDS or field == CACHE_MARK or (field != "phase" if extra == "all" else field in extra)
    }
    if isinstance(details := kept.get("reasoning_details"), list) and any(
        isinstance(each, dict) and each.get("format") in NATIVE_FORMATS for each in details
    ):
        del kept["reasoning_details"]
    if profile.prefix_cache in MARKERS and type(kept["content"]) is list:
        kept["content"] = list(map(unmarked, kept["content"]))
    if extra != "all" and (calls := kept.get("tool_calls")):
        calls = kept["tool_calls"] = [
            {f: v for f, v in call.items() if f in CALL_FIELDS or f in extra} for call in calls
        ]
        if "reasoning_content" in extra:
            kept.setdefault("reasoning_content", "")
        if "extra_content" in extra:
            calls[0].setdefault("extra_content", _UNSIGNED)
    return kept


def _with_media_after_results(messages: list[Message]) -> list[Message]:
    """A tool message may hold only text, so its images follow the results as a user's."""
    moved: list[Message] = []
    for is_result, run in groupby(messages, lambda message: message["role"] == "tool"):
        media = []
        for message in run:
            if is_result and (held := [part for part in parts_of(message) if "text" not in part]):
                media += held
                text = "\n".join(part["text"] for part in parts_of(message) if "text" in part)
                message = message | {"content": text or "See below."}
            moved.append(message)
        if media:
            moved.append({"role": "user", "content": [text_part("From the tool:"), *media]})
    return moved


def _marked(message: Message, marker: Message) -> Message:
    parts = parts_of(message)
    kept = {field: value for field, value in message.items() if field != CACHE_MARK}
    return kept | {"content": [*parts[:-1], parts[-1] | marker]} if parts else kept
